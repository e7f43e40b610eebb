"""The planner asks `via` for a recipient's channels, and checks them."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from msgspec import Struct

from notify._util.clock import new_id
from notify._util.text import suggestion
from notify._util.timezones import LocalTime
from notify.channels.base import Channel, Delivery
from notify.errors import UsageError
from notify.jobs.enqueue import JobTemplate
from notify.jobs.envelope import NewJob
from notify.jobs.keys import digest
from notify.jobs.options import DEFAULT_TIMEOUT, Delay, NotificationOptions, checked, refuse_shadowed_hooks
from notify.notifications import caps
from notify.notifications.addresses import addressee
from notify.notifications.categories import check_listed
from notify.notifications.delivery.details import Details, DigestDetails, case_of
from notify.notifications.delivery.pipeline import DeliveryState, call_renderer, renderer_name
from notify.notifications.keying import key_of, required_key, unsaved_key
from notify.notifications.mailable import Mailable
from notify.notifications.notification import HOOKS, Notification, Via, check_locale, check_method
from notify.notifications.recipients import Notifiable, Recipient, addressee_of, plain_route, preference_keys_of
from notify.payload.classes import key_names, shown_name
from notify.payload.codec import Encoder

if TYPE_CHECKING:
    from notify.app import App

# These are about the message, not the way it takes, so a fallback has them from the delivery before it.
_HANDED_DOWN = ("category", "encrypted", "expires", "locale", "tags", "unless_read")
_NO_FALLBACKS: Mapping[str, Any] = MappingProxyType({})


class PlannedDelivery(Struct):
    """A planned delivery is a channel with all its options. The recipients of a call who ask for the same share it."""

    name: str
    channel: Channel
    options: dict[str, Any]
    delays: list[Delay]
    via: Via | None
    route: tuple[Any, ...]
    """This holds the route that its `Via` gives, if any."""
    local_delay: LocalTime | None = None
    templates: dict[ZoneInfo | None, JobTemplate] = {}
    """A local delay needs a template for each zone. They are made on first use, and so is the fallback."""
    fallback: "PlannedDelivery | None" = None
    routed: type | None = None
    """This is the last class whose every instance has a place for the route."""


class Plan(Struct):
    """A plan holds one recipient's deliveries. The fanout adds their jobs."""

    recipient: Notifiable
    key: str | None
    notification_id: str
    deliveries: dict[str, PlannedDelivery]
    """The deliveries are listed by their ids."""
    fallbacks: Mapping[str, dict[str, PlannedDelivery]]
    """The fallbacks of a delivery are listed in their order, each by the id that it would have."""
    jobs: Sequence[NewJob] = ()
    models: Sequence[Any] = ()
    """These models of the jobs help to find the caller's transaction."""
    to_load: Sequence[Any] = ()
    """A worker will have to load these models."""

    def planned(self, id: str) -> PlannedDelivery:
        return self.deliveries.get(id) or next(chain[id] for chain in self.fallbacks.values() if id in chain)


