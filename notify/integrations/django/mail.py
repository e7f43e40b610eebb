"""`EmailBackend` queues Django's own mail, each message as a `DjangoMail`."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from threading import Thread, current_thread
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db.transaction import TransactionManagementError

from notify.channels.mail.outgoing import OutgoingMail
from notify.context import current_app
from notify.errors import ConfigurationError, InvalidRoute, NotConfigured, NotifyError, StoreError
from notify.integrations.django import mailers
from notify.integrations.django.messages import outgoing_mail
from notify.integrations.django.provider import RelayedMessage
from notify.jobs.execution.outcome import describe
from notify.notifications.notification import Notification
from notify.notifications.recipients import Recipient

log = logging.getLogger("notify")
_REPORTING = "notify-admin-mail"


class DjangoMail(Notification, snapshot=True, encrypted=True):
    """A mail of Django's is encrypted, since any may hold a link that signs its reader in.

    It has no category, so no preference, quiet hour or unsubscribe holds it back.
    """

    def __init__(self, mail: OutgoingMail) -> None:
        self.mail = mail

    def via(self, recipient: Any, /) -> list[str]:
        return ["mail"]

    def to_mail(self, recipient: Any, /) -> OutgoingMail:
        return copy(self.mail)


class DjangoAdminMail(DjangoMail):
    """A mail of `mail_admins` mostly reports an error, so it must outlive a rollback and a database that is down."""


class _Addressee(Recipient):
    """Its key names the caller's tenant, though its mail is in none, so that forgetting the tenant's user finds it."""

    def __init__(self, addresses: list[str]) -> None:
        super().__init__(mail=addresses[0].lower() if len(addresses) == 1 else addresses)
        self._key = super().notifiable_key()
        with suppress(Exception):  # `current` may need a request
            self._key = current_app().tenants.own_key(self._key)

    def notifiable_key(self) -> str:
        return self._key


class InvalidAddress(InvalidRoute, ValueError):
    """Django's own backends raise a `ValueError` for an address, and their callers catch that."""


class EmailBackend(BaseEmailBackend):
    """This backend queues mail in the caller's transaction. Its `OPTIONS` say what a worker sends it through."""

    queues_with_notify = True

    def __init__(self, fail_silently: bool = False, *, alias: str | None = None, **options: Any) -> None:
        super().__init__()
        self.alias, self.fail_silently = alias, fail_silently
        known = mailers.configured()[alias].options if alias else {}
        if own := [n for n, value in options.items() if value not in (None, known.get(n)) and _names_account(n)]:
            raise ConfigurationError(
                f"Queued mail goes through the worker's own account, so it cannot take {', '.join(own)} from a call. "
                "Give that account a mailer of its own, or pass a connection of Django's SMTP backend."
            )

    def send_messages(self, email_messages: Iterable[EmailMessage]) -> int:
        """Return how many were queued. All are read first, so that one with a fault stops the others too."""
        mails = [mail for message in email_messages if message.recipients() for mail in self._read(message)]
        return sum(map(self._queue, mails))

    def _read(self, message: EmailMessage) -> list[DjangoMail]:
        if isinstance(message, RelayedMessage):
            raise NotConfigured("The backend that django:// names hands its mail back to notify. Name one that sends.")
        try:
            return [(DjangoAdminMail if _is_for_admins(message) else DjangoMail)(outgoing_mail(message))]
        except NotifyError as error:
            self._failed(InvalidAddress(str(error)) if isinstance(error, InvalidRoute) else error)
            return []

    def _queue(self, queued: DjangoMail) -> bool:
        mail = queued.mail
        try:
            if self.alias in current_app().settings.mailers:
                mail.mailer = self.alias
            recipient = _Addressee([box.address for box in mail.to] or mail.recipients)
            if isinstance(queued, DjangoAdminMail):
                return _report(recipient, queued)
            # In no tenant, since a tenant's own mail server must not see a user's password reset.
            recipient.notify(queued, tenant=None)
        except NotifyError as error:
            self._failed(error)
            return False
        return True

    def _failed(self, error: NotifyError) -> None:
        if not self.fail_silently:
            raise error from None
        # No error, since a handler may mail those through this backend.
        log.warning("A mail was not queued: %s", describe(error, ()))


def _is_for_admins(message: EmailMessage) -> bool:
    return (
        message.from_email == settings.SERVER_EMAIL
        and str(message.subject).startswith(str(settings.EMAIL_SUBJECT_PREFIX))
        and message.to == mailers.admins()
    )


def _report(admins: Recipient, report: DjangoAdminMail) -> bool:
    """A report about a report is dropped, or a handler of our own log would mail without end."""
    if current_thread().name == _REPORTING or f"{DjangoAdminMail.__name__} (mail, " in report.mail.subject:
        return False
    try:
        admins.notify(report, tenant=None, session=False)
    except (StoreError, TransactionManagementError):
        # The caller may hold SQLite's write lock, or a log handler's lock that the sending loop is waiting for.
        Thread(target=_report_apart, args=(admins, report), name=_REPORTING, daemon=False).start()
    return True


def _report_apart(admins: Recipient, report: DjangoAdminMail) -> None:
    try:
        admins.notify(report, tenant=None, session=False)
    except StoreError:
        try:
            admins.notify_now(report, tenant=None)
        except NotifyError as error:
            log.error("A mail to the admins could be neither queued nor sent: %s", error)


def _names_account(option: str) -> bool:
    return not option.startswith("_") and option != "timeout"
