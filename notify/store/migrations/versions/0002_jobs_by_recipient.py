"""Lets a recipient's waiting jobs be found, so that forgetting the recipient can erase them."""

import json
from contextlib import suppress

import sqlalchemy as sa
from alembic.operations import Operations

from notify.store.column_types import key_text

revision = "0002"
down_revision = "0001"


def upgrade(op: Operations) -> None:
    """Each step looks first: MySQL commits as it goes, and so may have been cut short."""
    connection = op.get_bind()
    if all(column["name"] != "recipient" for column in sa.inspect(connection).get_columns("notify_jobs")):
        op.add_column("notify_jobs", sa.Column("recipient", key_text(255)))
    _fill_recipients(connection)
    if not sa.inspect(connection).has_index("notify_jobs", "notify_jobs_recipient"):
        some = sa.text("recipient IS NOT NULL")
        op.create_index("notify_jobs_recipient", "notify_jobs", ["recipient"], postgresql_where=some, sqlite_where=some)


def _fill_recipients(connection: sa.Connection) -> None:
    jobs, after = sa.table("notify_jobs", sa.column("id"), sa.column("envelope"), sa.column("recipient")), ""
    page = sa.select(jobs.c.id, jobs.c.envelope).where(jobs.c.id > sa.bindparam("after")).order_by(jobs.c.id).limit(500)
    while rows := connection.execute(page, {"after": after}).all():
        found, after = [], rows[-1].id
        for id, envelope in rows:
            with suppress(ValueError, LookupError, TypeError):  # a plain job, or a damaged one
                found.append({"job": id, "recipient": json.loads(envelope)["recipient"]})
        if found:
            connection.execute(sa.update(jobs).where(jobs.c.id == sa.bindparam("job")), found)
