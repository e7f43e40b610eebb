"""The pipeline takes one delivery through its checks and its renderer to its channel, and tells users' code the end.

Every way of sending uses it. A worker, `notify_now` and the fake subclass it to say where facts come from and where
the message goes. A snapshot and a preview stop after `render`.
"""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from notify._util.aio import is_async, off_loop
from notify._util.objects import resolved
from notify._util.text import redact
from notify.channels.base import Channel, Delivery, Receipt
from notify.channels.push.device import Device, StoredDevices
from notify.channels.text import drop_personal_links
from notify.errors import NotConfigured, StoreError, UsageError
from notify.i18n.locales import normalize_locale, use_locale
from notify.jobs.envelope import dump
from notify.jobs.execution.attempt import Skip
from notify.jobs.execution.executors import Executor, checked_stack
from notify.jobs.execution.outcome import describe
from notify.jobs.job import Middleware
from notify.jobs.options import overrides
from notify.notifications import devices, suppressions
from notify.notifications.categories import ALLOWED, REQUIRED, UNLISTED, Decision
from notify.notifications.delivery.details import Details
from notify.notifications.events import NotificationEvent, NotificationFailed, NotificationSending, NotificationSent
from notify.notifications.mailable import Mailable
from notify.notifications.notification import Notification
from notify.notifications.preferences import Case, Resolver, address_keys
from notify.notifications.recipients import Recipient
from notify.notifications.unsubscribe_links import Subscription
from notify.tenancy import TenantId, dump_tenant

if TYPE_CHECKING:
    from notify.app import App

logger = logging.getLogger("notify")
NO_ROUTE, NO_INBOX, SUPPRESSED = "no_route", "no_inbox", "suppressed"
DELETED = "recipient_deleted"


class DeliveryState(Struct, eq=False):
    """The state of one delivery is filled in step by step. What is known stays known if a later step raises."""

    channel: Channel
    delivery: Delivery
    details: Details
    encrypted: bool = False
    notification: Any = None
    recipient: Any = None
    via_route: tuple[Any, ...] = ()
    """This holds the route of a `Via` that has one."""
    own_route: tuple[Any, ...] = ()
    """This holds the recipient's route if it was read at the send call."""
    case: Case | None = None
    resolver: Resolver | None = None
    """The resolver has the preferences that were read for the whole claim, or for this delivery."""
    decision: Decision = ALLOWED
    devices: Sequence[Device] | None = None
    """These are the recipient's devices, if they were read ahead, which was at `devices_read_at`."""
    devices_read_at: float = float("inf")
    lookup: suppressions.Lookup = suppressions.Lookup()
    cleared: Sequence[str] = ()
    """These are its likely addresses, if the claim has found neither a suppression nor an opt-out for them."""
    stack: Sequence[Middleware] = ()
    route: Any = None
    rendered: Any = None
    """This is what the renderer returned."""
    message: Any = None
    """The message is what the channel made of that."""
    addresses: Collection[str] = ()
    """These are all the addresses of the message, once they have been checked."""
    note: str | None = None
    """The note says which addresses were left out for an opt-out, or left out or redirected by the staging guard."""
    receipt: Receipt | None = None
    to_lift: Sequence[str] = ()
    """These suppressions were caused by this very delivery, so its success lifts them."""
    dropped: dict[str, str] = {}
    """These items of a digest are left out, each for its reason."""
    awaits_cap: bool = False
    """The last places under its cap are held by deliveries that may yet fail."""
    items: list[Any] | None = None
    """These items of a digest were loaded with the whole claim, and have not been opened yet."""

    tenant: TenantId | None = None
    has_profile: bool = False
    """Whether `channel` is the one that serves the tenant."""

    def __repr__(self) -> str:
        return f"DeliveryState({self.delivery.id!r})"  # a route may be a secret

    def personalize(self, app: "App") -> None:
        """Set the delivery's locale and unsubscribe link, once the recipient is known."""
        delivery, details = self.delivery, self.details
        delivery.locale = locale_for(self.recipient, details.get("locale"), app.locale)
        case = self.case
        if case and not (self.decision.is_locked or app.categories.get(case.category, UNLISTED).required):
            facts = (case.chooser, case.category, case.channel, delivery.created_at, delivery.locale)
            delivery.unsubscribe_url = app.unsubscribe_links.url_for(Subscription(*facts, dump_tenant(case.tenant)))
        if "topic" in details and (key := delivery.recipient_key):
            link = Subscription(
                key,
                dump(details["topic"]),
                delivery.channel,
                delivery.created_at,
                delivery.locale,
                dump_tenant(self.tenant),
            )
            delivery.unfollow_url = app.unfollow_links.url_for(link)

    def secrets(self) -> list[str]:
        with suppress(Exception):  # a route of the wrong shape has an error of its own on the way
            return self.channel.secrets(self.route) if self.route is not None else []
        return []

    def shown_route(self) -> str | None:
        """Return the route as the log may show it."""
        try:
            shown = None if self.route is None else self.channel.describe(self.route)
            return shown and redact(shown, limit=500)
        except Exception:  # a route of the wrong shape has an error of its own
            return None

    def accept(self, answer: object) -> None:
        """Take what the channel's `send` returned."""
        receipt = self.receipt = Receipt.of(answer)
        if self.note:
            self.receipt = replace(receipt, note=f"{self.note}. {receipt.note}" if receipt.note else self.note)


