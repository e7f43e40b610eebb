"""The retry policy turns the way that an attempt ended into its outcome."""

import random
import traceback
from collections.abc import Sequence
from types import TracebackType
from typing import Generic, Literal, TypeVar

from msgspec import UNSET, Struct, structs

from notify._util.text import is_ours, redact
from notify.errors import (
    AttemptTimeout,
    Fail,
    MissingModel,
    NotifyError,
    PayloadError,
    Release,
    Retry,
    UnknownOutcome,
    WorkerCrashed,
)
from notify.jobs.current import CurrentJob
from notify.jobs.envelope import ErrorNote, History
from notify.jobs.execution.attempt import Attempt, Interrupted, Result, Skip, State
from notify.jobs.rate_limits import Throttle

T = TypeVar("T")
Ending = Literal["done", "skipped", "failed", "retrying", "released", "returned"]
"""`released` is the job's own wish to wait; `returned` is the worker giving back a claim. Neither uses a try."""

# Nine waits between ten tries: a little over 15 hours in all.
_BACKOFF = (10, 30, 120, 300, 900, 3600, 7200, 14400, 28800)
_JITTER = 0.15
_KEPT_ERRORS = 100
_RELEASE_SECONDS = 1.0


class Outcome(Struct, Generic[State, Result]):
    """An outcome says how an attempt ended, and what becomes of its job."""

    attempt: Attempt[State]
    state: Ending
    history: History
    reason: str | None = None
    due_at: float = 0.0
    traceback: str | None = None
    error_type: str = ""
    seconds: float = 0.0
    """The time for which the attempt ran."""
    result: Result | None = None
    """The data that the handler wants recorded."""
    freed_keys: Sequence[tuple[str, str]] = ()
    timed_out: Sequence[Throttle] = ()
    """The throttles that the commit is to count an error for."""
    error: Exception | None = None

    @property
    def is_final(self) -> bool:
        return self.state in ("done", "skipped", "failed")


def deadline(attempt: Attempt) -> float | None:
    """The deadline is the moment at which `retry_until` ends."""
    policy, history = attempt.envelope.policy, attempt.history
    if policy.retry_by is not None and not history.retried:
        return policy.retry_by
    span = policy.retry_for if policy.retry_by is None else max(policy.retry_by - attempt.envelope.created_at, 60)
    return None if span is None else (history.first_due or 0.0) + span


def judge(attempt: Attempt, error: Exception | None, default_tries: int, *, sends: bool) -> Outcome:
    """Decide the outcome. `sends` says that the job talks to a provider, where a repeat reaches a person twice."""
    job, history = attempt.current, structs.replace(attempt.history)
    if job.provider_errors:
        _keep(history, provider_notes(job, job.app.clock.now(), attempt.all_secrets()))
    if error is None:
        history.attempts += 1
        return Outcome(attempt, "done", history)
    if isinstance(error, Skip):
        return Outcome(attempt, "skipped", history, redact(str(error), [*job.app.secrets, *attempt.secrets]))
    policy, secrets, now = attempt.envelope.policy, attempt.all_secrets(), job.app.clock.now()
    if isinstance(error, MissingModel) and policy.delete_when_missing:
        return Outcome(attempt, "skipped", history, "missing_model")
    if isinstance(error, Release):
        wait = _RELEASE_SECONDS if error.after is None else error.after
        return Outcome(
            attempt,
            "released",
            history,
            redact(str(error), secrets, error=error) or "released",
            min(attempt.job.due_at, now) if job.keeps_place else _capped(attempt, now + wait),
        )
    unknown = _counts_as_unknown(attempt, error, sends)
    if isinstance(error, Interrupted) and not (unknown and policy.at_most_once):
        return Outcome(attempt, "returned", history, str(error), min(attempt.job.due_at, now))

    message = describe(error, secrets)
    _keep(history, [ErrorNote(now, message)])
    permanent = isinstance(error, Fail | MissingModel | WorkerCrashed) or (
        isinstance(error, PayloadError) and attempt.problem is error
    )
    # An unknown class or key, or models out of reach: the job has not run, so its own tries are not at stake.
    false_start = attempt.problem is error and not permanent
    if false_start:
        history.false_starts += 1
    else:
        history.attempts += bool(attempt.started_at)
        history.unknowns += unknown
        history.exceptions += not isinstance(error, Retry | UnknownOutcome)
    tries = default_tries if policy.tries is UNSET else policy.tries
    if permanent or history.false_starts > len(_BACKOFF):
        why = ""
    elif false_start:
        return Outcome(
            attempt, "retrying", history, message, _capped(attempt, now + _backoff((), history.false_starts))
        )
    elif unknown and policy.at_most_once:
        why = " (The outcome is unknown, and at_most_once forbids a repeat.)"
    elif unknown and sends and history.unknowns > 1:
        why = " (The outcome is unknown for the second time, so it is not sent again.)"
    elif policy.max_exceptions is not None and history.exceptions >= policy.max_exceptions:
        why = " (max_exceptions is reached.)"
    elif tries is not None and history.attempts >= tries:
        why = ""
    else:
        asked = error.after if isinstance(error, Retry) else None
        wait = _backoff(policy.backoff, history.attempts) if asked is None else asked
        return Outcome(attempt, "retrying", history, message, _capped(attempt, now + wait))
    trace = traceback_of(error, secrets)
    return Outcome(attempt, "failed", history, message + why, traceback=trace, error_type=type(error).__name__)


