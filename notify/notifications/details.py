"""What a delivery's envelope says beside its payload. It is stored, so fields may only be added."""

import re
from typing import Any, NotRequired, TypedDict, cast

from notify.jobs.envelope import Envelope

NOTIFICATION_ID = re.compile(r"[0-9a-f]{26}(-[0-9a-f]{8})?")


class DigestDetails(TypedDict):
    key: str
    """Names the one open digest of a recipient, a channel and a `digest_key()`."""
    seconds: float


class Details(TypedDict):
    channel: str
    locale: NotRequired[str]
    sandbox: NotRequired[bool]
    snapshot: NotRequired[bool]
    category: NotRequired[str]
    chooser: NotRequired[str]
    """Whose preferences count: the recipient's key, or an address's."""
    unless_read: NotRequired[bool]
    fallback: NotRequired[dict[str, Any]]
    """A job that is ready to queue."""
    digest: NotRequired[DigestDetails]
    """It is an item for that digest."""
    sends_digest: NotRequired[str]
    """It is the job that sends the digest with that key."""


def details_of(envelope: Envelope) -> Details:
    return cast(Details, envelope.details)


def notification_id_of(delivery_id: str) -> str:
    return delivery_id.partition(".")[0]
