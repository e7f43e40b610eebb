"""The SMTP provider: its pool of connections, and one mail's exchange with the server."""

import asyncio
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence

from aiosmtplib import SMTPResponse

from notify.channels.base import Delivery
from notify.channels.mail.smtp.connection import (
    CONNECTION_ERRORS,
    Envelope,
    Meaning,
    Refusal,
    Refused,
    SmtpConnection,
    Stage,
    is_no_such_mailbox,
    meaning_of,
)
from notify.channels.mail.smtp.url import SmtpUrl
from notify.errors import Fail, InvalidRoute, NotifyError, ProviderDown, Release, Retry, UnknownOutcome

IDLE_SECONDS = 30.0


class SmtpPool:
    """Belongs to one event loop at a time."""

    def __init__(self, url: SmtpUrl) -> None:
        self.url = url
        self._idle: deque[SmtpConnection] = deque()
        self._in_use: set[SmtpConnection] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._sweeper: asyncio.Task[None] | None = None
        self._context: ssl.SSLContext | None = None
        self._building_context = threading.Lock()

    @property
    def is_connected(self) -> bool:
        return bool(self._in_use or self._idle)

    def take_idle(self) -> SmtpConnection | None:
        self._follow_loop()
        while self._idle:
            connection = self._idle.pop()
            if connection.is_open:
                self._in_use.add(connection)
                return connection
        return None

    async def connect(self) -> SmtpConnection:
        self._follow_loop()
        if self._context is None and self.url.tls != "off":
            await asyncio.to_thread(self._build_context)
        connection = SmtpConnection(self.url, self._context)
        try:
            await connection.open()
        except BaseException:
            connection.abort()
            raise
        self._in_use.add(connection)
        return connection

    def give_back(self, connection: SmtpConnection) -> None:
        """For a connection that is between transactions."""
        if connection not in self._in_use:  # the pool was closed meanwhile
            connection.abort()
            return
        loop = asyncio.get_running_loop()
        self._in_use.remove(connection)
        connection.idle_since = loop.time()
        self._idle.append(connection)
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = loop.create_task(self._sweep())

    def drop(self, connection: SmtpConnection) -> None:
        self._in_use.discard(connection)
        connection.abort()

    async def close(self) -> None:
        self._follow_loop()
        idle, sweeper = list(self._idle), self._sweeper
        self._idle, self._in_use, self._sweeper = deque(), set(), None
        if sweeper is not None:
            sweeper.cancel()
        await asyncio.gather(*(connection.quit() for connection in idle))
        if sweeper is not None:
            await asyncio.wait([sweeper])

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
            self._context = self._context or _tls_context(self.url)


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
        raise Refused(Refusal(Meaning.DOWN, f"The CA file {url.ca} cannot be used: {cause}")) from None


# A kept connection that is silent for this long has been cut without notice.
_STALE_SECONDS = 5.0


