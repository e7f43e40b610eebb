"""The built-in middleware. Each keeps its state in the store, so it holds across processes, and waiting uses no try."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType

from sqlalchemy import Connection

from notify.bridge import off_loop
from notify.errors import Fail, OptionError, Release, StoreError
from notify.jobs import keys, rates
from notify.jobs.attempt import Interrupted, Skip
from notify.jobs.current import current_job
from notify.jobs.envelope import Key
from notify.jobs.options import Duration, checked_value, count, positive_seconds
from notify.jobs.payload.encoding import Encoder
from notify.jobs.rates import Rate, Turn

_LONGEST_SLEEP = 1.0
_LOCK_ROW_SECONDS = 86400


@contextmanager
def _waiting_out_outages() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise Release(str(error)) from None


def _name(kind: str, key: object, *more: object) -> str:
    """Equal keys name the same thing in every process, which their text may not: a model's holds its address."""
    identity = Encoder(current_job().app.orm, "adispatch_now").identity(key, f"The key of {kind}")
    return keys.digest(kind, identity, *more)


class RateLimited:
    """At most `limit` jobs with this key start in any `per` seconds. The others are each given a turn."""

    def __init__(self, key: object, limit: int, per: Duration) -> None:
        self._key = key
        self._rate = Rate(
            checked_value(count, limit, "limit", "RateLimited"),
            checked_value(positive_seconds, per, "per", "RateLimited"),
        )

    def __enter__(self) -> None:
        job, rate = current_job(), self._rate
        name = _name("RateLimited", self._key, rate.per)
        note = rates.turn_note(name)
        turn = Turn(*job.progress.pop(note)) if note in job.progress else None
        give_up_at = time.monotonic() + min(_LONGEST_SLEEP, job.timeout / 4)

        def ask(connection: Connection) -> Turn | float:
            """Seconds to wait here, with 0 to go, or a turn to come back for."""
            now = job.app.clock.now()
            with rates.window(connection, name, rate.per, now) as window:
                line, late_line = (window.has_line(now, late=late) for late in (False, True))
                # dispatch_now cannot come back, so it stands in no line.
                is_next = not job.token or (not (line or late_line) if turn is None else turn.late or not late_line)
                wait = window.opens_in(rate, now)
                if is_next and not wait:
                    window.count(1, rate, now)
                    return 0.0
                if not job.token:
                    return Turn(now + wait, 0.0, late=False)
                # A job that comes back for its turn a moment early should not lose its place.
                if is_next and turn is not None and time.monotonic() + wait < give_up_at:
                    return wait
                return window.next_turn(rate, now, late=turn is not None or (late_line and not line))

        while True:
            with _waiting_out_outages():
                answer = job.app.store.transact(ask)
            if isinstance(answer, Turn):
                job.progress[note] = list(answer)
                raise Release("rate limited", after=max(answer.at - job.app.clock.now(), 0))
            if not answer:
                return
            off_loop(time.sleep, answer)

    def __exit__(self, *_: object) -> None:
        return None


class WithoutOverlapping:
    """Only one job with this key runs at a time, whatever its class. The others ask again after `release_after`."""

    def __init__(self, key: object, release_after: Duration = 1.0) -> None:
        self._key = key
        self._release_after = checked_value(positive_seconds, release_after, "release_after", "WithoutOverlapping")

    def __enter__(self) -> None:
        job = current_job()
        # A queued job's lock stands as long as its claim does. One taken by dispatch_now has only its timeout.
        name = f"lock:{_name('WithoutOverlapping', self._key)}"
        key = Key(name, f"{job.id} {job.token}", job.timeout + (_LOCK_ROW_SECONDS if job.token else 0))

        def take(connection: Connection) -> bool:
            now = job.app.clock.now()
            holder = keys.acquire(connection, [key], now).get(key.name)
            if holder is None or holder == key.owner:
                return holder is not None
            id, _, token = holder.partition(" ")
            if not token or job.app.queue.sql.holds(connection, id, token):
                return False
            keys.release(connection, [(key.name, holder)])
            return keys.take(connection, key, now)

        with _waiting_out_outages():
            if job.claim is not None and job.claim.receipt is not None:  # others ask the store whether it lives
                job.workspace.commit()
                off_loop(job.app.queue.secure, [job.claim])
            if not job.app.store.transact(take):
                raise Release("another job holds its lock", after=self._release_after * random.uniform(0.5, 1))
        job.held_keys.append((key.name, key.owner))
        # Its models were loaded before it had the lock, and the last holder may have changed them since.
        job.workspace.refresh()

    def __exit__(self, *_: object) -> None:
        return None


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

    @property
    def _name(self) -> str:
        return _name("ThrottleExceptions", self._key, self._rate.per)

    def __enter__(self) -> None:
        app, name = current_job().app, self._name
        with _waiting_out_outages():
            wait = app.store.query(lambda connection: rates.peek(connection, name)).closed_until - app.clock.now()
        if wait > 0:
            raise Release("throttled after repeated errors", after=wait)

    def __exit__(self, _type: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        # A permanent failure is about that one job, not about the service.
        if not isinstance(error, self._on) or isinstance(error, Release | Fail | Skip | Interrupted):
            return
        app, name = current_job().app, self._name

        def note(connection: Connection) -> None:
            now = app.clock.now()
            with rates.window(connection, name, self._rate.per, now) as window:
                window.count(1, self._rate, now)
                if not window.room(self._rate, now):
                    window.buckets, window.closed_until = [], now + self._pause

        with suppress(StoreError):  # the job's own error is the one to report
            app.store.transact(note)
