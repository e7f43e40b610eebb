"""Finds the deliveries that `app.cancel`, or the cancelling of a send's batch, has stopped."""

from collections.abc import Collection

from sqlalchemy import Connection

from notify.errors import UsageError
from notify.jobs import keys
from notify.jobs.flows import groups
from notify.notifications.details import NOTIFICATION_ID

REASON = "cancelled"


def checked_id(given: object) -> str:
    id = getattr(given, "id", given)
    if not (isinstance(id, str) and NOTIFICATION_ID.fullmatch(id)):
        raise UsageError(
            "cancel() takes the id that notify() or send_to_many() returned. A batch has its own cancel()."
        )
    return id


def cancelled_among(connection: Connection, ids: Collection[str], now: float) -> set[str]:
    """Of notifications. That of a whole `send_to_many` covers each of its recipients'."""
    mark = groups.cancel_mark
    marks = keys.holders(connection, [mark(id) for id in {*ids, *(id[:26] for id in ids)}], now)
    return {id for id in ids if mark(id) in marks or mark(id[:26]) in marks} if marks else set()
