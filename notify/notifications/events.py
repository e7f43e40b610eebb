"""The events of a delivery."""

from dataclasses import dataclass
from typing import Any

from notify.channels.base import Receipt
from notify.events.bus import Event


@dataclass
class NotificationEvent(Event):
    notification: Any
    """None for a snapshot that has no hooks, since that stores only its message."""
    recipient: Any
    """None likewise, or if it has been deleted."""
    channel: str
    id: str
    """The delivery's."""
    name: str
    """The notification's class name."""
    recipient_key: str | None


@dataclass
class NotificationSending(NotificationEvent):
    """Before each attempt's send. A listener that returns False has it skipped."""


@dataclass
class NotificationSent(NotificationEvent):
    receipt: Receipt


@dataclass
class NotificationFailed(NotificationEvent):
    """It has failed for good."""

    error: str
