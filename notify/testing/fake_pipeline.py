"""Under the fake, the pipeline reads preferences and suppressions from memory, and a `FakeSend` gets the message."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection, Engine, StaticPool, create_engine

from notify._util.clock import moment
from notify.context import current_app
from notify.i18n.locales import use_locale
from notify.jobs.envelope import policy_of
from notify.jobs.execution.attempt import Skip
from notify.notifications import fallback
from notify.notifications.delivery.now import Failure, deliver_each
from notify.notifications.delivery.pipeline import Pipeline, quiet_until
from notify.notifications.delivery.summary import merged
from notify.notifications.plan import Plan, Planner
from notify.store import tables
from notify.testing.fake_sends import FakeSend, Skipped

if TYPE_CHECKING:
    from notify.app import App

T = TypeVar("T")


class MemoryStore:
    """The memory store holds the preferences and suppressions that a test sets, so that it needs no database."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    @cached_property
    def _engine(self) -> Engine:
        engine = create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False})
        weakref.finalize(self, engine.dispose)
        for table in (tables.preferences, tables.suppressions):
            table.create(engine)
        return engine

    def transact(self, work: Callable[[Connection], T]) -> T:
        with self._lock, self._engine.begin() as connection:
            return work(connection)

    def query(self, work: Callable[[Connection], T]) -> T:
        return self.transact(work)


class FakePipeline(Pipeline):
    """The fake's pipeline enters no middleware, and ends where the message would leave."""

    def open(self) -> None:
        self.load()
        self.prepare()

    def hand_over(self) -> None:
        self.state.accept(None)


class _UnusedFallback(FakePipeline):
    """A fallback that is not called for is rendered for the test to look at, and no listener hears of it."""

    def ask_listeners(self) -> None:
        pass


def deliver_into(
    send: FakeSend[Any], app: "App", planner: Planner, plan: Plan, ids: Sequence[str], recipient: Any, *, queued: bool
) -> dict[str, list[Failure]]:
    """Run these deliveries and their fallbacks. A queued one raises its error, and the others' are returned."""
    sent = set()

    def deliver(id: str, into: FakeSend[Any] = send, cls: type[FakePipeline] = FakePipeline) -> Skip | Failure | None:
        planned, state = plan.planned(id), planner.state_of(plan, id)
        state.notification, state.recipient = send.notification, recipient
        into.locale = into.locale or state.delivery.locale
        pipeline, expires_at = cls(app, state), policy_of(planned.options, planner.now).expires_at
        try:
            if queued and expires_at is not None and expires_at <= planner.now:
                raise Skip("expired")
            pipeline.open()
        except Skip as skip:
            into.skipped.append(Skipped(send.notification, send.recipient, planned.name, str(skip)))
            return skip
        except Exception as error:
            if queued:
                raise
            return planned.name, error, str(error)
        into.add(state, planned.options)
        if into is send:
            sent.add(id)
        if queued and (end := quiet_until(pipeline.preferences(), planned.channel, planner.now)):
            into.held[planned.name] = moment(end)
        if queued and planned.options.get("digest"):
            into.in_digests[planner.digest_keys(plan, planned)[0]] = state
        return None

    failed = deliver_each(plan, ids, deliver)
    for first in ids:
        into, before = send, None  # `before` is the delivery whose failure would call for the next one
        for id in (first, *plan.fallbacks.get(first, ())):
            if before is not None:
                into = into.fallbacks.setdefault(plan.planned(before).name, send.blank())
            if into is send:
                before = id if id in sent else None
                continue
            end = deliver(id, into, _UnusedFallback)
            if isinstance(end, Skip) and not fallback.is_called_for("skipped", str(end)):
                break
            before = id if end is None else None
    return failed


def digests_of(sends: Iterable[FakeSend[Any]]) -> list[FakeSend[Any]]:
    by_key: defaultdict[str, list[FakeSend[Any]]] = defaultdict(list)
    for send in sends:
        for key in send.in_digests:
            by_key[key].append(send)
    digests = []
    for key, members in by_key.items():
        first, digest = members[0].in_digests[key], members[0].blank()
        name, digest.items = first.delivery.channel, [member.notification for member in members]
        with use_locale(first.delivery.locale):
            digest.notification = merged(digest.items, name, first.channel)
        state = replace(first, notification=digest.notification, recipient=members[-1].in_digests[key].recipient)
        state.delivery = replace(first.delivery, notification=type(digest.notification).__name__)
        try:
            Pipeline(current_app(), state).render()
        except Skip:
            continue
        digest.add(state, members[0].options[name])
        digests.append(digest)
    return digests
