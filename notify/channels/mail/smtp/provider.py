"""The SMTP provider sends mail through one server, over connections that it keeps."""

import asyncio
import os
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from notify.channels.base import Delivery, Receipt
from notify.channels.http import Network
from notify.channels.mail.mime import FinishedMail, Mime
from notify.channels.mail.smtp.oauth import TokenFunction
from notify.channels.mail.smtp.replies import Meaning, Refusal
from notify.channels.mail.smtp.transaction import Transaction
from notify.channels.mail.smtp.url import SmtpUrl, parse_url
from notify.channels.providers import Provider
from notify.channels.refusals import AddressesRefused, note_accepted
from notify.errors import ConfigurationError, Fail, InvalidRoute, NotifyError, ProviderDown, Retry, Throttled

if TYPE_CHECKING:
    from notify.channels.mail.smtp.connection import SmtpConnection

IDLE_SECONDS = 30.0
CHECK_SECONDS = 10.0
# A kept connection that is silent for this long has been cut without notice.
_STALE_SECONDS = 5.0
# The rest of the time is for the body, and for naming the cause before the attempt is cut off.
_SHARE_BEFORE_BODY = 0.8
_ABOUT_THE_RECIPIENT = (Meaning.RECIPIENT_LATER, Meaning.RECIPIENT_NEVER, Meaning.BATCH_FULL)
_PUSHING_BACK = (Meaning.CROWDED, Meaning.TOO_FAST)
_ERRORS: dict[Meaning, Callable[[str], NotifyError]] = {
    Meaning.CROWDED: Throttled,
    Meaning.TOO_FAST: partial(Throttled, after=1),
    Meaning.DOWN: ProviderDown,
    Meaning.SERVER_NEVER: Fail,
    Meaning.RECIPIENT_NEVER: InvalidRoute,
}