def provider_notes(job: CurrentJob, now: float, secrets: Sequence[str]) -> list[ErrorNote]:
    return [ErrorNote(now, redact(f"{name}: {error}", secrets)) for name, error in job.provider_errors]


def _keep(history: History, notes: list[ErrorNote]) -> None:
    history.errors = first_and_latest([*history.errors, *notes])


def first_and_latest(errors: Sequence[T]) -> list[T]:
    """Return the errors that are kept of a job."""
    first, *later = errors
    return [first, *later[1 - _KEPT_ERRORS :]]


def describe(error: Exception, secrets: Sequence[str]) -> str:
    # The standard library's way, which survives an exception whose __str__ raises.
    text = traceback.format_exception_only(error)[-1 if isinstance(error, SyntaxError) else 0].strip()
    if isinstance(error, NotifyError) and type(error).__module__ == NotifyError.__module__:
        text = str(error) or type(error).__name__
    return redact(text, secrets, error=error)


def traceback_of(error: Exception, secrets: Sequence[str]) -> str:
    """The traceback leaves out the worker's frames that lead to the job, unless the fault is in the library itself."""
    start = error.__traceback__
    while start and start.tb_next and _is_in_library(start) and _is_in_library(start.tb_next):
        start = start.tb_next
    if start and not (start.tb_next or isinstance(error, NotifyError)):
        start = error.__traceback__
    return redact("".join(traceback.format_exception(None, error, start)), secrets, limit=20_000, error=error)


def _is_in_library(entry: TracebackType) -> bool:
    return is_ours(entry.tb_frame.f_globals.get("__name__", ""))


def is_unknown(error: Exception, *, in_doubt: bool) -> bool:
    """Return whether the job may have had its effect despite the error. `in_doubt` is for one that was cut off."""
    return isinstance(error, UnknownOutcome) or (in_doubt and isinstance(error, AttemptTimeout | Interrupted))


def _counts_as_unknown(attempt: Attempt, error: Exception, sends: bool) -> bool:
    in_doubt = attempt.in_doubt()
    # A channel's unexpected exception says nothing of what the provider did.
    is_unexpected = sends and attempt.envelope.policy.at_most_once and not isinstance(error, NotifyError)
    return is_unknown(error, in_doubt=in_doubt) or (is_unexpected and in_doubt)


def _backoff(waits: Sequence[float], attempts: int) -> float:
    index = max(attempts - 1, 0)
    if waits:
        return waits[min(index, len(waits) - 1)]
    return _BACKOFF[min(index, len(_BACKOFF) - 1)] * random.uniform(1 - _JITTER, 1 + _JITTER)


def _capped(attempt: Attempt, due_at: float) -> float:
    """A job is due no later than the moment at which it is to fail or expire."""
    limits = (due_at, deadline(attempt), attempt.envelope.policy.expires_at)
    return min(limit for limit in limits if limit is not None)
