"""`send_to_many` and its async twin."""

from typing import Any, Literal, Unpack, overload

from notify.bridge import as_async
from notify.context import current_app
from notify.jobs.flows.handle import Batch
from notify.notifications.base import Notification
from notify.notifications.recipients import SendOptions, Sent


@overload
def send_to_many(
    recipients: Any,
    notification: Notification,
    *,
    batch: Literal[True],
    session: Any = None,
    **options: Unpack[SendOptions],
) -> Batch: ...
@overload
def send_to_many(
    recipients: Any,
    notification: Notification,
    *,
    batch: Literal[False] = False,
    session: Any = None,
    **options: Unpack[SendOptions],
) -> Sent: ...
def send_to_many(
    recipients: Any, notification: Notification, *, batch: bool = False, session: Any = None, **options: Any
) -> Any:
    """Notify each of an iterable, which is streamed, or of a `select(User)`, which is paged by key."""
    return current_app().notifier.send_to_many(recipients, notification, session, batch, options)


@overload
async def asend_to_many(
    recipients: Any,
    notification: Notification,
    *,
    batch: Literal[True],
    session: Any = None,
    **options: Unpack[SendOptions],
) -> Batch: ...
@overload
async def asend_to_many(
    recipients: Any,
    notification: Notification,
    *,
    batch: Literal[False] = False,
    session: Any = None,
    **options: Unpack[SendOptions],
) -> Sent: ...
async def asend_to_many(
    recipients: Any, notification: Notification, *, batch: bool = False, session: Any = None, **options: Any
) -> Any:
    """As `send_to_many`, and takes async iterables too."""
    return await as_async(current_app().notifier.send_to_many, recipients, notification, session, batch, options)
