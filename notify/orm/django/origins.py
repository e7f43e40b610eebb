"""Where a model was read or written: through which alias, and under which search path."""

import weakref
from functools import cache
from typing import Any

from django.db import connections

from notify.orm.sqlalchemy.origins import SEARCH_PATH_QUERIES, may_move_path

Origin = tuple[str, tuple[str, ...] | None]
"""The path is None while it is the one that the alias connects with. Plain values, since models get pickled."""

_CURSOR_CLASS = {"postgresql": "cursor_factory", "mysql": "cursorclass"}
_trackers: "weakref.WeakKeyDictionary[Any, _Tracker]" = weakref.WeakKeyDictionary()


class _Tracker:
    """A tracker sees the statements of one of the driver's connections, and tells when its path may have changed."""

    def __init__(self, vendor: str) -> None:
        self.path: tuple[str, ...] | None = None
        self.is_stale = False
        self._has_transactions = vendor == "postgresql"  # nothing undoes MySQL's USE
        self._may_be_undone = False
        self._last_set: str | None = None

    def before(self, raw: Any, statement: str, parameters: object) -> None:
        if self._may_be_undone and (not raw.info.transaction_status or statement.startswith("ROLLBACK")):
            self.is_stale, self._last_set, self._may_be_undone = True, None, bool(raw.info.transaction_status)
        if statement == self._last_set:  # django-tenants repeats it before every query
            return
        sets_config = "set_config" in statement and "search_path" in str(parameters)
        if sets_config or may_move_path(statement):
            self.is_stale = True
            self._last_set = statement if statement.startswith(("SET", "USE")) and not parameters else None
            self._may_be_undone = self._has_transactions and (not raw.autocommit or bool(raw.info.transaction_status))


@cache
def _tracked(base: Any) -> type:
    def execute(self: Any, query: Any, *arguments: Any, **named: Any) -> Any:
        if self.connection is not None and (tracker := _trackers.get(self.connection)):
            tracker.before(self.connection, str(query), (*arguments, *named.values()) if arguments or named else None)
        return base.execute(self, query, *arguments, **named)

    return type(base.__name__, (base,), {"execute": execute, "__slots__": ()})


def _raw(connection: Any) -> Any:
    """The driver's connection, also from behind a pool's wrapper. None if its cursors cannot be followed."""
    raw = getattr(connection.connection, "driver_connection", connection.connection)
    return raw if getattr(raw, _CURSOR_CLASS.get(connection.vendor, ""), None) else None


def track(connection: Any) -> None:
    """The driver's own cursors are followed, since a backend may set the path on one, unseen by Django."""
    if (raw := _raw(connection)) is not None and raw not in _trackers:
        name = _CURSOR_CLASS[connection.vendor]
        setattr(raw, name, _tracked(getattr(raw, name)))
        _trackers[raw] = _Tracker(connection.vendor)


def search_path(connection: Any, cursor: Any) -> tuple[str, ...]:
    cursor.execute(SEARCH_PATH_QUERIES[connection.vendor])
    return tuple(row[0] for row in cursor.fetchall())


def last_used(alias: str) -> Origin:
    """Where this thread's last statement on that alias ran. The server is asked only after a change."""
    connection: Any = connections[alias]
    if (raw := _raw(connection)) is None:
        return alias, None
    if (tracker := _trackers.get(raw)) is None:  # it was opened before the apps were ready
        track(connection)
        tracker = _trackers[raw]
        tracker.is_stale = True
    if tracker.is_stale:
        # The driver's own cursor, so that logs and assertNumQueries see only the user's statements.
        with connection.wrap_database_errors, raw.cursor() as cursor:
            tracker.path, tracker.is_stale = search_path(connection, cursor), False
    return alias, tracker.path


def note(model: Any, origin: Origin) -> None:
    state = vars(model._state)
    if origin[1] is None:
        state.pop("notify_path", None)
    else:
        state["notify_path"] = origin[1]


def origin_of(model: Any) -> Origin | None:
    return None if model._state.adding else (model._state.db, getattr(model._state, "notify_path", None))
