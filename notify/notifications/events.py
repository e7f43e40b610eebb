"""These events tell listeners about a delivery."""

from dataclasses import dataclass
from functools import cached_property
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

    logged_route: str | None = None
    """This is the route as the log shows it."""

    # The pipeline assigns both. A cached property is never stored, so a queued listener gets what these return.
    @cached_property
    def route(self) -> Any:
        """The route is where the message is about to go. It may hold a secret."""
        return self.logged_route

    @cached_property
    def message(self) -> Any:
        """The message is the one that the channel has composed."""
        return None


@dataclass
class NotificationSent(NotificationEvent):
    receipt: Receipt


@dataclass
class NotificationFailed(NotificationEvent):
    """This event says that a delivery has failed for good."""

    error: str
