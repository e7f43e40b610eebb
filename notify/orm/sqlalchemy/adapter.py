"""The SQLAlchemy adapter identifies, checks, loads and streams models."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError
from sqlalchemy import Select, Table, exists, false, inspect, select
from sqlalchemy.exc import DBAPIError, SQLAlchemyError, UnboundExecutionError
from sqlalchemy.orm import InstanceState, Mapper, Query, Session
from sqlalchemy.orm.attributes import instance_state

from notify._util.aio import off_loop
from notify.errors import NotFound, PayloadError, StoreError, UsageError
from notify.orm.base import DeletionListener, JobSession, Key, T
from notify.orm.callbacks import Transaction, forwarded
from notify.orm.homes import Place, shows_every_row
from notify.orm.sqlalchemy import compat, homes, queries, transactions
from notify.orm.sqlalchemy.connection_hooks import autocommits
from notify.orm.sqlalchemy.homes import Homes
from notify.orm.sqlalchemy.model_hooks import report_inserts
from notify.orm.sqlalchemy.queries import Pager, among
from notify.orm.sqlalchemy.session_hooks import origin_of, state_of_session
from notify.orm.sqlalchemy.sessions import Sessions, SqlAlchemyJobSession
from notify.orm.sqlalchemy.transactions import JoinedConnection, JoinedSession
from notify.store.database import Store, first_line
from notify.store.dialects import chunks

if TYPE_CHECKING:
    from notify.jobs.runtime import Runtime


_MOST_VALUES = 900
"""Every database takes an IN with so many values, beside those of a user's filters."""
_identity_of = attrgetter("identity")


def load_model(cls: type, key: str, job_session: JobSession) -> Any:
    """`key` has commas between the parts of a composite one."""
    columns: Any = inspect(cls).primary_key
    parts = key.split(",") if len(columns) > 1 else [key]
    try:
        typed = tuple(_typed(part, column) for part, column in zip(parts, columns, strict=True))
        model = job_session.session.get(cls, typed)
    except (ValidationError, ValueError, OverflowError):
        names = ",".join(column.name for column in columns)
        raise UsageError(f"{key!r} is not a key of {cls.__name__}. Give its {names}.") from None
    except SQLAlchemyError as error:
        raise StoreError(
            f"{cls.__name__} cannot be loaded: {first_line(error)}. "
            "If the models live in another database, set session_factory."
        ) from None
    if model is None:
        raise NotFound(f"There is no {cls.__name__} with the key {key!r}.")
    return model


def _typed(text: str, column: Any) -> Any:
    with suppress(NotImplementedError, PydanticSchemaGenerationError):  # a type of the user's own
        return TypeAdapter(column.type.python_type).validate_python(text)
    return text


