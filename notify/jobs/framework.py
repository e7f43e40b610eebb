"""What a web framework adds to an app. This base is the absence of one."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from gettext import NullTranslations
from typing import Any, TypeVar

from sqlalchemy import Connection

from notify.orm.adapter import Orm, Workspace
from notify.orm.sqlalchemy.models import SqlAlchemyOrm
from notify.orm.sqlalchemy.transactions import callers_writer
from notify.store.database import Store

T = TypeVar("T")
_NOTHING = nullcontext()


class Framework:
    def orm(self, store: Store, database: Any, session_factory: Any) -> Orm:
        return SqlAlchemyOrm(store, database, session_factory)

    def callers_writer(self, store: Store) -> Connection | None:
        """The connection on which this thread or task holds SQLite's write lock."""
        return callers_writer(store)

    def around(self, workspace: Workspace | None = None) -> AbstractContextManager[object]:
        """What a request would give the user's code. Entered for each step of a job, where that step runs."""
        return _NOTHING

    def catalog(self, locale: str) -> NullTranslations | None:
        """Its own translations."""
        return None

    def call(self, workspace: Workspace | None, function: Callable[..., T], *args: Any) -> T:
        with self.around(workspace):
            return function(*args)
