"""The fakes share how they are installed, follow transactions, copy values and fail an assertion."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, NoReturn, Self, TypeVar

import msgspec
from sqlalchemy import inspect
from sqlalchemy.orm import InstanceState
from sqlalchemy.orm.attributes import set_committed_value

from notify.errors import PayloadError
from notify.jobs.batches.builders import Flow, steps_of
from notify.jobs.batches.handle import Batch, BatchStatus
from notify.jobs.enqueue import Enqueuer
from notify.jobs.runtime import Runtime
from notify.orm.base import Key, Orm
from notify.orm.callbacks import CommitCallback, Transaction
from notify.payload.codec import Decoder, Encoder

T = TypeVar("T")
active: list["Fake[Any]"] = []
"""The fakes are listed oldest first. The pytest plugin restores those that a test leaves behind."""


class Fake(Generic[T]):
    """A fake replaces one part of every app in the process. The newest of each kind is the one in force."""

    def __init__(self, service: type, replacement: Callable[[Any], object]) -> None:
        self._service, self._replacement = service, replacement
        self._committed: list[T] = []
        self._uncommitted: dict[int, T] = {}
        self._keys: set[str] = set()
        active.append(self)
        self._install(self)

    def _install(self, fake: Self | None) -> None:
        if fake is None:
            del Runtime.replacements[self._service]
        else:
            Runtime.replacements[self._service] = fake._replacement

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restore()

    def restore(self) -> None:
        """Stop faking. What was recorded can still be asserted on."""
        if self in active:
            active.remove(self)
            self._install(next((fake for fake in reversed(active) if isinstance(fake, type(self))), None))

    def _keep(self, record: T, keys: Sequence[str], transaction: Transaction | None, label: str) -> None:
        self._keys.update(keys)
        # What waits only for a transaction that has not written counts as sent, unless that writes and rolls back.
        waits = transaction is not None and transaction.tentative_until is None
        if waits:
            self._uncommitted[id(record)] = record
        else:
            self._committed.append(record)

        def commit() -> None:
            if waits and id(record) in self._uncommitted:
                self._committed.append(self._uncommitted.pop(id(record)))

        def discard() -> None:
            self._drop(record)
            self._keys.difference_update(keys)

        if transaction is not None:
            # Suites often wrap each test in a transaction that never commits, so the session's own commit counts.
            transaction.hold(CommitCallback(label, commit, discard, outermost=False))

    def _drop(self, record: T) -> None:
        if self._uncommitted.pop(id(record), None) is None and record in self._committed:
            self._committed.remove(record)

    def _free_keys(self, prefixes: Sequence[str]) -> None:
        self._keys -= {key for key in self._keys if key.startswith((*prefixes,))}

    def _sections(self) -> dict[str, Sequence[object]]:
        raise NotImplementedError

    def _fail(self, problem: str) -> NoReturn:
        __tracebackhide__ = True
        lines = [problem]
        for title, items in {**self._sections(), "Waiting for a commit": list(self._uncommitted.values())}.items():
            if items or len(lines) == 1:
                lines += [f"{title}:", *(f"  {item}" for item in items[:30] or ["nothing"])]
                lines += [f"  and {len(items) - 30} more"] if len(items) > 30 else []
        raise AssertionError("\n".join(lines))

    def _expect(self, found: int, undecided: int, times: int | None, what: str) -> None:
        """`times=None` asks for at least one."""
        __tracebackhide__ = True
        if times is None and found:
            return
        if undecided:
            self._fail(f"Expected {what}, but that waits for a transaction to commit or roll back.")
        if found != times:
            self._fail(f"Expected {what}, but found {found}.")


class Copies:
    """Copies are what a worker would get. Models stay the test's own objects, since they may be unsaved."""

    def __init__(self, orm: Orm) -> None:
        self._orm = orm
        self._columns: list[tuple[Any, InstanceState[Any], dict[str, Any]]] = []

    def of(self, value: Any) -> Any:
        encoder = Encoder(self._orm, "anotify")
        # A snapshot or notify_now stores no fields; any other send has been refused by now.
        with suppress(PayloadError):
            tree = msgspec.json.decode(encoder.json(value))
            models: defaultdict[tuple[type, Key], list[Any]] = defaultdict(list)
            for model in encoder.models:
                models[type(model), self._orm.key_of(model) or ()].append(model)
                self._remember(model)
            return Decoder(self._orm, lambda cls, key: models[cls, key].pop(0)).decode(tree)
        return value

    def _remember(self, model: Any) -> None:
        if (state := inspect(model, raiseerr=False)) is None:
            return  # only SQLAlchemy's models expire
        names = state.mapper.column_attrs.keys()
        source = model
        if state.detached and state.expired_attributes:
            source = self._orm.load(type(model), [state.identity]).get(state.identity, model)
        elif state.persistent and state.expired_attributes:
            getattr(model, next(iter(state.expired_attributes)))  # loads them all
        self._columns.append((model, state, {name: value for name, value in vars(source).items() if name in names}))
        self.revive()

    def revive(self) -> None:
        """A commit and a close leave a model unreadable. Give it back the values it had at the send."""
        for model, state, values in self._columns:
            if state.expired_attributes and state.detached:
                for name in state.expired_attributes.intersection(values):
                    set_committed_value(model, name, values[name])


class FakeEnqueuer(Enqueuer):
    """The fake enqueuer only builds jobs, so that their options and payloads are checked. It needs no secret key."""

    def __init__(self, app: Runtime) -> None:
        self._app = app

    def _encrypted(self, body: msgspec.Raw) -> msgspec.Raw:
        return body

    def _pieces(self, id: str, overflow: bytes, *, encrypted: bool) -> dict[str, Any]:
        return {}


class FakeBatch(Batch):
    """A fake batch has no row and none of its jobs runs, so only `add` and `cancel` change it."""

    def __init__(
        self, app: Runtime, id: str, queued: int, name: str | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(app, id, queued)
        self._name, self._total, self._cancelled = name, queued, False
        self._options = {name: v for name, v in (options or {}).items() if name not in ("delay", "idempotency_key")}

    def status(self) -> BatchStatus:
        return BatchStatus(self.id, self._name, self._total, self._total, 0, 0, self._cancelled, finished=False)

    def cancel(self) -> None:
        self._cancelled = True

    def add(self, jobs: Iterable[Any], *, session: Any = None) -> None:
        """Each job is dispatched by itself, so that `Job.fake()` sees it."""
        for step in steps_of(jobs):
            step.dispatch(session=session, **self._options)  # type: ignore[union-attr]
            self._total += len(step.jobs()) if isinstance(step, Flow) else 1


def how_often(times: int | None) -> str:
    return {None: "at least once", 0: "never", 1: "once"}.get(times, f"{times} times")
