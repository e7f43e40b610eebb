"""What is recorded of a delivery besides how it ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from notify._util.text import redact, storable_text
from notify.notifications.delivery.pipeline import Parcel
from notify.notifications.inbox import BroadcastChannel, InboxChannel
from notify.notifications.log import DeliveryRecord


@dataclass(slots=True)
class Result:
    route: str | None = None
    provider_id: str | None = None
    note: str | None = None
    inbox_data: Any = None
    is_broadcast: bool = False
    name: str | None = None
    """Of what was sent, which for a digest is its summary."""
    parts: Sequence[str] = ()
    dead_addresses: Mapping[str, str] = field(default_factory=dict)
    doubted: Sequence[str] = ()
    dropped: Mapping[str, str] = field(default_factory=dict)
    """Why some of a digest's items were left out."""
    reported_failure: str | None = None
    """From a receipt that came before the send was recorded. Recording fills it in."""

    def fill(self, record: DeliveryRecord) -> None:
        record.route, record.provider_id, record.reason = self.route, self.provider_id, record.reason or self.note


def result_of_parcel(parcel: Parcel) -> Result:
    receipt, delivery = parcel.receipt, parcel.delivery
    result = Result(parcel.shown_route(), name=delivery.notification, dead_addresses=delivery.dead_addresses)
    if receipt is not None:
        result.provider_id = None if receipt.provider_id is None else storable_text(str(receipt.provider_id))[:255]
        result.note = receipt.note and redact(str(receipt.note), parcel.secrets())
        result.parts, result.doubted = [storable_text(part)[:200] for part in receipt.parts], parcel.doubted
        if isinstance(parcel.channel, InboxChannel):
            result.inbox_data, result.is_broadcast = parcel.message, isinstance(parcel.channel, BroadcastChannel)
    return result
