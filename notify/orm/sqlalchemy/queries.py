"""A query for models is read a page at a time, through the session whose filters the caller would get."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Integer, Table, inspect, select, tuple_
from sqlalchemy.exc import DBAPIError, UnboundExecutionError
from sqlalchemy.orm import InstanceState, Mapper, Query, Session, aliased
from sqlalchemy.orm.attributes import instance_state

from notify.errors import TransactionError, UsageError
from notify.orm.base import JobSession, Key, T
from notify.orm.sqlalchemy import compat, homes
from notify.orm.sqlalchemy.connection_hooks import Effect
from notify.orm.sqlalchemy.open_transactions import idle_here, is_closed, open_here
from notify.orm.sqlalchemy.session_hooks import SessionState, effects_of, state_of_session
from notify.orm.sqlalchemy.sessions import is_own
from notify.orm.sqlalchemy.transactions import is_open, refuse_unawaited, sessions_of
from notify.store.dialects import chunks, is_among_numbers

_GROWTH = 4
_NUMBERS = "notify_keys"


def among(columns: Sequence[Any], keys: Sequence[Key]) -> ColumnElement[bool]:
    return columns[0].in_([key[0] for key in keys]) if len(columns) == 1 else tuple_(*columns).in_(keys)


def models_among(session: Session, mapper: Mapper[Any], keys: Sequence[Key]) -> Sequence[Any]:
    """Load the models with these keys, the usual ones faster."""
    [column, *others], numbers = mapper.primary_key, [key[0] for key in keys]
    is_usual = not others and isinstance(column.type, Integer) and set(map(type, numbers)) == {int}
    # Such a session may read the keys from an IN, or send the statement to another kind of database.
    picks_database = type(session).get_bind is not Session.get_bind or session.dispatch.do_orm_execute
    if picks_database or not is_usual or max(map(int.bit_length, numbers)) >= 64:
        return _models(session, select(mapper.class_).where(among(mapper.primary_key, keys)))
    statement = _by_numbers(mapper, session.get_bind(mapper).dialect.name)
    return session.scalars(statement, {_NUMBERS: numbers}).unique().all()


@lru_cache(maxsize=256)
def _by_numbers(mapper: Mapper[Any], dialect: str) -> Any:
    """Building the statement costs as much as running it for a few keys."""
    return select(mapper.class_).where(is_among_numbers(mapper.primary_key[0], _NUMBERS, dialect))


@contextmanager
def borrowing(job_session: JobSession) -> Iterator[Session]:
    """Yield a job's session for a read, and end the transaction if the read began it, since it may hold a lock."""
    session: Session = job_session.session
    transaction = session.get_transaction()
    had_connection = transaction is not None and compat.connections_of(transaction)
    try:
        yield session
    except Exception:
        job_session.close()  # a rollback would undo what `session_factory` has set, such as a tenant's search path
        raise
    if not had_connection:
        session.commit()


def refreshing(items: Sequence[T], expired: dict[int, InstanceState[Any]]) -> Iterator[T]:
    """`expired` lists states by their models' `id()`. Nothing is read for a caller that needs only the keys."""
    for item in items:
        yield item
        if (state := expired.pop(id(item), None)) is not None and not state.expired:
            _refresh(expired.values())
            expired.clear()


def _refresh(states: Iterable[InstanceState[Any]]) -> None:
    """A query fills in the expired models that it finds. Any other loads itself when read, and raises its own error."""
    groups: defaultdict[tuple[Session, Mapper[Any]], list[Key]] = defaultdict(list)
    for state in states:
        if state.key and state.identity_token is None and not state.modified and (session := state.session):
            groups[session, state.mapper].append(state.key[1])
    for (session, mapper), keys in groups.items():
        try:
            with WithoutFlush(session):
                models_among(session, mapper, keys)
        except DBAPIError:
            raise  # it may have ended the transaction, whose later errors would hide the cause
        except Exception:
            continue


class Pager:
    """A pager reads by primary key, so rows that come or go shift no others. Each page may use another session."""

    def __init__(self, statement: Any, size: int) -> None:
        """`statement` is a select() or a legacy Query."""
        [first, *others] = statement.column_descriptions
        self._entity: Any = first.get("entity")
        if others or self._entity is None or first["expr"] is not self._entity:
            raise UsageError("send_to_many needs a query for whole models of one class, such as select(User).")
        self.mapper: Mapper[Any] = inspect(self._entity).mapper
        self._size = size
        self._key = _key_of(self._entity)
        unlimited = statement.limit(None).offset(None)
        self._limited = None if _as_select(statement).compare(_as_select(unlimited)) else statement
        self._rows = unlimited.order_by(None).order_by(*self._key)
        self._after: Key | None = None
        self._pages = 0
        self._chosen: Iterator[list[Key]] | None = None

    def next_page(self, session: Session) -> list[Any]:
        """The page is empty at the end."""
        return self._next_by_key(session) if self._limited is None else self._next_chosen(session, self._limited)

    def _next_by_key(self, session: Session) -> list[Any]:
        rows, key, after = self._rows, self._key, self._after
        if after is not None:
            # The first column alone too, since MySQL uses no index to compare rows.
            rows = (
                rows.where(key[0] > after[0]) if len(key) == 1 else rows.where(key[0] >= after[0], tuple_(*key) > after)
            )
        # Each page of a send is a commit, so a query that proves long gets larger ones.
        self._pages += 1
        models = _models(session, rows.limit(self._size * (_GROWTH if self._pages > _GROWTH else 1)))
        if models:
            self._after = instance_state(models[-1]).identity
        return models

    def _next_chosen(self, session: Session, limited: Any) -> list[Any]:
        # A LIMIT is applied once: asked again, it could keep other rows.
        if self._chosen is None:
            keys = session.execute(select(*_key_of(aliased(self._entity, limited.subquery()))))
            self._chosen = chunks(dict.fromkeys(map(tuple, keys)), self._size)
        for chunk in self._chosen:
            if models := _models(session, self._rows.where(among(self._key, chunk))):
                return models
        return []