class Pipeline:
    """A pipeline runs one delivery. `open` is sync and reaches no provider, and `send` does nothing else."""

    def __init__(self, app: "App", state: DeliveryState) -> None:
        self.app = app
        self.state = state

    async def run(self, executor: Executor) -> None:
        """Deliver the message, or raise `Skip` or the error that stopped it."""
        state, session = self.state, executor.current.job_session

        async def deliver() -> None:
            await executor.in_thread(self.prepare)
            if state.receipt is None:
                await self.send(executor)

        try:
            await executor.in_thread(self.open)
            if state.receipt is None:
                await self.wait_for_turn(executor)
                await (executor.through([*state.stack], deliver) if state.stack else self.send(executor))
            if (state.stack or not state.channel.keeps_connections) and session.is_open:
                await executor.in_thread(session.commit)
        except BaseException as error:
            if session.is_open:
                await executor.in_thread(session.close)
            # Once the provider has accepted the message, nothing may turn this into a retry.
            if state.receipt is None or not isinstance(error, Exception):
                raise
            problem = describe(error, self.secrets())
            logger.error("The delivery %s was sent, but its middleware then raised: %s", state.delivery.id, problem)
        if state.receipt is None:
            raise Skip("middleware")

    def open(self) -> None:
        """Load the delivery, and prepare its message unless middleware has to be entered first."""
        self.load()
        self.apply_profile()
        state = self.state
        if isinstance(state.notification, Notification) and overrides(state.notification, Notification, "middleware"):
            state.stack = checked_stack(state.notification.middleware(state.recipient, state.delivery.channel))
        if not state.stack:
            self.prepare()

    async def wait_for_turn(self, executor: Executor) -> None:
        """Wait until the provider may be asked. Only a worker has to."""

    def load(self) -> None:
        """Read the facts that the state lacks, and raise `Skip` if they forbid the delivery."""
        state = self.state
        if state.case is None:
            return
        state.decision = self.decide(state.case)
        if state.decision.is_locked:
            state.delivery.unsubscribe_url = None
        if not state.decision.allowed:
            route = None
            with suppress(Exception):  # it is refused whatever its route
                route = self.own_route() if state.channel.has_addresses else None
            raise self.refusal(state.decision, route)

    def apply_profile(self) -> None:
        """Give the delivery its tenant's look, sender and providers."""
        state, profiles = self.state, self.app.profiles
        if state.tenant is not None and profiles.are_used and not state.has_profile:
            state.channel = profiles.channel(state.delivery.channel, state.channel, state.tenant, from_inside=True)
            state.has_profile = True

    def own_route(self) -> Any:
        """Return the route, unless the message names another."""
        state = self.state
        given = state.via_route or state.own_route
        return (
            given[0] if given else route_of(state.channel, state.delivery.channel, state.notification, state.recipient)
        )

    def refusal(self, decision: Decision, route: Any) -> Skip:
        """A suppression comes before every preference, so it is the reason if both apply."""
        with suppress(Exception):
            addresses = self.state.channel.addresses(route) if route else []
            ids = [suppressions.id_of(self.state.delivery.channel, address) for address in addresses]
            if ids and suppressions.blocks_category(self.suppressions_of(ids), ids, self.state.tenant):
                return Skip(SUPPRESSED)
        return Skip(decision.reason)

    def decide(self, case: Case) -> Decision:
        resolver = self.state.resolver = self.state.resolver or Resolver(self.app.categories)
        resolver.fetch(self.app.notifier.store, [case])
        return resolver.decide(case)

    def prepare(self) -> None:
        """Render the message, and make the checks that need it."""
        self.render()
        self.check()
        self.ask_listeners()
        self.hand_over()

    def render(self) -> None:
        """Fill in the route and the message, or raise `Skip`."""
        self.apply_profile()
        state = self.state
        channel, delivery, notification, recipient = state.channel, state.delivery, state.notification, state.recipient
        name = delivery.channel
        if channel.stored_in and isinstance(recipient, Recipient):
            raise Skip(NO_INBOX)
        with use_locale(delivery.locale):
            if not notification.should_send(recipient, name):
                raise Skip("should_send")
            state.rendered, message = call_renderer(channel, name, notification, recipient)
            route = channel.route_in(message)
            is_named = route is not None or bool(state.via_route)
            if route is None:
                route = self.own_route()
            if channel.needs_route and _is_blank(route):
                raise Skip(NO_ROUTE)
            state.route = route
            has_links = delivery.unsubscribe_url or delivery.unfollow_url
            if is_named and has_links and not _is_own(route, channel, name, notification, recipient):
                drop_personal_links(delivery)
            state.message = channel.compose(route, message, delivery)

    def check(self) -> None:
        """Find out who may have the rendered message, and raise `Skip` if nobody may."""
        state = self.state
        if state.channel.uses_devices:
            self.find_devices()
        is_cleared = state.cleared and state.cleared == state.channel.addresses(state.route, state.message)
        if state.case is not None and not is_cleared:
            self.check_opt_out_by_address(state.case)
        self.apply_guard()
        if is_cleared and self.app.guard is None:
            state.addresses = state.cleared
        else:
            self.check_addresses()

    def find_devices(self) -> None:
        """Fill in the stored devices, or raise `Skip`. Each attempt reads them, so one that has left gets nothing."""
        state, key = self.state, self.state.delivery.recipient_key
        state.route = devices.route_now(state.route, key, state.devices, state.devices_read_at, self.read_devices)
        if not (state.route or state.delivery.progress.get("accepted")):
            raise Skip(NO_ROUTE)

    def read_devices(self, keys: Collection[str]) -> dict[str, list[Device]]:
        return self.app.notifier.store.query(lambda c: devices.read_many(c, keys))

    def check_opt_out_by_address(self, case: Case) -> None:
        """Raise `Skip` if the route's address has opted out by itself, as it may have before its owner signed up."""
        state, channel = self.state, self.state.channel
        if state.decision.is_locked or not channel.has_choices_by_address:
            return
        if separate := channel.separate_addresses(state.message):
            refusals = {each: found for each in separate if not (found := self._decide_for([each], case)).allowed}
            if len(refusals) == len(separate):
                raise self.refusal(refusals[separate[0]], state.route)
            if refusals:
                state.route, state.message = channel.without(refusals, state.message)
                state.note = ", ".join(f"{each.reason}: {address}" for address, each in refusals.items())
            return
        addresses = channel.addresses(state.route)
        if state.via_route and len(addresses) > 1:
            return  # one member does not choose for a list
        if not (decision := self._decide_for(addresses, case)).allowed:
            raise self.refusal(decision, state.route)

    def _decide_for(self, addresses: Sequence[str], case: Case) -> Decision:
        keys = address_keys(case.chooser, case.channel, addresses)
        return self.decide(structs.replace(case, addresses=keys)) if keys else ALLOWED

    def apply_guard(self) -> None:
        state, guard = self.state, self.app.guard
        if guard is not None:
            if state.channel.outbound:
                allowed = state.channel.for_staging(guard, state.route, state.message, state.delivery)
                state.route, state.message, note = allowed
                state.note = "; ".join(filter(None, (state.note, note))) or None
        elif "guarded" in state.details and not self.app.sandbox.enabled:
            raise NotConfigured(
                "It was queued under allow_only or redirect_mail_to, but this worker has neither. Set them here."
            )

    def check_addresses(self) -> None:
        """Raise `Skip` if every address is suppressed. Otherwise the channel leaves out those that are."""
        state = self.state
        channel, delivery = state.channel, state.delivery
        ids = {suppressions.id_of(delivery.channel, a): a for a in channel.addresses(state.route, state.message)}
        state.addresses, found = ids.values(), self.suppressions_of(ids)
        if not (listed := [entry for id in ids for entry in found.get(id, ()) if entry.holds_for(state.tenant)]):
            return
        senders = channel.senders(state.message)
        blocking = [entry for entry in listed if entry.blocks("category" in state.details, senders)]
        # A retry of the very delivery that found an address dead asks again. A STOP holds: another provider may send.
        state.to_lift = [entry.id for entry in blocking if entry.delivery_id == delivery.id and entry.scope == "all"]
        if dead := [*{ids[entry.address_id]: None for entry in blocking if entry.id not in state.to_lift}]:
            if len(dead) == len(ids):
                raise Skip(SUPPRESSED)
            channel.leave_out(dead, delivery)

    def suppressions_of(self, ids: Collection[str]) -> Mapping[str, Sequence[suppressions.Entry]]:
        found = self.state.lookup.found
        if unknown := self.state.lookup.unknown(ids):
            try:
                return {**found, **self.app.notifier.store.query(lambda c: suppressions.among(c, unknown))}
            except StoreError as error:
                self.without_suppressions(error)
        return found

    def without_suppressions(self, error: StoreError) -> None:
        """The delivery goes on if the list cannot be read, since it may be the alert that says the store is down."""

    def ask_listeners(self) -> None:
        events, state = self.app.events, self.state
        if events.hears(NotificationSending):
            sending = NotificationSending(*self._event_fields(state.delivery.notification), state.shown_route())
            sending.route, sending.message = state.route, state.message
            if (listener := events.dispatch(sending, encrypted=state.encrypted)) is not None:
                raise Skip(f"vetoed by {listener.name}")
            self.apply_guard()  # a listener may have added an address to the message
            with suppress(Exception):  # the channel reports what a listener has broken
                state.addresses = state.channel.addresses(state.route, state.message)

    def hand_over(self) -> None:
        """Accept a message that needs no provider: the commit stores it, or the sandbox keeps it."""
        state, sandbox = self.state, self.app.sandbox
        if state.channel.stored_in:
            if state.delivery.recipient_key is None:
                raise Skip(DELETED)
            state.accept(None)
        elif state.channel.outbound and (sandbox.enabled or state.details.get("sandbox")):
            state.accept(off_loop(sandbox.keep, state.channel, state.route, state.message, state.delivery))

    async def send(self, executor: Executor) -> None:
        state, channel = self.state, self.state.channel
        if channel.keeps_connections and is_async(channel.send):
            state.accept(await channel.send(state.route, state.message, state.delivery))
        else:
            state.accept(await executor.call(channel.send, state.route, state.message, state.delivery))

    async def tell(self, executor: Executor, name: str, error: Exception | None, failure: str | None) -> None:
        """Tell listeners and the notification's hook of a delivery that is recorded as sent or failed.

        `failure` is the reason in the log. A sent delivery has one if the provider has reported a failure already.
        """
        state, fields, events = self.state, self._event_fields(name), list[NotificationEvent]()
        if state.receipt is not None:
            events.append(NotificationSent(*fields, state.receipt))
        if failure is not None:
            events.append(NotificationFailed(*fields, failure))
        hook = "on_failure" if state.receipt is None else "after_sending"
        has_own = isinstance(state.notification, Notification) and overrides(state.notification, Notification, hook)
        announce = partial(self.app.events.announce, encrypted=state.encrypted)
        with use_locale(state.delivery.locale):
            for event in events:
                if self.app.events.hears(type(event)):
                    await executor.in_thread(announce, event, self.secrets())
            # Without a hook, what listeners have written is committed all the same.
            own = getattr(state.notification, hook) if has_own else lambda *_: None
            await self.call_hook(executor, own, state.recipient, state.delivery.channel, state.receipt or error)

    async def call_hook(self, executor: Executor, hook: Callable[..., object], *args: object) -> None:
        await executor.closing(executor.in_session(hook, *args))

    def secrets(self) -> list[str]:
        """The secrets are the texts that the delivery's errors must not show."""
        return [*self.app.secrets, *self.state.secrets()]

    def _event_fields(self, name: str) -> tuple[Any, Any, str, str, str, str | None]:
        state, delivery = self.state, self.state.delivery
        return state.notification, state.recipient, delivery.channel, delivery.id, name, delivery.recipient_key


