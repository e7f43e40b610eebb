"""Asks `via` for one recipient's channels, and checks them."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from notify._util.text import suggestion
from notify.channels.base import Channel, Delivery
from notify.errors import UsageError
from notify.jobs.envelope import Policy
from notify.jobs.execution.outcome import Defaults
from notify.jobs.keys import digest
from notify.jobs.options import NotificationOptions, checked, refuse_shadowed_hooks
from notify.notifications.delivery.pipeline import Parcel, can_route, locale_for, names_own_route, renderer_name
from notify.notifications.inbox import InboxChannel
from notify.notifications.keying import key_of, required_key, unsaved_key
from notify.notifications.mailable import Mailable
from notify.notifications.notification import HOOKS, Notification, Via, check_locale, check_method
from notify.notifications.preferences import Subscription
from notify.notifications.recipients import Notifiable, Recipient, plain_route, preference_keys_of
from notify.payload.codec import Encoder

if TYPE_CHECKING:
    from notify.app import App

# These are about the message, not the way it takes, so a fallback has them from the delivery before it.
_HANDED_DOWN = ("category", "encrypted", "expires", "locale", "unless_read")


@dataclass(slots=True)
class PlannedDelivery:
    """A channel with all its options."""

    name: str
    channel: Channel
    options: dict[str, Any]
    delays: list[float | datetime | None]
    via: Via | None
    policy: Policy | None = None
    """Made on first use, and shared by the recipients of a call."""
    routed: type | None = None
    """The last class whose every instance has a place for the route."""

    @property
    def route(self) -> tuple[Any, ...]:
        return (self.options["route"],) if "route" in self.options else ()


@dataclass(slots=True)
class Plan:
    recipient: Notifiable
    key: str | None
    notification_id: str
    choices: dict[str, PlannedDelivery]
    """By delivery id."""
    fallbacks: dict[str, dict[str, PlannedDelivery]] = field(default_factory=dict)
    """For a delivery that has them, in their order, each by the id that its delivery would have."""

    def planned(self, id: str) -> PlannedDelivery:
        return self.choices.get(id) or next(chain[id] for chain in self.fallbacks.values() if id in chain)


class Planner:
    """Serves one send call."""

    def __init__(self, app: "App", notification: Notification, given: Mapping[str, Any], *, faked: bool) -> None:
        if not isinstance(notification, Notification):
            hint = f"; write {notification.__name__}(...)" if isinstance(notification, type) else ""
            raise UsageError(f"What is sent must be a Notification, not a {type(notification).__name__}{hint}.")
        own_hooks = ("build", "send", "asend", "render") if isinstance(notification, Mailable) else ()
        refuse_shadowed_hooks(notification, {*HOOKS, *own_hooks, *(f"to_{name}" for name in app.channels)})
        self.notification = notification
        self.name = type(notification).__name__
        self.now = app.clock.now()
        self.faked = faked
        self._app = app
        self._given = checked(given, NotificationOptions, "A send call")
        check_locale(self._given, "A send call")
        self._plain: dict[str, PlannedDelivery] = {}
        self.sent_once: list[tuple[str, tuple[Any, ...]]] = []

    def select(self, recipient: Notifiable, notification_id: str) -> Plan:
        if not isinstance(recipient, Notifiable):
            raise UsageError(
                f"A {type(recipient).__name__} is not a recipient. "
                "Mix Notifiable into its class, or use Recipient(...)."
            )
        if isinstance(recipient, Recipient):
            for name in recipient.routes:
                self._channel(name, "A Recipient has a route for")
        key = key_of(recipient)
        asked = self.notification.via(recipient)
        if type(asked) is not list and isinstance(asked, str | Via):
            asked = [asked]
        if type(asked) is not list and not isinstance(asked, Iterable):
            raise UsageError(
                f"{self.name}.via returned {asked!r}. Return a list of channels; an empty one sends nothing."
            )
        choices: dict[str, PlannedDelivery] = {}
        for item in asked:
            planned = self._choice(item)
            siblings = [other for other in choices.values() if other.name == planned.name] if choices else []
            if not self._is_repeat(planned, siblings) and self._is_first(planned, recipient):
                self._check(planned, recipient, key)
                choices[f"{notification_id}.{planned.name}{f'.{len(siblings) + 1}' if siblings else ''}"] = planned
        plan = Plan(recipient, key, notification_id, choices)
        for id, planned in choices.items():
            if planned.via is not None and planned.options.get("fallback"):
                plan.fallbacks[id] = self._fallbacks(planned, plan)
        return plan

    def _fallbacks(self, planned: PlannedDelivery, plan: Plan) -> dict[str, PlannedDelivery]:
        """Without those that go anyway. Two choices that fall back on the same thing give it the same id."""
        chain: dict[str, PlannedDelivery] = {}
        while (via := planned.options.get("fallback")) is not None:
            before, planned = planned, self._merge(via.channel, via)
            for name in _HANDED_DOWN:
                if name in before.options and name not in via.options:
                    planned.options[name] = before.options[name]
            planned.delays = [via.options.get("delay")]  # the first choice has waited out the call's or the class's
            if all((other.name, other.route) != (planned.name, planned.route) for other in plan.choices.values()):
                self._check(planned, plan.recipient, plan.key)
                own_route = f"-{digest(plain_route(planned.route))[:8]}" if planned.route else ""
                chain.setdefault(f"{plan.notification_id}.{planned.name}.fallback{own_route}", planned)
        return chain

    def preference_key(self, plan: Plan, planned: PlannedDelivery) -> str | None:
        """The key of the preferences that apply."""
        if not planned.options.get("category") or planned.options.get("once"):
            return None
        keys = preference_keys_of(plan.recipient, plan.key or unsaved_key(plan.recipient), self._app.channels)
        return keys.get(planned.name) or next(iter(keys.values()))

    def digest_key(self, plan: Plan, planned: PlannedDelivery) -> str:
        """Equal for the deliveries that may be merged."""
        return self.digest_keys(plan, planned)[0]

    def digest_keys(self, plan: Plan, planned: PlannedDelivery) -> list[str]:
        """The `digest_key`, then those that it was under the aliases of its classes."""
        owner = next(cls for cls in type(self.notification).__mro__ if "summarize" in vars(cls))
        encoder = Encoder(self._app.orm, "anotify")
        identities = encoder.identities(self.notification.digest_key(), f"{self.name}.digest_key()", owner)
        alike = [planned.options.get(name) for name in ("category", "locale")]
        alike += [bool(planned.options.get(name)) for name in ("encrypted", "at_most_once")]
        who = plan.key or unsaved_key(plan.recipient)
        route, sandbox = plain_route(planned.route), self._app.sandbox.enabled
        tenant = self._app.tenants.key_parts()  # also of a shared user, since a digest is rendered inside one tenant
        return [digest(who, planned.name, route, name, own, alike, sandbox, *tenant) for name, own in identities]

    def parcel(self, plan: Plan, id: str) -> Parcel:
        """For composing at the call."""
        planned = plan.planned(id)
        delivery = Delivery(id, plan.notification_id, self.name, planned.name, plan.key, created_at=self.now)
        delivery.locale = locale_for(plan.recipient, planned.options.get("locale"), self._app.locale)
        delivery.timeout = planned.options.get("timeout", Defaults().timeout)
        if preference_key := self.preference_key(plan, planned):
            subscription = Subscription(
                preference_key, planned.options["category"], planned.name, self.now, delivery.locale
            )
            delivery.unsubscribe_url = self._app.unsubscribe_links.url_for(subscription)
        return Parcel(planned.channel, delivery)

    def _is_repeat(self, planned: PlannedDelivery, siblings: list[PlannedDelivery]) -> bool:
        for other in siblings:
            if (other.route, other.delays) == (planned.route, planned.delays):
                if other.options != planned.options:
                    raise UsageError(f"{self.name}.via names {planned.name!r} twice, with different options. Keep one.")
                return True
        return False

    def _is_first(self, planned: PlannedDelivery, recipient: Notifiable) -> bool:
        """A `once` delivery goes with the first recipient whom `should_send` lets through."""
        if not planned.options.get("once"):
            return True
        if (planned.name, planned.route) in self.sent_once or not self.notification.should_send(
            recipient, planned.name
        ):
            return False
        self.sent_once.append((planned.name, planned.route))
        return True

    def _choice(self, item: object) -> PlannedDelivery:
        if isinstance(item, Via):
            return self._merge(item.channel, item)
        if not isinstance(item, str):
            raise UsageError(f"{self.name}.via must return channel names or Via(...), not a {type(item).__name__}.")
        if item not in self._plain:
            self._plain[item] = self._merge(item, None)
        return self._plain[item]

    def _merge(self, name: str, via: Via | None) -> PlannedDelivery:
        name = "".join(name)  # a plain str, also from a StrEnum
        channel = self._channel(name, f"{self.name}.via names")
        renderer = renderer_name(self.notification, name, channel)
        if not callable(getattr(self.notification, renderer, None)):
            raise UsageError(f"{self.name} goes by {name!r} but has no to_{name}(self, recipient). Write one.")
        check_method(type(self.notification), renderer, "recipient")
        own = via.options if via else {}
        if "route" in own and isinstance(channel, InboxChannel):
            raise UsageError(f"Via({name!r}) takes no route: it fills the recipient's own inbox.")
        options = {**self.notification.__notify_options__, **self._given, **own}
        if options.get("once"):
            options["snapshot"] = True  # so that it does not hang on what becomes of that one recipient
        if options.get("digest"):
            self._check_digest(name, options)
        delays = [source["delay"] for source in (self._given, own) if "delay" in source] or [options.get("delay")]
        return PlannedDelivery(name, channel, options, delays, via)

    def _check_digest(self, channel: str, options: Mapping[str, Any]) -> None:
        summarize = type(self.notification).summarize
        if not inspect.ismethod(summarize) or summarize.__func__ is vars(Notification)["summarize"].__func__:
            raise UsageError(
                f"{self.name} has a digest by {channel!r}, so it needs a @classmethod summarize(cls, items)."
            )
        if inspect.iscoroutinefunction(summarize):
            raise UsageError(f"{self.name}.summarize cannot be async.")
        if options.get("snapshot"):
            raise UsageError(f"{self.name}: a snapshot is rendered at the call, so it cannot wait for a digest.")

    def _channel(self, name: str, user: str) -> Channel:
        if name not in self._app.channels:
            raise UsageError(
                f"{user} the unknown channel {name!r}. {suggestion(name, self._app.channels)} "
                "Register your own with configure(channels={...})."
            )
        return self._app.channels[name]

    def _check(self, planned: PlannedDelivery, recipient: Notifiable, key: str | None) -> None:
        name, channel = planned.name, planned.channel
        if key is None and not (self.faked and self._app.orm.is_model_class(type(recipient))):
            if isinstance(channel, InboxChannel):
                required_key(recipient, f"The {name} channel")
            for option in (
                () if planned.options.get("once") else ("idempotency_key", "category", "digest", "unless_read")
            ):
                if planned.options.get(option):
                    required_key(recipient, option)
        cls: type = type(recipient)
        if cls is planned.routed:
            return
        _check_route_method(cls, name, channel.route_attribute)
        if can_route(channel, name, cls):
            planned.routed = cls
        if planned.route or can_route(channel, name, recipient):
            return
        if not names_own_route(channel, name, self.notification, recipient):
            attribute = f"the attribute `{channel.route_attribute}` or " if channel.route_attribute else ""
            raise UsageError(
                f"{type(recipient).__name__} has no route for {name!r}. "
                f"Give it {attribute}route_for_{name}(self, notification), or use Via({name!r}, route=...)."
            )


@cache
def _check_route_method(cls: type, channel: str, attribute: str | None) -> None:
    method, misnamed = f"route_for_{channel}", f"route_for_{attribute}"
    check_method(cls, method, "notification")
    if hasattr(cls, misnamed) and not hasattr(cls, method):
        raise UsageError(f"{cls.__name__}.{misnamed} would be ignored. Name it after the channel: {method}.")
