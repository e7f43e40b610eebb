"""Offers one mail to one server, and finds out for each recipient whether it was accepted."""

import asyncio

from aiosmtplib import SMTPResponse

from notify.channels.base import Delivery
from notify.channels.mail.smtp_connection import CONNECTION_ERRORS, Refused, SmtpConnection
from notify.channels.mail.smtp_envelope import Envelope
from notify.channels.mail.smtp_pool import SmtpPool
from notify.channels.mail.smtp_replies import Meaning, Refusal, Stage, is_no_such_mailbox, meaning_of
from notify.errors import UnknownOutcome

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