class SqlAlchemyOrm:
    def __init__(self, store: Store, database: Any, session_factory: Any, app: "Runtime") -> None:
        self._store = store
        self._has_factory = session_factory is not None
        # The store's URL is absolute, so it still names the same file after a chdir.
        self._sessions = Sessions(database if hasattr(database, "url") else store.url, session_factory)
        self._app = app
        self._homes = Homes(self._sessions.open, app)
        self._tables_found: set[type] = set()

    def open_session(self) -> Session:
        return self._sessions.open()

    def is_model_class(self, cls: type) -> bool:
        return compat.is_mapped(cls)

    def key_of(self, model: Any) -> Key | None:
        state = instance_state(model)
        if state.key is not None:
            return state.key[1]
        # Inside a flush, a model has its key before it has an identity.
        key = tuple(state.mapper.primary_key_from_instance(model))
        session = state.session
        if session is not None and compat.is_flushing(session):
            report_inserts(session)  # before anything is stored under its key
            if None in key:
                raise PayloadError(
                    f"This {type(model).__name__} gets its key later in the flush that is running. "
                    "Send from an after_insert or after_flush listener."
                )
        elif session is not None and (None in key or compat.pending_deletes(session)):
            session.flush()  # a key's former owner must go first
            key = tuple(state.mapper.primary_key_from_instance(model))
        return None if None in key else key

    def table_of(self, model: Any) -> str:
        return _table_of(model if isinstance(model, type) else type(model))

    def place_of(self, model: Any) -> Place:
        state = instance_state(model)
        return self._homes.place_of(origin_of(state), state.mapper)

    def source_of(self, model: Any) -> str | None:
        if (origin := origin_of(instance_state(model))) is None:
            return None
        return ascii((origin.database, origin.search_path, sorted(origin.schema_map.items(), key=ascii)))

    def reusing_database(self, model: Any) -> str | None:
        origin = origin_of(instance_state(model))
        return str(origin.database[1]) if origin and origin.database[0] == "sqlite" else None

    def may_reuse_key(self, model: Any) -> bool:
        if (origin := origin_of(state := instance_state(model))) is not None:
            return origin.database[0] == "sqlite"
        with suppress(Exception), self.open_session() as session:  # the user's own get_bind may need more than that
            return session.get_bind(state.mapper).dialect.name == "sqlite"
        return False

    def names_of(self, cls: type) -> Collection[str]:
        return cls.__name__, getattr(inspect(cls).local_table, "fullname", "")

    def is_deleted(self, model: Any) -> bool:
        state = instance_state(model)
        return state.was_deleted or (
            (session := state.session) is not None and state in compat.pending_deletes(session)
        )

    def watch_deletes(self, cls: type, listener: DeletionListener) -> None:
        pass

    def check_loadable(self, models: Iterable[Any], transaction: Transaction | None) -> None:
        # Those that were read by a session with nothing to flush or commit stand or fall together.
        alike: set[tuple[object, ...]] = set()
        for model in models:
            state = instance_state(model)
            group = (type(model), state.session_id, origin_of(state))
            if state.key is None or state.was_deleted or group not in alike:
                self._check_loadable(model, transaction)
                if (session := state.session) is not None and _has_only_read(session):
                    alike.add(group)

    def _check_loadable(self, model: Any, transaction: Transaction | None) -> None:
        state, name = instance_state(model), type(model).__name__
        if state.transient:
            raise PayloadError(
                f"This {name} was never added to a session, so a worker could not load it. Save it first."
            )
        if self.is_deleted(model):
            raise PayloadError(
                f"This {name} is deleted, so a worker could not load it. Pass the values you need, "
                "or send a notification with snapshot=True."
            )
        session = state.session
        joined = transaction.session if isinstance(transaction, JoinedSession) else None
        if session is not None and session is not joined and _is_uncommitted(state, session):
            raise PayloadError(
                f"This {name} is not committed yet, so a worker could not load it. Commit first, or join its session."
            )
        self.place_of(model).check(
            name,
            "Give configure() a session_factory that opens sessions like this one; "
            "if that depends on the tenant, set tenancy too, and send inside that tenant.",
        )
        if origin_of(state) is None and not self._has_factory and not self._lives_in_store(state):
            raise PayloadError(
                f"{name} is not in {self._store.name}, so a worker could not load it. "
                "Pass its engine as configure(database=...), or its sessionmaker as configure(session_factory=...)."
            )

    def _lives_in_store(self, state: InstanceState[Any]) -> bool:
        if state.session is not None:
            return self._store.is_behind(state.session.get_bind(state.mapper))
        if state.class_ not in self._tables_found:
            table = state.mapper.tables[0]
            if not self._store.query(lambda connection: inspect(connection).has_table(table.name, table.schema)):
                return False
            self._tables_found.add(state.class_)
        return True

    def load(self, cls: type, keys: Collection[Key], into: JobSession | None = None) -> dict[Key, Any]:
        mapper: Mapper[Any] = inspect(cls)
        found: dict[Key, Any] = {}
        with self.open_session() if into is None else queries.borrowing(into) as session:
            for chunk in list(chunks(keys, _MOST_VALUES // len(mapper.primary_key))) or [[]]:
                models = queries.models_among(session, mapper, chunk)
                found.update(zip(map(_identity_of, map(instance_state, models)), models, strict=True))
            # A key given as "5" comes back as 5, and must not pass for a deleted row.
            for key in set(keys).difference(found):
                if (model := session.get(cls, key)) is not None:
                    found[key] = model
        return found

    def hidden(self, cls: type, keys: Collection[Key]) -> Collection[Key]:
        mapper: Mapper[Any] = inspect(cls)
        root = mapper if mapper.concrete else mapper.base_mapper
        if not isinstance(table := root.local_table, Table):
            return keys
        with self.open_session() as session:
            connection = session.connection(bind_arguments={"mapper": mapper})
            session.execute(select(root).where(false())).close()  # the ORM's hooks may be what picks the schema
            origin = homes.origin_of(connection)
            connection.execution_options(schema_translate_map=origin and origin.schema_map)
            schema = origin.schema_map.get(table.schema, table.schema) if origin else table.schema
            if not shows_every_row(connection, table.name, schema):
                return keys
            # Not through the ORM, and so past its filters.
            return [key for key in keys if connection.scalar(select(exists().where(among(root.primary_key, [key]))))]

    def find(self, cls: type, key: str, job_session: JobSession) -> Any:
        return load_model(cls, key, job_session)

    def job_session(self) -> SqlAlchemyJobSession:
        tenancy = self._app.tenants.tenancy
        return SqlAlchemyJobSession(self.open_session, opens_for_models=bool(tenancy and tenancy.enter))

    def reading(self, model: Any) -> AbstractContextManager[object]:
        session = instance_state(model).session
        return nullcontext() if session is None else queries.WithoutFlush(session)

    def refreshing(self, items: Sequence[T], models: Sequence[Any]) -> Iterable[T]:
        expired = {id(model): state for model in models if (state := instance_state(model)).expired}
        return queries.refreshing(items, expired) if expired else items

    def is_query(self, value: object) -> bool:
        return isinstance(value, Select | Query)

    def pages(
        self, query: Any, size: int, transaction: Transaction | None, models: Sequence[Any] = ()
    ) -> Iterator[list[Any]]:
        pager = Pager(query, size)
        theirs = query.session if isinstance(query, Query) else None
        borrowed = transaction.connection if isinstance(transaction, JoinedConnection) else None
        if theirs is None and not (isinstance(transaction, JoinedConnection) and transaction.is_named):
            joined = transaction.session if isinstance(transaction, JoinedSession) else None
            theirs = queries.find_reader(pager.mapper, joined, models, self._sessions.scoped())

        if theirs is None and borrowed is None and self._app.tenants.current() is None:
            with self.open_session() as own:
                queries.refuse_unseen_filters(own)

        def opened() -> AbstractContextManager[Session]:
            if theirs is not None:
                return queries.LeavingIdle(theirs)
            # A session a page, so that no transaction stays open and no model stays in memory for the whole send.
            if borrowed:
                return Session(borrowed, join_transaction_mode="rollback_only")
            return queries.only_reading(self.open_session())

        while True:
            with opened() as session:
                try:
                    models = pager.next_page(session) if theirs or borrowed else off_loop(pager.next_page, session)
                except (DBAPIError, UnboundExecutionError) as error:
                    raise StoreError(
                        f"The query for recipients failed: {first_line(error)}. "
                        "If the models live in another database, set session_factory."
                    ) from None
                if not models:
                    return
                yield models

    def refuse_unawaited(self, models: Sequence[Any], async_name: str) -> None:
        for session in transactions.sessions_of(models):
            transactions.refuse_unawaited(session, async_name)

    def transaction(
        self, models: Sequence[Any], session: Any, async_name: str, *, tentative: bool = False
    ) -> Transaction | None:
        own = transactions.sessions_of(models)
        joined = transactions.find(own, session, async_name) or forwarded(session, tentative)
        return joined or (transactions.find_reading(own) if tentative and session is None else None)

    def after_callers_write(self, label: str | None, work: Callable[[], object]) -> bool:
        return transactions.after_callers_write(self._store, label, work)

    def close(self) -> None:
        self._sessions.dispose()

    def after_fork(self) -> None:
        self._sessions.dispose(close=False)


def _has_only_read(session: Session) -> bool:
    return not compat.pending_deletes(session) and not (session.in_transaction() and state_of_session(session).inserted)


def _is_uncommitted(state: InstanceState[Any], session: Session) -> bool:
    if state.pending:
        return True
    if not session.in_transaction():
        return False
    own = state_of_session(session)
    return own.open and state in own.inserted and not all(map(autocommits, own.effects))


@lru_cache(maxsize=1024)
def _table_of(cls: type) -> str:
    mapper: Mapper[Any] = inspect(cls)
    table = (mapper if mapper.concrete else mapper.base_mapper).local_table
    return str(getattr(table, "fullname", table.description))
