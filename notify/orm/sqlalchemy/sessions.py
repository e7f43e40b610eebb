"""Opens sync sessions on the user's models, whatever form `session_factory` was given in."""

from contextlib import suppress
from typing import Any

from sqlalchemy import Engine
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

from notify.errors import ConfigurationError
from notify.orm.sqlalchemy import compat
from notify.store.engines import plain_engine, sync_url

_OWN = "notify_own"


def is_own(session: Session) -> bool:
    """Whether the library opened it."""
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
        """The caller's, if the factory is a scoped session that has one."""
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
        engine = self._own_engines.get(key) or self._own_engines.setdefault(key, plain_engine(sync_url(database)))
        options = database.get_execution_options() if key is not database else None
        return engine.execution_options(**options) if options else engine

    def dispose(self, *, close: bool = True) -> None:
        for engine in list(self._own_engines.values()):
            engine.dispose(close=close)
