"""This module has every use of SQLAlchemy's private parts, and what differs between 2.0 and 2.1.

tests/orm/test_compat.py fails when one of them goes.
"""

import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, cast

from sqlalchemy import Connection, Dialect, Engine
from sqlalchemy.engine.cursor import FullyBufferedCursorFetchStrategy
from sqlalchemy.engine.interfaces import ExecuteStyle
from sqlalchemy.event.registry import _EventKey
from sqlalchemy.orm import InstanceState, Mapper, Session, SessionTransaction
from sqlalchemy.orm.attributes import instance_state
from sqlalchemy.orm.mapper import _all_registries
from sqlalchemy.orm.session import _sessions
from sqlalchemy.sql.base import CompileState


def is_mapped(cls: type) -> bool:
    manager = vars(cls).get("_sa_class_manager")  # what inspect() reads, at a tenth of its cost
    return manager is not None and bool(manager.is_mapped)


def is_flushing(session: Session) -> bool:
    return session._flushing


def is_clean(session: Session) -> bool:
    """A clean session has no new, dirty or deleted models. The public properties would build a set of each."""
    return session._is_clean()


def pending_deletes(session: Session) -> Collection[InstanceState[Any]]:
    """The result has the states in `session.deleted`, which would copy the whole set each time."""
    return session._deleted


def connections_of(transaction: SessionTransaction) -> set[Connection]:
    return {entry[0] for entry in transaction._connections.values()}


def binds_of(session: Session) -> Mapping[Any, Engine | Connection]:
    fields = vars(session)
    binds: Mapping[Any, Engine | Connection] = fields.get("binds") or fields.get("_Session__binds", {})
    return binds


def set_binds(session: Session, binds: Mapping[Any, Engine | Connection]) -> None:
    name = "binds" if "binds" in vars(session) else "_Session__binds"
    setattr(session, name, type(getattr(session, name))(binds))


def attach(session: Session, state: InstanceState[Any]) -> None:
    """A detached model is attached as by a query. `add` would begin a transaction, which few deliveries need."""
    session.identity_map.add(state)
    state.session_id = session.hash_key


class _SessionKey:
    """SQLAlchemy finds a model's session by a key. This one opens the session when it is looked up or compared."""

    __slots__ = ("_session",)

    def __init__(self, session: Callable[[], Session]) -> None:
        self._session = session

    def __hash__(self) -> int:
        return hash(self._session().hash_key)

    def __eq__(self, other: object) -> bool:
        return self._session().hash_key == other


def attach_on_use(state: InstanceState[Any], session: Callable[[], Session]) -> None:
    """A detached model counts as attached. A lazy load, a change or `object_session` calls `session` to attach it."""
    state.session_id = cast(int, _SessionKey(session))


def copy_of(state: InstanceState[Any]) -> Any:
    """The copy is a detached model with the same columns. `Session.merge` would need a session, and costs far more."""
    copy = state.manager.new_instance()
    own, values = instance_state(copy), state.dict
    own.key, own.identity_token = state.key, state.identity_token
    own.load_path, own.load_options = state.load_path, state.load_options
    own.dict.update((name, values[name]) for name in state.mapper.column_attrs.keys() if name in values)  # noqa: SIM118
    return copy


def announce_load(state: InstanceState[Any]) -> None:
    """The load event is fired, which runs reconstructors and builds composites."""
    state.manager.dispatch.load(state, None)


def announce_refresh(state: InstanceState[Any], names: Collection[str]) -> None:
    """The refresh event is fired, on which `Mutable` types attach themselves to their model."""
    state.manager.dispatch.refresh(state, None, names)


def is_deleted_by(flush: Any, state: InstanceState[Any]) -> bool:
    return bool(flush.is_deleted(state))


def loads_attributes(context: Any) -> bool:
    """A statement loads attributes if it refreshes a model's columns, or reads one of its relationships."""
    options = getattr(getattr(context, "invoked_statement", None), "_compile_options", None)
    path = getattr(options, "_current_path", None)
    return path is not None and (not path.is_root or getattr(options, "_for_refresh_state", False))


