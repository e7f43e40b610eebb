"""`app.cancel`. No broker can search its queue, so a mark is left for the deliveries to find."""

import re
from collections.abc import Collection

from sqlalchemy import Connection

from notify.errors import UsageError
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.jobs.flows import groups

REASON = "cancelled"
_KEPT_SECONDS = 2 * 365 * 86400
_ID = re.compile(r"[0-9a-f]{26}(-[0-9a-f]{8})?")


def checked_id(given: object) -> str:
    id = getattr(given, "id", given)
    if not (isinstance(id, str) and _ID.fullmatch(id)):
        raise UsageError(
            "cancel() takes the id that notify() or send_to_many() returned. A batch has its own cancel()."
        )
    return id


def cancel(connection: Connection, id: str, now: float) -> None:
    keys.acquire(connection, [Key(_name(id), REASON, _KEPT_SECONDS)], now)
    groups.hasten(connection, [id], now)  # so that delayed ones end, and are logged, now


def cancelled_among(connection: Connection, ids: Collection[str], now: float) -> set[str]:
    """Of notifications. That of a whole `send_to_many` covers each of its recipients'."""
    marks = keys.holders(connection, [_name(id) for id in {*ids, *(id[:26] for id in ids)}], now)
    return {id for id in ids if _name(id) in marks or _name(id[:26]) in marks} if marks else set()


def _name(id: str) -> str:
    return f"cancelled:{id}"
