"""Waiting jobs can be found by their recipient and may share blobs, and rows' tombstones join those of recipients.

The log names a delivery's provider, a suppression has a scope, and a part keeps a report for each address.
"""

import hashlib
import json
import time
from contextlib import suppress

import sqlalchemy as sa
from alembic.operations import Operations

from notify.store.column_types import LongText, Moment, key_text

revision = "0002"
down_revision = "0001"

# Release 0.1 keeps a row's tombstone as the key `deleted:<digest>`, and only in SQLite. Its processes may run on after
# this migration, and a deletion that either release missed would hand a job another's row. So each sees the other's.
_TRIGGERS = {
    "notify_keys": """WHEN NEW.name GLOB 'deleted:*' BEGIN
        INSERT INTO notify_forgotten (digest, deleted_at, erased_at, expires_at)
        VALUES (substr(NEW.name, 9), CAST(NEW.owner AS REAL), 0, NEW.expires_at)
        ON CONFLICT (digest) DO UPDATE SET deleted_at = excluded.deleted_at, expires_at = excluded.expires_at
        WHERE excluded.expires_at > expires_at; END""",
    "notify_forgotten": """WHEN NEW.expires_at IS NOT NULL BEGIN
        INSERT INTO notify_keys VALUES ('deleted:' || NEW.digest, printf('%!.17g', NEW.deleted_at), NEW.expires_at)
        ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
        WHERE excluded.expires_at > expires_at; END""",
}


def upgrade(op: Operations) -> None:
    """Each step looks first: MySQL commits as it goes, and so may have been cut short."""
    connection = op.get_bind()
    if all(column["name"] != "recipient" for column in sa.inspect(connection).get_columns("notify_jobs")):
        op.add_column("notify_jobs", sa.Column("recipient", key_text(255)))
    _fill_recipients(connection)
    if connection.dialect.name == "postgresql":
        op.drop_index("notify_jobs_claim", "notify_jobs")
        op.create_index("notify_jobs_claim", "notify_jobs", ["leased_until", "line", "due_at", "id"])
    if not sa.inspect(connection).has_index("notify_jobs", "notify_jobs_recipient"):
        some = sa.text("recipient IS NOT NULL")
        op.create_index("notify_jobs_recipient", "notify_jobs", ["recipient"], postgresql_where=some, sqlite_where=some)
    if all(column["name"] != "expires_at" for column in sa.inspect(connection).get_columns("notify_forgotten")):
        op.add_column("notify_forgotten", sa.Column("expires_at", sa.Double))
    if not sa.inspect(connection).has_index("notify_forgotten", "notify_forgotten_expiry"):
        op.create_index("notify_forgotten_expiry", "notify_forgotten", ["expires_at"])
    if connection.dialect.name == "sqlite":
        _merge_tombstones(connection)
    _add_blobs(op, connection)
    _add_subscriptions_and_cancellations(op, connection)
    if all(column["name"] != "recipient" for column in sa.inspect(connection).get_columns("notify_rates")):
        op.add_column("notify_rates", sa.Column("recipient", key_text(255)))
    if not sa.inspect(connection).has_index("notify_rates", "notify_rates_recipient"):
        op.create_index("notify_rates_recipient", "notify_rates", ["recipient"])
    _add_provider_events(op, connection)
    _add_tenants(op, connection)
    _add_inbox_states(op, connection)
    _add_devices(op, connection)
    _add_results(op, connection)
    _add_providers(op, connection)
    _add_addresses(op, connection)
    if op.get_context().opts.get("found") == down_revision:
        _note_use_of_any_table(connection)


def _add_blobs(op: Operations, connection: sa.Connection) -> None:
    if not sa.inspect(connection).has_table("notify_blobs"):
        op.create_table(
            "notify_blobs",
            sa.Column("id", key_text(120), primary_key=True),
            sa.Column("check_at", sa.Double, nullable=False),
            sa.Column("data", LongText, nullable=False),
        )
    if not sa.inspect(connection).has_index("notify_blobs", "notify_blobs_check"):
        op.create_index("notify_blobs_check", "notify_blobs", ["check_at"])
    items, index = "notify_digest_items", "notify_digest_items_blobs"
    if all(column["name"] != "blob_owner" for column in sa.inspect(connection).get_columns(items)):
        op.add_column(items, sa.Column("blob_owner", key_text(100)))
    if not sa.inspect(connection).has_index(items, index):
        some = sa.text("blob_owner IS NOT NULL")
        op.create_index(index, items, ["blob_owner"], postgresql_where=some, sqlite_where=some)


