"""Hooks on the user's models report the rows that are deleted, and the keys that an insert may use again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, event, select
from sqlalchemy.orm import InstanceState, Mapper, Session, object_mapper
from sqlalchemy.orm.attributes import instance_state

from notify.orm.base import Deletion, DeletionListener, Key
from notify.orm.sqlalchemy import compat
from notify.orm.sqlalchemy.connection_hooks import Effect, autocommits
from notify.orm.sqlalchemy.queries import among
from notify.orm.sqlalchemy.session_hooks import state_of_session
from notify.orm.sqlalchemy.transactions import JoinedSession
from notify.store.dialects import chunks

T = TypeVar("T")
_INSERTED, _DELETED = "notify.inserted", "notify.deleted"
_listeners: list[tuple[type, DeletionListener]] = []
_Names = dict[DeletionListener, Any]


def on_delete(base: type, listener: DeletionListener) -> None:
    """The listener hears of subclasses of `base` that go by `session.delete`, a cascade or `delete(Model)`."""
    _listeners.append((base, listener))


def listeners_of(mapper: Mapper[Any], connection: Connection) -> list[tuple[type, DeletionListener]]:
    """These care about the rows of a mapper's class or of a subclass."""
    classes, reuses_keys = [each.class_ for each in mapper.self_and_descendants], connection.dialect.name == "sqlite"
    deletion = Deletion(connection, {})
    return [
        (base, listener)
        for base, listener in _listeners
        if any(issubclass(cls, base) and listener.cares(cls, reuses_keys, deletion) for cls in classes)
    ]


def _report(session: Session, connection: Connection, listener: DeletionListener, names: Iterable[Any]) -> None:
    if known := [name for name in names if name is not None]:
        listener(known, None if autocommits(connection) else JoinedSession(session))


@event.listens_for(Mapper, "before_delete", raw=True)
def _before_delete(_mapper: object, connection: Connection, state: InstanceState[Any]) -> None:
    if (session := state.session) is not None:
        model = state.obj()
        names = {each: each.name_of(model) for base, each in _listeners if isinstance(model, base) and each.reads_row}
        session.info.setdefault(_DELETED, {})[state] = connection, model, names


@event.listens_for(Session, "after_flush")
def _report_deletes(session: Session, flush: Any) -> None:
    noted, pending = session.info.pop(_DELETED, {}), compat.pending_deletes(session)
    if not (noted or pending):
        return
    for state in list(pending):
        # When a new model takes over the key in the same flush, the row is updated and no delete is announced.
        if state not in noted and compat.is_deleted_by(flush, state):
            noted[state] = session.connection(bind_arguments={"mapper": state.mapper}), state.obj(), {}
    groups: dict[tuple[Connection, type], list[tuple[Any, _Names]]] = {}
    for connection, model, names in noted.values():
        groups.setdefault((connection, type(model)), []).append((model, names))
    for (connection, cls), gone in groups.items():
        reuses_keys, deletion = connection.dialect.name == "sqlite", Deletion(connection, {})
        for base, listener in _listeners:
            if issubclass(cls, base) and listener.cares(cls, reuses_keys, deletion):
                own = (names[listener] if listener in names else listener.name_of(model) for model, names in gone)
                _report(session, connection, listener, own)


@compat.around_orm_delete
def _around_delete(execute: Callable[[], T], session: Session, connection: Connection, delete: compat.Delete) -> T:
    mapper = delete.mapper
    if not (listeners := listeners_of(mapper, connection)):
        return execute()
    root = mapper if mapper.concrete else mapper.base_mapper
    rows = select(root.local_table)
    gone: dict[Key, _Names] = {}
    for keys in chunks(_keys_matched(delete, connection)):
        # From a plain statement, so that no filter for soft deletes hides the rows that are being purged.
        models = select(root).from_statement(rows.where(among(root.primary_key, keys)))
        for model in session.scalars(models, bind_arguments={"bind": connection}).unique():
            names = {listener: listener.name_of(model) for base, listener in listeners if isinstance(model, base)}
            gone[instance_state(model).identity or ()] = names
    result = execute()
    # A limit, a trigger or added criteria may have spared some.
    for keys in chunks(list(gone)):
        for spared in connection.execute(select(*root.primary_key).where(among(root.primary_key, keys))):
            gone.pop(tuple(spared), None)
    for _, listener in listeners:
        _report(session, connection, listener, (names.get(listener) for names in gone.values()))
    return result


@event.listens_for(Mapper, "before_insert", raw=True)
def _before_row(mapper: Mapper[Any], connection: Connection, state: InstanceState[Any]) -> None:
    """No hook sees a cascade or raw SQL delete a row. But its key can be handed out again only by an insert."""
    session = state.session
    if session is None or connection.dialect.name == "postgresql" or len(mapper.primary_key) > 1:
        return
    if mapper.primary_key_from_instance(state.obj())[0] is None:
        session.info.setdefault(_INSERTED, []).append((connection, state.obj()))


def is_flushing_into(session: Session, mappers: Sequence[Mapper[Any]]) -> bool:
    """A flush inserts one class at a time, and `report_inserts` sees to those rows."""
    noted = session.info.get(_INSERTED)
    return bool(noted and compat.is_flushing(session) and object_mapper(noted[-1][1]).base_mapper in mappers)


@event.listens_for(Session, "before_flush")
def _before_flush(session: Session, *_: object) -> None:
    session.info.pop(_INSERTED, None)  # what a failed flush has left
    session.info.pop(_DELETED, None)


@event.listens_for(Session, "after_flush", insert=True)
def report_inserts(session: Session, *_: object) -> None:
    if not (noted := session.info.pop(_INSERTED, None)):
        return
    by_connection: defaultdict[Connection, list[Any]] = defaultdict(list)
    later = []
    for connection, model in noted:
        if (key := object_mapper(model).primary_key_from_instance(model)[0]) is None:
            later.append((connection, model))
        elif type(key) is int:
            by_connection[connection].append(model)
    for connection, models in by_connection.items():
        for base, listener in _listeners:
            if own := [model for model in models if isinstance(model, base)]:
                listener.inserted(own, deleting_transaction(session, connection))
    if later:
        session.info[_INSERTED] = later


def deleting_transaction(session: Session, connection: Connection) -> JoinedSession | None:
    """An id's earlier row is gone for good, unless this very transaction has deleted it and may yet roll back."""
    effect = state_of_session(session).effects.get(connection, Effect.NONE)
    may_return = connection.dialect.name == "sqlite" and Effect.DELETES in effect and not autocommits(connection)
    return JoinedSession(session) if may_return else None


def _keys_matched(delete: compat.Delete, connection: Connection) -> list[Key]:
    query = select(*delete.mapper.primary_key).select_from(delete.mapper.persist_selectable)
    if delete.where is not None:
        query = query.where(delete.where)
    return list(dict.fromkeys(map(tuple, connection.execute(query, delete.parameters))))
