"""Hooks on the user's models report inserts, updates and deletes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Result, event, select
from sqlalchemy.orm import InstanceState, Mapper, ORMExecuteState, Session, object_mapper, object_session
from sqlalchemy.orm.attributes import instance_state

from notify.orm.base import ChangeListener, Columns, DeletionListener, Key, Kind
from notify.orm.sqlalchemy import compat
from notify.orm.sqlalchemy.connection_hooks import Effect, autocommits
from notify.orm.sqlalchemy.queries import among
from notify.orm.sqlalchemy.session_hooks import state_of_session
from notify.orm.sqlalchemy.transactions import JoinedSession
from notify.store.dialects import chunks


def on_change(base: type, listener: ChangeListener) -> None:
    def note(kind: Kind, model: Any, columns: Columns = ()) -> None:
        if (session := object_session(model)) is not None:
            session.info.setdefault(listener, []).append((kind, model, columns))

    @event.listens_for(Mapper, "after_insert")
    def after_insert(_mapper: object, _connection: object, model: Any) -> None:
        if isinstance(model, base) and listener.cares("created"):
            note("created", model)

    # On each mapper and late, so that the user's own `before_update` listeners have made their changes by then.
    @event.listens_for(Mapper, "mapper_configured")
    def mapper_configured(mapper: Mapper[Any], cls: type) -> None:
        if issubclass(cls, base):
            event.listen(mapper, "before_update", before_update)

    def before_update(_mapper: object, connection: Connection, model: Any) -> None:
        if listener.cares("updated"):
            state = instance_state(model)
            names = [name for name in _column_names(state) if state.attrs[name].history.has_changes()]
            if names and (old := _stored(connection, state, names)):
                note("updated", model, [(name, old[name], None) for name in names])

    @event.listens_for(Mapper, "before_delete")
    def before_delete(_mapper: object, connection: Connection, model: Any) -> None:
        if isinstance(model, base) and listener.cares("deleted"):
            state = instance_state(model)
            old = _stored(connection, state, _column_names(state))
            note("deleted", model, [(name, value, None) for name, value in old.items()])

    @event.listens_for(Session, "before_flush")
    def before_flush(session: Session, *_: object) -> None:
        session.info.pop(listener, None)  # what a failed flush has left

    @event.listens_for(Session, "after_flush_postexec")
    def after_flush(session: Session, _flush: object) -> None:
        for kind, model, columns in session.info.pop(listener, ()):
            if kind != "updated":
                listener(kind, model, columns, session)
            elif changed := [(name, old, new) for name, old, _ in columns if (new := getattr(model, name)) != old]:
                listener(kind, model, changed, session)


def _column_names(state: InstanceState[Any]) -> list[str]:
    return [attribute.key for attribute in state.mapper.column_attrs]


def _stored(connection: Connection, state: InstanceState[Any], names: Sequence[str]) -> dict[str, Any]:
    """The values come from the row, since the model may have expired its old ones or changed them in place."""
    mapper = state.mapper
    columns = [mapper.column_attrs[name].expression for name in names]
    own = among(mapper.primary_key, [state.identity or ()])
    row = connection.execute(select(*columns).select_from(mapper.persist_selectable).where(own)).first()
    return dict(zip(names, row, strict=True)) if row else {}


_INSERTED = "notify.inserted"
_listeners: list[tuple[type, DeletionListener]] = []


def on_delete(base: type, listener: DeletionListener) -> None:
    """The listener hears of subclasses of `base` that go by `session.delete`, a cascade or `delete(Model)`."""
    _listeners.append((base, listener))

    def report(session: Session, connection: Connection, names: Sequence[str | None]) -> None:
        if known := [name for name in names if name is not None]:
            listener(known, None if autocommits(connection) else JoinedSession(session))

    @event.listens_for(Mapper, "before_delete")
    def before_row(_mapper: object, _connection: object, model: Any) -> None:
        if isinstance(model, base) and (session := object_session(model)) is not None:
            session.info.setdefault(listener, {})[instance_state(model)] = listener.name_of(model)

    @event.listens_for(Session, "after_flush")
    def after_flush(session: Session, flush: Any) -> None:
        # A failed flush leaves its entries behind.
        names = {
            state: name for state, name in session.info.pop(listener, {}).items() if compat.is_deleted_by(flush, state)
        }
        for model in session.deleted:
            # When a new model takes over the key in the same flush, the row is updated and no delete is announced.
            state = instance_state(model)
            if isinstance(model, base) and state not in names and compat.is_deleted_by(flush, state):
                names[state] = listener.name_of(model)
        if known := [state for state, name in names.items() if name is not None]:
            connection = session.connection(bind_arguments={"mapper": known[0].mapper})
            if listener.cares(connection.dialect.name == "sqlite"):
                report(session, connection, list(names.values()))

    @event.listens_for(Session, "do_orm_execute")
    def around_statement(state: ORMExecuteState) -> Result[Any] | None:
        mapper = state.bind_mapper if state.is_delete and not state.is_executemany else None
        if mapper is None or not any(issubclass(each.class_, base) for each in mapper.self_and_descendants):
            return None
        session = state.session
        if not listener.cares(session.get_bind(**state.bind_arguments).dialect.name == "sqlite"):
            return None
        if session.autoflush and state.execution_options.get("autoflush", True):
            session.flush()
        connection = session.connection(bind_arguments=dict(state.bind_arguments))
        root = mapper if mapper.concrete else mapper.base_mapper
        rows = select(root.local_table)
        names: dict[Key, str | None] = {}
        for keys in chunks(_keys_matched(state, mapper, connection)):
            # From a plain statement, so that no filter for soft deletes hides the rows that are being purged.
            models = select(root).from_statement(rows.where(among(root.primary_key, keys)))
            for model in session.scalars(models, bind_arguments={"bind": connection}).unique():
                if isinstance(model, base):
                    names[instance_state(model).identity or ()] = listener.name_of(model)
        result = state.invoke_statement()
        # A limit, a trigger or added criteria may have spared some.
        for keys in chunks(list(names)):
            for spared in connection.execute(select(*root.primary_key).where(among(root.primary_key, keys))):
                names.pop(tuple(spared), None)
        report(session, connection, list(names.values()))
        return result


@event.listens_for(Mapper, "before_insert", raw=True)
def _before_row(mapper: Mapper[Any], connection: Connection, state: InstanceState[Any]) -> None:
    """No hook sees a cascade or raw SQL delete a row. But its key can be handed out again only by an insert."""
    session = state.session
    if session is None or connection.dialect.name == "postgresql" or len(mapper.primary_key) > 1:
        return
    if mapper.primary_key_from_instance(state.obj())[0] is None:
        session.info.setdefault(_INSERTED, []).append((connection, state.obj()))


@event.listens_for(Session, "before_flush")
def _before_flush(session: Session, *_: object) -> None:
    session.info.pop(_INSERTED, None)  # what a failed flush has left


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
        # The earlier row is gone for good, unless this very transaction has deleted it.
        effect = state_of_session(session).effects.get(connection, Effect.NONE)
        may_return = connection.dialect.name == "sqlite" and Effect.DELETES in effect and not autocommits(connection)
        for base, listener in _listeners:
            if own := [model for model in models if isinstance(model, base)]:
                listener.inserted(own, JoinedSession(session) if may_return else None)
    if later:
        session.info[_INSERTED] = later


def _keys_matched(state: ORMExecuteState, mapper: Mapper[Any], connection: Connection) -> list[Key]:
    statement: Any = state.statement.element if state.is_from_statement else state.statement  # type: ignore[attr-defined]
    query = select(*mapper.primary_key).select_from(mapper.persist_selectable)
    if statement.whereclause is not None:
        query = query.where(statement.whereclause)
    return list(dict.fromkeys(map(tuple, connection.execute(query, state.parameters))))
