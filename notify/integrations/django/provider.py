"""The `django://` provider sends mail through one of the project's own backends, such as Anymail's."""

import re
import smtplib
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email import encoders, message_from_bytes, policy
from email.message import Message, MIMEPart
from email.mime.base import MIMEBase
from email.utils import formataddr
from typing import Any
from urllib.parse import unquote

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends import console
from django.db import close_old_connections

from notify.channels.base import Delivery, Receipt
from notify.channels.http import HttpReply
from notify.channels.http_provider import failure_of
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.original import Section, is_container
from notify.channels.mail.outgoing import Attachment, Mailbox
from notify.channels.mail.smtp.provider import refused_by
from notify.channels.mail.smtp.replies import Refusal, Stage, is_no_such_mailbox, meaning_of
from notify.channels.providers import Provider
from notify.channels.refusals import AddressesRefused
from notify.errors import (
    ConfigurationError,
    Fail,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    UnknownOutcome,
)
from notify.integrations.django import mailers

_SECRET = re.compile("(?i)key|token|secret|password")
_NEVER_CONNECTED = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)
_NEVER_CONNECTED_NAMES = ("ConnectTimeout", "ConnectTimeoutError", "NewConnectionError", "NoCredentialsError")
"""These are errors of requests, urllib3 and botocore, which need not be installed."""


class DjangoProvider(Provider):
    """Its URL is `django://` for the default backend, `django://ALIAS` for one of `MAILERS`, or a backend's path."""

    name = "django"
    reads_anymail_attributes = True

    def __init__(self, url: str) -> None:
        if not settings.configured:
            raise ConfigurationError("is django://, which works only in a Django project. Run it with manage.py.")
        named, known = unquote(url.partition("://")[2].rstrip("/")) or mailers.DEFAULT, mailers.configured()
        if named not in known and not re.fullmatch(r"\w+(?:\.\w+)+", named):
            raise ConfigurationError(f"must name a backend's path, or one of Django's mailers: {', '.join(known)}.")
        backend = known.get(named) or mailers.Backend(named)
        if backend.queues:
            backend = mailers.behind(backend) or backend
        if backend.queues:
            raise ConfigurationError(
                "names notify's own EmailBackend, which would queue each mail again. Name the backend that sends, "
                "by its alias or as in django://anymail.backends.postmark.EmailBackend."
            )
        self._backend = backend

    def send(self, mail: FinishedMail, delivery: Delivery, /) -> Receipt:
        delivery.may_have_sent = False
        connection = self._open(delivery.timeout)
        try:
            message = RelayedMessage(mail, is_for_reading=isinstance(connection, console.EmailBackend))
            delivery.may_have_sent = True
            try:
                count = connection.send_messages([message])
            except Exception as error:
                if not _statuses(message):  # else the service has answered, and a signal's receiver may have raised
                    raise self._sorted(error, mail, delivery) from error
                count = 1
        finally:
            _close(connection)
        if count == 0:
            raise Fail(f"{self._backend.path} did not send the mail, and gave no reason.")
        return self._receipt(mail, _statuses(message), delivery)

    def check(self) -> str:
        _close(self._open(10))
        return f"{self._backend.path} opens."

    def secrets(self) -> list[str]:
        given = {**getattr(settings, "ANYMAIL", {}), **self._backend.options}
        if not mailers.has_mailers():
            given["password"] = settings.EMAIL_HOST_PASSWORD
        return [value for name, value in given.items() if _SECRET.search(name) and value and isinstance(value, str)]

    def _open(self, timeout: float) -> Any:
        try:
            connection = self._backend.make()
        except Exception as error:
            raise NotConfigured(f"{self._backend.path} cannot be set up: {_said(error)}") from error
        if getattr(connection, "timeout", 0) is None:  # Django's SMTP backend would wait for ever
            connection.timeout = timeout
        connection.fail_silently = False
        try:
            connection.open()
        except Exception as error:
            _close(connection)
            raise ProviderDown(f"{self._backend.path} could not connect: {_said(error)}") from error
        return connection

    def _receipt(self, mail: FinishedMail, statuses: Mapping[str, Any], delivery: Delivery) -> Receipt:
        ids = (each.message_id for each in statuses.values() if each.message_id)
        receipt, errors = Receipt(next(map(str, ids), None)), dict[str, NotifyError]()
        for address in mail.recipients:
            if (status := getattr(statuses.get(address.lower()), "status", None)) in ("invalid", "rejected", "failed"):
                errors[address] = InvalidRoute(f"{self._backend.path} reports {address} as {status}.")
        if errors:
            delivery.may_have_sent = len(errors) < len(mail.recipients)
            raise AddressesRefused(errors, errors, receipt)
        return receipt

    def _sorted(self, error: Exception, mail: FinishedMail, delivery: Delivery) -> NotifyError:
        """Return what a backend's error means. One that may have come after the mail had left is an unknown outcome."""
        text = f"{self._backend.path} raised {_said(error)}"
        meaning: NotifyError
        if refusals := _smtp_refusals(error, mail):
            meaning = refused_by(refusals, delivery)
        elif reply := _http_reply(error):
            meaning = failure_of(reply, self._backend.path, "its key", f" It raised {_said(error)}")
            if reply.may_have_acted:
                return meaning
        elif any(isinstance(e, _NEVER_CONNECTED) or type(e).__name__ in _NEVER_CONNECTED_NAMES for e in _chain(error)):
            meaning = ProviderDown(text)
        elif isinstance(error, ImproperlyConfigured | NotConfigured):
            meaning = NotConfigured(text)
        elif isinstance(error, ValueError | TypeError | smtplib.SMTPNotSupportedError):
            return Fail(text)
        else:
            meaning = UnknownOutcome(f"{text} The mail may have gone.")
        delivery.may_have_sent = isinstance(meaning, UnknownOutcome)
        return meaning


