"""An ORM adapter identifies a model, loads many, streams a query and joins a transaction."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from sqlalchemy import Connection

from notify.orm.callbacks import Transaction
from notify.orm.homes import Place

T = TypeVar("T")
Key = tuple[Any, ...]
Kind = Literal["created", "updated", "deleted"]
Columns = Sequence[tuple[str, Any, Any]]
"""Each entry has an attribute's name, old value and new value."""


class JobSession(Protocol):
    """A job session is the ORM session of one job."""

    @property
    def session(self) -> Any: ...

    @property
    def is_open(self) -> bool: ...

    def adopt(self, model: Any, *, shared: bool = True) -> Any:
        """The job gets a copy of a model that was loaded in bulk, or the model itself if no other job has it."""

    def adopt_all(self, models: Sequence[Any]) -> list[Any]:
        """The job adopts many models at once."""

    def commit(self) -> None: ...

    def rollback(self) -> None:
        """A rollback undoes what was not committed. The models stay in the session, and can still be read."""

    def refresh(self) -> None:
        """The session commits, and the models read their rows again when next used."""

    def finish(self) -> None:
        """The session commits and closes."""

    def detach(self) -> None:
        """The models load their columns and leave the session, for async code."""

    def close(self) -> None:
        """Closing rolls back what was not committed."""


class Orm(Protocol):
    def is_model_class(self, cls: type) -> bool: ...

    def key_of(self, model: Any) -> Key | None:
        """The key is the primary key, flushed if need be. It is None for a model with no session to get one from."""

    def table_of(self, model: Any) -> str:
        """The table is that of a model, or of its class."""

    def place_of(self, model: Any) -> Place: ...

    def source_of(self, model: Any) -> str | None:
        """The result names the database and the schemas that the model was read from, whatever the tenant."""

    def reusing_database(self, model: Any) -> str | None:
        """The result names the model's database, if that gives a deleted row's key to the next row."""

    def may_reuse_key(self, model: Any) -> bool:
        """The key may be handed out again where a worker loads the model, even if its origin is not known."""

    def names_of(self, cls: type) -> Collection[str]:
        """A command line may call the class by any of these names."""

    def is_deleted(self, model: Any) -> bool: ...

    def watch_deletes(self, cls: type, listener: "DeletionListener") -> None:
        """The listener hears of this class too, if the ORM reports only the classes that it is asked for."""

    def check_loadable(self, models: Iterable[Any], transaction: Transaction | None) -> None:
        """The check raises if a worker could not load one of the models."""

    def load(self, cls: type, keys: Collection[Key], into: JobSession | None = None) -> dict[Key, Any]:
        """The models belong to no session, unless they are loaded `into` a job's."""

    def hidden(self, cls: type, keys: Collection[Key]) -> Collection[Key]:
        """A key that `load` did not find is hidden unless its row is known to be gone. On a replica this raises."""

    def find(self, cls: type, key: str, job_session: JobSession) -> Any:
        """The model is found by its key as it was typed, with commas between the parts of a composite one."""

    def job_session(self) -> JobSession: ...

    def reading(self, model: Any) -> AbstractContextManager[object]:
        """The block may load the model's attributes, and leaves its session as it was."""

    def refreshing(self, items: Sequence[T], models: Sequence[Any]) -> Iterable[T]:
        """The items are yielded. Once the caller has read an expired one of `models`, the rest are loaded together."""

    def is_query(self, value: object) -> bool: ...

    def pages(
        self, query: Any, size: int, transaction: Transaction | None, models: Sequence[Any] = ()
    ) -> Iterator[list[Any]]:
        """Pages are read through the caller's session, with its filters. `models` help to tell which that is."""

    def refuse_unawaited(self, models: Sequence[Any], async_name: str) -> None:
        """The check raises, naming the async variant `async_name`, if sync code cannot use these models."""

    def transaction(
        self, models: Sequence[Any], session: Any, async_name: str, *, tentative: bool = False
    ) -> Transaction | None:
        """A send of these models joins this transaction, given the call's `session=`.

        With `tentative`, that may be one which has only read so far.
        """

    def after_callers_write(self, label: str | None, work: Callable[[], object]) -> bool:
        """`work` waits for the store's write lock, if a session of this thread or task holds that."""

    def close(self) -> None: ...

    def after_fork(self) -> None: ...


class Deletion(NamedTuple):
    """A deletion is one flush or statement of SQLAlchemy's. Its listeners share its connection, and what they read."""

    connection: Connection
    uses: dict[str, dict[str, str]]
    """These are the held keys that say who names a table's rows, by table."""


class DeletionListener(Protocol):
    reads_row: bool
    """A listener that reads the row must name a model before it goes. Another need only do so if it cares."""

    def cares(self, cls: type, reuses_keys: bool, deletion: Deletion | None = None) -> bool:
        """A listener may skip a class's deletes. `reuses_keys` says that the database hands out keys again."""

    def name_of(self, model: Any) -> Any:
        """The name is None for a model that is to be left out."""

    def __call__(self, names: Sequence[Any], transaction: Transaction | None) -> None:
        """The named rows are gone, for good once `transaction` commits."""

    def inserted(self, models: Sequence[Any], transaction: Transaction | None) -> None:
        """The database has given these new models their keys, so any earlier rows with those keys are gone."""


class ChangeListener(Protocol):
    def cares(self, kind: Kind) -> bool: ...

    def __call__(self, kind: Kind, model: Any, columns: Columns, session: Any) -> None:
        """The listener is called at the end of the flush, inside its transaction."""
