"""A connection to an SMTP server is opened by aiosmtplib, which importing this module brings in."""

import asyncio
import math
import socket
import ssl
import time
from collections.abc import Awaitable, Iterator, Sequence
from typing import cast

from aiosmtplib import SMTP, SMTPException, SMTPResponseException, SMTPServerDisconnected

from notify._util.text import redact
from notify.channels.http import NOT_ALLOWED, REFUSED, Network, guarded_connection
from notify.channels.mail.mime import Mime
from notify.channels.mail.smtp.oauth import Tokens
from notify.channels.mail.smtp.protocol import Reply, SmtpProtocol
from notify.channels.mail.smtp.replies import Meaning, Refusal, Stage, login_advice, meaning_of
from notify.channels.mail.smtp.url import HOST_NAME, SmtpUrl

_GOODBYE_SECONDS = 1


class SmtpConnection:
    def __init__(
        self, url: SmtpUrl, tls_context: ssl.SSLContext | None, allowed: Sequence[Network] | None = None
    ) -> None:
        """`allowed` turns the network guard on."""
        self._allowed = allowed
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
        self._protocol: SmtpProtocol
        self.extensions: dict[str, str] = {}
        """These are the parameters of each extension that the server has."""
        self.idle_since = 0.0

    @property
    def is_open(self) -> bool:
        return self._client.is_connected

    @property
    def is_encrypted(self) -> bool:
        return self._client.get_transport_info("ssl_object") is not None

    async def open(self) -> None:
        """Connect, encrypt and log in, or raise `Refusal`."""
        stage: Stage = "connect"
        try:
            await self._connect()
            if self.url.user is not None:
                stage = "login"
                tokens = self.url.tokens
                await (self._log_in_with(tokens) if tokens else self._client.login(self.url.user, self.url.password))
            if (transport := self._client.transport) is None:
                raise SMTPServerDisconnected("Connection lost")
            self._protocol = SmtpProtocol(cast(asyncio.Transport, transport))
            self.extensions = dict(self._client.esmtp_extensions)
            return
        except (SMTPException, OSError) as error:
            refusal = self._opening_refusal(stage, error)
        # Outside the handler, so that the SDK's error, which may quote the login, is not chained.
        raise refusal

    def ask(self, commands: Sequence[str], deadline: float) -> Awaitable[list[Reply]]:
        """Send the commands in one go. Replies are missing from the end if the connection has ended."""
        if not all(map(str.isprintable, commands)):
            raise ValueError("An SMTP command cannot hold a control character.")
        return self._protocol.exchange(["\r\n".join([*commands, ""]).encode()], len(commands), deadline)

    def send_body(self, content: Mime) -> Awaitable[list[Reply]]:
        """Send the body after a 354. `SMTP.data` would not tell a drop before it, which is safe, from one after it."""
        return self._protocol.exchange(_with_dots(content), 1, math.inf)

    @property
    def problem(self) -> OSError:
        return self._protocol.problem

    async def quit(self) -> None:
        try:
            await self.ask(["QUIT"], time.monotonic() + _GOODBYE_SECONDS)
        finally:
            self.abort()

    def abort(self) -> None:
        """Unlike a close, this discards what is still unsent, so a cancelled mail cannot go on leaving."""
        if self._transport is not None:
            self._transport.abort()
            self._transport = None
        self._client.close()

    def quoted(self, said: Reply | Exception) -> str:
        """Return what the server or the SDK said, fit for a log."""
        if isinstance(said, Reply | SMTPResponseException):
            text = f"{said.code} {said.message}" if said.code > 0 else said.message
        else:
            text = str(said) or type(said).__name__
        return " ".join(redact(text, self.url.secrets(), limit=400).split()).rstrip(".")

    async def _connect(self) -> None:
        client, url = self._client, self.url
        if self._allowed is None:
            await client.connect()
        else:
            await client.connect(sock=await guarded_connection(self._allowed, url.host, url.port), port=None)
        self._transport = cast(asyncio.Transport, client.transport)
        client.local_hostname = url.helo or _own_name(client.get_transport_info("sockname")[0])
        await self._greet()
        if url.tls in ("required", "if_offered") and client.supports_extension("starttls"):
            await client.starttls(server_hostname=url.host)
            await self._greet()
        elif url.tls == "required":
            reason = (
                f"{url} does not offer STARTTLS, so nothing was sent to it. Use its TLS port, "
                "or add ?tls=off for a relay that needs no login on a network that you trust"
            )
            raise Refusal(Meaning.DOWN, reason)

    async def _log_in_with(self, tokens: Tokens) -> None:
        token = await tokens.get()
        try:
            await self._client.auth_xoauth2(tokens.user, token)
        except SMTPResponseException as error:
            # A token can be revoked before its time.
            if error.code != 535 or (fresh := await tokens.get(refused=token)) == token or not self.is_open:
                raise
            await self._client.auth_xoauth2(tokens.user, fresh)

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
        if stage == "login" and self.url.tokens:
            reason = f"{self.url} did not accept the OAuth login ({said}). {self.url.tokens.advice}"
        elif stage == "login":
            reason = f"{self.url} did not accept the login ({said})"
            if isinstance(error, SMTPResponseException) and error.code >= 500:
                reason += f". {login_advice(said)}"
        elif isinstance(error, OSError) and error.strerror == REFUSED:
            reason = f"{self.url} is {NOT_ALLOWED}"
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


def _with_dots(content: Mime) -> Iterator[bytes]:
    """Yield the body with the dot that ends it, and with a second dot before each line that starts with one."""
    last = b""
    for chunk in content:
        if last:
            yield last
        # Base64 has no dots, so it is passed at once.
        has_dots = chunk.rfind(b"\n.", 0, chunk.rfind(b".") + 1) >= 0  # backwards is three times as fast
        last = chunk.replace(b"\n.", b"\n..") if has_dots else chunk
    yield last + b".\r\n"


def _own_name(address: str) -> str:
    """The greeting is a full host name, or else our address, as RFC 5321 asks. Neither needs a DNS query."""
    name = socket.gethostname()
    if "." in name and HOST_NAME.fullmatch(name):
        return name
    return f"[IPv6:{address.partition('%')[0]}]" if ":" in address else f"[{address}]"
