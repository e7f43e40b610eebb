"""A channel sends one kind of message, and a `Delivery` tells it about the one in hand."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from notify._util.limit import Account, Limit
from notify.errors import UsageError
from notify.tenancy import Tenant, TenantId

if TYPE_CHECKING:
    from notify.channels.failover import Answer
    from notify.channels.staging import Guard


@dataclass(slots=True)
class Delivery:
    """One notification on its way to one recipient through one channel."""

    id: str
    """The same on every attempt, so it serves as a provider's idempotency key."""
    notification_id: str
    notification: str
    """The notification's `type`, or else the name of its class."""
    channel: str
    recipient_key: str | None = None
    locale: str = "en"
    attempt: int = 1
    created_at: float = 0.0
    """When the send call was made, in seconds since the epoch."""
    timeout: float = 60.0
    progress: dict[str, Any] = field(default_factory=dict)
    """JSON kept from one attempt to the next. A send in several steps notes here which are done."""
    may_have_sent: bool = True
    """Whether an attempt cut off now has an unknown outcome. A channel may clear it while it only connects."""
    unsubscribe_url: str | None = field(default=None, repr=False)
    """For a notification with a category, once the app has `url` and `secret_key`."""
    dead_addresses: dict[str, str] = field(default_factory=dict)
    """A channel notes here, with the reason, each address that its provider says does not exist."""
    unfollow_url: str | None = field(default=None, repr=False)
    """This link ends the subscription to the topic that the notification was sent to."""
    reports: list["Report"] = field(default_factory=list)
    """A channel notes here what else its provider's reply says of an address, such as a STOP."""
    class_name: str = ""
    """The name of the notification's class, which a mail's default subject is made of."""
    gone_devices: dict[str, float] = field(default_factory=dict)
    """The push channel notes here each stored device that is gone, by id, with the time at which it was added."""
    answers: list["Answer"] = field(default_factory=list, repr=False, compare=False)
    """The failover notes here what each provider answered in this attempt."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """What the provider answered to an accepted message."""

    provider_id: str | None = None
    note: str | None = None
    """Anything short of full success, such as a refused copy. It becomes the delivery log's reason."""
    parts: tuple[str, ...] = ()
    """The ids under which the provider will report on it later."""
    provider: str | None = None
    """The name of the provider that accepted it, which the failover fills in."""

    @staticmethod
    def of(answer: object, provider: str | None = None) -> "Receipt":
        """Make a receipt of what a `send` returned."""
        if isinstance(answer, Receipt):
            return answer if provider is None else Receipt(answer.provider_id, answer.note, answer.parts, provider)
        is_id = isinstance(answer, (str, int)) and not isinstance(answer, bool)
        return Receipt(str(answer) if is_id else None, None, (), provider) if is_id or provider else _NO_DETAILS


_NO_DETAILS = Receipt()
ReportState = Literal["delivered", "failed", "complained", "stopped", "started"]


@dataclass(frozen=True, slots=True)
class Report:
    """A report is a provider's later word on one of a `Receipt`'s parts, or on an address."""

    part: str
    """This is empty for a report that is about no message, such as an inbound STOP."""
    state: ReportState
    """`stopped` and `started` change only the suppression list. A message refused for a STOP is also `failed`."""
    reason: str = ""
    address_is_dead: bool = False
    address: str | None = None
    """This is the recipient that is meant, if the provider says. A mail may have several."""
    sender: str | None = None
    """This is the sender that a STOP or START is about. Without one, it is about whatever has a category."""
    id: str | None = None
    """This is the provider's id of a report that has no `part`. A repeat is known by it."""
    at: float | None = None
    """This is the time of a STOP or START, in seconds since the epoch. An earlier one does not undo a later one."""


