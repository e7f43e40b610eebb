"""A delivery's details are what its envelope stores beside the payload."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict, cast

from notify.jobs.envelope import Envelope
from notify.jobs.keys import digest
from notify.notifications.caps import Cap
from notify.notifications.categories import UNLISTED, Category
from notify.notifications.preferences import Case
from notify.tenancy import TenantId

_USUAL_TIME = "09:00"


class DigestDetails(TypedDict):
    key: str
    """The key names the one open digest of a recipient, a channel and a `digest_key()`."""
    seconds: float
    aliases: NotRequired[list[str]]
    at: NotRequired[str]
    """The digest goes at this local time, on one of its `days`, in place of after its `seconds`."""
    days: NotRequired[Sequence[str]]
    due_at: NotRequired[float]
    """A worker works out this moment of the local time, once it has loaded the recipient."""
    is_certain: NotRequired[bool]
    """A worker has found that the item joins the digest, although it has a cap."""


class Details(TypedDict):
    """The details are what a delivery's envelope says beside its payload. They are stored, so only add fields."""

    channel: str
    locale: NotRequired[str]
    sandbox: NotRequired[bool]
    guarded: NotRequired[bool]
    """The delivery was queued under the staging guard."""
    snapshot: NotRequired[bool]
    to_devices: NotRequired[bool]
    """The snapshot has no route, since it goes to the devices that its recipient has at delivery."""
    category: NotRequired[str]
    listed: NotRequired[tuple[bool, bool, Sequence[str] | None]]
    """These are the category's `default`, `required` and `channels` at the call, unless they are the usual ones."""
    chooser: NotRequired[str]
    """This is the preference key: the recipient's key, or an address's. A `once` delivery has none."""
    addressee: NotRequired[str]
    """This is the key of a `Recipient` that has only the address, where that is not the recipient's own key."""
    addressees: NotRequired[list[str]]
    """These are such keys, without a tenant, for a `Via`'s route, one of several addresses, or a snapshot's copies."""
    unless_read: NotRequired[bool]
    fallback: NotRequired[dict[str, Any]]
    """The fallback is a job that is ready to queue."""
    digest: NotRequired[DigestDetails]
    """The delivery is an item of this digest."""
    may_digest: NotRequired[DigestDetails]
    """The delivery has no digest of its own, but its recipient may ask for one."""
    cap: NotRequired[Cap]
    starts_at: NotRequired[tuple[str, Sequence[str], str]]
    """A fallback waits for the next such local time after it is called for: a time, its days and a zone."""
    sends_digest: NotRequired[str]
    """The delivery sends the digest with this key."""
    is_alone: NotRequired[bool]
    """That digest is one item that has no summary to go in, so its cap holds."""
    topic: NotRequired[list[str]]
    """The delivery is to a subscriber of the topic with this tenant and name."""


def details_of(envelope: Envelope) -> Details:
    return cast(Details, envelope.details)


def case_of(details: Details, tenant: TenantId | None) -> Case | None:
    """Return what preferences decide about, or None for a transactional delivery."""
    if "category" not in details:
        return None
    listed = UNLISTED
    if "listed" in details:
        default, required, channels = details["listed"]
        listed = Category(default=default, required=required, channels=channels)
    return Case(details["category"], details["channel"], details.get("chooser", ""), tenant, (), listed)


def follow_frequency(details: Details, frequency: str | None) -> None:
    """Change a delivery's digest to the one that its recipient has chosen, for this attempt."""
    own = details.get("digest") or details.get("may_digest")
    if frequency is None or own is None or "sends_digest" in details:
        return
    if frequency == "now":
        if "cap" not in details:  # what is over a cap still needs the digest
            details.pop("digest", None)
        return
    key, *aliases = (digest(name, frequency) for name in (own["key"], *own.get("aliases", ())))
    chosen: DigestDetails = {"key": key, "aliases": aliases, "seconds": 0.0, "is_certain": True}
    chosen["at"] = own.get("at", _USUAL_TIME)
    if frequency == "weekly":
        chosen["days"] = own.get("days", ["mon"])[:1]
    details["digest"] = chosen


def joins_digest(details: Details) -> bool:
    return "digest" in details and ("cap" not in details or "is_certain" in details["digest"])
