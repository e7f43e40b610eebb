"""One job's own session."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from sqlalchemy.orm import InstanceState, Session
from sqlalchemy.orm.attributes import instance_state

from notify.orm.sqlalchemy import compat
from notify.orm.sqlalchemy.tracking import watch_of

_EAGER = ("joined", "selectin", "subquery", "immediate", False)


class JobSession:
    """Opened on first use: many jobs need none."""

    def __init__(self, open_session: Callable[[], Session]) -> None:
        self._open_session = open_session
        self._session: Session | None = None

    @property
    def session(self) -> Session:
        if self._session is None:
            self._session = self._open_session()
        return self._session

    @property
    def is_open(self) -> bool:
        return self._session is not None

    def adopt(self, model: Any, *, shared: bool = True) -> Any:
        state = instance_state(model)
        if state.session_id is not None and self._session is not None and model in self._session:
            return model
        is_fresh = not shared and state.session_id is None and _loads_nothing_else(state)
        if is_fresh and state.key and state.key not in self.session.identity_map:
            compat.attach(self.session, state)
            return model
        return self.adopt_all([model])[0]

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
        if self._session is not None:
            self._session.commit()
            self._session.expire_all()

    def finish(self) -> None:
        session = self._session
        if session is not None and (transaction := session.get_transaction()) is not None:
            # With nothing to write and no connection, closing does all that a commit would.
            has_changes = session.new or session.deleted or session.dirty
            if compat.connections_of(transaction) or has_changes or watch_of(session).holds:
                session.commit()
            self._session = None
            session.close()
        self.close()

    def detach(self) -> None:
        if self._session is None:
            return
        for model in list(self._session):
            state = instance_state(model)
            if unloaded := state.unloaded.intersection(state.mapper.column_attrs.keys()):
                self._session.refresh(model, unloaded)
        self._session.commit()
        self.close()

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            # An explicit rollback, so that sends which joined the session are not reported as forgotten.
            if session.in_transaction():
                session.rollback()
            session.close()


def _loads_nothing_else(state: InstanceState[Any]) -> bool:
    """Models that were loaded along with it may be other jobs' too."""
    return all(link.lazy not in _EAGER and link.key not in state.dict for link in state.mapper.relationships)


def _unshare(model: Any) -> None:
    """A merge copies no values, so one job's change inside a JSON column would reach its neighbours."""
    state = instance_state(model)
    columns = state.mapper.column_attrs
    shared = [name for name, value in state.dict.items() if isinstance(value, dict | list | set) and name in columns]
    if shared:
        state.dict.update({name: deepcopy(state.dict[name]) for name in shared})
        compat.announce_refresh(state, shared)