class Transaction:
    def __init__(self, pool: SmtpPool, envelope: Envelope, recipients: list[str], delivery: Delivery) -> None:
        self._pool = pool
        self._envelope = envelope
        self._recipients = recipients
        self._delivery = delivery
        self._connection: SmtpConnection | None = None
        self._refusals: dict[str, Refusal] = {}

    async def run(self, patience: float) -> dict[str, Refusal]:
        """The recipients who did not get the mail; the others did. Raises `Refused` or `UnknownOutcome`.

        `patience` bounds all that comes before the body, which is as long as giving up is safe.
        """
        try:
            if connection := await self._prepare(patience):
                await self._send_body(connection)
            return self._refusals
        finally:
            # One that was not given back is in the middle of something.
            self._drop()

    async def _prepare(self, patience: float) -> SmtpConnection | None:
        """A connection that waits for the body, or None when no recipient is left to send it to."""
        url = self._pool.url
        try:
            async with asyncio.timeout(patience):
                if kept := self._pool.take_idle():
                    self._connection = kept
                    try:
                        await self._name_sender(kept, min(_STALE_SECONDS, patience / 3))
                        return await self._name_recipients(kept)
                    except (Refused, *CONNECTION_ERRORS):
                        # Servers end idle and long sessions in many ways, and no body has been sent.
                        self._drop()
                fresh = self._connection = await self._pool.connect()
                await self._name_sender(fresh, None)
                return await self._name_recipients(fresh)
        except TimeoutError:
            # Once connected, the wait may be for this mail's recipient alone.
            meaning = Meaning.SERVER_LATER if self._connection else Meaning.DOWN
            refused = Refused(Refusal(meaning, f"{url} did not answer in {patience:.3g} s"), rest=True)
        except CONNECTION_ERRORS:
            refused = Refused(Refusal(Meaning.SERVER_LATER, f"{url} broke off before the mail was sent"))
        raise refused

    async def _name_sender(self, connection: SmtpConnection, timeout: float | None) -> None:
        envelope = self._envelope
        command = f"MAIL FROM:<{envelope.sender}>"
        if (limit := connection.extension("size")) is not None:
            size = len(envelope.content)
            if limit.isdecimal() and 0 < int(limit[:20]) < size:
                raise self._unfit(f"takes mails of up to {int(limit[:20]):,} bytes, and this one has {size:,}")
            command += f" SIZE={size}"
        if envelope.non_ascii_address:
            if connection.extension("smtputf8") is None:
                raise self._unfit(f"lacks SMTPUTF8, which the address {envelope.non_ascii_address} needs")
            command += " SMTPUTF8" if connection.extension("8bitmime") is None else " SMTPUTF8 BODY=8BITMIME"
        await connection.send_ahead([command, *map(_recipient_command, self._recipients), "DATA"], timeout)
        reply = await connection.command(command, timeout)
        if reply.code // 100 == 2:
            return
        refusal = self._refusal(connection, "sender", reply, f"mail from {envelope.sender}")
        if envelope.own_sender and refusal.meaning is Meaning.DOWN and reply.code in (501, 550, 551, 553, 554, 555):
            refusal = Refusal(Meaning.SERVER_NEVER, refusal.reason)
        raise Refused(refusal)

    async def _name_recipients(self, connection: SmtpConnection) -> SmtpConnection | None:
        self._refusals = {}
        for address in self._recipients:
            reply = await connection.command(_recipient_command(address))
            if reply.code // 100 != 2:
                self._refusals[address] = refusal = self._refusal(connection, "recipient", reply, address)
                if reply.code == 421:
                    raise Refused(refusal)
        if len(self._refusals) < len(self._recipients):
            reply = await connection.command("DATA")
            if reply.code == 354:
                return connection
            if reply.code == 421:
                raise Refused(self._refusal(connection, "message", reply, "the mail"))
            self._refuse_the_rest(connection, reply)
        await self._reset(connection)
        return None

    async def _send_body(self, connection: SmtpConnection) -> None:
        delivery = self._delivery
        before, delivery.may_have_sent = delivery.may_have_sent, True
        try:
            reply = await connection.send_body(self._envelope.content, delivery.timeout)
        except CONNECTION_ERRORS as error:
            said = connection.quoted(error)
        else:
            if reply.code // 100 == 2:
                self._give_back(connection)
                return
            if reply.code // 100 in (4, 5):
                # The connection is not kept: the reply may have come before the server had read it all.
                delivery.may_have_sent = before
                self._refuse_the_rest(connection, reply)
                return
            said = connection.quoted(reply)
        raise UnknownOutcome(f"{self._pool.url} was sent the mail, but did not say whether it took it ({said}).")

    async def _reset(self, connection: SmtpConnection) -> None:
        """Keep the connection if it can be kept. The refusals stand either way."""
        if connection.skip_replies():
            return
        try:
            reply = await connection.command("RSET", timeout=min(1, self._delivery.timeout / 10))
        except CONNECTION_ERRORS:
            return
        if reply.code == 250:
            self._give_back(connection)

    def _refuse_the_rest(self, connection: SmtpConnection, reply: SMTPResponse) -> None:
        refusal = self._refusal(connection, "message", reply, "the mail")
        for address in self._recipients:
            self._refusals.setdefault(address, refusal)

    def _refusal(self, connection: SmtpConnection, stage: Stage, reply: SMTPResponse, what: str) -> Refusal:
        verb = "refused" if reply.code >= 500 else "deferred"
        reason = f"{self._pool.url} {verb} {what} ({connection.quoted(reply)})"
        return Refusal(
            meaning_of(stage, reply.code, reply.message), reason, is_no_such_mailbox(stage, reply.code, reply.message)
        )

    def _unfit(self, cause: str) -> Refused:
        return Refused(Refusal(Meaning.SERVER_NEVER, f"{self._pool.url} {cause}"))

    def _give_back(self, connection: SmtpConnection) -> None:
        self._connection = None
        self._pool.give_back(connection)

    def _drop(self) -> None:
        if self._connection is not None:
            self._pool.drop(self._connection)
            self._connection = None


