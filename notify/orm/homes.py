"""A model's home is where a worker would look for its key, and its origin is where it was read or written.

Each adapter compares the two, and asks here whether a row that is missing at home may only be hidden.
"""

import re
import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import Connection, inspect, text

from notify.errors import NotifyError, PayloadError, StoreError
from notify.tenancy import TenantId

if TYPE_CHECKING:
    from notify.jobs.runtime import Runtime

_MOST_REMEMBERED = 50_000
_ASK_AGAIN_AFTER = 60.0


_MOVING = re.compile(
    r"search_path|\bSET\b[^;=]*\b(?:SCHEMA|ROLE|AUTHORIZATION)\b|^\s*(?:USE|RESET|DISCARD)\b", re.IGNORECASE
)
SEARCH_PATH_QUERIES = {
    "postgresql": "SELECT unnest(current_schemas(false))::text",
    **dict.fromkeys(("mysql", "mariadb"), "SELECT database()"),
}
Ask = Callable[[str, Mapping[str, Any]], Any]
"""The function runs a statement that has `:name` parameters, and gives the first row or None."""

_POSTGRES = (
    "SELECT pg_is_in_recovery(), relkind NOT IN ('r', 'p') OR row_security_active(oid) FROM pg_class "
    "WHERE oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table)))"
)


class Place(NamedTuple):
    """A place says how a model's origin differs from its home, which is where a worker would look for its key."""

    problem: str | None = None
    """The problem is why a worker would not load this very row, or the rows that it refers to."""
    scope: str = ""
    """The scope keeps the model's key apart from that of the row with the same key at home."""
    is_in_another_database: bool = False
    failure: str | None = None
    """The failure is why the home could not be asked."""

    def check(self, name: str, advice: str) -> None:
        """The check raises unless a worker would load the model of the class `name`."""
        if self.failure:
            raise StoreError(self.failure)
        if self.problem:
            raise PayloadError(f"This {name} {self.problem}. {advice}")


HOME = Place()


class Places:
    """The places of models are cached by origin, class and tenant."""

    def __init__(self, app: "Runtime", describe: Callable[[Exception], str] = repr) -> None:
        self._app = app
        self._describe = describe
        self._known: dict[tuple[Hashable, type, object], tuple[Place, float]] = {}

    def find(
        self, origin: Hashable, cls: type, compare: Callable[[TenantId | None], Place], *, is_usual: bool
    ) -> Place:
        """`compare` is called as a worker would call it. If it fails, only a usual origin keeps its plain keys."""
        if self._app.is_offline():
            return HOME
        tenant = self._app.tenants.current()
        place, found_at = self._known.get((origin, cls, tenant), (None, 0.0))
        if place is not HOME and (place is None or time.monotonic() - found_at > _ASK_AGAIN_AFTER):
            try:
                place = self._app.as_worker(lambda: compare(tenant), tenant)
            except NotifyError:
                raise
            except Exception as error:
                cause = self._describe(error)
                failure = f"A worker could not look for this {cls.__name__}: {cause}"
                if not is_usual or tenant is not None:
                    raise StoreError(failure) from None
                return place or Place(failure=failure)
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            self._known[origin, cls, tenant] = place, time.monotonic()
        return place


def in_another_schema(table: str, schema: str | None, home: str | None, *, is_own_table: bool) -> Place:
    problem = f"reads {table} in the schema {schema!r}, but a worker would in {home!r}"
    return Place(problem, f"{schema}." * is_own_table)


def in_another_database(name: str, *, has_same_table: bool) -> Place:
    """`has_same_table` says whether the home has a table of the same name."""
    return Place(f"is from the database {name!r}, which a worker would not look in", f"{name}." * has_same_table, True)


def identity_query(dialect: str) -> str:
    """The query gives the cluster and the database's name. A MySQL replica cannot name its cluster."""
    if dialect == "postgresql":
        return "SELECT system_identifier, current_database() FROM pg_control_system()"
    return "SELECT IF(@@read_only, NULL, CONCAT(@@hostname, ':', @@port)), database()"


def is_same_database(origin: Sequence[Any], home: Sequence[Any]) -> bool:
    """Two answers to `identity_query` are compared."""
    return origin[0] in (None, home[0]) and bool(origin[1] == home[1])


def may_move_path(statement: str) -> bool:
    return not statement.startswith(("INSERT", "UPDATE", "DELETE")) and _search(statement[:300])


@lru_cache(maxsize=512)
def _search(start: str) -> bool:
    return _MOVING.search(start) is not None


def shows_every_row(connection: Connection, table: str, schema: str | None) -> bool:
    def ask(statement: str, values: Mapping[str, Any]) -> Any:
        return connection.execute(text(statement), values).first()

    return not may_hide_rows(
        connection.dialect.name, ask, lambda: inspect(connection).get_view_names(schema), table, schema
    )


def may_hide_rows(dialect: str, ask: Ask, views: Callable[[], Collection[str]], table: str, schema: str | None) -> bool:
    """A view or row-level security may hide rows. On a replica this raises, since the row may yet arrive."""
    if dialect == "postgresql":
        is_replica, may_hide = ask(_POSTGRES, {"table": table, "schema": schema}) or (False, True)
    else:
        is_replica, may_hide = dialect != "sqlite" and ask("SELECT @@read_only", {})[0], table in views()
    if is_replica:
        raise StoreError(f"A row of {table} is missing on a replica, which may lag. Point workers at the primary.")
    return bool(may_hide)
