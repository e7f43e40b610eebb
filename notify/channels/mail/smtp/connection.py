"""One connection to an SMTP server, and what its replies mean."""

import asyncio
import re
import socket
import ssl
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, cast

from aiosmtplib import SMTP, SMTPException, SMTPResponse, SMTPResponseException, SMTPServerDisconnected

from notify._util.text import redact
from notify.channels.mail.outgoing import Mailbox, OutgoingMail
from notify.channels.mail.smtp.url import HOST_NAME, SmtpUrl
from notify.errors import NotifyError


@dataclass(slots=True, repr=False)
class Envelope:
    sender: str
    content: bytes
    own_sender: bool
    """Whether the message named a sender other than `mail_from`, so that its refusal says nothing of other mails."""
    non_ascii_address: str | None
    """An address in the mail that only a server with SMTPUTF8 can carry."""


def envelope_for(mail: OutgoingMail, sender: Mailbox, mail_from: Mailbox | None, content: bytes) -> Envelope:
    envelope = Envelope(sender.address, content, mail_from is None or mail_from.address != sender.address, None)
    for mailbox in (sender, *mail.to, *mail.cc, *mail.bcc, *mail.reply_to):
        if not mailbox.address.isascii():
            envelope.non_ascii_address = mailbox.address
            break
    return envelope


Stage = Literal["connect", "login", "sender", "recipient", "message"]


class Meaning(Enum):
    DOWN = auto()
    """This server takes no mail from us now."""
    CROWDED = auto()
    """It wants fewer connections."""
    SERVER_LATER = auto()
    """It does not take this mail now; another server may."""
    SERVER_NEVER = auto()
    """It will never take this mail; another server may."""
    RECIPIENT_LATER = auto()
    RECIPIENT_NEVER = auto()
    BATCH_FULL = auto()
    """It takes the recipient in another transaction."""


@dataclass(frozen=True, slots=True)
class Refusal:
    """The mail is known not to have been accepted."""

    meaning: Meaning
    reason: str
    no_such_mailbox: bool = False


# Servers repeat the address in their reply, and its words must not be taken for theirs.
_ECHOED_ADDRESS = re.compile(r"(?<!\S)\S*@\S*")
_TOO_MANY_CONNECTIONS = re.compile(r"too many.{,30}connections|connections? limit")
_NO_CREDIT = re.compile(r"^5\.4\.5\b|(?:sending|daily|hourly|message) (?:quota|rate)|sending limit|credits exceeded")
_LOGIN_NEEDED = re.compile(r"authentication (?:is )?required|not authenticated")
# Postfix and Exim hold back their objections to the client and the sender until the first recipient.
_ABOUT_US = re.compile(
    r"^[45]\.1\.[78]\b|relay(?:ing)? (?:access )?(?:denied|not (?:permitted|allowed))|(?:unable|permitted) to relay"
    r"|(?:sender address|client host|helo command) rejected|sender verify failed"
)
_TOO_MANY_RECIPIENTS = re.compile(r"^[45]\.5\.3\b|too many recipients")
_NO_SUCH_MAILBOX = re.compile(r"5\.1\.(?:1|10)\b")
_ABOUT_THE_MAILBOX = re.compile(r"[45]\.(?:1\.(?:[1-36]|10)|2\.[12])\b")


def is_no_such_mailbox(stage: Stage, code: int, text: str) -> bool:
    """Only by its enhanced code: a bare 550 is as often a policy."""
    words = _ECHOED_ADDRESS.sub("", text[:1000]).lower()
    return (
        stage == "recipient"
        and code // 100 == 5
        and bool(_NO_SUCH_MAILBOX.match(words))
        and not (_ABOUT_US.search(words) or _LOGIN_NEEDED.search(words))
    )


