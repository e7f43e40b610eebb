"""The SMS channel composes an `SmsMessage`, and hands it to the providers of `sms_url`."""

from copy import copy
from dataclasses import dataclass, replace

from notify.channels.accounts import Accounts
from notify.channels.base import Delivery, Receipt, wrong_result
from notify.channels.failover import Failover
from notify.channels.providers import ProviderChannel
from notify.channels.refusals import combined
from notify.channels.sms.message import Encoding, SmsMessage, encoded, parts_in
from notify.channels.sms.numbers import checked_number, checked_region, checked_sender, usual_sender
from notify.channels.sms.provider import SmsProvider
from notify.errors import ConfigurationError, InvalidRoute, UsageError
from notify.tenancy import Tenant, TenantId


@dataclass(frozen=True, slots=True)
class ComposedSms:
    """An SMS provider gets this, and a snapshot stores it."""

    text: str
    to: str
    """The number is in E.164, such as +14155550100."""
    encoding: Encoding
    parts: int
    sender: str | None = None
    client_ref: str | None = None


def default_sender(sender: str | None, region: str | None) -> str | None:
    """Return `sms_from` as messages carry it."""
    try:
        return checked_sender(sender, checked_region(region)) if str(sender or "").strip() else None
    except InvalidRoute as error:
        raise ConfigurationError(f"sms_from: {error}") from None


class SmsChannel(ProviderChannel):
    route_attribute = "phone"
    disturbs = True
    has_phone_numbers = True
    routes_at_call = True

    def __init__(
        self, *, providers: Failover, sender: str | None, region: str | None, accounts: Accounts | None = None
    ) -> None:
        super().__init__([providers], accounts)
        self._failover = providers
        self._region = checked_region(region)
        self._is_tenants = False
        self._set_sender(sender)

    def for_tenant(self, tenant: TenantId, profile: Tenant, /) -> "SmsChannel":
        own = copy(self)
        if profile.sms_url:
            sender = default_sender(profile.sms_from, self._region)
            own, failover = self._through_own(tenant, profile.sms_url, sender)
            own._failover = failover
        if profile.sms_url or profile.sms_from:
            own._set_sender(profile.sms_from)
        own._is_tenants = True
        return own

    def for_snapshot(self, sms: ComposedSms, /) -> ComposedSms:
        return replace(sms, sender=None) if self._is_tenants and sms.sender == self._sender else sms

    def _set_sender(self, sender: str | None) -> None:
        try:
            self._sender = self._checked(sender) if str(sender or "").strip() else None
        except InvalidRoute as error:
            raise ConfigurationError(f"sms_from: {error}") from None

    def route_in(self, message: object, /) -> object:
        return message.route if isinstance(message, SmsMessage) else None

    def compose(self, route: object, message: object, delivery: Delivery, /) -> ComposedSms:
        if isinstance(message, str):
            message = SmsMessage(message)
        if not isinstance(message, SmsMessage):
            raise wrong_result(message, delivery, "an SmsMessage or a str")
        number = checked_number(route, self._region)
        text, encoding = encoded(message.text)
        try:
            sender = self._sender if message.sender is None else self._checked(message.sender)
        except InvalidRoute as error:
            # The fault is the code's, and must not be held against the recipient's number.
            raise UsageError(f"from_(): {error}") from None
        return ComposedSms(text, number, encoding, parts_in(text, encoding), sender, message.reference)

    async def send(self, route: object, sms: ComposedSms, delivery: Delivery, /) -> Receipt | None:
        delivery.may_have_sent = False
        if self._region and checked_number(route, self._region) != sms.to:
            raise InvalidRoute(f"This snapshot is addressed to {sms.to}, which is not its number. Send it again.")
        # A snapshot may have been composed before sms_from was set.
        finished = sms if sms.sender else replace(sms, sender=self._sender)
        receipt, refusals = await self._failover.send([sms.to], lambda _: finished, delivery)
        if refusals:
            raise combined(refusals[sms.to])
        return receipt

    def addresses(self, route: object, sms: ComposedSms | None = None, /) -> list[str]:
        return [sms.to if sms else checked_number(route, self._region)]

    def senders(self, sms: ComposedSms, /) -> list[str]:
        """A STOP holds whichever provider would carry the message, so a failover cannot get round it."""
        return [sender for sender in self._as_sent(sms.sender or self._sender) if isinstance(sender, str)]

    def sender_named(self, sender: str, /) -> str:
        return checked_sender(sender, self._region).replace(" ", "")  # as Vonage sends it

    def _checked(self, given: object) -> str:
        sender = checked_sender(given, self._region)
        as_sent = self._as_sent(sender)
        if len(errors := [each for each in as_sent if isinstance(each, InvalidRoute)]) == len(as_sent):
            raise errors[0]
        return sender

    def _as_sent(self, sender: str | None) -> list[str | InvalidRoute | None]:
        """Return what each provider makes of a sender, in the spelling of `sender_named`, or why it refuses it."""
        found: list[str | InvalidRoute | None] = []
        for state in self._providers:
            rule = state.provider.sender_for if isinstance(state.provider, SmsProvider) else usual_sender
            try:
                found.append((own := rule(sender)) and self.sender_named(own))
            except InvalidRoute as error:
                found.append(error)
        return found

    def preview(self, route: object, sms: ComposedSms, delivery: Delivery, /) -> dict[str, bytes]:
        lines = [
            f"To: {sms.to}",
            f"From: {sms.sender or self._sender or '(sms_from is not set)'}",
            f"Encoding: {'GSM-7' if sms.encoding == 'gsm-7' else 'Unicode'}",
            f"Parts: {sms.parts}",
        ]
        return {"txt": "\n".join([*lines, "", sms.text, ""]).encode()}

    def describe(self, route: object, /) -> str:
        try:
            return checked_number(route, self._region)
        except InvalidRoute:
            return repr(route[:40]) if isinstance(route, str) else f"an invalid {type(route).__name__}"