def watch_changes(session: Session) -> Callable[[], bool]:
    """The returned function says whether the session has unflushed changes, even once it is closed."""
    new, deleted, modified = session._new, session._deleted, session.identity_map._modified

    def has_changes() -> bool:
        try:
            return bool(new or deleted) or any(a.history.has_changes() for s in list(modified) for a in s.attrs)
        except Exception:
            return True  # another thread is changing it

    return has_changes


def after_delete(session: Session, listener: Callable[[Session], object]) -> None:
    """The listener is called when a model is marked for deletion, for which SQLAlchemy has no event."""
    delete, ref = type(session)._delete_impl, weakref.ref(session)

    def delete_and_report(*arguments: Any, **named: Any) -> None:
        own: Any = ref()
        delete(own, *arguments, **named)
        listener(own)

    vars(session)["_delete_impl"] = delete_and_report


class Delete(NamedTuple):
    mapper: Mapper[Any]
    where: Any
    parameters: Any


def around_orm_delete(wrapper: Callable[[Callable[[], Any], Session, Connection, Delete], Any]) -> None:
    """The wrapper runs each `delete(Model)`, after the autoflush. A `do_orm_execute` listener slows every query."""

    def execute(base: Any, session: Session, statement: Any, parameters: Any, *others: Any) -> Any:
        _options, bind_arguments, connection = others
        run = partial(base, session, statement, parameters, *others)
        delete = statement.element if statement.is_from_statement else statement
        if not delete.is_delete or (mapper := bind_arguments.get("mapper")) is None or isinstance(parameters, list):
            return run()
        return wrapper(run, session, connection, Delete(mapper, delete.whereclause, parameters))

    for kind in ("delete", "orm_from_statement"):
        plugin: Any = CompileState.plugins["orm", kind]
        plugin.orm_execute_statement = partial(execute, plugin.orm_execute_statement)


def listen_first(name: str, listener: Callable[..., None]) -> None:
    """A dialect's event ignores `insert=True`, and a listener that runs the statement hides it from later ones."""
    Dialect._has_events = True
    _EventKey[Any](Engine, name, listener, Dialect).base_listen(insert=True)


def after_statement(context: Any, listener: Callable[[], None]) -> None:
    """The listener is called once this statement has run and its rows are read, so that the connection is free."""

    def post_exec() -> None:
        del context.post_exec
        context.post_exec()
        if context.cursor.description and context.execute_style is not ExecuteStyle.INSERTMANYVALUES:
            context.cursor_fetch_strategy = FullyBufferedCursorFetchStrategy(context.cursor, context.cursor.description)
        listener()

    context.post_exec = post_exec


def has_after_statement(context: Any) -> bool:
    return "post_exec" in vars(context)


def all_mappers() -> Iterator[Mapper[Any]]:
    return (mapper for registry in _all_registries() for mapper in registry.mappers)


def with_key_only(mapper: Mapper[Any], id: int) -> Any:
    """The result is a detached model that has nothing but its primary key."""
    model = mapper.class_manager.new_instance()
    instance_state(model).key = (mapper._identity_class, (id,), None)
    vars(model)[mapper.get_property_by_column(mapper.primary_key[0]).key] = id
    return model


def has_checkout_hooks(engine: Engine) -> bool:
    """A checkout hook is user code that runs on a connection before a session gets it, as to set its search path."""
    return bool(engine.pool.dispatch.checkout or engine.dispatch.engine_connect or engine.dispatch.begin)


def all_sessions() -> list[Session]:
    return [session for ref in list(_sessions.data.values()) if (session := ref()) is not None]  # type: ignore[attr-defined]


def hooks_of(session: Session) -> list[Any]:
    """A session may filter what it reads with these listeners."""
    return [*session.dispatch.do_orm_execute, *session.dispatch.after_begin]
