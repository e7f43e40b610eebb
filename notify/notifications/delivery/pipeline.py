"""From a notification and a recipient to a message with its route. Every way of sending goes through here."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from notify._util.objects import resolved
from notify._util.text import redact
from notify.channels.base import Channel, Delivery, Receipt
from notify.channels.text import without_personal_links
from notify.errors import UsageError
from notify.i18n.locales import normalize_locale, use_locale
from notify.jobs.execution.attempt import Skip
from notify.notifications.inbox import InboxChannel
from notify.notifications.mailable import Mailable
from notify.notifications.notification import Notification
from notify.notifications.recipients import Recipient

NO_ROUTE, NO_INBOX = "no_route", "no_inbox"


@dataclass(slots=True)
class Parcel:
    """One delivery, filled in step by step. What is known stays known if a later step raises."""

    channel: Channel
    delivery: Delivery
    route: Any = field(default=None, repr=False)
    rendered: Any = None
    """What the renderer returned."""
    message: Any = None
    """What the channel made of that."""
    receipt: Receipt | None = None
    doubted: Sequence[str] = ()
    """Suppressions that this delivery itself caused, and that its success now would lift."""

    def secrets(self) -> list[str]:
        with suppress(Exception):  # a route of the wrong shape has an error of its own on the way
            return self.channel.secrets(self.route) if self.route is not None else []
        return []

    def shown_route(self) -> str | None:
        with suppress(Exception):
            shown = None if self.route is None else self.channel.describe(self.route)
            return shown and redact(shown, limit=500)
        return None

    def accept(self, answer: object) -> None:
        """Take what `send` returned."""
        if not isinstance(answer, Receipt):
            answer = Receipt(str(answer) if isinstance(answer, str | int) and not isinstance(answer, bool) else None)
        self.receipt = answer


def locale_for(recipient: object, chosen: str | None, default: str) -> str:
    if chosen:
        return chosen
    # A recipient's garbled locale must not cost them the notification.
    with suppress(UsageError):
        return normalize_locale(getattr(recipient, "locale", None) or default)
    return default


def compose(
    parcel: Parcel,
    notification: Notification,
    recipient: Any,
    *,
    via_route: tuple[Any, ...] = (),
    own_route: tuple[Any, ...] = (),
) -> None:
    """Fill in the route and message, or raise `Skip`.

    `via_route` holds the route of a `Via` that has one, and `own_route` the recipient's if it was read at the call.
    """
    channel, delivery = parcel.channel, parcel.delivery
    name = delivery.channel
    if isinstance(channel, InboxChannel) and isinstance(recipient, Recipient):
        raise Skip(NO_INBOX)
    with use_locale(delivery.locale):
        if not notification.should_send(recipient, name):
            raise Skip("should_send")
        parcel.rendered = resolved(getattr(notification, renderer_name(notification, name, channel))(recipient))
        message = _built(parcel.rendered, recipient)
        route = channel.route_in(message)
        is_named = route is not None or bool(via_route)
        if route is None:
            route = (via_route or own_route or [route_of(channel, name, notification, recipient)])[0]
        if channel.needs_route and _is_blank(route):
            raise Skip(NO_ROUTE)
        parcel.route = route
        if is_named and delivery.unsubscribe_url and not _is_own(route, channel, name, notification, recipient):
            delivery.unsubscribe_url = without_personal_links(delivery.unsubscribe_url)
        parcel.message = channel.compose(route, message, delivery)


def renderer_name(notification: Notification, name: str, channel: Channel) -> str:
    borrows = channel.borrows_from is not None and not hasattr(notification, f"to_{name}")
    return f"to_{channel.borrows_from if borrows else name}"


def names_own_route(channel: Channel, name: str, notification: Notification, recipient: Any) -> bool:
    return (
        channel.route_in(
            _built(getattr(notification, renderer_name(notification, name, channel))(recipient), recipient)
        )
        is not None
    )


def _built(message: Any, recipient: Any) -> Any:
    return message.to_mail(recipient) if isinstance(message, Mailable) else message


def can_route(channel: Channel, name: str, recipient: Any) -> bool:
    """Whether the recipient has a place for the route, filled in or not."""
    if not channel.needs_route or isinstance(recipient, Recipient):
        return True
    attribute = channel.route_attribute
    # The class first, so that an expired model is not loaded for this.
    return hasattr(recipient, f"route_for_{name}") or (
        attribute is not None and (hasattr(type(recipient), attribute) or hasattr(recipient, attribute))
    )


def route_of(channel: Channel, name: str, notification: Notification, recipient: Any) -> Any:
    if (method := getattr(recipient, f"route_for_{name}", None)) is not None:
        return method(notification)
    if isinstance(recipient, Recipient):
        return recipient.routes.get(name)
    attribute = channel.route_attribute
    if attribute is not None and hasattr(type(recipient), attribute):
        return getattr(recipient, attribute)  # a property's own AttributeError must not pass for a missing route
    return getattr(recipient, attribute, None) if attribute else None


def _is_own(route: Any, channel: Channel, name: str, notification: Notification, recipient: Any) -> bool:
    with suppress(Exception):  # the delivery does not depend on the recipient's own route
        own = route_of(channel, name, notification, recipient)
        return bool(route == own or ((named := channel.addresses(route)) and {*named} <= {*channel.addresses(own)}))
    return False


def _is_blank(route: object) -> bool:
    return (
        route is None
        or (isinstance(route, str) and not route.strip())
        or (isinstance(route, list | tuple) and not route)
    )
