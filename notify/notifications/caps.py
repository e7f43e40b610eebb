"""A cap limits how many messages of one class go to one recipient by one channel. The store counts for all workers.

A delivery holds a place in the cap's window under its own id, from its claim to the commit of its outcome. That commit
counts the place if the message went or may have, and else frees it. One that finds the last places held waits for it.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Literal, NotRequired, TypedDict

from msgspec import Struct
from sqlalchemy import Connection

from notify.jobs import rate_limits, waiting
from notify.jobs.keys import digest
from notify.jobs.options import Rate
from notify.jobs.rate_limits import Bucket, Window

CAPPED, AWAITING_CAP = "capped", "awaiting_cap"
Answer = Literal["held", "full", "undecided"]


class Cap(TypedDict):
    """A cap is stored in a delivery's envelope."""

    keys: list[str]
    """These name a window for each name of the class. All of them count, so old and new code agree."""
    limit: int
    per: float
    recipient: str | None
    has_digest: NotRequired[bool]


class Place(Struct, frozen=True):
    cap: Cap
    id: str
    until: float = 0.0
    """The place is held until then, should its delivery never be heard of again. With 0 it is given up."""
    went: bool = False
    due_at: float = 0.0
    """A delivery that waits for the holders of the last places comes back then, unless it is woken."""


def may_be_out(is_sent: bool, is_unknown: bool, progress: Mapping[str, object]) -> bool:
    """A message counts against its cap if it was sent, may have been, or was sent in part."""
    return is_sent or is_unknown or is_partly_sent(progress)


def is_partly_sent(progress: Mapping[str, object]) -> bool:
    """Channels note in a delivery's progress under these names what has gone so far."""
    return any(map(progress.get, ("accepted", "posted", "unknown")))


def key_prefix(tenant: Sequence[str]) -> str:
    """Return what the keys of a tenant's windows start with, given its `key_parts()`."""
    return f"cap:{digest(*tenant)[:16]}:" if tenant else "cap:"


def key_start(tenant: Sequence[str], recipient: object) -> str:
    """Recipients with neighbouring ids get neighbouring keys, so that a bulk send writes few pages of the index."""
    return key_prefix(tenant) + _group_of(recipient[:-2] if isinstance(recipient, str) else "")


@lru_cache(maxsize=16)
def _group_of(shared_start: str) -> str:
    return digest(shared_start)[:6]


def take(connection: Connection, places: Sequence[Place], now: float) -> list[Answer]:
    """Ask for these places, in their order."""
    with _windows(connection, places, now) as windows:
        return [_take(windows, place, now) for place in places]


def _take(windows: Mapping[str, Window], place: Place, now: float) -> Answer:
    answer: Answer = "held"
    for key in place.cap["keys"]:
        room = _room(window := windows[key], place.cap, now)
        if len(window.held) >= room and place.id not in window.held:
            if not room:
                return "full"
            answer = "undecided"
    for key in place.cap["keys"] if answer == "held" else ():
        windows[key].held[place.id] = place.until
    return answer


def settle(connection: Connection, places: Sequence[Place], now: float) -> None:
    """Count, keep or free the places of attempts that have ended, and wake the deliveries whose wait that ends."""
    with _windows(connection, places, now) as windows:
        for place in places:
            for window in map(windows.__getitem__, place.cap["keys"]):
                if window.held.pop(place.id, None) and place.until:
                    window.held[place.id] = place.until
                if place.went:
                    window.buckets.append(Bucket(now, now, 1))
                if place.due_at:
                    window.has_waiters = True
        waiting.note(connection, [(key, p.id, p.due_at) for p in places if p.due_at for key in p.cap["keys"]])
        for key, cap in {key: p.cap for p in places for key in p.cap["keys"] if windows[key].has_waiters}.items():
            room = _room(window := windows[key], cap, now)
            # Only as many as there are free places, or each failure would have all the others rendered again.
            if (free := room - len(window.held)) > 0 or not room:
                window.has_waiters = waiting.wake(connection, key, now, free if room else None) == free > 0


def _room(window: Window, cap: Cap, now: float) -> int:
    """Return how many more may go, those that hold a place among them."""
    if window.held:
        window.held = {id: until for id, until in window.held.items() if until > now}
    return window.room(Rate(cap["limit"], cap["per"]), now) if window.buckets else cap["limit"]


def _windows(connection: Connection, places: Sequence[Place], now: float) -> AbstractContextManager[dict[str, Window]]:
    periods, recipients = {}, {}
    for place in places:
        for key in place.cap["keys"]:
            periods[key], recipients[key] = place.cap["per"], place.cap["recipient"]
    return rate_limits.windows(connection, periods, now, recipients)