def _add_provider_events(op: Operations, connection: sa.Connection) -> None:
    for table, new in (
        ("notify_deliveries", sa.Column("provider", key_text(64))),
        ("notify_suppressions", sa.Column("address_id", key_text(400))),
        ("notify_suppressions", sa.Column("tenant", key_text(100))),
        ("notify_parts", sa.Column("reports", LongText)),
    ):
        if all(column["name"] != new.name for column in sa.inspect(connection).get_columns(table)):
            op.add_column(table, new)
    if not sa.inspect(connection).has_index("notify_suppressions", "notify_suppressions_address"):
        op.create_index("notify_suppressions_address", "notify_suppressions", ["address_id"])


def _add_tenants(op: Operations, connection: sa.Connection) -> None:
    some = sa.text("tenant IS NOT NULL")
    for table, indexed in (
        ("notify_deliveries", ["tenant", "id"]),
        ("notify_failed_jobs", ["tenant", "failed_at"]),
        ("notify_inbox", ["tenant"]),
        ("notify_broadcasts", None),
    ):
        if all(column["name"] != "tenant" for column in sa.inspect(connection).get_columns(table)):
            op.add_column(table, sa.Column("tenant", key_text(100)))
        if indexed and not sa.inspect(connection).has_index(table, f"{table}_tenant"):
            op.create_index(f"{table}_tenant", table, indexed, postgresql_where=some, sqlite_where=some)


def _add_inbox_states(op: Operations, connection: sa.Connection) -> None:
    for new in (sa.Column("category", key_text(100)), sa.Column("seen_at", Moment), sa.Column("archived_at", Moment)):
        if all(column["name"] != new.name for column in sa.inspect(connection).get_columns("notify_inbox")):
            op.add_column("notify_inbox", new)
    found = {index["name"]: index["column_names"] for index in sa.inspect(connection).get_indexes("notify_inbox")}
    for name, columns in (
        ("notify_inbox_unread", ["recipient", "unread", "created_at", "id", "seen_at"]),
        ("notify_inbox_time", ["created_at"]),
        ("notify_inbox_page", None),
    ):
        if name in found and found[name] != columns:
            op.drop_index(name, "notify_inbox")
        if columns and found.get(name) != columns:
            where = sa.text("id <> ''") if name == "notify_inbox_time" else None
            op.create_index(name, "notify_inbox", columns, postgresql_where=where)


def _add_devices(op: Operations, connection: sa.Connection) -> None:
    if not sa.inspect(connection).has_table("notify_devices"):
        op.create_table(
            "notify_devices",
            sa.Column("id", key_text(32), primary_key=True),
            sa.Column("recipient", key_text(255), nullable=False),
            sa.Column("platform", key_text(16), nullable=False),
            sa.Column("token", LongText, nullable=False),
            sa.Column("p256dh", key_text(100), nullable=False),
            sa.Column("auth", key_text(32), nullable=False),
            sa.Column("registered_at", sa.Double, nullable=False),
        )
    if not sa.inspect(connection).has_index("notify_devices", "notify_devices_recipient"):
        op.create_index("notify_devices_recipient", "notify_devices", ["recipient"])


def _add_results(op: Operations, connection: sa.Connection) -> None:
    if not sa.inspect(connection).has_table("notify_results"):
        op.create_table(
            "notify_results",
            sa.Column("id", key_text(100), primary_key=True),
            sa.Column("tenant", key_text(100)),
            sa.Column("envelope", LongText, nullable=False),
            sa.Column("attempts", LongText, nullable=False),
            sa.Column("finished_at", sa.Double),
        )
    for name, column, some in (("tenant", "tenant", sa.text("tenant IS NOT NULL")), ("finished", "finished_at", None)):
        if not sa.inspect(connection).has_index("notify_results", index := f"notify_results_{name}"):
            op.create_index(index, "notify_results", [column], postgresql_where=some, sqlite_where=some)


def _add_providers(op: Operations, connection: sa.Connection) -> None:
    if not sa.inspect(connection).has_table("notify_providers"):
        op.create_table(
            "notify_providers",
            sa.Column("id", key_text(32), primary_key=True),
            sa.Column("tenant", key_text(100)),
            sa.Column("state", LongText, nullable=False),
            sa.Column("updated_at", sa.Double, nullable=False),
        )
    if not sa.inspect(connection).has_table("notify_provider_totals"):
        counts = ("accepted", "refused", "delivered", "bounced", "complained")
        op.create_table(
            "notify_provider_totals",
            sa.Column("id", key_text(130), primary_key=True),
            *(sa.Column(name, sa.BigInteger, nullable=False) for name in counts),
        )


