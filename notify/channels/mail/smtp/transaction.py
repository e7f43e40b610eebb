"""A transaction sends one mail over an open SMTP connection."""

import time
from typing import TYPE_CHECKING

from notify.channels.base import Delivery
from notify.channels.mail.mime import FinishedMail, Mime
from notify.channels.mail.smtp.protocol import Reply
from notify.channels.mail.smtp.replies import Meaning, Refusal, Stage, id_in, is_no_such_mailbox, meaning_of
from notify.errors import UnknownOutcome

if TYPE_CHECKING:
    from notify.channels.mail.smtp.connection import SmtpConnection


class Transaction:
    """A transaction names one mail's sender and recipients on a connection, and then sends its body."""

    def __init__(
        self, connection: "SmtpConnection", mail: FinishedMail, content: Mime, recipients: list[str], delivery: Delivery
    ) -> None:
        self._connection = connection
        self._mail = mail
        self._content = content
        self._recipients = recipients
        self._delivery = delivery
        self.refusals: dict[str, Refusal] = {}
        self.id: str | None = None
        """This is the server's id of the mail, if it has accepted it and named one."""
        self.is_reusable = False
        """This is set once the connection is ready for another transaction."""

    async def begin(self, first_reply_by: float, deadline: float) -> bool:
        """Name the sender and the recipients. Return whether the server waits for the body, or no recipient is left."""
        connection, sender = self._connection, self._sender_command()
        commands = [sender, *map("RCPT TO:<{}>".format, self._recipients), "DATA"]
        is_pipelined = "pipelining" in connection.extensions
        replies = await connection.ask(commands if is_pipelined else [sender], first_reply_by)
        if [reply.code for reply in replies] == [250] * (len(commands) - 1) + [354]:
            return True
        for place, command in enumerate(commands):
            if command == "DATA" and len(self.refusals) == len(self._recipients):
                break
            if place == len(replies) and place and not is_pipelined:
                replies += await connection.ask([command], deadline)
            if place == len(replies):
                raise connection.problem
            reply = replies[place]
            if command == "DATA" and reply.code == 354:
                return True
            if command == "DATA" or reply.code // 100 != 2:
                self._note_refusal(place, reply)
        await self._reset(replies)
        return False

    def _sender_command(self) -> str:
        mail, extensions = self._mail, self._connection.extensions
        command = f"MAIL FROM:<{mail.return_path or mail.sender.address}>"
        if (limit := extensions.get("size")) is not None:
            size = self._content.size
            if limit.isdecimal() and 0 < int(limit[:20]) < size:
                raise self._unfit(f"takes mails of up to {int(limit[:20]):,} bytes, and this one has {size:,}")
            command += f" SIZE={size}"
        if address := mail.non_ascii_address():
            if "smtputf8" not in extensions:
                raise self._unfit(f"lacks SMTPUTF8, which the address {address} needs")
            command += " SMTPUTF8 BODY=8BITMIME" if "8bitmime" in extensions else " SMTPUTF8"
        return command

    def _note_refusal(self, place: int, reply: Reply) -> None:
        """Note that the command at `place` was refused. Raise if that ends the transaction."""
        mail = self._mail
        if place == 0:
            raise self._refusal("sender", reply, f"mail from {mail.return_path or mail.sender.address}")
        if place > len(self._recipients):
            refusal = self._refusal("message", reply, "the mail")
        else:
            refusal = self._refusal("recipient", reply, self._recipients[place - 1])
        if reply.code == 421:
            raise refusal
        self._refuse(self._recipients[place - 1 : place] or self._recipients, refusal)

    async def send_body(self) -> None:
        connection, delivery = self._connection, self._delivery
        before, delivery.may_have_sent = delivery.may_have_sent, True
        replies = await connection.send_body(self._content)
        if replies and replies[0].code // 100 == 2:
            self.is_reusable, self.id = True, id_in(replies[0].raw)
        elif replies and replies[0].code // 100 in (4, 5):
            # The connection is not kept: the reply may have come before the server had read it all.
            delivery.may_have_sent = before
            self._refuse(self._recipients, self._refusal("message", replies[0], "the mail"))
        else:
            said = connection.quoted(replies[0] if replies else connection.problem)
            raise UnknownOutcome(f"{connection.url} was sent the mail, but did not say whether it took it ({said}).")

    async def _reset(self, replies: list[Reply]) -> None:
        """Keep the connection if it can be kept, which it cannot if the server waits for a body."""
        if replies[-1].code != 354:
            answer = await self._connection.ask(["RSET"], time.monotonic() + min(1, self._delivery.timeout / 10))
            self.is_reusable = bool(answer) and answer[0].code == 250

    def _refuse(self, addresses: list[str], refusal: Refusal) -> None:
        for address in addresses:
            self.refusals.setdefault(address, refusal)

    def _refusal(self, stage: Stage, reply: Reply, what: str) -> Refusal:
        verb = "refused" if reply.code >= 500 else "deferred"
        reason = f"{self._connection.url} {verb} {what} ({self._connection.quoted(reply)})"
        meaning = meaning_of(stage, reply.code, reply.message, has_own_sender=self._mail.has_own_sender)
        return Refusal(meaning, reason, is_no_such_mailbox(stage, reply.code, reply.message))

    def _unfit(self, cause: str) -> Refusal:
        return Refusal(Meaning.SERVER_NEVER, f"{self._connection.url} {cause}")
