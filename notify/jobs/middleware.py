"""The built-in middleware keeps its state in the store, so it holds across processes. Waiting uses no try."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import TracebackType

from sqlalchemy import Connection

from notify._util.aio import off_loop
from notify.errors import AttemptTimeout, Fail, OptionError, Release, StoreError
from notify.jobs import keys, rate_limits
from notify.jobs.current import CurrentJob, current_job
from notify.jobs.envelope import Key
from notify.jobs.execution.attempt import Interrupted, Skip
from notify.jobs.options import Duration, Rate, checked_value, count, positive_seconds
from notify.jobs.rate_limits import Request, Throttle
from notify.jobs.renewing import holding
from notify.payload.codec import Encoder
from notify.queues.database import DatabaseQueue
from notify.store.database import Store

_LONGEST_SLEEP = 1.0
_LOCK_ROW_SECONDS = 86400


@contextmanager
def _waiting_out_outages() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise Release(str(error)) from None


def _names(job: CurrentJob, kind: type, key: object, *more: object) -> list[str]:
    """Return names for a key that are the same in every process. Its text may not be: a model's holds its address."""
    identities = Encoder(job.app.orm, "adispatch_now").identities(key, f"The key of {kind.__name__}", kind)
    return [keys.digest(kind.__name__, identity, *more) for _, identity in identities]


def _window_name(job: CurrentJob, kind: type, key: object, per: float) -> str:
    """Return the window's name. One that was opened under an alias of a class in the key goes on counting."""
    name, *former = _names(job, kind, key, per)
    with suppress(StoreError):  # the caller's own query reports it
        for each in former:
            if job.app.store.together(rate_limits.peek, each) != rate_limits.Window():
                return each
    return name


class RateLimited:
    """At most `limit` jobs with this key start in any `per` seconds. The others are each given a turn."""

    def __init__(self, key: object, limit: int, per: Duration) -> None:
        self._key = key
        self._rate = Rate(
            checked_value(count, limit, "limit", "RateLimited"),
            checked_value(positive_seconds, per, "per", "RateLimited"),
        )

    def request(self, job: CurrentJob) -> Request:
        """Return what `rate_limits.admit` takes, which can answer many jobs at once."""
        name = _window_name(job, RateLimited, self._key, self._rate.per)
        return Request(name, self._rate, job.progress, bool(job.token), min(_LONGEST_SLEEP, job.timeout / 4))

    def __enter__(self) -> None:
        job = current_job()
        request = self.request(job)
        give_up_at = time.monotonic() + request.patience
        while answer := job.app.store.together(rate_limits.admit, request):
            if isinstance(answer, Release):
                raise answer
            off_loop(time.sleep, answer)
            request = request._replace(patience=give_up_at - time.monotonic())

    def __exit__(self, *_: object) -> None:
        return None


class WithoutOverlapping:
    """Only one job with this key runs at a time, whatever its class. The others ask again after `release_after`."""

    def __init__(self, key: object, release_after: Duration = 1.0) -> None:
        self._key = key
        self._release_after = checked_value(positive_seconds, release_after, "release_after", "WithoutOverlapping")
        self._renewals: dict[str, ExitStack] = {}  # by job, since many may share one instance

    def __enter__(self) -> None:
        job = current_job()
        # A queued job's lock stands as long as its claim does. One taken by dispatch_now is renewed while the job runs.
        name, *aliases = (f"lock:{each}" for each in _names(job, WithoutOverlapping, self._key))
        key = Key(name, f"{job.id} {job.token}", job.timeout + (_LOCK_ROW_SECONDS if job.token else 0), aliases)
        with _waiting_out_outages():
            if job.claim is not None and job.claim.receipt is not None:  # others ask the store whether it lives
                job.job_session.commit()
                off_loop(job.app.queue.secure, [job.claim])
            if not job.app.store.together(_take_locks, key):
                raise Release("another job holds its lock", after=self._release_after * random.uniform(0.5, 1))
        job.held_keys += keys.held_as(key)
        # Its models were loaded before it had the lock, and the last holder may have changed them since.
        job.job_session.refresh()
        if not job.token:
            self._renewals.setdefault(job.id, ExitStack()).enter_context(holding(job.app, key))

    def __exit__(self, *_: object) -> None:
        if renewal := self._renewals.pop(current_job().id, None):
            renewal.close()


def _take_locks(store: Store, wanted: Sequence[Key]) -> list[bool]:
    def take(connection: Connection) -> list[bool]:
        now = store.clock.now()
        holders = keys.acquire(connection, wanted, now)
        own = {key.owner for key in wanted}
        gone = {holder for holder in set(holders.values()) - own if not _is_running(connection, holder)}
        if stale := [key for key in wanted if holders.get(key.name) in gone]:
            keys.release(connection, {(name, holders[key.name]) for key in stale for name in (key.name, *key.aliases)})
            holders |= keys.acquire(connection, stale, now)
        return [holders.get(key.name) == key.owner for key in wanted]

    return store.transact(take)


def _is_running(connection: Connection, holder: str) -> bool:
    id, _, token = holder.partition(" ")
    return not token or DatabaseQueue.holds(connection, id, token)


class ThrottleExceptions:
    """After `limit` errors within `per` seconds, jobs with this key wait for `pause` seconds (by default, `per`)."""

    def __init__(
        self,
        key: object,
        limit: int = 10,
        per: Duration = 600,
        *,
        pause: Duration | None = None,
        on: type[Exception] | tuple[type[Exception], ...] = Exception,
    ) -> None:
        place = "ThrottleExceptions"
        self._key = key
        self._rate = Rate(
            checked_value(count, limit, "limit", place), checked_value(positive_seconds, per, "per", place)
        )
        self._pause = checked_value(positive_seconds, per if pause is None else pause, "pause", place)
        kinds = on if isinstance(on, tuple) else (on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise OptionError(f"{place}: on={on!r} must be an exception class or a tuple of them.")
        self._on = on

    def _throttle(self) -> Throttle:
        name = _window_name(current_job(), ThrottleExceptions, self._key, self._rate.per)
        return Throttle(name, *self._rate, self._pause)

    def __enter__(self) -> None:
        job, throttle = current_job(), self._throttle()
        with _waiting_out_outages():
            wait = job.app.store.together(rate_limits.peek, throttle.key).closed_until - job.app.clock.now()
        if wait > 0:
            raise Release("throttled after repeated errors", after=wait)
        if job.token and issubclass(AttemptTimeout, self._on):
            job.throttles.append(throttle)

    def __exit__(self, _type: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        job = current_job()
        if job.token and issubclass(AttemptTimeout, self._on):
            if not (entered := job.throttles):
                return  # the attempt was ended without it
            entered.pop()
        # A permanent failure is about that one job, not about the service.
        if not isinstance(error, self._on) or isinstance(error, Release | Fail | Skip | Interrupted):
            return
        throttle = self._throttle()
        with suppress(StoreError):  # the job's own error is the one to report
            job.app.store.transact(
                lambda connection: rate_limits.count_error(connection, throttle, job.app.clock.now())
            )