def _add_addresses(op: Operations, connection: sa.Connection) -> None:
    if not sa.inspect(connection).has_table("notify_addresses"):
        op.create_table(
            "notify_addresses",
            sa.Column("addressee", key_text(48), primary_key=True),
            sa.Column("delivery_id", key_text(100), primary_key=True),
            sa.Column("address", key_text(255)),
            sa.Column("tenant", key_text(100)),
        )
    if not sa.inspect(connection).has_index("notify_addresses", "notify_addresses_delivery"):
        _fill_addresses(connection)
        op.create_index("notify_addresses_delivery", "notify_addresses", ["delivery_id"])


def _fill_addresses(connection: sa.Connection) -> None:
    """Release 0.1 logs each To of a mail in its route, and no copies."""
    log, after = sa.table("notify_deliveries", *map(sa.column, ("id", "channel", "route", "address"))).c, ""
    addresses = sa.table("notify_addresses", *map(sa.column, ("addressee", "delivery_id", "address")))
    several = sa.select(log.id, log.route, log.address).where(log.channel == "mail", log.route.like("%, %"))
    connection.execute(sa.delete(addresses))
    while rows := connection.execute(several.where(log.id > after).order_by(log.id).limit(500)).all():
        found, after = [], rows[-1].id
        for id, route, first in rows:
            for address in set(route.lower().split(", ")) - {first}:
                digest = hashlib.sha256(ascii(([("mail", address)],)).encode()).hexdigest()[:32]
                found.append({"addressee": f"recipient:{digest}", "delivery_id": id, "address": address[:255]})
        if found:
            connection.execute(sa.insert(addresses), found)


def _add_subscriptions_and_cancellations(op: Operations, connection: sa.Connection) -> None:
    if not sa.inspect(connection).has_table("notify_subscriptions"):
        op.create_table(
            "notify_subscriptions",
            sa.Column("tenant", key_text(100), primary_key=True),
            sa.Column("topic", key_text(255), primary_key=True),
            sa.Column("recipient", key_text(255), primary_key=True),
            sa.Column("ended_at", sa.Double, primary_key=True),
            sa.Column("started_at", sa.Double, nullable=False),
            sa.Column("saved_at", sa.Double, nullable=False),
            sa.Column("payload", LongText, nullable=False),
        )
    if not sa.inspect(connection).has_table("notify_cancellations"):
        op.create_table(
            "notify_cancellations",
            sa.Column("id", key_text(26), primary_key=True),
            sa.Column("subject", key_text(32), nullable=False),
            sa.Column("tenant", key_text(100)),
            sa.Column("cancelled_at", sa.Double, nullable=False),
            sa.Column("check_at", sa.Double, nullable=False),
            sa.Column("clear_since", sa.Double),
        )
    for table, name, columns, some in (
        ("notify_subscriptions", "recipient", ["recipient"], None),
        ("notify_subscriptions", "ended", ["ended_at"], sa.text("ended_at > 0")),
        ("notify_cancellations", "subject", ["subject", "cancelled_at"], None),
        ("notify_cancellations", "check", ["check_at"], None),
    ):
        if not sa.inspect(connection).has_index(table, f"{table}_{name}"):
            op.create_index(f"{table}_{name}", table, columns, postgresql_where=some, sqlite_where=some)


def _note_use_of_any_table(connection: sa.Connection) -> None:
    """Release 0.1 does not note which tables its jobs name, and its processes may queue more for 30 days."""
    keys, now = sa.table("notify_keys", sa.column("name"), sa.column("owner"), sa.column("expires_at")), time.time()
    last_id = f"{round((now + 30 * 86400) * 1e6):014x}"
    connection.execute(sa.delete(keys).where(keys.c.name == "in_jobs:any"))
    connection.execute(sa.insert(keys).values(name="in_jobs:any", owner=last_id, expires_at=now + 2 * 365 * 86400))


def _merge_tombstones(connection: sa.Connection) -> None:
    old = connection.exec_driver_sql("SELECT name, owner, expires_at FROM notify_keys WHERE name GLOB 'deleted:*'")
    insert = "REPLACE INTO notify_forgotten (digest, deleted_at, erased_at, expires_at) VALUES (?, ?, 0, ?)"
    for rows in old.partitions(500):
        connection.exec_driver_sql(insert, [(name.removeprefix("deleted:"), float(at), end) for name, at, end in rows])
    for table, body in _TRIGGERS.items():
        for change in ("insert", "update"):
            name = f"{table}_share_{change}"
            connection.exec_driver_sql(f"CREATE TRIGGER IF NOT EXISTS {name} AFTER {change} ON {table} {body}")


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
