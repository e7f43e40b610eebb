"""The push channel hands a message to the provider of each device's platform, and settles each device by itself."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from copy import copy
from typing import Any

import msgspec

from notify._util.text import redact
from notify.channels.base import Delivery, Receipt, texts_in_route, wrong_result
from notify.channels.failover import Failover, ProviderState
from notify.channels.http import is_at_most_once
from notify.channels.providers import ProviderChannel
from notify.channels.push.compose import compose
from notify.channels.push.device import PLATFORMS, SHORTEST_TOKEN, Device, StoredDevices, devices_in
from notify.channels.push.message import ComposedPush, PushMessage
from notify.channels.push.provider import DeviceGone, LostReply, OutgoingPush
from notify.channels.refusals import combined, sentences
from notify.channels.staging import NOT_ALLOWED, Guard
from notify.errors import ConfigurationError, Fail, InvalidRoute, NotConfigured, Release, Retry, UnknownOutcome
from notify.jobs.execution.attempt import Skip

_EXAMPLES = {"fcm": "fcm://?key=FILE", "apns": "apns://TEAM:KEY_ID@BUNDLE_ID?key=FILE", "web": "webpush://PRIVATE_KEY"}


class PushChannel(ProviderChannel):
    concurrency = 32
    disturbs = True
    uses_devices = True

    def __init__(self, providers: Sequence[ProviderState], link_schemes: Collection[str] = ()) -> None:
        self._link_schemes = link_schemes
        self._failovers: dict[str, Failover] = {}
        for state in providers:
            if (platform := getattr(state.provider, "platform", None)) not in PLATFORMS:
                raise ConfigurationError(f"{state.limit.name} needs the attribute `platform`: 'fcm', 'apns' or 'web'.")
            if platform in self._failovers:
                raise ConfigurationError(f"push_url has two providers for {platform}. It takes one for each platform.")
            self._failovers[platform] = Failover("push_url", [state])
        super().__init__(self._failovers.values())

    def compose(self, route: object, message: object, delivery: Delivery, /) -> ComposedPush:
        if isinstance(message, str):
            message = PushMessage(message)
        if not isinstance(message, PushMessage):
            raise wrong_result(message, delivery, "a PushMessage or a str")
        devices_in(route)
        return compose(message, delivery, self._link_schemes)

    def for_staging(
        self, guard: Guard, route: object, push: ComposedPush, delivery: Delivery, /
    ) -> tuple[object, ComposedPush, str | None]:
        """A pattern may name a device by its label, or all that a recipient has stored by its key."""
        is_stored, listed = isinstance(route, StoredDevices), devices_in(route)
        barred = [each.label for each in listed if not guard.allows(each.label)]
        if not barred or (is_stored and guard.allows(delivery.recipient_key or "")):
            return route, push, None
        kept = [each for each in listed if each.label not in barred]
        if not (kept or delivery.progress.get("accepted")):
            raise Skip(NOT_ALLOWED)
        return StoredDevices(kept) if is_stored else kept, push, f"{NOT_ALLOWED}: {', '.join(barred)}"

    async def send(self, route: object, push: ComposedPush, delivery: Delivery, /) -> Receipt:
        """Send to the devices that the delivery's progress has neither as `accepted` nor as `refused` for good."""
        progress, waiting = delivery.progress, devices_in(route)
        if progress:
            if delivery.attempt == 1:  # it may be back from the failed list, with the settings mended
                unknown, refused = progress.get("unknown", ()), progress.get("refused", {})
                progress["refused"] = {id: text for id, text in refused.items() if id in unknown}
            settled = {*progress.get("accepted", ()), *progress.get("refused", ())}
            waiting = [device for device in waiting if device.id not in settled]
        errors: Sequence[BaseException | None]
        if len(waiting) == 1:
            errors = [await self._send_to(waiting[0], push, delivery)]
        else:
            delivery.may_have_sent = True
            # Side by side, so that one slow service does not use up the others' time.
            sends = (self._send_to(each, push, copy(delivery)) for each in waiting)
            # With return_exceptions a stop waits for them all, and so for a provider's thread that goes on to send.
            errors = await asyncio.gather(*sends, return_exceptions=True)
        return _conclude([error for error in errors if error], push, delivery, isinstance(route, StoredDevices))

    async def _send_to(self, device: Device, push: ComposedPush, delivery: Delivery) -> Exception | None:
        """Note the device's outcome at once, so that it is kept if the attempt is cut off. Return its error."""
        id, progress = device.id, delivery.progress
        try:
            if (failover := self._failovers.get(device.platform)) is None:
                raise NotConfigured(f"push_url has no provider for it. Add {_EXAMPLES[device.platform]}.")
            receipt, refusals = await failover.send([id], lambda _: OutgoingPush(device, push), delivery)
            if receipt is not None:
                progress.setdefault("receipt", [receipt.provider_id, receipt.provider])
                return None
            error: Exception = refusals[id][0]
        except Exception as raised:  # whatever it is, the other devices must still be settled
            error = raised
        return _settle(device, error, delivery)

    def describe(self, route: object, /) -> str | None:
        try:
            return ", ".join(device.label for device in devices_in(route)) or None
        except InvalidRoute:
            return "an invalid device"

    def destinations(self, route: object, push: ComposedPush, /) -> list[str]:
        return [device.label for device in devices_in(route)]

    def secrets(self, route: object, /) -> list[str]:
        return [*super().secrets(route), *(text for text in texts_in_route(route) if len(text) >= SHORTEST_TOKEN)]

    def preview(self, route: object, push: ComposedPush, delivery: Delivery, /) -> dict[str, bytes]:
        shown = {"to": self.destinations(route, push), **msgspec.to_builtins(push)}
        return {"json": msgspec.json.format(msgspec.json.encode(shown))}

    def checks(self) -> dict[str, Callable[[], object]]:
        return super().checks() or {"": _unconfigured}