class Planner:
    """A planner serves one send call."""

    def __init__(self, app: "App", notification: Notification, given: Mapping[str, Any]) -> None:
        if not isinstance(notification, Notification):
            hint = f"; write {notification.__name__}(...)" if isinstance(notification, type) else ""
            raise UsageError(f"What is sent must be a Notification, not a {type(notification).__name__}{hint}.")
        refuse_shadowed_hooks(notification, _hooks(isinstance(notification, Mailable), *app.channels))
        self.notification = notification
        self.name = type(notification).__name__
        self.now = app.clock.now()
        self._app = app
        self.given = checked(given, NotificationOptions, "A send call")
        check_locale(self.given, "A send call")
        self.tenant = app.tenants.current()
        category = self.given.get("category", notification.__notify_options__.get("category"))
        check_listed(app.categories, category, f"{self.name} has")
        self._plain: dict[str, PlannedDelivery] = {}
        self._latest: dict[str, PlannedDelivery] = {}
        self.sent_once: list[tuple[str, tuple[Any, ...]]] = []
        self.shared: dict[str, Any] = {}
        """A topic's send gives these details to each of its deliveries."""

    @property
    def _is_sandboxed(self) -> bool:
        return self._app.sandbox.enabled or "sandbox" in self.shared

    def begin(self, recipients: Sequence[Any], async_name: str) -> str:
        """Return the send's id. Its time comes after the flush that may delete the former owner of a model's key."""
        for model in self.models_among(recipients, async_name):
            self._app.orm.key_of(model)
        self.now = self._app.clock.now()
        return new_id(self.now)

    def models_among(self, recipients: Sequence[Any], async_name: str) -> list[Any]:
        """Return the recipients that are models, unless they need the async variant of the call."""
        classes = set(filter(self._app.orm.is_model_class, set(map(type, recipients))))
        models = [recipient for recipient in recipients if type(recipient) in classes]
        self._app.orm.refuse_unawaited(models, async_name)
        return models

    def plan(self, recipient: Notifiable, notification_id: str, key: str | None = None) -> Plan:
        """`key` is the recipient's, if the caller has checked it already."""
        if not isinstance(recipient, Notifiable):
            raise UsageError(
                f"A {type(recipient).__name__} is not a recipient. "
                "Mix Notifiable into its class, or use Recipient(...)."
            )
        if isinstance(recipient, Recipient):
            for name in recipient.routes:
                self._channel(name, "A Recipient has a route for")
        key = key or key_of(recipient)
        asked = self.notification.via(recipient)
        deliveries: dict[str, PlannedDelivery] = {}
        has_fallbacks = False
        for item in asked if type(asked) is list else self._listed(asked):
            planned = (type(item) is str and self._plain.get(item)) or self._planned(item)
            if (id := f"{notification_id}.{planned.name}") in deliveries:
                siblings = [other for other in deliveries.values() if other.name == planned.name]
                if self._is_repeat(planned, siblings):
                    continue
                id = f"{id}.{len(siblings) + 1}"
            if planned.options.get("once") and not self._is_first(planned, recipient):
                continue
            if key is None or type(recipient) is not planned.routed:
                self._check(planned, recipient, key)
            deliveries[id] = planned
            has_fallbacks |= "fallback" in planned.options
        plan = Plan(recipient, key, notification_id, deliveries, _NO_FALLBACKS)
        if has_fallbacks:
            plan.fallbacks = {id: chain for id, each in deliveries.items() if (chain := self._fallbacks(each, plan))}
        return plan

    def _listed(self, asked: object) -> Iterable[object]:
        if isinstance(asked, str | Via):
            return [asked]
        if not isinstance(asked, Iterable):
            raise UsageError(
                f"{self.name}.via returned {asked!r}. Return a list of channels; an empty one sends nothing."
            )
        return asked

    def _fallbacks(self, planned: PlannedDelivery, plan: Plan) -> dict[str, PlannedDelivery]:
        """List the fallbacks that do not go anyway. Deliveries that share a fallback give it the same id."""
        chain: dict[str, PlannedDelivery] = {}
        while (via := planned.options.get("fallback")) is not None:
            planned.fallback = planned.fallback or self._fallback(via, planned)
            planned = planned.fallback
            if all((other.name, other.route) != (planned.name, planned.route) for other in plan.deliveries.values()):
                self._check(planned, plan.recipient, plan.key)
                own_route = f"-{digest(plain_route(planned.route))[:8]}" if planned.route else ""
                chain.setdefault(f"{plan.notification_id}.{planned.name}.fallback{own_route}", planned)
        return chain

    def _fallback(self, via: Via, before: PlannedDelivery) -> PlannedDelivery:
        planned = self._merge(via.channel, via)
        for name in _HANDED_DOWN:
            if name in before.options and name not in via.options:
                planned.options[name] = before.options[name]
        planned.delays = [via.options.get("delay")]  # the first delivery has waited out the call's or the class's
        planned.local_delay = _local_time_among(planned.delays)
        return planned

    def details(self, plan: Plan, planned: PlannedDelivery) -> Details:
        options = planned.options
        details: Details = {"channel": planned.name}
        if self.shared:
            details.update(self.shared)  # type: ignore[typeddict-item]
            if options.get("once"):  # it is for no one subscriber
                del details["topic"]
        if options.get("locale"):
            details["locale"] = options["locale"]
        if self._app.sandbox.enabled:
            details["sandbox"] = True  # so that it does not leave through a worker that is set up otherwise
        if self._app.guard and planned.channel.outbound:
            details["guarded"] = True
        if options.get("category"):
            details["category"] = options["category"]
            if not options.get("once"):
                keys = preference_keys_of(plan.recipient, plan.key or unsaved_key(plan.recipient), self._app.channels)
                details["chooser"] = keys.get(planned.name) or next(iter(keys.values()))
            listed = self._app.categories.get(options["category"])
            if listed and (listed.required or listed.channels or not listed.default):
                details["listed"] = listed.default, listed.required, listed.channels
        if options.get("unless_read"):
            details["unless_read"] = True
        to = plan.recipient
        if planned.route:
            add_addressees(details, planned.channel, planned.route[0])
        elif isinstance(to, Recipient):
            if own := addressee_of(to, planned.name, planned.channel):
                details["addressee"] = own
            elif not isinstance(route := to.routes.get(planned.name), str | None):
                add_addressees(details, planned.channel, route)
        if options.get("cap"):
            details["cap"] = self._cap(plan, planned)
        return details

    @cached_property
    def key_names(self) -> list[str]:
        return key_names(type(self.notification))

    def _cap(self, plan: Plan, planned: PlannedDelivery) -> caps.Cap:
        app, (limit, per), who = self._app, planned.options["cap"], plan.key
        counted: object = who or unsaved_key(plan.recipient)
        if planned.options.get("once"):
            who, counted = None, plain_route(planned.route)
        elif who and isinstance(plan.recipient, Recipient):  # by address, whatever other routes it is given
            counted = who = preference_keys_of(plan.recipient, who, app.channels).get(planned.name, who)
        # With the tenant, so that none uses up a shared user's cap for another.
        prefix = caps.key_start(app.tenants.key_parts(), counted)
        keys = [prefix + digest(counted, planned.name, name, per, self._is_sandboxed) for name in self.key_names]
        cap: caps.Cap = {"keys": keys, "limit": limit, "per": per, "recipient": who}
        if planned.options.get("digest"):
            cap["has_digest"] = True
        return cap

    def add_digest(self, plan: Plan, planned: PlannedDelivery, details: Details) -> None:
        """Add to a queued delivery's details the digest that it has, or could have if its recipient asks for one."""
        window = planned.options.get("digest")
        if not (window or ("chooser" in details and self._may_digest(planned))):
            return
        try:
            key, *aliases = self._digest_keys(plan, planned)
        except Exception:
            if window:
                raise
            return  # a send that asks for no digest must not fail for want of its key, so it goes by itself
        own: DigestDetails = {"key": key, "seconds": window if isinstance(window, float) else 0.0}
        if aliases:
            own["aliases"] = aliases
        if isinstance(window, LocalTime):
            own["at"], own["days"] = window.at, window.days
        details["digest" if window else "may_digest"] = own

    def _may_digest(self, planned: PlannedDelivery) -> bool:
        options = planned.options
        return self._summarizes and not (
            planned.channel.stored_in or options.get("snapshot") or options.get("fallback")
        )

    @cached_property
    def _summarizes(self) -> bool:
        summarize = type(self.notification).summarize
        is_own = inspect.ismethod(summarize) and summarize.__func__ is not vars(Notification)["summarize"].__func__
        return is_own and not inspect.iscoroutinefunction(summarize)

    def _digest_keys(self, plan: Plan, planned: PlannedDelivery) -> list[str]:
        """The first key is equal for deliveries that may be merged. The others are that key under its aliases."""
        owner = next(cls for cls in type(self.notification).__mro__ if "summarize" in vars(cls))
        encoder = Encoder(self._app.orm, "anotify")
        identities = encoder.identities(self.notification.digest_key(), f"{self.name}.digest_key()", owner)
        alike = [planned.options.get(name) for name in ("category", "locale")]
        alike += [bool(planned.options.get(name)) for name in ("encrypted", "at_most_once")]
        who = plan.key or unsaved_key(plan.recipient)
        route, sandbox = plain_route(planned.route), self._is_sandboxed
        tenant = self._app.tenants.key_parts()  # also of a shared user, since a digest is rendered inside one tenant
        return [digest(who, planned.name, route, name, own, alike, sandbox, *tenant) for name, own in identities]

    def state_of(self, plan: Plan, id: str) -> DeliveryState:
        """Make the state of a delivery whose pipeline runs at the send call."""
        planned = plan.planned(id)
        name = shown_name(type(self.notification))
        delivery = Delivery(id, plan.notification_id, name, planned.name, plan.key, created_at=self.now)
        delivery.class_name = self.name
        delivery.timeout = planned.options.get("timeout", DEFAULT_TIMEOUT)
        details, encrypted = self.details(plan, planned), bool(planned.options.get("encrypted"))
        state = DeliveryState(planned.channel, delivery, details, encrypted, self.notification, plan.recipient)
        state.via_route, state.case = planned.route, case_of(details, self.tenant)
        state.tenant = self.tenant
        state.personalize(self._app)
        return state

    def _is_repeat(self, planned: PlannedDelivery, siblings: list[PlannedDelivery]) -> bool:
        for other in siblings:
            if (other.route, other.delays) == (planned.route, planned.delays):
                if other.options != planned.options:
                    raise UsageError(f"{self.name}.via names {planned.name!r} twice, with different options. Keep one.")
                return True
        return False

    def _is_first(self, planned: PlannedDelivery, recipient: Notifiable) -> bool:
        """A `once` delivery goes with the first recipient whom `should_send` lets through."""
        if (planned.name, planned.route) in self.sent_once or not self.notification.should_send(
            recipient, planned.name
        ):
            return False
        self.sent_once.append((planned.name, planned.route))
        return True

    def _planned(self, item: object) -> PlannedDelivery:
        if isinstance(item, str):
            return self._plain.get(item) or self._plain.setdefault(item, self._merge(item, None))
        if not isinstance(item, Via):
            raise UsageError(f"{self.name}.via must return channel names or Via(...), not a {type(item).__name__}.")
        latest = self._latest.get(item.channel)
        if latest is None or not _is_interchangeable(item, latest.via):
            latest = self._latest[item.channel] = self._merge(item.channel, item)
        return latest

    def _merge(self, name: str, via: Via | None) -> PlannedDelivery:
        name = "".join(name)  # a plain str, also from a StrEnum
        channel = self._channel(name, f"{self.name}.via names")
        renderer = renderer_name(self.notification, name, channel)
        if not callable(getattr(self.notification, renderer, None)):
            raise UsageError(f"{self.name} goes by {name!r} but has no to_{name}(self, recipient). Write one.")
        check_method(type(self.notification), renderer, "recipient")
        own = via.options if via else {}
        check_listed(self._app.categories, own.get("category"), f"{self.name}.via names")
        if "route" in own and channel.stored_in:
            raise UsageError(f"Via({name!r}) takes no route: it fills the recipient's own inbox.")
        options = {**self.notification.__notify_options__, **self.given, **own}
        if options.get("once"):
            options["snapshot"] = True  # so that it does not hang on what becomes of that one recipient
        if options.get("digest"):
            self._check_digest(name, options)
        adds_up = "delay" in own and "delay" in self.given
        delays = [self.given["delay"], own["delay"]] if adds_up else [options.get("delay")]
        route = (own["route"],) if "route" in own else ()
        return PlannedDelivery(name, channel, options, delays, via, route, _local_time_among(delays))

    def _check_digest(self, channel: str, options: Mapping[str, Any]) -> None:
        if inspect.iscoroutinefunction(type(self.notification).summarize):
            raise UsageError(f"{self.name}.summarize cannot be async.")
        if not self._summarizes:
            raise UsageError(
                f"{self.name} has a digest by {channel!r}, so it needs a @classmethod summarize(cls, items)."
            )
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
        if key is None:
            if channel.stored_in:
                self._require_key(recipient, f"The {name} channel")
            if channel.uses_devices and not (planned.route or _has_route(recipient, name, None)):
                self._require_key(recipient, f"The {name} channel")
            for option in (
                () if planned.options.get("once") else ("idempotency_key", "category", "digest", "unless_read", "cap")
            ):
                if planned.options.get(option):
                    self._require_key(recipient, option)
        cls: type = type(recipient)
        if cls is planned.routed:
            return
        # The class comes first, so that an expired model is not loaded for this.
        if _class_has_route(cls, name, channel.route_attribute) or channel.uses_devices or not channel.needs_route:
            planned.routed = cls
            return
        if planned.route or _has_route(recipient, name, channel.route_attribute):
            return
        if channel.route_in(call_renderer(channel, name, self.notification, recipient)[1]) is None:
            attribute = f"the attribute `{channel.route_attribute}` or " if channel.route_attribute else ""
            raise UsageError(
                f"{type(recipient).__name__} has no route for {name!r}. "
                f"Give it {attribute}route_for_{name}(self, notification), or use Via({name!r}, route=...)."
            )

    def _require_key(self, recipient: Notifiable, what: str) -> None:
        required_key(recipient, what)


