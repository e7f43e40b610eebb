"""Reports the models that a flush has inserted, updated or deleted."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, event, select
from sqlalchemy.orm import InstanceState, Mapper, Session, object_session
from sqlalchemy.orm.attributes import instance_state

from notify.orm.adapter import ChangeListener, Columns, Kind
from notify.orm.sqlalchemy.paging import among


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
    """From the row, since the model may have expired its old values or changed them in place."""
    mapper = state.mapper
    columns = [mapper.column_attrs[name].expression for name in names]
    own = among(mapper.primary_key, [state.identity or ()])
    row = connection.execute(select(*columns).select_from(mapper.persist_selectable).where(own)).first()
    return dict(zip(names, row, strict=True)) if row else {}