class SmtpProvider(Provider):
    """The provider's connections belong to one event loop at a time."""

    def __init__(self, url: str, token: TokenFunction | None = None) -> None:
        self.url = parse_url(url, token)
        self._idle: deque[SmtpConnection] = deque()
        self._in_use: set[SmtpConnection] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._sweeper: asyncio.Task[None] | None = None
        self._context: ssl.SSLContext | None = None
        self._building_context = threading.Lock()
        self._allowed: Sequence[Network] | None = None

    async def send(self, mail: FinishedMail, delivery: Delivery, /) -> str | None:
        delivery.may_have_sent = False
        deadline = time.monotonic() + delivery.timeout
        content = mail.as_mime()
        batch, first_id = mail.recipients, None
        refusals: dict[str, Refusal] = {}
        while batch:
            patience = max(deadline - time.monotonic(), 0) * _SHARE_BEFORE_BODY
            refused, id = await self._transact(mail, content, batch, delivery, patience)
            first_id = first_id or id
            if not (refused or refusals):
                break
            accepted = [address for address in batch if address not in refused]
            batch = [address for address, why in refused.items() if why.meaning is Meaning.BATCH_FULL and accepted]
            refusals.update((address, why) for address, why in refused.items() if address not in batch)
            delivery.dead_addresses.update((a.lower(), str(why)) for a, why in refused.items() if why.no_such_mailbox)
            if batch:  # the next transaction may be cut off
                note_accepted(delivery, accepted)
        if refusals:
            raise refused_by(refusals, delivery, first_id)
        return first_id

    def restrict(self, allowed: Sequence[Network], /) -> None:
        if self.url.ca:
            raise ConfigurationError("cannot name a file with ?ca=. Its server needs a certificate that is trusted.")
        if self.url.tokens:
            self.url.tokens.restrict(allowed)
        self._allowed = allowed

    def secrets(self) -> list[str]:
        return self.url.secrets()

    async def check(self) -> str:
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                connection = await self._connect()
        except TimeoutError:
            raise ProviderDown(f"{self.url} did not answer in {CHECK_SECONDS:g} s.") from None
        except Refusal as refusal:
            raise ProviderDown(f"{refusal}.") from None
        try:
            found = "TLS" if connection.is_open and connection.is_encrypted else "no TLS"
            await connection.quit()
        finally:
            self._drop(connection)
        return f"{self.url} answers ({found}{', logged in' if self.url.user else ''})."

    async def close(self) -> None:
        self._follow_loop()
        idle, sweeper = list(self._idle), self._sweeper
        self._idle, self._in_use, self._sweeper = deque(), set(), None
        if sweeper is not None:
            sweeper.cancel()
        await asyncio.gather(*(connection.quit() for connection in idle))
        if sweeper is not None:
            await asyncio.wait([sweeper])

    async def _transact(
        self, mail: FinishedMail, content: Mime, recipients: list[str], delivery: Delivery, patience: float
    ) -> tuple[dict[str, Refusal], str | None]:
        """Return who did not get the mail, and its id. `patience` bounds what precedes the body: giving up is safe."""
        deadline, refusals = time.monotonic() + patience, dict[str, Refusal]()
        connection = self._take_idle()
        while True:
            first_reply_by = time.monotonic() + min(_STALE_SECONDS, patience / 3) if connection else deadline
            was_kept, transaction = connection is not None, None
            try:
                if connection is None:
                    async with asyncio.timeout(deadline - time.monotonic()):
                        connection = await self._connect()
                transaction = Transaction(connection, mail, content, recipients, delivery)
                wants_body = await transaction.begin(first_reply_by, deadline)
            except Refusal as error:
                refusal = error
            except TimeoutError:
                # Once connected, the wait may be for this mail's recipient alone.
                meaning = Meaning.SERVER_LATER if connection else Meaning.DOWN
                refusal = Refusal(meaning, f"{self.url} did not answer in {patience:.3g} s")
            except OSError:
                refusal = Refusal(Meaning.SERVER_LATER, f"{self.url} broke off before the mail was sent")
            else:
                if wants_body:
                    await transaction.send_body()
                return refusals | transaction.refusals, transaction.id
            finally:
                if connection:
                    (self._give_back if transaction and transaction.is_reusable else self._drop)(connection)
            # No body has been sent. Servers end idle and long sessions in many ways, and those with many refusals.
            learned = transaction.refusals if transaction else {}
            refusals |= learned
            connection, recipients = None, [address for address in recipients if address not in learned]
            is_worth_another = (was_kept or learned) and refusal.meaning not in _PUSHING_BACK
            if not (recipients and is_worth_another and time.monotonic() < deadline):
                return refusals | dict.fromkeys(recipients, refusal), None

    def _take_idle(self) -> "SmtpConnection | None":
        self._follow_loop()
        while self._idle:
            connection = self._idle.pop()
            if connection.is_open:
                self._in_use.add(connection)
                return connection
        return None

    async def _connect(self) -> "SmtpConnection":
        from notify.channels.mail.smtp.connection import SmtpConnection

        self._follow_loop()
        if self._context is None and self.url.tls != "off":
            await asyncio.to_thread(self._build_context)
        connection = SmtpConnection(self.url, self._context, self._allowed)
        try:
            await connection.open()
        except BaseException:
            connection.abort()
            raise
        self._in_use.add(connection)
        return connection

    def _give_back(self, connection: "SmtpConnection") -> None:
        """Keep a connection that is between transactions."""
        if connection not in self._in_use:  # the pool was closed meanwhile
            connection.abort()
            return
        loop = asyncio.get_running_loop()
        self._in_use.remove(connection)
        connection.idle_since = loop.time()
        self._idle.append(connection)
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = loop.create_task(self._sweep())

    def _drop(self, connection: "SmtpConnection") -> None:
        self._in_use.discard(connection)
        connection.abort()

    async def _sweep(self) -> None:
        """Say goodbye on each connection that has gone unused, before a firewall forgets it."""
        loop, idle = asyncio.get_running_loop(), self._idle
        try:
            while idle:
                if (wait := idle[0].idle_since + IDLE_SECONDS - loop.time()) > 0:
                    await asyncio.sleep(wait)
                else:
                    await idle.popleft().quit()
        finally:
            # The loop is ending without a `close`.
            while idle is self._idle and idle:
                idle.pop().abort()

    def _follow_loop(self) -> None:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._idle, self._in_use, self._sweeper = loop, deque(), set(), None

    def _build_context(self) -> None:
        with self._building_context:
            if self._allowed is not None and self.url.tls != "if_offered":
                self._context = _shared_context(os.environ.get("SSL_CERT_FILE"))
            self._context = self._context or _tls_context(self.url)


def refused_by(refusals: Mapping[str, Refusal], delivery: Delivery, id: str | None = None) -> AddressesRefused:
    """Return the error for a server's refusals. `id` is that of the mail which the other addresses have got."""
    delivery.dead_addresses.update((a.lower(), str(why)) for a, why in refusals.items() if why.no_such_mailbox)
    final = [address for address, why in refusals.items() if why.meaning in _ABOUT_THE_RECIPIENT]
    errors = {address: _ERRORS.get(why.meaning, Retry)(str(why)) for address, why in refusals.items()}
    return AddressesRefused(errors, final, Receipt(id))


class OAuthSmtp(SmtpProvider):
    """This provider logs in to the server of `url` with what `token()` returns. The function may be async."""

    name = "smtp"

    def __init__(self, url: str, token: TokenFunction) -> None:
        if not (callable(token) and str(url).strip().lower().startswith(("smtp://", "smtps://"))):
            raise ConfigurationError("OAuthSmtp takes a URL such as smtp://user@host, and a function for the token.")
        try:
            super().__init__(url, token)
        except ConfigurationError as error:
            raise ConfigurationError(f"The URL of OAuthSmtp {error}") from None


@lru_cache(maxsize=1)
def _shared_context(_authorities: str | None) -> ssl.SSLContext:
    """All tenants share one, since it holds every trusted certificate."""
    return ssl.create_default_context()


def _tls_context(url: SmtpUrl) -> ssl.SSLContext:
    if url.tls == "if_offered":
        # A relay on this machine often has a self-signed certificate, yet may take a login only over TLS.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context
    try:
        return ssl.create_default_context(cafile=url.ca)
    except OSError as error:
        cause = "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise Refusal(Meaning.DOWN, f"The CA file {url.ca} cannot be used: {cause}") from None
