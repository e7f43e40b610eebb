"""Each process adds up its totals and its providers' activity in memory, and writes them now and then.

So a send costs no write, and a crash loses only a moment's figures.
"""

import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar

from sqlalchemy import Connection

from notify._util.clock import Clock
from notify._util.limit import Limit
from notify._util.text import report_outage
from notify.channels.failover import TENANTS_OWN, Answer
from notify.channels.profiles import ABOUT_A_PROFILE
from notify.channels.providers import ProviderChannel
from notify.channels.push.provider import DeviceGone
from notify.errors import InvalidRoute, NotConfigured, ProviderDown, Release, StoreError, Throttled
from notify.jobs.execution.outcome import Outcome, describe
from notify.monitoring import activity, totals
from notify.monitoring.activity import FAULTS, Activity, Source
from notify.monitoring.totals import MINUTE, Period, ProviderTotals, Totals
from notify.notifications import fanout
from notify.notifications.delivery.checks import IN_DIGEST
from notify.notifications.delivery.pipeline import DeliveryState
from notify.notifications.receipts import Reported
from notify.queues.base import PUT_OFF
from notify.store.database import Store

_WRITE_EVERY = 2.0
is_counted: ContextVar[bool] = ContextVar("notify_is_counted", default=True)
"""This is false while an alert is sent, which must not end or prolong the trouble that it tells of."""


class _Unwritten:
    """These are the figures since the last write."""

    def __init__(self) -> None:
        self.totals: defaultdict[Period, Totals] = defaultdict(Totals)
        self.provider_totals: defaultdict[Period, ProviderTotals] = defaultdict(ProviderTotals)
        self.activities: dict[Source, Activity] = {}

    def write(self, connection: Connection, now: float) -> None:
        totals.add(connection, self.totals)
        totals.add(connection, self.provider_totals)
        activity.merge(connection, self.activities, now)

    def add(self, other: "_Unwritten") -> None:
        for period, sums in other.totals.items():
            self.totals[period].add(sums)
        for period, counts in other.provider_totals.items():
            self.provider_totals[period].add(counts)
        for source, seen in other.activities.items():
            self.activity_of(*source).add(seen)

    def activity_of(self, channel: str, key: str = "", tenant: str | None = None) -> Activity:
        # A plain tuple finds a named one, and is much quicker to make.
        found = self.activities.get((channel, key, tenant))  # type: ignore[call-overload]
        if found is None:
            found = self.activities[Source(channel, key, tenant)] = Activity(Source(channel, key, tenant))
        return found  # type: ignore[no-any-return]

    def counts_of(self, channel: str, key: str, at: float) -> ProviderTotals:
        minute = int(at) // MINUTE * MINUTE
        found = self.provider_totals.get((minute, channel, key))  # type: ignore[call-overload]
        return found or self.provider_totals[Period(minute, channel, key)]

    def note_sent(self, state: DeliveryState, at: float) -> None:
        channel, account = state.delivery.channel, state.channel.account
        whole = self.activity_of(channel, TENANTS_OWN if account else "")
        whole.accepted_at = max(whole.accepted_at, at)
        if state.has_profile:  # also through the app's providers, which the tenant may have gone back to
            own = self.activity_of(channel, TENANTS_OWN, str(state.tenant))
            own.accepted_at = max(own.accepted_at, at)
        if not state.delivery.answers:
            self.counts_of(channel, whole.source.key, at).accepted += 1

    def note_unsent(
        self, state: DeliveryState, at: float, error: BaseException, text: str, lasted: float | None
    ) -> None:
        """Note a delivery that failed on a channel without providers, or before it reached one.

        A queued attempt `lasted` so many seconds. It is None for `notify_now`.
        """
        channel, account = state.delivery.channel, state.channel.account
        is_tenants = account is not None or text.startswith(ABOUT_A_PROFILE)
        tenant = str(state.tenant) if is_tenants else None
        route = state.shown_route()
        victim = state.delivery.id
        if isinstance(error, InvalidRoute):
            victim = route or state.delivery.recipient_key or victim
        # A webhook's address is its recipient's, so most errors say nothing of other deliveries.
        is_fault = tenant is not None or isinstance(error, ProviderDown | NotConfigured)
        own = self.activity_of(channel, "" if tenant is None else TENANTS_OWN, tenant)
        text = activity.anonymous(text, [route] if route else [])
        if isinstance(error, Throttled):
            own.note_throttle(at, text, error.after)
        else:
            own.note_failure(at, text, _faults(error, lasted) if is_fault else 0, victim, lasted or 0)
        self.counts_of(channel, own.source.key, at).refused += 1

    def note_answer(
        self,
        state: DeliveryState,
        answer: Answer,
        at: float,
        secrets: Callable[[], Sequence[str]],
        lasted: float | None,
    ) -> None:
        channel, account = state.delivery.channel, state.channel.account
        provider, failover, error, addresses, is_about_address = answer
        key = TENANTS_OWN if account else provider.key
        own = self.activity_of(channel, key, account.tenant if account else None)
        own.name, own.setting = provider.name, provider.limit.name
        own.limit = _lowered(provider.limit) if provider.limit.is_lowered else ""
        if error is None:
            own.accepted_at = max(own.accepted_at, at)
            self.counts_of(channel, key, at).accepted += 1
            if len(failover.providers) > 1 and not account:
                for other in failover.providers:
                    covered = self.activity_of(channel, other.key)
                    covered.covered_at = max(covered.covered_at, at)
            return
        self.counts_of(channel, key, at).refused += 1
        if account:  # without the error, which is the tenant's
            self.activity_of(channel, key).note_error(at, "")
        text = "It did not answer in time."  # so the attempt was cancelled
        if isinstance(error, Exception):
            text = activity.anonymous(describe(error, [*secrets(), *state.secrets(), *provider.secrets()]), addresses)
        if isinstance(error, DeviceGone):  # which is part of normal sending
            own.note_error(at, text)
        elif isinstance(error, Release):
            own.note_throttle(at, text, error.after)
        elif is_about_address:
            own.note_failure(at, text, 0, addresses[0])
        else:
            own.note_failure(at, text, _faults(error, lasted), state.delivery.id, lasted or 0)