def _close(connection: Any) -> None:
    with suppress(Exception):  # the mail's outcome is known by now
        connection.close()
    close_old_connections()


def _said(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}."


def _statuses(message: "RelayedMessage") -> dict[str, Any]:
    """Anymail notes on a message what the service has said of each address."""
    found = getattr(getattr(message, "anymail_status", None), "recipients", {})
    return {address.lower(): status for address, status in found.items()}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _smtp_refusals(error: Exception, mail: FinishedMail) -> dict[str, Refusal]:
    def refusal(stage: Stage, code: int, said: bytes | str) -> Refusal:
        text = said.decode(errors="replace") if isinstance(said, bytes) else said
        meaning = meaning_of(stage, code, text, has_own_sender=mail.has_own_sender)
        return Refusal(meaning, f"The server answered {code} {text:.300}", is_no_such_mailbox(stage, code, text))

    if isinstance(error, smtplib.SMTPRecipientsRefused):
        # After a 421 the rest are not asked, and those accepted before it get nothing.
        ended = (421, b"The server ended the session")
        return {address: refusal("recipient", *error.recipients.get(address, ended)) for address in mail.recipients}
    if isinstance(error, smtplib.SMTPSenderRefused | smtplib.SMTPDataError) and error.smtp_code >= 400:
        stage: Stage = "sender" if isinstance(error, smtplib.SMTPSenderRefused) else "message"
        return dict.fromkeys(mail.recipients, refusal(stage, error.smtp_code, error.smtp_error))
    return {}


def _http_reply(error: Exception) -> HttpReply | None:
    """The response is that of requests, or the dict of botocore."""
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict):
        is_throttled = re.search("Throttl|TooManyRequests", str(response.get("Error", {}).get("Code")))
        status = 429 if is_throttled else response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return HttpReply(status, b"") if status else None
    status = getattr(response, "status_code", None)
    return HttpReply(status, b"", response.headers.get("Retry-After")) if status else None


class _Mime(Message):
    def as_bytes(self, unixfrom: bool = False, policy: Any = None, linesep: str | None = None) -> bytes:
        """Django 5.2 passes `linesep`."""
        return super().as_bytes(unixfrom, policy or self.policy.clone(linesep=linesep or self.policy.linesep))


class RelayedMessage(EmailMultiAlternatives):
    """This is a finished mail as Django's backends take it. Some read its fields, and others its `message()`."""

    def __init__(self, mail: FinishedMail, *, is_for_reading: bool) -> None:
        """Django writes the MIME for the console itself, since it leaves text readable."""
        self._mime = None if is_for_reading else mail.as_bytes
        headers = {"Message-ID": mail.message_id}
        for name, value in mail.headers:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        if mail.return_path:
            headers["From"] = _written(mail.sender)
        people: dict[str, Any] = {n: [*map(_written, getattr(mail, n))] for n in ("to", "cc", "bcc", "reply_to")}
        super().__init__(mail.subject, mail.text, mail.return_path or _written(mail.sender), headers=headers, **people)
        if mail.html is not None and mail.text:
            self.attach_alternative(mail.html, "text/html")
        elif mail.html is not None:
            self.body, self.content_subtype = mail.html, "html"
        alternatives = [*_alternatives_in(mail.original.body)] if mail.original else []
        for place, file in enumerate(mail.attachments):
            if place in alternatives:
                self.attach_alternative(file.data, file.content_type)
            else:
                self.attachments.append(_part(file))
        vars(self).update({name: value for name in ("tags", "metadata") if (value := getattr(mail, name))})
        if mail.original:
            vars(self).update(mail.original.attributes)
            for line in (line for name, line in mail.original.head.items() if name != "date"):
                name, _, value = line.partition(":")
                headers[name] = " ".join(value.split())

    def message(self, **options: Any) -> Any:
        if self._mime is None:
            return super().message(**options)
        unchanged = policy.compat32.clone(max_line_length=0, mangle_from_=False, linesep="\r\n")
        return message_from_bytes(self._mime(), _Mime, policy=unchanged)


def _written(box: Mailbox) -> str:
    if not box.name:
        return box.address
    return f"{formataddr((box.name, '')).removesuffix(' <>')} <{box.address}>"  # it refuses an address outside ASCII


def _alternatives_in(section: Section) -> Iterator[int]:
    for part in section.content if isinstance(section.content, list) else ():
        if isinstance(part.content, int) and section.head.startswith("Content-Type: multipart/alternative"):
            yield part.content
        yield from _alternatives_in(part)


def _part(file: Attachment) -> Any:
    kind = "application/octet-stream" if is_container(file.content_type) else file.content_type
    part: Any = MIMEPart() if django.VERSION >= (6,) else MIMEBase("application", "octet-stream")
    del part["Content-Type"]
    part["Content-Type"] = kind
    part.set_payload(file.data)
    encoders.encode_base64(part)
    part.add_header("Content-Disposition", "inline" if file.content_id else "attachment", filename=file.filename)
    if file.content_id:
        part["Content-ID"] = f"<{file.content_id}>"
    return part
