"""Queues the jobs of one send call, a chunk of recipients at a time, in the caller's transaction."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple, Protocol

from notify.errors import PartialSend, PayloadError, StoreError, TransactionError
from notify.jobs import reused_ids
from notify.jobs.dispatcher import Dispatcher
from notify.jobs.envelope import NewJob
from notify.jobs.flows.writes import FillBatch
from notify.jobs.verdicts import describe
from notify.notifications.fanout import Fanout
from notify.notifications.keying import key_of
from notify.notifications.parts import Parts
from notify.notifications.preferences import Shelf
from notify.notifications.recipients import Notifiable
from notify.notifications.selection import Selected, Selector
from notify.orm.adapter import Orm
from notify.orm.holds import Transaction

_MOST_NAMED = 10
_MOST_KEPT = 1000


class Interceptor(Protocol):
    @property
    def shelf(self) -> Shelf: ...

    def cancel(self, id: str) -> None: ...

    def record(
        self, selector: Selector, selected: Selected, transaction: Transaction | None, *, at_once: bool = False
    ) -> int:
        """Returns how many jobs would have been queued."""


class Prepared(NamedTuple):
    """The jobs of one recipient."""

    recipient: Any
    jobs: list[NewJob]
    models: list[Any]
    to_load: list[Any]
    """The models that a worker will have to load."""
    faked: int


class SendCall:
    def __init__(
        self,
        app: Parts,
        dispatcher: Dispatcher,
        fanout: Fanout,
        fake: Interceptor | None,
        session: Any,
        twin: str,
        send_id: str = "",
    ) -> None:
        self._app = app
        self._dispatcher = dispatcher
        self._fanout = fanout
        self._fake = fake
        self._session = session
        self._twin = twin
        self._send_id = send_id
        self._fixed: tuple[Transaction | None] | None = None
        self._tentative_until: float | None = None
        self._errors: dict[str, Exception] = {}
        self._left_out = 0

    def fix_transaction(self) -> Transaction | None:
        """For a query, whose models may come from a session of ours, which is never the one to follow."""
        self._fixed = (self._find([]),)
        return self._fixed[0]

    def _find(self, models: Sequence[Any]) -> Transaction | None:
        if self._fixed is None:
            found = self._app.orm.transaction(
                [*self._fanout.models, *models], self._session, self._twin, tentative=True
            )
        else:
            [found] = self._fixed
        if found is None or found.tentative_until is None:
            return found
        # One wait for the whole call, so that a rollback takes back all of it or none.
        found.tentative_until = self._tentative_until = self._tentative_until or found.tentative_until
        return found if time.monotonic() < found.tentative_until else None

    def prepare(self, recipient: Any, notification_id: str) -> Prepared:
        fanout = self._fanout
        selected = fanout.selector.select(recipient, notification_id)
        jobs, models, to_load = fanout.jobs_for(selected)
        # Now, while the notification is as this recipient's `via` left it.
        faked = self._fake.record(fanout.selector, selected, self._find(models)) if self._fake else 0
        return Prepared(recipient, jobs, models, to_load, faked)

    def queue(self, chunk: Sequence[Prepared], *, leaves_out: bool = False) -> int:
        """Returns how many jobs were no duplicates."""
        app, fanout = self._app, self._fanout
        transaction = self._find([model for each in chunk for model in each.models])
        if self._fake is not None:
            return sum(each.faked for each in chunk)
        to_load = {id(model): model for each in chunk for model in each.to_load}.values()
        try:
            app.orm.check_loadable(to_load, transaction)
        except PayloadError:
            if not leaves_out:
                raise
            chunk = [each for each in chunk if self._is_loadable(each, transaction)]
        reused_ids.note_use(app, self._dispatcher, to_load, transaction)
        jobs, label = [job for each in chunk for job in each.jobs], fanout.selector.name
        if fanout.batch is None:
            return self._dispatcher.submit(jobs, transaction, label)
        queued = self._dispatcher.follow(FillBatch(jobs, fanout.batch, label, self._send_id), transaction, label)
        return self._dispatcher.count_free(jobs, transaction) if queued is None else len(queued)

    def queue_all(self, chunks: Iterable[Sequence[Any]]) -> int:
        """A recipient at fault is left out, and is named in the error once the others are queued."""
        queued, numbers, sent_once = 0, count(), self._fanout.selector.sent_once
        try:
            for recipients in chunks:
                refuse_unawaited(self._app.orm, recipients, self._twin)
                chunk = []
                for recipient in recipients:
                    before = len(sent_once)
                    try:
                        chunk.append(self.prepare(recipient, f"{self._send_id}-{next(numbers):08x}"))
                    except Exception as error:
                        if isinstance(error, StoreError | TransactionError) or not isinstance(recipient, Notifiable):
                            raise  # the fault is the call's
                        del sent_once[before:]  # they go with the next recipient
                        self._leave_out(recipient, error)
                queued += self.queue(chunk, leaves_out=True) if chunk else 0
        except Exception as error:
            if not queued:
                raise
            cause = describe(error, self._app.secrets)
            raise self._partial(f"stopped after {queued} jobs were queued: {cause}", queued) from error
        if self._left_out:
            self._raise_left_out(queued, is_everyone=self._left_out == next(numbers))
        if self._fanout.batch and not queued:
            self.queue([])
        return queued

    def _is_loadable(self, prepared: Prepared, transaction: Transaction | None) -> bool:
        try:
            self._app.orm.check_loadable(prepared.to_load, transaction)
        except PayloadError as error:
            self._leave_out(prepared.recipient, error)
            return False
        return True

    def _leave_out(self, recipient: Any, error: Exception) -> None:
        self._left_out += 1
        if len(self._errors) < _MOST_KEPT:
            name = None
            with suppress(Exception):  # its key may be the very fault
                name = key_of(recipient)
            self._errors[name or f"a {type(recipient).__name__} with no key ({self._left_out})"] = error

    def _raise_left_out(self, queued: int, *, is_everyone: bool) -> None:
        name, first = next(iter(self._errors.items()))
        if is_everyone:  # then the fault is the call's
            first.add_note(f"send_to_many met this at {name}, and queued nothing.")
            raise first
        causes = [f"{name}: {describe(error, self._app.secrets)}" for name, error in self._errors.items()]
        more = f"; and {self._left_out - _MOST_NAMED} more" if self._left_out > _MOST_NAMED else ""
        what = f"queued {queued} jobs, but left out {'; '.join(causes[:_MOST_NAMED])}{more}"
        raise self._partial(what, queued) from first

    def _partial(self, what: str, queued: int) -> PartialSend:
        return PartialSend(
            f"send_to_many {what.rstrip('.')}. "
            "With the same idempotency_key on both calls, calling it again queues only the rest.",
            queued,
            self._errors,
        )


def refuse_unawaited(orm: Orm, recipients: Sequence[Any], twin: str) -> None:
    orm.refuse_unawaited([recipient for recipient in recipients if orm.is_model_class(type(recipient))], twin)
