"""What the library needs of an ORM: identify a model, load many, stream a query, join a transaction."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, TypeVar

from notify.orm.callbacks import Transaction
from notify.orm.homes import Place

T = TypeVar("T")
Key = tuple[Any, ...]
Kind = Literal["created", "updated", "deleted"]
Columns = Sequence[tuple[str, Any, Any]]
"""Each attribute's name, old value and new value."""


class JobSession(Protocol):
    """One job's own session."""

    @property
    def session(self) -> Any: ...

    @property
    def is_open(self) -> bool: ...

    def adopt(self, model: Any, *, shared: bool = True) -> Any:
        """This job's copy of a model that was loaded in bulk; or the model itself, if no other job has it."""

    def adopt_all(self, models: Sequence[Any]) -> list[Any]:
        """As `adopt`, for a great many."""

    def commit(self) -> None: ...

    def rollback(self) -> None:
        """Undo what was not committed. The models stay in the session, and can still be read."""

    def refresh(self) -> None:
        """Commit, and let the models read their rows again when next used."""

    def finish(self) -> None:
        """Commit and close."""

    def detach(self) -> None:
        """Load the models' columns and let them go, for async code."""

    def close(self) -> None:
        """Roll back what was not committed."""


class Orm(Protocol):
    def is_model_class(self, cls: type) -> bool: ...

    def key_of(self, model: Any) -> Key | None:
        """Its primary key, flushing it if need be; None for a model that has no session to get one from."""

    def table_of(self, model: Any) -> str: ...

    def place_of(self, model: Any) -> Place: ...

    def reusing_database(self, model: Any) -> str | None:
        """The name of its database, if that gives a deleted row's key to the next row."""

    def names_of(self, cls: type) -> Collection[str]:
        """What a command line may call it."""

    def is_deleted(self, model: Any) -> bool: ...

    def check_loadable(self, models: Iterable[Any], transaction: Transaction | None) -> None:
        """Raise if a worker could not load one of them."""

    def load(self, cls: type, keys: Collection[Key]) -> dict[Key, Any]: ...

    def hidden(self, cls: type, keys: Collection[Key]) -> Collection[Key]:
        """Of keys that `load` did not find, those whose rows are not known to be gone. Raises on a replica."""

    def find(self, cls: type, key: str, job_session: JobSession) -> Any:
        """By a key as it was typed, with commas between the parts of a composite one."""

    def job_session(self) -> JobSession: ...

    def reading(self, model: Any) -> AbstractContextManager[object]:
        """A block that may load the model's attributes, and leaves its session as it was."""

    def is_query(self, value: object) -> bool: ...

    def pages(
        self, query: Any, size: int, transaction: Transaction | None, models: Sequence[Any] = ()
    ) -> Iterator[list[Any]]:
        """Read through the caller's session, with its filters. `models` help to tell which that is."""

    def refuse_unawaited(self, models: Sequence[Any], async_name: str) -> None:
        """Raise, naming the async variant `async_name`, if sync code cannot use these models."""

    def transaction(
        self, models: Sequence[Any], session: Any, async_name: str, *, tentative: bool = False
    ) -> Transaction | None:
        """The transaction that a send of these models joins, given the call's `session=`.

        With `tentative`, that may be one which has only read so far.
        """

    def after_callers_write(self, label: str | None, work: Callable[[], object]) -> bool:
        """If a session of this thread or task holds the store's write lock, do `work` once that is free."""

    def close(self) -> None: ...

    def after_fork(self) -> None: ...


class DeletionListener(Protocol):
    def cares(self, reuses_keys: bool) -> bool:
        """Whether to look at all. `reuses_keys` says whether the database gives a deleted row's key to the next."""

    def name_of(self, model: Any) -> Any:
        """Asked while the model's row can still be read."""

    def __call__(self, names: Sequence[Any], transaction: Transaction | None) -> None:
        """Their rows are gone, for good once `transaction` commits."""

    def inserted(self, models: Sequence[Any], transaction: Transaction | None) -> None:
        """The database has given these new models their keys, so any earlier rows with those keys are gone."""


class ChangeListener(Protocol):
    def cares(self, kind: Kind) -> bool: ...

    def __call__(self, kind: Kind, model: Any, columns: Columns, session: Any) -> None:
        """Called at the end of the flush, inside its transaction."""
