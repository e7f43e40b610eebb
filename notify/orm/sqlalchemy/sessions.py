"""Opens sync sessions on the user's models, whatever form `session_factory` was given in."""

from typing import Any

from sqlalchemy import Engine
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

from notify.errors import ConfigurationError
from notify.orm.sqlalchemy import compat
from notify.store.engines import plain_engine, sync_url


class Sessions:
    def __init__(self, database: Any, factory: Any) -> None:
        if factory is not None and not callable(factory):
            raise ConfigurationError("session_factory must make sessions when called, as a sessionmaker does.")
        if isinstance(factory, scoped_session | async_scoped_session):
            factory = factory.session_factory  # a job's session is its own, whichever thread it runs on
        self._database = database
        self._factory = factory
        self._own_engines: dict[Any, Engine] = {}

    def open(self) -> Session:
        session = Session(self._sync_engine(self._database)) if self._factory is None else self._factory()
        if isinstance(session, AsyncSession):
            session = self._sync_twin(session.sync_session)
        if not isinstance(session, Session):
            raise ConfigurationError(
                f"session_factory made a {type(session).__name__}; give a sessionmaker or an async_sessionmaker."
            )
        session.expire_on_commit, session.autobegin = False, True
        return session

    def _sync_twin(self, session: Session) -> Session:
        binds: Any = {key: self._sync_engine(bind.engine) for key, bind in compat.binds_of(session).items()}
        bind = self._sync_engine(session.bind.engine) if session.bind else None
        return Session(bind, binds=binds, autoflush=session.autoflush, info=session.info)

    def _sync_engine(self, database: Any) -> Engine:
        if isinstance(database, Engine) and not database.dialect.is_async:
            return database
        if database not in self._own_engines:
            options = database.get_execution_options() if hasattr(database, "get_execution_options") else {}
            self._own_engines.setdefault(database, plain_engine(sync_url(database), execution_options=options))
        return self._own_engines[database]

    def dispose(self, *, close: bool = True) -> None:
        for engine in list(self._own_engines.values()):
            engine.dispose(close=close)
