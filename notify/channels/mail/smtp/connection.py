"""This module speaks SMTP over one connection. Importing it brings in aiosmtplib."""

import asyncio
import re
import socket
import ssl
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from aiosmtplib import SMTP, SMTPException, SMTPResponse, SMTPResponseException, SMTPServerDisconnected

from notify._util.text import redact
from notify.channels.base import Delivery
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.smtp.replies import Meaning, Refusal, Stage, is_no_such_mailbox, meaning_of
from notify.channels.mail.smtp.url import HOST_NAME, SmtpUrl
from notify.errors import UnknownOutcome

_REPLY = re.compile(rb"(?:\d{3}-[^\n]*\n)*(\d{3})(?: [^\n]*|\r?)\n")
_MOST_BYTES = 1024 * 1024


class Replies(asyncio.Protocol):
    """This protocol replaces the connection's own until it has `count` replies, or the connection ends."""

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


class SmtpConnection:
    def __init__(self, url: SmtpUrl, tls_context: ssl.SSLContext | None) -> None:
        self.url = url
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
        """Return the parameters of an extension, or None if the server lacks it."""
        return self._client.esmtp_extensions.get(name)

    async def open(self) -> None:
        """Connect, encrypt and log in, or raise `Refusal`."""
        stage: Stage = "connect"
        try:
            await self._connect()
            if self.url.user is not None:
                stage = "login"
                await self._client.login(self.url.user, self.url.password)
            return
        except CONNECTION_ERRORS as error:
            refusal = self._opening_refusal(stage, error)
        # Outside the handler, so that the SDK's error, which may quote the login, is not chained.
        raise refusal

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
        """Drop the replies that nobody has asked for. Return whether the server now waits for a body."""
        answered, self._answered = self._answered, deque()
        return any(reply.code == 354 for reply in answered)

    async def send_body(self, content: bytes) -> SMTPResponse:
        """Send the body after a 354. `SMTP.data` would not tell a drop before it, which is safe, from one after it."""
        protocol = self._client.protocol
        if protocol is None:
            raise SMTPServerDisconnected("Connection lost")
        protocol.write(content.replace(b"\r\n.", b"\r\n..") + b".\r\n")
        return await protocol.read_response()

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
        """Return what the server or the SDK said, fit for a log."""
        if isinstance(said, SMTPResponse | SMTPResponseException):
            text = f"{said.code} {said.message}" if said.code > 0 else said.message
        else:
            text = str(said) or type(said).__name__
        return " ".join(redact(text, self.url.secrets(), limit=400).split()).rstrip(".")

    async def _connect(self) -> None:
        client, url = self._client, self.url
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
            raise Refusal(Meaning.DOWN, reason)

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
            reason = f"{self.url} did not accept the login ({said})"
            if isinstance(error, SMTPResponseException) and error.code >= 500:
                reason += ". In the URL, a % in the user or password is written %25"
        elif isinstance(error.__cause__, ssl.SSLCertVerificationError):
            reason = (
                f"The certificate of {self.url} is not trusted ({error.__cause__.verify_message}). "
                "To trust a private CA, add ?ca=<file>"
            )
        elif isinstance(error.__cause__, ssl.SSLError) and self.url.tls == "implicit":
            reason = f"{self.url} did not answer in TLS ({said}). For a STARTTLS port, write smtp://"
        else:
            reason = f"No connection to {self.url} ({said})"
        return Refusal(meaning, reason)


def _own_name(address: str) -> str:
    """The greeting is a full host name, or else our address, as RFC 5321 asks. Neither needs a DNS query."""
    name = socket.gethostname()
    if "." in name and HOST_NAME.fullmatch(name):
        return name
    return f"[IPv6:{address.partition('%')[0]}]" if ":" in address else f"[{address}]"


