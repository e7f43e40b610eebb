"""Servers that fail over in order, and the outcome of a delivery through them."""

import asyncio
import time
from collections.abc import Iterable, Sequence

from notify.channels.base import Delivery
from notify.channels.mail.mailer_urls import SmtpUrl
from notify.channels.mail.smtp_connection import Refused
from notify.channels.mail.smtp_envelope import Envelope
from notify.channels.mail.smtp_pool import SmtpPool
from notify.channels.mail.smtp_replies import Meaning, Refusal
from notify.channels.mail.smtp_transaction import Transaction
from notify.errors import Fail, InvalidRoute, NotifyError, ProviderDown, Release, Retry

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