def meaning_of(stage: Stage, code: int, text: str) -> Meaning:
    words = _ECHOED_ADDRESS.sub("", text[:1000]).lower()
    permanent = 500 <= code < 600
    if not permanent and _TOO_MANY_CONNECTIONS.search(words):
        return Meaning.CROWDED
    if stage in ("connect", "login") or code in (530, 535, 538):
        return Meaning.DOWN
    if stage == "sender":
        # 552 answers the size that was declared with the sender.
        if code == 552 or words.startswith("5.3.4"):
            return Meaning.SERVER_NEVER
        return Meaning.DOWN if permanent or code == 421 else Meaning.SERVER_LATER
    if code == 421 or not 400 <= code < 600:
        return Meaning.SERVER_LATER
    if not _ABOUT_THE_MAILBOX.match(words):
        if _NO_CREDIT.search(words):
            return Meaning.DOWN if stage == "message" else Meaning.SERVER_LATER
        if stage == "message":
            return Meaning.SERVER_NEVER if permanent else Meaning.SERVER_LATER
        if _ABOUT_US.search(words) or _LOGIN_NEEDED.search(words):
            return Meaning.SERVER_LATER
        if code == 452 or _TOO_MANY_RECIPIENTS.search(words):
            return Meaning.BATCH_FULL
    return Meaning.RECIPIENT_NEVER if permanent else Meaning.RECIPIENT_LATER


_REPLY = re.compile(rb"(?:\d{3}-[^\n]*\n)*(\d{3})(?: [^\n]*|\r?)\n")
_MOST_BYTES = 1024 * 1024


class Replies(asyncio.Protocol):
    """Stands in for the connection's own protocol until it has `count` replies, or the connection ends."""

    def __init__(self, transport: asyncio.Transport, count: int) -> None:
        self.received: deque[SMTPResponse] = deque()
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._transport = transport
        self._count = count
        self._buffer = b""
        self._usual = transport.get_protocol()
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while len(self.received) < self._count and (found := _REPLY.match(self._buffer)):
            text = b"\n".join(line[4:].strip() for line in found[0].splitlines())
            self.received.append(SMTPResponse(int(found[1]), text.decode(errors="surrogateescape")))
            self._buffer = self._buffer[found.end() :]
        if len(self.received) == self._count:
            self._end()
        elif len(self._buffer) > _MOST_BYTES:
            self._transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._usual.connection_lost(error)
        if not self.ended.done():
            self.ended.set_result(None)

    def _end(self) -> None:
        self._transport.set_protocol(self._usual)
        if not self.ended.done():
            self.ended.set_result(None)


CONNECTION_ERRORS = (SMTPException, OSError)
_GOODBYE_SECONDS = 1


class Refused(NotifyError):
    """Ends the talk with one server, with nothing accepted."""

    def __init__(self, refusal: Refusal, *, rest: bool = False) -> None:
        super().__init__(refusal.reason)
        self.refusal = refusal
        self.rest = rest
        """Whether asking again soon would be costly: a long wait, or a locked account."""


