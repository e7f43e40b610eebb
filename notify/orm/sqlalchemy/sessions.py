"""The library opens its own sessions on the user's models, whatever form `session_factory` was given in."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from copy import deepcopy
from typing import Any

from sqlalchemy import Engine
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import InstanceState, Session, scoped_session
from sqlalchemy.orm.attributes import instance_state

from notify.errors import ConfigurationError
from notify.orm.sqlalchemy import compat
from notify.orm.sqlalchemy.session_hooks import state_of_session
from notify.store.engines import plain_engine, sync_url

_OWN = "notify_own"
_KEPT_CONNECTIONS = 12
"""A worker runs ten jobs at once. With the usual five, it would close and open connections between each ten."""


def is_own(session: Session) -> bool:
    """A session is the library's own if the library opened it."""
    return _OWN in vars(session)


class Sessions:
    def __init__(self, database: Any, factory: Any) -> None:
        if factory is not None and not callable(factory):
            raise ConfigurationError("session_factory must make sessions when called, as a sessionmaker does.")
        self._scoped = factory if isinstance(factory, scoped_session) else None
        if isinstance(factory, scoped_session | async_scoped_session):
            factory = factory.session_factory  # a job's session is its own, whichever thread it runs on
        self._database = database
        self._factory = factory
        self._own_engines: dict[Any, Engine] = {}

    def scoped(self) -> Session | None:
        """The caller's session is returned, if the factory is a scoped session that has one."""
        with suppress(RuntimeError):  # Flask's, outside an app context
            return self._scoped() if self._scoped is not None and self._scoped.registry.has() else None
        return None

    def open(self) -> Session:
        session = Session(self._sync_engine(self._database)) if self._factory is None else self._factory()
        if isinstance(session, AsyncSession):
            session = self._rebind(session.sync_session)
        if not isinstance(session, Session):
            raise ConfigurationError(
                f"session_factory made a {type(session).__name__}; give a sessionmaker or an async_sessionmaker."
            )
        session.expire_on_commit, session.autobegin, vars(session)[_OWN] = False, True, True
        return session

    def _rebind(self, session: Session) -> Session:
        """The sync side of an AsyncSession is kept, since its class and listeners may hold a tenant's filter."""
        session.bind = session.bind and self._sync_engine(session.bind.engine)
        compat.set_binds(session, {k: self._sync_engine(bind.engine) for k, bind in compat.binds_of(session).items()})
        if type(session).get_bind is not Session.get_bind:
            choose = session.get_bind
            vars(session)["get_bind"] = lambda *args, **kwargs: self._sync_engine(choose(*args, **kwargs).engine)
        return session

    def _sync_engine(self, database: Any) -> Engine:
        if isinstance(database, Engine) and not database.dialect.is_async:
            return database
        # By pool, since `execution_options` makes a new engine for each tenant's session.
        key = getattr(database, "pool", database)
        if (engine := self._own_engines.get(key)) is None:
            engine = self._own_engines.setdefault(key, plain_engine(sync_url(database), pool_size=_KEPT_CONNECTIONS))
        options = database.get_execution_options() if key is not database else None
        return engine.execution_options(**options) if options else engine

    def dispose(self, *, close: bool = True) -> None:
        for engine in list(self._own_engines.values()):
            engine.dispose(close=close)


_EAGER = ("joined", "selectin", "subquery", "immediate", False)


class SqlAlchemyJobSession:
    """A job's session is opened on first use, since most jobs only read what their models have loaded."""

    def __init__(self, open_session: Callable[[], Session], *, opens_for_models: bool = False) -> None:
        """With `opens_for_models` it opens with the first model, since a tenant need not be kept in the context."""
        self._open_session = open_session
        self._opens_for_models = opens_for_models
        self._session: Session | None = None
        self._unattached: dict[object, Any] = {}
        """These models, by identity, join the session when it opens. Any use of their session opens it."""
        self._adopted_in: Context | None = None
        """Their session is made in this context, since their first use may be in another tenant or thread."""

    @property
    def session(self) -> Session:
        if self._session is None:
            self._session = (
                self._adopted_in.run(self._open_session) if self._adopted_in is not None else self._open_session()
            )
            for model in self._take_unattached():
                compat.attach(self._session, instance_state(model))
        return self._session

    @property
    def is_open(self) -> bool:
        return self._session is not None or bool(self._unattached)

    def _take_unattached(self) -> Iterable[Any]:
        models, self._unattached = self._unattached.values(), {}
        self._adopted_in = None  # the context refers to the job, which would so outlive its end
        return models

    def adopt(self, model: Any, *, shared: bool = True) -> Any:
        state = instance_state(model)
        if self._session is None and state.key in self._unattached:
            return self._unattached[state.key]
        if state.session_id is not None and self._session is not None and model in self._session:
            return model
        is_known = self._session is not None and state.key and state.key in self._session.identity_map
        if is_known or state.session_id is not None or not _stands_alone(state, shared=shared):
            return self.adopt_all([model])[0]
        own = compat.copy_of(state) if shared else model
        if self._session is None and not self._opens_for_models:
            self._unattached[state.key], self._adopted_in = own, copy_context()
            compat.attach_on_use(instance_state(own), lambda: self.session)
        else:
            compat.attach(self.session, instance_state(own))
        if shared:
            _unshare(own)
            compat.announce_load(instance_state(own))
        return own

    def adopt_all(self, models: Sequence[Any]) -> list[Any]:
        own = [self.session.merge(model, load=False) for model in models]
        for merged in self.session:
            _unshare(merged)
        return own

    def commit(self) -> None:
        if self._session is not None:
            self._session.commit()

    def rollback(self) -> None:
        if self._session is not None:
            self._session.rollback()

    def refresh(self) -> None:
        if self.is_open:
            self.session.commit()
            self.session.expire_all()

    def finish(self) -> None:
        session = self._session
        if session is not None and (transaction := session.get_transaction()) is not None:
            # With nothing to write and no connection, closing does all that a commit would.
            has_changes = session.new or session.deleted or session.dirty
            if compat.connections_of(transaction) or has_changes or state_of_session(session).pending:
                session.commit()
            self._session = None
            session.close()
        self.close()

    def detach(self) -> None:
        for model in list(self._unattached.values() if self._session is None else self._session):
            state = instance_state(model)
            if unloaded := state.unloaded.intersection(state.mapper.column_attrs.keys()):
                self.session.refresh(model, unloaded)
        self.commit()
        self.close()

    def close(self) -> None:
        for model in self._take_unattached():
            instance_state(model).session_id = None
        session, self._session = self._session, None
        if session is not None:
            # An explicit rollback, so that sends which joined the session are not reported as forgotten.
            if session.in_transaction():
                session.rollback()
            session.close()


def _stands_alone(state: InstanceState[Any], *, shared: bool) -> bool:
    """Models that were loaded along with it may be other jobs' too. A copy has only the values that are loaded."""
    if state.key is None or (shared and (state.expired_attributes or state.callables)):
        return False
    links = state.manager.mapper.relationships
    return not links or all(link.lazy not in _EAGER and link.key not in state.dict for link in links)


def _unshare(model: Any) -> None:
    """A merge copies no values, so one job's change inside a JSON column would reach its neighbours."""
    state = instance_state(model)
    columns = state.mapper.column_attrs
    shared = [name for name, value in state.dict.items() if isinstance(value, dict | list | set) and name in columns]
    if shared:
        state.dict.update({name: deepcopy(state.dict[name]) for name in shared})
        compat.announce_refresh(state, shared)
