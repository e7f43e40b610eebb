"""These events tell listeners about a delivery."""

from dataclasses import dataclass
from typing import Any

from notify.channels.base import Receipt
from notify.events.bus import Event


@dataclass
class NotificationEvent(Event):
    notification: Any
    """The notification is None for a snapshot that has no hooks, since that stores only its message."""
    recipient: Any
    """The recipient is None for such a snapshot too, or if it has been deleted."""
    channel: str
    id: str
    """The id is the delivery's."""
    name: str
    """The name is the notification's class name."""
    recipient_key: str | None


@dataclass
class NotificationSending(NotificationEvent):
    """This event comes before each attempt's send. A listener that returns False has it skipped."""


@dataclass
class NotificationSent(NotificationEvent):
    receipt: Receipt


@dataclass
class NotificationFailed(NotificationEvent):
    """This event says that a delivery has failed for good."""

    error: str
