"""Whether a row that a query does not find is gone, or may only be out of the connection's sight."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from sqlalchemy import Connection, inspect, text

from notify.errors import StoreError

Ask = Callable[[str, Mapping[str, Any]], Any]
"""It runs a statement that has `:name` parameters, and gives the first row or None."""

_POSTGRES = (
    "SELECT pg_is_in_recovery(), relkind NOT IN ('r', 'p') OR row_security_active(oid) FROM pg_class "
    "WHERE oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table)))"
)


def shows_every_row(connection: Connection, table: str, schema: str | None) -> bool:
    def ask(statement: str, values: Mapping[str, Any]) -> Any:
        return connection.execute(text(statement), values).first()

    return not may_hide_rows(
        connection.dialect.name, ask, lambda: inspect(connection).get_view_names(schema), table, schema
    )


def may_hide_rows(dialect: str, ask: Ask, views: Callable[[], Collection[str]], table: str, schema: str | None) -> bool:
    """True for a view, or under row-level security. Raises on a replica, where the row may yet arrive."""
    if dialect == "postgresql":
        is_replica, may_hide = ask(_POSTGRES, {"table": table, "schema": schema}) or (False, True)
    else:
        is_replica, may_hide = dialect != "sqlite" and ask("SELECT @@read_only", {})[0], table in views()
    if is_replica:
        raise StoreError(f"A row of {table} is missing on a replica, which may lag. Point workers at the primary.")
    return bool(may_hide)
