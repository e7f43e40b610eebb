"""A tenant's name says how its rows are kept apart, as in `schema-b`, so that one worker serves every layout."""

from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from django.db import connection, connections, transaction

org = ContextVar("org", default=None)


def current():
    return connection.tenant or org.get()


def execute(statement, on=connection):
    with on.cursor() as cursor:
        cursor.execute(statement)


@contextmanager
def enter(tenant):
    layout, name = tenant.split("-")
    schema = "public" if name == "a" else name
    with ExitStack() as stack:
        if layout == "backend":  # no context variable knows of it
            stack.callback(vars(connections["default"]).update, tenant=connection.tenant, schema=connection.schema)
            connection.tenant, connection.schema = tenant, schema
        else:
            stack.callback(org.reset, org.set(tenant))
        if layout == "rls":
            execute(f"SET ROLE {connection.settings_dict['NAME']}; SET app.org = '{name}'")
            stack.callback(execute, "RESET ROLE")
        elif layout == "schema":
            execute(f"SET search_path TO {schema}")
            stack.callback(execute, "RESET search_path")
        elif layout == "local":
            stack.enter_context(transaction.atomic())
            execute(f"SET LOCAL search_path TO {schema}")
        yield


class Router:
    def db_for_write(self, model, **hints):
        return "b" if org.get() == "database-b" else "default"

    db_for_read = db_for_write