@contextmanager
def only_reading(session: Session) -> Iterator[Session]:
    """Close the session at the end. It has written nothing, so a connection that was lost meanwhile is no error."""
    try:
        yield session
    finally:
        with suppress(DBAPIError):
            session.close()


def _as_select(query: Any) -> Any:
    return query.statement if isinstance(query, Query) else query


def _models(session: Session, query: Any) -> list[Any]:
    # A Query is run as it is: the select() of its union has lost the model.
    return query.with_session(session).all() if isinstance(query, Query) else list(session.scalars(query).unique())


def _key_of(entity: Any) -> list[Any]:
    mapper = inspect(entity).mapper
    return [getattr(entity, mapper.get_property_by_column(column).key) for column in mapper.primary_key]


def find_reader(
    mapper: Mapper[Any], joined: Session | None, models: Sequence[Any], scoped: Session | None
) -> Session | None:
    in_use = [w.session for w in open_here(SessionState) if w.session and (w.is_used or not is_own(w.session))]
    for sessions in ([joined], sessions_of(models), in_use, [scoped], [idle_here()]):
        if found := [session for session in sessions if session is not None and _can_read(session, mapper)]:
            if any(
                _filters_of(session) != _filters_of(found[-1]) or session.bind != found[-1].bind for session in found
            ):
                raise _ambiguous(f"{len(found)} sessions here could run this query, and their filters may differ.")
            return found[-1]
    return None


def refuse_unseen_filters(own: Session) -> None:
    """The caller's session cannot be told if it has run nothing on this thread, as under a FastAPI dependency."""
    others = (each for each in compat.all_sessions() if not is_own(each) and not is_closed(each))
    if any((filters := _filters_of(session)) and filters != _filters_of(own) for session in others):
        raise _ambiguous("A session with filters of its own is open, and this call cannot tell whether it is yours.")


def _ambiguous(cause: str) -> TransactionError:
    return TransactionError(
        f"{cause} Give send_to_many a query of that session's, or session=<the one to read through>."
    )


def _filters_of(session: Session) -> list[object]:
    """A filter is whatever may make the session see other rows than a plain one does."""
    filters: list[object] = [
        h for h in compat.hooks_of(session) if not getattr(h, "__module__", "").startswith("notify.")
    ]
    if filters:
        filters.append({key: value for key, value in session.info.copy().items() if not _is_ours(key)})
    if session.bind is not None and (schemas := session.bind.get_execution_options().get("schema_translate_map")):
        filters.append(schemas)
    if any(Effect.CONFIGURES in effect for effect in effects_of(session)):
        filters.append(session)
    return filters


def _is_ours(key: object) -> bool:
    return (key if isinstance(key, str) else type(key).__module__).startswith("notify.")


def _can_read(session: Session, mapper: Mapper[Any]) -> bool:
    """A session cannot read if it has failed, or is on a database without that table."""
    if not (is_open(session) if session.in_transaction() else session.autobegin):
        return False
    refuse_unawaited(session, "asend_to_many")
    if type(session).get_bind is not Session.get_bind:
        return True
    with suppress(UnboundExecutionError), LeavingIdle(session):
        connection, table = session.connection(bind_arguments={"mapper": mapper}), mapper.tables[0]
        origin = homes.origin_of(connection)
        if not isinstance(table, Table) or (origin is not None and origin.schema_map):
            return True
        return inspect(connection).has_table(table.name, connection.schema_for_object(table))
    return False


class LeavingIdle:
    """A transaction that the block's reads begin is ended, so that the user's next `begin()` still works."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._was_idle = not session.in_transaction()

    def __enter__(self) -> Session:
        return self._session

    def __exit__(self, *_: object) -> None:
        session = self._session
        if self._was_idle and (transaction := session.get_transaction()) is not None:
            state = state_of_session(session)
            has_written = any(Effect.WRITES in effect for effect in state.effects.values())
            if not (has_written or state.pending or compat.watch_changes(session)()):
                transaction.close()  # unlike a rollback, it expires nothing


class WithoutFlush(LeavingIdle):
    """The block's reads flush nothing either."""

    def __enter__(self) -> Session:
        self._autoflush, self._session.autoflush = self._session.autoflush, False
        return self._session

    def __exit__(self, *_: object) -> None:
        self._session.autoflush = self._autoflush
        super().__exit__()
