"""A job as a broker carries it. Later releases must go on reading what this one writes, and may only add fields."""

import time

import msgspec

from notify.clock import new_id
from notify.queues.broker import Message
from notify.queues.driver import DEFAULT, Line, QueuedJob

IN_STORE = ""
"""Stands for an envelope that is too large for the broker."""


class _Body(msgspec.Struct, omit_defaults=True):
    id: str
    line: tuple[str, str, int]
    due_at: float
    envelope: str
    history: str | None = None
    crashes: int = 0
    leg: int = 0


_decode = msgspec.json.Decoder(_Body).decode


def pack(job: QueuedJob, *, whole: bool = True) -> Message:
    envelope, history = (job.envelope, job.history) if whole else (IN_STORE, None)
    body = _Body(job.id, job.line[:3], job.due_at, envelope, history, job.crashes, job.leg)
    return Message(job.line._replace(connection=DEFAULT), job.ticket, job.due_at, msgspec.json.encode(body))


def unpack(data: bytes, line: Line, token: str) -> QueuedJob:
    """What is no message of ours becomes a job that fails as unreadable, so that it is kept and blocks nothing."""
    try:
        body = _decode(data)
    except (msgspec.DecodeError, UnicodeError):
        return QueuedJob(new_id(time.time()), line, time.time(), repr(data), token=token)
    if body.line != line[:3]:
        line = Line(*body.line, line.connection)
    return QueuedJob(body.id, line, body.due_at, body.envelope, body.history, body.crashes, token, body.leg)
