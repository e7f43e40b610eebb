"""A fallback's job is made at the send call, and travels in the envelope of the delivery before it."""

import os
from collections.abc import Iterable
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from sqlalchemy import Connection

from notify._util.timezones import LocalTime
from notify.channels.staging import NOT_ALLOWED
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import Key, NewJob, read_envelope
from notify.notifications.categories import REFUSALS
from notify.notifications.delivery.details import details_of
from notify.notifications.delivery.pipeline import NO_INBOX, NO_ROUTE, SUPPRESSED

_UNREACHABLE = (NO_ROUTE, NO_INBOX, SUPPRESSED, NOT_ALLOWED, *REFUSALS)
_REMEMBERED = 90 * 86400


def is_called_for(state: str, reason: str | None) -> bool:
    """A fallback goes after a failure or a skip, unless the skip means that the message is no longer wanted."""
    return state == "failed" or (state == "skipped" and reason in _UNREACHABLE)


def expiry_of(fields: Any) -> float | None:
    return read_envelope(msgspec.convert(fields, NewJob).envelope).policy.expires_at


def start(connection: Connection, enqueuer: Enqueuer, waiting: Iterable[Any], now: float) -> list[NewJob]:
    """Each of these stored fallbacks starts once, whoever calls for it and how often."""
    jobs = {}
    for fields in waiting:
        job = msgspec.convert(fields, NewJob)
        job.keys = [Key(f"fallback:{job.id}", os.urandom(8).hex(), _REMEMBERED)]
        if '"starts_at"' in job.envelope and (local := details_of(read_envelope(job.envelope)).get("starts_at")):
            job.not_before = LocalTime(*local[:2]).next_after(now, ZoneInfo(local[2]))
        jobs[job.id] = job
    return enqueuer.enqueue(connection, list(jobs.values()), reserve=False)