class Transaction:
    """A transaction names one mail's sender and recipients on a connection, and then sends its body."""

    def __init__(
        self, connection: SmtpConnection, mail: FinishedMail, content: bytes, recipients: list[str], delivery: Delivery
    ) -> None:
        self._connection = connection
        self._mail = mail
        self._content = content
        self._recipients = recipients
        self._delivery = delivery
        self.refusals: dict[str, Refusal] = {}
        self.is_reusable = False
        """This is set once the connection is ready for another transaction."""

    async def name_sender(self, timeout: float | None) -> None:
        mail = self._mail
        command = f"MAIL FROM:<{mail.sender.address}>"
        if (limit := self._connection.extension("size")) is not None:
            size = len(self._content)
            if limit.isdecimal() and 0 < int(limit[:20]) < size:
                raise self._unfit(f"takes mails of up to {int(limit[:20]):,} bytes, and this one has {size:,}")
            command += f" SIZE={size}"
        if address := mail.non_ascii_address():
            if self._connection.extension("smtputf8") is None:
                raise self._unfit(f"lacks SMTPUTF8, which the address {address} needs")
            command += " SMTPUTF8" if self._connection.extension("8bitmime") is None else " SMTPUTF8 BODY=8BITMIME"
        await self._connection.send_ahead([command, *map(_recipient_command, self._recipients), "DATA"], timeout)
        reply = await self._connection.command(command, timeout)
        if reply.code // 100 == 2:
            return
        refusal = self._refusal("sender", reply, f"mail from {mail.sender.address}")
        if mail.has_own_sender and refusal.meaning is Meaning.DOWN and reply.code in (501, 550, 551, 553, 554, 555):
            refusal.meaning = Meaning.SERVER_NEVER
        raise refusal

    async def name_recipients(self) -> bool:
        """Return whether the server waits for the body. It does not when no recipient is left."""
        for address in self._recipients:
            reply = await self._connection.command(_recipient_command(address))
            if reply.code // 100 != 2:
                self.refusals[address] = refusal = self._refusal("recipient", reply, address)
                if reply.code == 421:
                    raise refusal
        if len(self.refusals) < len(self._recipients):
            reply = await self._connection.command("DATA")
            if reply.code == 354:
                return True
            if reply.code == 421:
                raise self._refusal("message", reply, "the mail")
            self._refuse_the_rest(reply)
        await self._reset()
        return False

    async def send_body(self) -> None:
        delivery = self._delivery
        before, delivery.may_have_sent = delivery.may_have_sent, True
        try:
            reply = await self._connection.send_body(self._content)
        except CONNECTION_ERRORS as error:
            said = self._connection.quoted(error)
        else:
            if reply.code // 100 == 2:
                self.is_reusable = True
                return
            if reply.code // 100 in (4, 5):
                # The connection is not kept: the reply may have come before the server had read it all.
                delivery.may_have_sent = before
                self._refuse_the_rest(reply)
                return
            said = self._connection.quoted(reply)
        raise UnknownOutcome(f"{self._connection.url} was sent the mail, but did not say whether it took it ({said}).")

    async def _reset(self) -> None:
        """Keep the connection if it can be kept. The refusals stand either way."""
        if self._connection.skip_replies():
            return
        try:
            reply = await self._connection.command("RSET", timeout=min(1, self._delivery.timeout / 10))
        except CONNECTION_ERRORS:
            return
        if reply.code == 250:
            self.is_reusable = True

    def _refuse_the_rest(self, reply: SMTPResponse) -> None:
        refusal = self._refusal("message", reply, "the mail")
        for address in self._recipients:
            self.refusals.setdefault(address, refusal)

    def _refusal(self, stage: Stage, reply: SMTPResponse, what: str) -> Refusal:
        verb = "refused" if reply.code >= 500 else "deferred"
        reason = f"{self._connection.url} {verb} {what} ({self._connection.quoted(reply)})"
        return Refusal(
            meaning_of(stage, reply.code, reply.message), reason, is_no_such_mailbox(stage, reply.code, reply.message)
        )

    def _unfit(self, cause: str) -> Refusal:
        return Refusal(Meaning.SERVER_NEVER, f"{self._connection.url} {cause}")


def _recipient_command(address: str) -> str:
    return f"RCPT TO:<{address}>"
