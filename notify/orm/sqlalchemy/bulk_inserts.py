"""Bulk, Core and raw inserts make no models, yet SQLite may give their rows the ids of deleted ones.

It numbers rows upwards from the highest id, so the new ones are those above what was the highest before.
"""

import re
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Integer, Table, event
from sqlalchemy.orm import Mapper
from sqlalchemy.orm.attributes import instance_state

from notify.orm.sqlalchemy import compat, connection_hooks, model_hooks, session_hooks
from notify.orm.sqlalchemy.connection_hooks import Effect
from notify.orm.sqlalchemy.homes import TRACKER
from notify.orm.sqlalchemy.outer_transaction import outer_of
from notify.orm.sqlalchemy.session_hooks import SessionState
from notify.orm.sqlalchemy.transactions import JoinedConnection

_NAME = r"""(?:\w+|"[^"]+"|`[^`]+`|\[[^]]+\])"""
_INSERT = re.compile(
    rf"\b(?:INSERT(?:\s+OR\s+\w+)?|REPLACE)\s+INTO\s+((?:{_NAME}\.)?({_NAME}))\s*"
    r"(?:\(([^()]*)\)|DEFAULT\s+VALUES|VALUES\s*\(\s*NULL\b)",
    re.IGNORECASE,
)
_QUOTES = '"`[] \t\r\n'
_HEAD = 4000
_MODELS_AT_ONCE = 5000


@lru_cache(maxsize=256)
def _target(head: str) -> tuple[str, list[Mapper[Any]]]:
    """The result has an insert's table as it is written, and the mappers whose key it leaves to SQLite.

    A key that the statement gives is the user's choice, as when a backup is restored, and names the same row.
    """
    found = _INSERT.search(head) if Effect.WRITES in connection_hooks.effect_of(head) else None
    if found is None:
        return "", []
    name, *given = (each.strip(_QUOTES).lower() for each in (found[2], *(found[3] or "").split(",")))
    return found[1], [mapper for mapper in compat.all_mappers() if _rowid_of(mapper, name) not in (None, *given)]


event.listen(Mapper, "after_mapper_constructed", lambda *_: _target.cache_clear())


def _rowid_of(mapper: Mapper[Any], name: str) -> str | None:
    table, (key, *others) = mapper.local_table, mapper.primary_key
    if not isinstance(table, Table) or table.name.lower() != name or table.kwargs.get("sqlite_autoincrement"):
        return None
    return key.name.lower() if isinstance(key.type, Integer) and not (others or mapper.inherits) else None


def _before_insert(connection: Connection, statement: str, context: Any) -> None:
    table, mappers = _target(statement[:_HEAD])
    if not mappers or compat.has_after_statement(context):
        return
    state = next((each for each in connection_hooks.observers_of(connection) if isinstance(each, SessionState)), None)
    session = state.session if state and state.open else None
    if session and model_hooks.is_flushing_into(session, mappers):
        return
    listeners = [
        (next(each for each in mapper.self_and_descendants if issubclass(each.class_, base)), listener)
        for mapper in mappers
        for base, listener in model_hooks.listeners_of(mapper, connection)
    ]
    if not listeners or connection_hooks.autocommits(connection):
        return
    key = connection.dialect.identifier_preparer.quote(mappers[0].primary_key[0].name)
    cursor = connection.connection.cursor()
    try:
        # The write lock comes first, or another writer's new row would pass for one of these.
        cursor.execute(f"DELETE FROM {table} WHERE 0")
        cursor.execute(f"SELECT coalesce(max({key}), 0) FROM {table}")
    except connection.dialect.loaded_dbapi.Error as error:
        if "locked" in str(error):
            raise
        return  # the insert itself will say what is wrong
    new_ids = f"SELECT {key} FROM {table} WHERE {key} > {cursor.fetchall()[0][0]:d}"
    if TRACKER not in vars(connection):
        outer_of(connection)
        vars(connection)[TRACKER].before(connection, statement, (), context.execution_options)

    def report() -> None:
        transaction = model_hooks.deleting_transaction(session, connection) if session else JoinedConnection(connection)
        cursor.execute(new_ids)
        while ids := [row[0] for row in cursor.fetchmany(_MODELS_AT_ONCE)]:
            for mapper, listener in listeners:
                listener.inserted([_model(mapper, id, connection) for id in ids], transaction)

    compat.after_statement(context, report)


def _model(mapper: Mapper[Any], id: int, connection: Connection) -> Any:
    model = compat.with_key_only(mapper, id)
    session_hooks.note_origin(mapper, connection, instance_state(model))
    return model


connection_hooks.before_sqlite_insert.append(_before_insert)