def quiet_until(resolver: Resolver, case: Case, channel: Channel, now: float) -> float | None:
    """The result is the end of the quiet hours that hold a delivery at `now`, if any do."""
    quiet = resolver.rules_of(case.chooser).quiet
    return quiet.end_after(now) if channel.disturbs and quiet and resolver.decide(case).reason != REQUIRED else None


def locale_for(recipient: object, chosen: str | None, default: str) -> str:
    if chosen:
        return chosen
    try:
        return normalize_locale(getattr(recipient, "locale", None) or default)
    except UsageError:  # a recipient's garbled locale must not cost them the notification
        return default


def renderer_name(notification: Notification, name: str, channel: Channel) -> str:
    borrows = channel.borrows_from is not None and not hasattr(notification, f"to_{name}")
    return f"to_{channel.borrows_from if borrows else name}"


def call_renderer(channel: Channel, name: str, notification: Notification, recipient: Any) -> tuple[Any, Any]:
    """The result is what the renderer returned, and that as a message. The two differ for a `Mailable`."""
    rendered = resolved(getattr(notification, renderer_name(notification, name, channel))(recipient))
    return rendered, rendered.to_mail(recipient) if isinstance(rendered, Mailable) else rendered


def route_of(channel: Channel, name: str, notification: Notification, recipient: Any) -> Any:
    if (method := getattr(recipient, f"route_for_{name}", None)) is not None:
        return method(notification)
    if isinstance(recipient, Recipient):
        return recipient.routes.get(name)
    if channel.uses_devices:
        return StoredDevices()
    attribute = channel.route_attribute
    if attribute is not None and hasattr(type(recipient), attribute):
        return getattr(recipient, attribute)  # a property's own AttributeError must not pass for a missing route
    return getattr(recipient, attribute, None) if attribute else None


def _is_blank(route: object) -> bool:
    if isinstance(route, str):
        return not route.strip()
    return route is None or (isinstance(route, list | tuple) and not (route or isinstance(route, StoredDevices)))


def _is_own(route: Any, channel: Channel, name: str, notification: Notification, recipient: Any) -> bool:
    with suppress(Exception):  # the delivery does not depend on the recipient's own route
        own = route_of(channel, name, notification, recipient)
        return bool(route == own or ((named := channel.addresses(route)) and {*named} <= {*channel.addresses(own)}))
    return False