class SmtpConnection:
    def __init__(self, url: SmtpUrl, tls_context: ssl.SSLContext | None) -> None:
        self._url = url
        # Left to itself, aiosmtplib looks up our name for each connection, and logs in with or without TLS.
        self._client = SMTP(
            hostname=url.host,
            port=url.port,
            use_tls=url.tls == "implicit",
            start_tls=False,
            tls_context=tls_context,
            local_hostname="localhost",
            timeout=None,
        )
        self._transport: asyncio.Transport | None = None
        self._answered: deque[SMTPResponse] = deque()
        self.idle_since = 0.0

    @property
    def is_open(self) -> bool:
        return self._client.is_connected

    @property
    def is_encrypted(self) -> bool:
        return self._client.get_transport_info("ssl_object") is not None

    def extension(self, name: str) -> str | None:
        """The parameters of an extension, or None if the server lacks it."""
        return self._client.esmtp_extensions.get(name)

    async def open(self) -> None:
        """Connect, encrypt and log in, or raise `Refused`."""
        stage: Stage = "connect"
        try:
            await self._connect()
            if self._url.user is not None:
                stage = "login"
                await self._client.login(self._url.user, self._url.password)
            return
        except CONNECTION_ERRORS as error:
            refusal = self._opening_refusal(stage, error)
        # Outside the handler, so that the SDK's error, which may quote the login, is not chained.
        raise Refused(refusal, rest=stage == "login" and refusal.meaning is Meaning.DOWN)

    async def command(self, line: str, timeout: float | None = None) -> SMTPResponse:
        if self._answered:
            return self._answered.popleft()
        return await self._client.execute_command(line.encode(), timeout=timeout)

    async def send_ahead(self, lines: Sequence[str], timeout: float | None) -> None:
        """Send them in one go, if the server allows it. `command` then gives each its reply, in turn."""
        transport = cast("asyncio.Transport | None", self._client.transport)
        if transport is None or self.extension("pipelining") is None or not all(map(str.isprintable, lines)):
            return
        replies = Replies(transport, len(lines))
        transport.write("".join(f"{line}\r\n" for line in lines).encode())
        timer = timeout and asyncio.get_running_loop().call_later(timeout, transport.abort)
        try:
            await replies.ended
        finally:
            if timer:
                timer.cancel()
        self._answered = replies.received

    def skip_replies(self) -> bool:
        """Drop those that nobody has asked for. True if the server now waits for a body."""
        answered, self._answered = self._answered, deque()
        return any(reply.code == 354 for reply in answered)

    async def send_body(self, content: bytes, timeout: float) -> SMTPResponse:
        """Follows a 354. `SMTP.data` would not tell a drop before the body, which is safe, from one after it."""
        protocol = self._client.protocol
        if protocol is None:
            raise SMTPServerDisconnected("Connection lost")
        protocol.write(content.replace(b"\r\n.", b"\r\n..") + b".\r\n")
        return await protocol.read_response(timeout)

    async def quit(self) -> None:
        try:
            with suppress(*CONNECTION_ERRORS):
                await self._client.execute_command(b"QUIT", timeout=_GOODBYE_SECONDS)
        finally:
            self.abort()

    def abort(self) -> None:
        """Unlike a close, this discards what is still unsent, so a cancelled mail cannot go on leaving."""
        if self._transport is not None:
            self._transport.abort()
            self._transport = None
        self._client.close()

    def quoted(self, said: SMTPResponse | Exception) -> str:
        """What the server or the SDK said, fit for a log."""
        if isinstance(said, SMTPResponse | SMTPResponseException):
            text = f"{said.code} {said.message}" if said.code > 0 else said.message
        else:
            text = str(said) or type(said).__name__
        return " ".join(redact(text, self._url.secrets(), limit=400).split()).rstrip(".")

    async def _connect(self) -> None:
        client, url = self._client, self._url
        await client.connect()
        self._transport = cast(asyncio.Transport, client.transport)
        client.local_hostname = url.helo or _own_name(client.get_transport_info("sockname")[0])
        await self._greet()
        if url.tls in ("required", "if_offered") and client.supports_extension("starttls"):
            await client.starttls()
            await self._greet()
        elif url.tls == "required":
            reason = (
                f"{url} does not offer STARTTLS, so nothing was sent to it. Use its TLS port, "
                "or add ?tls=off for a relay that needs no login on a network that you trust"
            )
            raise Refused(Refusal(Meaning.DOWN, reason))

    async def _greet(self) -> None:
        try:
            await self._client.ehlo()
        except SMTPResponseException as error:
            if error.code < 500 or not self.is_open:
                raise
            await self._client.helo()

    def _opening_refusal(self, stage: Stage, error: Exception) -> Refusal:
        said = self.quoted(error)
        meaning = meaning_of(stage, error.code, said) if isinstance(error, SMTPResponseException) else Meaning.DOWN
        if stage == "login":
            reason = f"{self._url} did not accept the login ({said})"
            if isinstance(error, SMTPResponseException) and error.code >= 500:
                reason += ". In the URL, a % in the user or password is written %25"
        elif isinstance(error.__cause__, ssl.SSLCertVerificationError):
            reason = (
                f"The certificate of {self._url} is not trusted ({error.__cause__.verify_message}). "
                "To trust a private CA, add ?ca=<file>"
            )
        elif isinstance(error.__cause__, ssl.SSLError) and self._url.tls == "implicit":
            reason = f"{self._url} did not answer in TLS ({said}). For a STARTTLS port, write smtp://"
        else:
            reason = f"No connection to {self._url} ({said})"
        return Refusal(meaning, reason)


def _own_name(address: str) -> str:
    """What to greet with: a full host name, or else our address, as RFC 5321 asks. Neither needs a DNS query."""
    name = socket.gethostname()
    if "." in name and HOST_NAME.fullmatch(name):
        return name
    return f"[IPv6:{address.partition('%')[0]}]" if ":" in address else f"[{address}]"