class DryRunPlanner(Planner):
    """This planner serves sends that store nothing, such as a preview, so their models need not be saved."""

    def _require_key(self, recipient: Notifiable, what: str) -> None:
        if not self._app.orm.is_model_class(type(recipient)):
            required_key(recipient, what)


def add_addressees(details: Details, channel: Channel, route: object, message: object = None) -> None:
    """Have the address index list a waiting job under a route's addresses, or under a message's besides its first."""
    if channel.has_choices_by_address:
        with suppress(Exception):  # its delivery will say what is wrong
            found = channel.addresses(route) if message is None else channel.addresses(route, message)[1:]
            if keys := {addressee(details["channel"], each) for each in found}:
                details["addressees"] = sorted(keys.union(details.get("addressees", ())))


def _local_time_among(delays: Sequence[Delay]) -> LocalTime | None:
    return next((delay for delay in delays if isinstance(delay, LocalTime)), None)


def _is_interchangeable(via: Via, other: Via | None) -> bool:
    """Routes other than text are not compared, since those that are equal may still differ, or change."""
    each: Via | None = via
    while each is not None:
        if type(each.options.get("route", "")) is not str:
            return False
        each = each.options.get("fallback")
    return via == other


@lru_cache(maxsize=64)
def _hooks(is_mailable: bool, *channels: str) -> set[str]:
    own = ("build", "send", "asend", "render") if is_mailable else ()
    return {*HOOKS, *own, *(f"to_{name}" for name in channels)}


def _has_route(owner: object, channel: str, attribute: str | None) -> bool:
    """Return whether the recipient or class has a place for the route, filled in or not."""
    return hasattr(owner, f"route_for_{channel}") or (attribute is not None and hasattr(owner, attribute))


@cache
def _class_has_route(cls: type, channel: str, attribute: str | None) -> bool:
    """This raises for a route method that would not be called."""
    method, misnamed = f"route_for_{channel}", f"route_for_{attribute}"
    check_method(cls, method, "notification")
    if hasattr(cls, misnamed) and not hasattr(cls, method):
        raise UsageError(f"{cls.__name__}.{misnamed} would be ignored. Name it after the channel: {method}.")
    return issubclass(cls, Recipient) or _has_route(cls, channel, attribute)
