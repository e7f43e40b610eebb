"""The events of a delivery."""

from dataclasses import dataclass
from typing import Any

from notify.channels.base import Delivery, Receipt
from notify.context import current_app
from notify.events.bus import Event
from notify.jobs.execution.attempt import Skip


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


def facts_of(delivery: Delivery) -> tuple[str, str, str, str | None]:
    return delivery.channel, delivery.id, delivery.notification, delivery.recipient_key


def ask_listeners(notification: Any, recipient: Any, delivery: Delivery, *, encrypted: bool) -> None:
    events = current_app().events
    if events.hears(NotificationSending):
        sending = NotificationSending(notification, recipient, *facts_of(delivery))
        if (listener := events.dispatch(sending, encrypted=encrypted)) is not None:
            raise Skip(f"vetoed by {listener.name}")