def _faults(error: BaseException, lasted: float | None) -> int:
    """An error that every delivery would meet is enough, since the next attempt may be hours away."""
    return FAULTS if lasted is not None and isinstance(error, ProviderDown) else 1


def _lowered(limit: Limit) -> str:
    if limit.is_paused:
        return "paused"
    parts = ((limit.concurrency, "at once"), (limit.rate, "a second"))
    return ", ".join(f"{number:,.0f} {unit}" for number, unit in parts if number < math.inf)


class Tally:
    """A tally holds the figures that this process has not yet written."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._unwritten = _Unwritten()
        self._thread: threading.Thread | None = None
        self._timer: threading.Timer | None = None

    def note(self, outcomes: Sequence[Outcome]) -> None:
        now = self._clock.now()
        minute, to_wall_clock = int(now) // MINUTE * MINUTE, now - time.monotonic()
        with self._lock:
            partition, sums = None, Totals()
            for outcome in outcomes:
                attempt = outcome.attempt
                state = outcome.state
                if state == "returned" or outcome.reason == IN_DIGEST:
                    continue
                started_at = attempt.started_at + to_wall_clock if attempt.started_at else now
                if type(attempt.state) is DeliveryState:
                    self._note_delivery(outcome, attempt.state, min(started_at + outcome.seconds, now))
                elif state in ("failed", "retrying") and attempt.envelope.kind == fanout.KIND:
                    # The worker could not load it, as when it runs older code.
                    error = activity.anonymous(outcome.reason or "", ())
                    self._unwritten.activity_of(attempt.lane).note_failure(now, error, 0, attempt.job.id)
                if outcome.reason == "expired" and (outcome.history.errors or PUT_OFF in outcome.history.progress):
                    self._unwritten.activity_of(attempt.lane).lost_at = now
                if state == "released":
                    continue
                if attempt.job.partition != partition or attempt.history.lane:
                    partition = attempt.job.partition
                    sums = self._unwritten.totals[Period(minute, partition.queue, attempt.lane)]
                if state == "done":
                    sums.done += 1
                elif state == "skipped":
                    sums.skipped += 1
                    continue
                elif state == "failed":
                    sums.failed += 1
                else:
                    sums.retried += 1
                if attempt.started_at:
                    sums.wait_seconds += max(started_at - attempt.job.due_at, 0.0)
                    sums.run_seconds += outcome.seconds

    def _note_delivery(self, outcome: Outcome, state: DeliveryState, at: float) -> None:
        unwritten, answers = self._unwritten, state.delivery.answers
        for answer in answers:
            unwritten.note_answer(state, answer, at, outcome.attempt.all_secrets, outcome.seconds)
        if outcome.state == "done":
            unwritten.note_sent(state, at)
            if outcome.result and outcome.result.reported:
                self._note_reported(outcome.result.reported, at)
        elif outcome.error and not answers:
            # Without an answer, a provider's throttle is that of this process's own limit.
            is_throttled = isinstance(outcome.error, Throttled) and not isinstance(state.channel, ProviderChannel)
            if is_throttled or outcome.state in ("failed", "retrying"):
                unwritten.note_unsent(state, at, outcome.error, outcome.reason or "", outcome.seconds)
        answers.clear()  # an error's traceback holds the delivery, and with it the message

    def note_inline(
        self, state: DeliveryState, error: Exception | None, secrets: Sequence[str], reported: Sequence[Reported]
    ) -> None:
        """Note a delivery of `notify_now` that was sent or has failed."""
        if not is_counted.get():
            return
        now = self._clock.now()
        with self._lock:
            unwritten, answers = self._unwritten, state.delivery.answers
            for answer in answers:
                unwritten.note_answer(state, answer, now, lambda: secrets, None)
            if error is None:
                unwritten.note_sent(state, now)
            elif not answers:
                unwritten.note_unsent(state, now, error, describe(error, secrets), None)
            if error is not None and not state.channel.account:
                unwritten.activity_of(state.delivery.channel).lost_at = now
            answers.clear()
            self._note_reported(reported, now)
            self._write_soon()

    def note_reported(self, reported: Sequence[Reported]) -> None:
        if reported:
            now = self._clock.now()
            with self._lock:
                self._note_reported(reported, now)
                self._write_soon()

    def _note_reported(self, reported: Iterable[Reported], at: float) -> None:
        for channel, key, what in reported:
            self._unwritten.counts_of(channel, key, at).add(ProviderTotals(**{what: 1}))

    def write(self) -> None:
        if os.getpid() != self._pid:  # under gevent, a forked child inherits the timer
            return
        with self._writing:  # or closing could pass a write that is under way
            with self._lock:
                unwritten, self._unwritten = self._unwritten, _Unwritten()
                timer, self._timer = self._timer, None
            if timer:
                timer.cancel()
            try:
                if unwritten.totals or unwritten.provider_totals or unwritten.activities:
                    self._store.write_alone(lambda connection: unwritten.write(connection, self._clock.now()))
            except StoreError as error:
                report_outage("Totals could not be written", error)
                with self._lock:
                    self._unwritten.add(unwritten)

    def _write_soon(self) -> None:
        """A web process has no thread that keeps writing."""
        if self._thread is None and self._timer is None:
            self._timer = threading.Timer(_WRITE_EVERY, self.write)
            self._timer.name, self._timer.daemon = "notify-totals", True
            with suppress(RuntimeError):  # the interpreter is exiting, and closing the app writes them
                self._timer.start()

    def keep_writing(self) -> None:
        """Start a thread that writes the figures, for a process that does nothing but run jobs."""

        def run() -> None:
            while True:
                time.sleep(_WRITE_EVERY)
                self.write()

        if self._thread is None:
            self._thread = threading.Thread(target=run, name="notify-totals", daemon=True)
            self._thread.start()