class Channel:
    """A channel is a subclass with a `send`, registered with `configure(channels={"pager": Pager()})`."""

    concurrency: int = 8
    """How many deliveries one worker process runs at once, unless `--concurrency` says otherwise."""
    route_attribute: str | None = None
    """The recipient's attribute that holds the route, when it has no `route_for_<channel>`."""
    needs_route: bool = True
    uses_devices: bool = False
    """Whether a recipient with no `route_for_<channel>` is reached at its stored devices."""
    outbound: bool = True
    """Whether messages leave the app. The sandbox keeps those that would."""
    stored_in: Literal["inbox", "feed"] | None = None
    """A channel that names a place here has no `send`: the commit that records a delivery stores its message there."""
    keeps_connections: bool = False
    """Whether an async `send` must always run on the app's own event loop, where its connections live."""
    disturbs: bool = False
    """Whether quiet hours hold its deliveries."""
    routes_at_call: bool = False
    """Whether a single send that does not wait goes to the route that its recipient had at the call."""
    keyed_by_address: bool = True
    """Whether a `Recipient`'s preferences are kept under its `addresses`, if it has any, and not under its route."""
    has_phone_numbers: bool = False
    """Whether its addresses are phone numbers, which a search may spell without their country."""
    bounces_late: bool = False
    """Whether a message that was reported as delivered can still fail."""
    borrows_from: str | None = None
    """The channel whose renderer serves when a notification has none for this one."""
    account: Account | None = None
    """This is set on what `for_tenant` returns, if that sends through the tenant's own providers."""

    @property
    def has_addresses(self) -> bool:
        return type(self).addresses is not Channel.addresses

    @property
    def has_profiles(self) -> bool:
        return type(self).for_tenant is not Channel.for_tenant

    @property
    def has_choices_by_address(self) -> bool:
        """Whether an opt-out of one of its `addresses` holds for every recipient with that address."""
        return self.keyed_by_address and self.has_addresses

    def send(self, route: Any, message: Any, delivery: Delivery, /) -> Any:
        """Hand `message` to the provider; sync or async. May return a `Receipt` or the provider's id.

        Raise `Retry` for a temporary failure, `Release` to wait without using a try, `Fail` for a permanent
        failure and `UnknownOutcome` when the reply was lost.
        """
        raise NotImplementedError

    def for_tenant(self, tenant: TenantId, profile: Tenant, /) -> "Channel":
        """Return a copy that serves this tenant, or raise `ConfigurationError`. It runs off the event loop."""
        return self

    def for_snapshot(self, message: Any, /) -> Any:
        """Return a composed message without what is to be decided when it is sent."""
        return message

    def for_staging(
        self, guard: "Guard", route: Any, message: Any, delivery: Delivery, /
    ) -> tuple[Any, Any, str | None]:
        """Return the route and the composed message as the staging guard lets them go, and a note on any change."""
        guard.check(self.destinations(route, message), message)
        return route, message, None

    def route_in(self, message: Any, /) -> Any:
        """Return the route that a renderer's result names for itself, if any."""
        return None

    def compose(self, route: Any, message: Any, delivery: Delivery, /) -> Any:
        """Check the route and turn a renderer's result into the message that `send` takes.

        Runs off the event loop, in the delivery's locale, and reaches no provider. `snapshot=True` stores the result.
        """
        return message

    def preview(self, route: Any, message: Any, delivery: Delivery, /) -> dict[str, bytes]:
        """Return a composed message as files to look at, by suffix, the best one first."""
        return {"json": msgspec.json.format(msgspec.json.encode(message, enc_hook=repr))}

    def describe(self, route: Any, /) -> str | None:
        """Return the route as logs may show it. A route is taken for a secret unless its channel says otherwise."""
        return None

    def secrets(self, route: Any, /) -> list[str]:
        """Return the texts to blank out of this delivery's errors."""
        return list(texts_in_route(route)) if self.describe(route) is None else []

    def addresses(self, route: Any, message: Any = None, /) -> list[str]:
        """Return the addresses of a route or of a composed message, in one spelling, if they can be suppressed."""
        return []

    def destinations(self, route: Any, message: Any, /) -> list[str]:
        """Return where a composed message goes. The staging guard lets it go only if `allow_only` matches them all."""
        texts = list(route) if isinstance(route, list | tuple | set) else [route]
        if not all(isinstance(text, str) for text in texts):
            texts = [self.describe(route) or ""]
        return self.addresses(route, message) or texts

    def main_addresses(self, message: Any, /) -> list[str] | None:
        """Return those of a composed message's `addresses` that are no copies, if it can have several."""
        return None

    def separate_addresses(self, message: Any, /) -> list[str]:
        """Return a composed message's `addresses` if each gets it as if alone, and so can opt out for itself."""
        return []

    def without(self, addresses: Collection[str], message: Any, /) -> tuple[Any, Any]:
        """Return the route and the message for the rest of its `separate_addresses`."""
        raise NotImplementedError

    def senders(self, message: Any, /) -> list[str]:
        """Return whom a composed message may come from. A STOP to any of them blocks it."""
        return []

    def sender_named(self, sender: str, /) -> str | None:
        """Return a sender in the spelling of `senders`, if the channel has senders."""
        return None

    def leave_out(self, addresses: list[str], delivery: Delivery, /) -> None:
        """Keep the message from these suppressed addresses. Its other addresses still get it."""

    def size_of(self, message: Any, /) -> int:
        """Return the bytes that a composed message holds, if they can be many. A worker bounds their sum."""
        return 0

    def pace(self, route: Any, /) -> tuple[str, int, float] | None:
        """Return the provider's limit for this route as (key, messages, per seconds). All workers share it."""
        return None

    def limits(self) -> list[Limit]:
        """Return the limit of each of its providers in this process, with its circuit breaker."""
        return []

    async def check(self) -> str | None:
        """Reach the provider for `notify doctor` without sending. Return what was found, or raise what is wrong."""
        return None

    async def close(self) -> None:
        """Drop kept connections. The channel may be used again afterwards."""


def wrong_result(message: object, delivery: Delivery, wanted: str) -> UsageError:
    found = "None" if message is None else f"a {type(message).__name__}"
    return UsageError(
        f"{delivery.class_name or delivery.notification}.to_{delivery.channel}() returned {found}. Return {wanted}."
    )


def texts_in_route(route: object) -> Iterator[str]:
    if isinstance(route, str):
        yield route
        return
    if is_dataclass(route):
        route = [getattr(route, one.name) for one in fields(route)]
    elif not isinstance(route, Mapping | list | tuple | set | frozenset):
        route = getattr(route, "__dict__", {})
    for part in route.values() if isinstance(route, Mapping) else route:
        yield from texts_in_route(part)
