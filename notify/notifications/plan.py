"""Asks `via` for one recipient's channels, and checks them."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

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
from notify.notifications.parts import Parts
from notify.notifications.preferences import Subscription
from notify.notifications.recipients import Notifiable, Recipient, choosers_of, plain_route
from notify.payload.codec import Encoder

# These are about the message, not the way it takes, so a fallback has them from the choice before it.
_HANDED_DOWN = ("category", "encrypted", "expires", "locale", "unless_read")


@dataclass(slots=True)
class Choice:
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
class Selected:
    recipient: Notifiable
    key: str | None
    notification_id: str
    choices: dict[str, Choice]
    """By delivery id."""
    fallbacks: dict[str, dict[str, Choice]] = field(default_factory=dict)
    """For a choice that has them, in their order, each by the id that its delivery would have."""

    def choice(self, id: str) -> Choice:
        return self.choices.get(id) or next(chain[id] for chain in self.fallbacks.values() if id in chain)


class Selector:
    """Serves one send call."""

    def __init__(self, app: Parts, notification: Notification, given: Mapping[str, Any], *, faked: bool) -> None:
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
        self._plain: dict[str, Choice] = {}
        self.sent_once: list[tuple[str, tuple[Any, ...]]] = []

    def select(self, recipient: Notifiable, notification_id: str) -> Selected:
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
        choices: dict[str, Choice] = {}
        for item in asked:
            choice = self._choice(item)
            siblings = [other for other in choices.values() if other.name == choice.name] if choices else []
            if not self._is_repeat(choice, siblings) and self._is_first(choice, recipient):
                self._check(choice, recipient, key)
                choices[f"{notification_id}.{choice.name}{f'.{len(siblings) + 1}' if siblings else ''}"] = choice
        selected = Selected(recipient, key, notification_id, choices)
        for id, choice in choices.items():
            if choice.via is not None and choice.options.get("fallback"):
                selected.fallbacks[id] = self._fallbacks(choice, selected)
        return selected

    def _fallbacks(self, choice: Choice, selected: Selected) -> dict[str, Choice]:
        """Without those that go anyway. Two choices that fall back on the same thing give it the same id."""
        chain: dict[str, Choice] = {}
        while (via := choice.options.get("fallback")) is not None:
            before, choice = choice, self._merge(via.channel, via)
            for name in _HANDED_DOWN:
                if name in before.options and name not in via.options:
                    choice.options[name] = before.options[name]
            choice.delays = [via.options.get("delay")]  # the first choice has waited out the call's or the class's
            if all((other.name, other.route) != (choice.name, choice.route) for other in selected.choices.values()):
                self._check(choice, selected.recipient, selected.key)
                own_route = f"-{digest(plain_route(choice.route))[:8]}" if choice.route else ""
                chain.setdefault(f"{selected.notification_id}.{choice.name}.fallback{own_route}", choice)
        return chain

    def chooser(self, selected: Selected, choice: Choice) -> str | None:
        """The key of the preferences that apply."""
        if not choice.options.get("category") or choice.options.get("once"):
            return None
        keys = choosers_of(selected.recipient, selected.key or unsaved_key(selected.recipient), self._app.channels)
        return keys.get(choice.name) or next(iter(keys.values()))

    def digest_key(self, selected: Selected, choice: Choice) -> str:
        """Equal for the deliveries that may be merged."""
        return self.digest_keys(selected, choice)[0]

    def digest_keys(self, selected: Selected, choice: Choice) -> list[str]:
        """The `digest_key`, then those that it was under the aliases of its classes."""
        owner = next(cls for cls in type(self.notification).__mro__ if "summarize" in vars(cls))
        encoder = Encoder(self._app.orm, "anotify")
        identities = encoder.identities(self.notification.digest_key(), f"{self.name}.digest_key()", owner)
        alike = [choice.options.get(name) for name in ("category", "locale")]
        alike += [bool(choice.options.get(name)) for name in ("encrypted", "at_most_once")]
        who = selected.key or unsaved_key(selected.recipient)
        route, sandbox = plain_route(choice.route), self._app.sandbox.enabled
        tenant = self._app.tenants.key_parts()  # also of a shared user, since a digest is rendered inside one tenant
        return [digest(who, choice.name, route, name, own, alike, sandbox, *tenant) for name, own in identities]

    def parcel(self, selected: Selected, id: str) -> Parcel:
        """For composing at the call."""
        choice = selected.choice(id)
        delivery = Delivery(id, selected.notification_id, self.name, choice.name, selected.key, created_at=self.now)
        delivery.locale = locale_for(selected.recipient, choice.options.get("locale"), self._app.locale)
        delivery.timeout = choice.options.get("timeout", Defaults().timeout)
        if chooser := self.chooser(selected, choice):
            subscription = Subscription(chooser, choice.options["category"], choice.name, self.now, delivery.locale)
            delivery.unsubscribe_url = self._app.unsubscribe_links.url_for(subscription)
        return Parcel(choice.channel, delivery)

    def _is_repeat(self, choice: Choice, siblings: list[Choice]) -> bool:
        for other in siblings:
            if (other.route, other.delays) == (choice.route, choice.delays):
                if other.options != choice.options:
                    raise UsageError(f"{self.name}.via names {choice.name!r} twice, with different options. Keep one.")
                return True
        return False

    def _is_first(self, choice: Choice, recipient: Notifiable) -> bool:
        """A `once` delivery goes with the first recipient whom `should_send` lets through."""
        if not choice.options.get("once"):
            return True
        if (choice.name, choice.route) in self.sent_once or not self.notification.should_send(recipient, choice.name):
            return False
        self.sent_once.append((choice.name, choice.route))
        return True

    def _choice(self, item: object) -> Choice:
        if isinstance(item, Via):
            return self._merge(item.channel, item)
        if not isinstance(item, str):
            raise UsageError(f"{self.name}.via must return channel names or Via(...), not a {type(item).__name__}.")
        if item not in self._plain:
            self._plain[item] = self._merge(item, None)
        return self._plain[item]

    def _merge(self, name: str, via: Via | None) -> Choice:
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
        return Choice(name, channel, options, delays, via)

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

    def _check(self, choice: Choice, recipient: Notifiable, key: str | None) -> None:
        name, channel = choice.name, choice.channel
        if key is None and not (self.faked and self._app.orm.is_model_class(type(recipient))):
            if isinstance(channel, InboxChannel):
                required_key(recipient, f"The {name} channel")
            for option in (
                () if choice.options.get("once") else ("idempotency_key", "category", "digest", "unless_read")
            ):
                if choice.options.get(option):
                    required_key(recipient, option)
        cls: type = type(recipient)
        if cls is choice.routed:
            return
        _check_route_method(cls, name, channel.route_attribute)
        if can_route(channel, name, cls):
            choice.routed = cls
        if choice.route or can_route(channel, name, recipient):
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
