"""Hooks on the user's models report each insert, update and delete to a listener of model events."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, event, select
from sqlalchemy.orm import InstanceState, Mapper, Session, object_session
from sqlalchemy.orm.attributes import instance_state

from notify.orm.base import ChangeListener, Columns, Key, Kind
from notify.orm.sqlalchemy.queries import among
from notify.orm.sqlalchemy.session_hooks import state_of_session
from notify.store.dialects import Names, chunks

_STORED = "notify.stored"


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
        if listener.cares("updated") and (old := _stored(connection, instance_state(model), "updated")):
            note("updated", model, [(name, value, None) for name, value in old.items()])

    @event.listens_for(Mapper, "before_delete")
    def before_delete(_mapper: object, connection: Connection, model: Any) -> None:
        if isinstance(model, base) and listener.cares("deleted"):
            old = _stored(connection, instance_state(model), "deleted")
            note("deleted", model, [(name, value, None) for name, value in old.items()])

    @event.listens_for(Session, "before_flush")
    def before_flush(session: Session, *_: object) -> None:
        session.info.pop(listener, None)  # what a failed flush has left
        session.info.pop(_STORED, None)

    @event.listens_for(Session, "after_flush_postexec")
    def after_flush(session: Session, _flush: object) -> None:
        session.info.pop(_STORED, None)
        for kind, model, columns in session.info.pop(listener, ()):
            if kind != "updated":
                listener(kind, model, columns, session)
            elif changed := [(name, old, new) for name, old, _ in columns if (new := getattr(model, name)) != old]:
                listener(kind, model, changed, session)


def _column_names(state: InstanceState[Any]) -> Names:
    return tuple(attribute.key for attribute in state.mapper.column_attrs)


def _changed_names(state: InstanceState[Any]) -> Names:
    return tuple(name for name in _column_names(state) if state.attrs[name].history.has_changes())


def _stored(connection: Connection, state: InstanceState[Any], kind: Kind) -> dict[str, Any]:
    """The values come from the row, since the model may have expired its old ones or changed them in place.

    A flush's first model of a class reads for the others too, which holds until the next write.
    """
    names_of, session, mapper = _changed_names if kind == "updated" else _column_names, state.session, state.mapper
    if session is None or not (names := names_of(state)):
        return {}
    read, key = session.info.setdefault(_STORED, {}), state.identity or ()
    changes = state_of_session(session).changes
    is_first = (connection, mapper, kind) not in read
    read_at, rows = read.setdefault((connection, mapper, kind), (changes, {}))
    if is_first:
        by_names: defaultdict[Names, list[Key]] = defaultdict(list)
        for each in map(instance_state, session.dirty if kind == "updated" else session.deleted):
            if each.mapper is mapper and each is not state and (own := names_of(each)):
                by_names[own].append(each.identity or ())
        for own, keys in by_names.items():
            rows.update(((each, own), values) for each, values in _rows(connection, mapper, keys, own))
    elif read_at != changes:
        rows.clear()
    return rows.pop((key, names), None) or next((values for _, values in _rows(connection, mapper, [key], names)), {})


def _rows(
    connection: Connection, mapper: Mapper[Any], keys: Sequence[Key], names: Names
) -> Iterator[tuple[Key, dict[str, Any]]]:
    key, columns = mapper.primary_key, [mapper.column_attrs[name].expression for name in names]
    query = select(*key, *columns).select_from(mapper.persist_selectable)
    for chunk in chunks(keys):
        for row in connection.execute(query.where(among(key, chunk))).all():
            yield row[: len(key)], dict(zip(names, row[len(key) :], strict=True))
