"""What a web framework adds to an app. This base is the absence of one."""

from contextlib import AbstractContextManager, nullcontext
from gettext import NullTranslations
from typing import Any

from sqlalchemy import Connection

from notify.orm.adapter import Host, Orm, Workspace
from notify.orm.sqlalchemy.models import SqlAlchemyOrm
from notify.orm.sqlalchemy.transactions import callers_writer
from notify.store.database import Store

NOTHING = nullcontext()


class Framework:
    def orm(self, store: Store, database: Any, session_factory: Any, host: Host) -> Orm:
        return SqlAlchemyOrm(store, database, session_factory, host)

    def callers_writer(self, store: Store) -> Connection | None:
        """The connection on which this thread or task holds SQLite's write lock."""
        return callers_writer(store)

    def around(
        self, workspace: Workspace | None = None, tenant: AbstractContextManager[object] = NOTHING
    ) -> AbstractContextManager[object]:
        """What a request would give the user's code, with `tenant` entered inside. For each step of a job."""
        return tenant

    def catalog(self, locale: str) -> NullTranslations | None:
        """Its own translations."""
        return None