def _recipient_command(address: str) -> str:
    return f"RCPT TO:<{address}>"


REST_SECONDS = 30.0
CHECK_SECONDS = 10.0
_CROWDED_SECONDS = 2
# The rest of the attempt is for the body, and for naming the cause before the attempt is cut off.
_SHARE_BEFORE_BODY = 0.8
_THE_RECIPIENTS = (Meaning.RECIPIENT_LATER, Meaning.RECIPIENT_NEVER, Meaning.BATCH_FULL)
_PERMANENT = (Meaning.RECIPIENT_NEVER, Meaning.SERVER_NEVER)

Refusals = dict[str, list[Refusal]]
"""By address, what each server that was asked said."""


class Mailer:
    def __init__(self, setting: str, urls: Sequence[SmtpUrl], *, only_one: bool) -> None:
        self._setting = setting
        self._pools = [SmtpPool(url) for url in urls]
        self._only_one = only_one
        self._resting_until: dict[SmtpPool, float] = {}

    async def send(self, envelope: Envelope, recipients: list[str], main: list[str], delivery: Delivery) -> str | None:
        """Send to the recipients that earlier attempts left over. Returns a note if a copy was refused.

        `delivery.progress` holds who has `accepted` the mail, and why others have `refused` it for good.
        """
        progress = delivery.progress
        if progress:
            settled = {*progress.get("accepted", ()), *progress.get("refused", ())}
            waiting = [address for address in recipients if address.lower() not in settled]
        else:
            waiting = recipients
        refusals = await self._offer(envelope, waiting, delivery)
        if refusals or progress.get("refused"):
            return self._conclude(refusals, recipients, main, delivery)
        return None

    async def check(self) -> list[tuple[bool, str]]:
        """For each server, whether it works and what was found."""
        return await asyncio.gather(*map(self._check, self._pools))

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools))

    async def _offer(self, envelope: Envelope, waiting: list[str], delivery: Delivery) -> Refusals:
        now = time.monotonic()
        deadline = now + delivery.timeout
        pools = self._pools
        if self._resting_until:
            pools = sorted(pools, key=lambda pool: self._resting_until.get(pool, 0) > now)
        refusals: Refusals = {}
        for place, pool in enumerate(pools):
            batch, waiting = waiting, []
            while batch:
                patience = max(deadline - time.monotonic(), 0) * _SHARE_BEFORE_BODY / (len(pools) - place)
                refused = await self._transact(pool, envelope, batch, delivery, patience)
                accepted = [address for address in batch if address not in refused]
                for address in accepted:
                    delivery.progress.setdefault("accepted", []).append(address.lower())
                    refusals.pop(address, None)
                batch = []
                for address, refusal in refused.items():
                    if refusal.meaning is Meaning.BATCH_FULL and accepted:
                        batch.append(address)
                    elif refusal.meaning in _THE_RECIPIENTS:
                        refusals[address] = [refusal]
                        if refusal.no_such_mailbox:
                            delivery.dead_addresses[address.lower()] = refusal.reason
                    else:
                        refusals.setdefault(address, []).append(refusal)
                        waiting.append(address)
        return refusals

    async def _transact(
        self, pool: SmtpPool, envelope: Envelope, batch: list[str], delivery: Delivery, patience: float
    ) -> dict[str, Refusal]:
        try:
            return await Transaction(pool, envelope, batch, delivery).run(patience)
        except Refused as refused:
            if refused.rest:
                self._resting_until[pool] = time.monotonic() + REST_SECONDS
            return dict.fromkeys(batch, refused.refusal)

    def _conclude(self, refusals: Refusals, recipients: list[str], main: list[str], delivery: Delivery) -> str | None:
        progress = delivery.progress
        refused: dict[str, str] = progress.pop("refused", {})
        later: list[Refusal] = []
        for address, said in refusals.items():
            if all(refusal.meaning in _PERMANENT for refusal in said):
                refused[address.lower()] = _sentences(refusal.reason for refusal in said)
            else:
                later += said
        # An address may have changed since an earlier attempt.
        reasons = [refused[address.lower()] for address in recipients if address.lower() in refused]
        got_it = f"It was accepted for {_some(progress['accepted'])}" if progress.get("accepted") else ""
        if later:
            if refused:
                progress["refused"] = refused
            text = _sentences([*(refusal.reason for refusal in later), *reasons, got_it])
            raise self._temporary(later, text, partly_sent=bool(got_it))
        # From here `refused` is forgotten, so that a retry from the failed list asks for those addresses again.
        if lost := [address for address in main if address.lower() in refused]:
            by_server = any(said[0].meaning is Meaning.SERVER_NEVER for said in refusals.values())
            error = Fail if by_server else InvalidRoute
            raise error(_sentences([f"Not sent to {_some(lost)}", *reasons, got_it]))
        return _sentences(["A copy was not sent", *reasons]) if reasons else None

    def _temporary(self, refusals: list[Refusal], text: str, *, partly_sent: bool) -> NotifyError:
        meanings = {refusal.meaning for refusal in refusals}
        if Meaning.CROWDED in meanings and any(pool.is_connected for pool in self._pools):
            return Release(text, after=_CROWDED_SECONDS)
        if partly_sent or meanings != {Meaning.DOWN}:
            return Retry(text)
        # With other mailers at work, the channel as a whole is not down.
        return (ProviderDown if self._only_one else Retry)(f"{text} Check {self._setting} and mail_from.")

    async def _check(self, pool: SmtpPool) -> tuple[bool, str]:
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                connection = await pool.connect()
        except Refused as refused:
            return False, f"{self._setting}: {refused}."
        except TimeoutError:
            return False, f"{self._setting}: {pool.url} did not answer in {CHECK_SECONDS:g} s."
        try:
            found = "TLS" if connection.is_open and connection.is_encrypted else "no TLS"
            await connection.quit()
        finally:
            pool.drop(connection)
        return True, f"{self._setting}: {pool.url} answers ({found}{', logged in' if pool.url.user else ''})."


def _sentences(reasons: Iterable[str]) -> str:
    distinct = [reason.rstrip(".") for reason in dict.fromkeys(reasons) if reason]
    if len(distinct) > 12:
        distinct[10:-1] = [f"And {len(distinct) - 11} more"]
    return ". ".join(distinct) + "."


def _some(addresses: list[str]) -> str:
    return ", ".join(addresses[:10]) + (f" and {len(addresses) - 10} more" if len(addresses) > 10 else "")
