"""A model's home is where a worker would look for its key. Each adapter compares it with where the model came from."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from notify.errors import NotifyError, StoreError
from notify.orm.base import HOME, Place
from notify.tenancy import TenantId

if TYPE_CHECKING:
    from notify.jobs.runtime import Runtime

_MOST_REMEMBERED = 50_000
_ASK_AGAIN_AFTER = 60.0


class Places:
    """The places of models, remembered by origin, class and tenant."""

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


def in_another_database(name: str, *, has_twin: bool) -> Place:
    """`has_twin` says whether the home has a table of the same name."""
    return Place(f"is from the database {name!r}, which a worker would not look in", f"{name}." * has_twin, True)


def identity_query(dialect: str) -> str:
    """The query gives the cluster and the database's name. A MySQL replica cannot name its cluster."""
    if dialect == "postgresql":
        return "SELECT system_identifier, current_database() FROM pg_control_system()"
    return "SELECT IF(@@read_only, NULL, CONCAT(@@hostname, ':', @@port)), database()"


def is_same_database(origin: Sequence[Any], home: Sequence[Any]) -> bool:
    """Two answers to `identity_query` are compared."""
    return origin[0] in (None, home[0]) and bool(origin[1] == home[1])