def _unconfigured() -> None:
    raise NotConfigured("push_url is not set.")


def _settle(device: Device, error: Exception, delivery: Delivery) -> Exception:
    """Note a device that is not to be tried again, and return its error with its label."""
    # The text may be kept for a later attempt, which no longer knows the token of a device that has left.
    text = f"{device.label}: {redact(str(error), [device.token, device.p256dh, device.auth])}"
    id, progress = device.id, delivery.progress
    is_lost = isinstance(error, UnknownOutcome | LostReply)
    if not isinstance(error, Fail) and (is_lost or delivery.may_have_sent) and is_at_most_once():
        progress.setdefault("unknown", []).append(id)
        error = Fail(f"{text} The outcome is unknown, and at_most_once forbids a repeat.")
    elif is_lost and id in progress.get("unknown", ()):
        error = Fail(f"{text} The outcome is unknown for the second time, so it is not sent again.")
    elif is_lost:
        progress.setdefault("unknown", []).append(id)
        error = Retry(text)
    elif isinstance(error, DeviceGone):
        added = device.registered_at and device.registered_at.timestamp()
        if added and (error.since is None or error.since >= added):
            delivery.gone_devices[id] = added
        progress.setdefault("gone", []).append(id)
        error = InvalidRoute(text)
    elif isinstance(error, Retry | Release | Fail):
        error = copy(error)  # a provider may raise one error for many sends
        error.args = (text,)
    else:
        return error
    if isinstance(error, Fail):
        progress.setdefault("refused", {})[id] = str(error)
    return error


def _conclude(errors: list[Any], push: ComposedPush, delivery: Delivery, is_stored: bool) -> Receipt:
    """A push is sent once a device has it and none is left to try."""
    progress = delivery.progress
    accepted, refused = progress.get("accepted", ()), progress.get("refused", {})
    for error in errors:
        if not isinstance(error, Retry | Release | Fail):
            raise error
    if not all(isinstance(error, Fail) for error in errors):
        raise combined(errors, f"{len(accepted)} of its devices got it" if accepted else "")
    if accepted:
        notes = [*refused.values(), *(["The body was shortened to fit"] if push.is_shortened else [])]
        provider_id, provider = progress["receipt"]
        return Receipt(provider_id, sentences(notes) if notes else None, (), provider)
    gone = progress.get("gone", ())
    for name in ("refused", "unknown", "gone"):  # a retry from the failed list asks every device again
        progress.pop(name, None)
    if is_stored and refused.keys() <= {*gone}:
        raise Skip("no_route")
    raise combined(errors or [Fail()], *refused.values())
