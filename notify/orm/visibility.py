"""Whether a row that a query does not find is gone, or may only be out of the connection's sight."""

from sqlalchemy import Connection, inspect, text

from notify.errors import StoreError

_POSTGRES = text(
    "SELECT pg_is_in_recovery(), relkind NOT IN ('r', 'p') OR row_security_active(oid) FROM pg_class "
    "WHERE oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table)))"
)


def shows_every_row(connection: Connection, table: str, schema: str | None) -> bool:
    """False for a view, or under row-level security. Raises on a replica, where the row may yet arrive."""
    if connection.dialect.name == "postgresql":
        is_replica, may_hide = connection.execute(_POSTGRES, {"table": table, "schema": schema}).first() or (
            False,
            True,
        )
    else:
        is_replica = connection.dialect.name != "sqlite" and connection.scalar(text("SELECT @@read_only"))
        may_hide = table in inspect(connection).get_view_names(schema)
    if is_replica:
        raise StoreError(f"A row of {table} is missing on a replica, which may lag. Point workers at the primary.")
    return not may_hide
