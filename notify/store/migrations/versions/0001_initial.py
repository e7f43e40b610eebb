"""The first schema."""

from typing import Any

from alembic.operations import Operations
from sqlalchemy import BigInteger, Column, Double, Integer, SmallInteger, inspect

from notify.store.column_types import LongText, Moment, key_text

revision = "0001"
down_revision = None


def upgrade(op: Operations) -> None:
    # MySQL commits each statement, so a run that was cut short has left some of these behind.
    def table(name: str, *columns: Column[Any]) -> None:
        op.create_table(name, *columns, if_not_exists=True, mysql_engine="InnoDB", mariadb_engine="InnoDB")

    def index(name: str, table: str, columns: list[str]) -> None:
        if not inspect(op.get_bind()).has_index(table, name):
            op.create_index(name, table, columns)

    table(
        "notify_jobs",
        Column("id", key_text(100), primary_key=True),
        Column("line", key_text(200), nullable=False),
        Column("due_at", Double, nullable=False),
        Column("leased_until", Double, nullable=False),
        Column("token", key_text(64)),
        Column("crashes", Integer, nullable=False),
        Column("leg", BigInteger, nullable=False),
        Column("envelope", LongText, nullable=False),
        Column("history", LongText),
    )
    index("notify_jobs_claim", "notify_jobs", ["leased_until", "line", "due_at"])
    table(
        "notify_tickets",
        Column("id", key_text(120), primary_key=True),
        Column("taker", key_text(16), nullable=False),
        Column("taken_at", Double, nullable=False),
    )
    table(
        "notify_failed_jobs",
        Column("id", key_text(100), primary_key=True),
        Column("queue", key_text(64), nullable=False),
        Column("lane", key_text(40), nullable=False),
        Column("connection", key_text(64), nullable=False),
        Column("ranking", SmallInteger, nullable=False),
        Column("name", key_text(255), nullable=False),
        Column("recipient", key_text(255)),
        Column("envelope", LongText, nullable=False),
        Column("history", LongText, nullable=False),
        Column("error", LongText, nullable=False),
        Column("cause", key_text(32), nullable=False),
        Column("traceback", LongText),
        Column("tags", LongText),
        Column("failed_at", Moment, nullable=False),
        Column("erase_at", Double),
    )
    index("notify_failed_jobs_time", "notify_failed_jobs", ["failed_at"])
    index("notify_failed_jobs_cause", "notify_failed_jobs", ["cause", "failed_at"])
    index("notify_failed_jobs_recipient", "notify_failed_jobs", ["recipient"])
    index("notify_failed_jobs_erase", "notify_failed_jobs", ["erase_at"])
    table(
        "notify_keys",
        Column("name", key_text(255), primary_key=True),
        Column("owner", key_text(170), nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    index("notify_keys_expiry", "notify_keys", ["expires_at"])
    table(
        "notify_workers",
        Column("id", key_text(32), primary_key=True),
        Column("host", key_text(255), nullable=False),
        Column("pid", Integer, nullable=False),
        Column("queues", LongText),
        Column("pool", key_text(64)),
        Column("connection", key_text(64)),
        Column("started_at", Moment, nullable=False),
        Column("alive_until", Double, nullable=False),
    )
    table(
        "notify_controls",
        Column("name", key_text(100), primary_key=True),
        Column("value", key_text(100), nullable=False),
    )
    table(
        "notify_rates",
        Column("name", key_text(255), primary_key=True),
        Column("state", LongText, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    index("notify_rates_expiry", "notify_rates", ["expires_at"])
    table(
        "notify_groups",
        Column("id", key_text(32), primary_key=True),
        Column("state", LongText, nullable=False),
        Column("callbacks", LongText),
        Column("is_batch", SmallInteger, nullable=False),
        Column("cancelled_at", Double),
        Column("finished_at", Double),
    )
    index("notify_groups_finished", "notify_groups", ["finished_at"])
    table(
        "notify_steps",
        Column("chain_id", key_text(32), primary_key=True),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("plan", LongText, nullable=False),
    )
    table(
        "notify_deliveries",
        Column("id", key_text(100), primary_key=True),
        Column("notification", key_text(255), nullable=False),
        Column("recipient", key_text(255)),
        Column("channel", key_text(40), nullable=False),
        Column("route", LongText),
        Column("address", key_text(255)),
        Column("state", key_text(16), nullable=False),
        Column("reason", LongText),
        Column("attempts", Integer, nullable=False),
        Column("errors", LongText),
        Column("provider_id", key_text(255)),
        Column("job_id", key_text(100)),
        Column("tags", LongText),
        Column("updated_at", Moment, nullable=False),
    )
    index("notify_deliveries_recipient", "notify_deliveries", ["recipient", "id"])
    index("notify_deliveries_address", "notify_deliveries", ["address", "id"])
    table(
        "notify_inbox",
        Column("recipient", key_text(255), primary_key=True),
        Column("id", key_text(40), primary_key=True),
        Column("type", key_text(255), nullable=False),
        Column("data", LongText, nullable=False),
        Column("created_at", Moment, nullable=False),
        Column("read_at", Moment),
        Column("unread", SmallInteger, nullable=False),
    )
    index("notify_inbox_page", "notify_inbox", ["recipient", "created_at", "id"])
    index("notify_inbox_unread", "notify_inbox", ["recipient", "unread", "created_at", "id"])
    table(
        "notify_forgotten",
        Column("digest", key_text(32), primary_key=True),
        Column("deleted_at", Double, nullable=False),
        Column("erased_at", Double, nullable=False),
        Column("recipient", key_text(255)),
    )
    index("notify_forgotten_unswept", "notify_forgotten", ["recipient"])
    table(
        "notify_ticks",
        Column("id", key_text(48), primary_key=True),
        Column("name", key_text(255), nullable=False),
        Column("due_at", Double, nullable=False),
        Column("owner", key_text(16), nullable=False),
        Column("host", key_text(255), nullable=False),
        Column("state", key_text(16), nullable=False),
        Column("reason", LongText),
        Column("started_at", Double, nullable=False),
        Column("alive_until", Double, nullable=False),
        Column("ended_at", Double),
    )
    index("notify_ticks_due", "notify_ticks", ["due_at"])
    table(
        "notify_preferences",
        Column("recipient", key_text(255), primary_key=True),
        Column("choices", LongText, nullable=False),
    )
    table(
        "notify_suppressions",
        Column("id", key_text(400), primary_key=True),
        Column("reason", LongText, nullable=False),
        Column("delivery_id", key_text(100)),
        Column("created_at", Moment, nullable=False),
    )
    index("notify_suppressions_time", "notify_suppressions", ["created_at"])
    table(
        "notify_digests",
        Column("id", key_text(32), primary_key=True),
        Column("recipient", key_text(255)),
        Column("job_id", key_text(100), nullable=False),
        Column("size", Integer, nullable=False),
        Column("weight", Integer, nullable=False),
        Column("due_at", Double, nullable=False),
    )
    index("notify_digests_recipient", "notify_digests", ["recipient"])
    table(
        "notify_digest_items",
        Column("id", key_text(200), primary_key=True),
        Column("recipient", key_text(255)),
        Column("envelope", LongText, nullable=False),
        Column("failed_job", key_text(100)),
        Column("orphaned_at", Double),
    )
    index("notify_digest_items_recipient", "notify_digest_items", ["recipient"])
    table(
        "notify_parts",
        Column("id", key_text(255), primary_key=True),
        Column("delivery_id", key_text(100)),
        Column("context", LongText),
        Column("state", key_text(16)),
        Column("reason", LongText),
        Column("is_dead", SmallInteger),
        Column("noted_at", Double, nullable=False),
        Column("erase_at", Double),
    )
    index("notify_parts_erase", "notify_parts", ["erase_at"])
    index("notify_parts_delivery", "notify_parts", ["delivery_id"])
    index("notify_parts_time", "notify_parts", ["noted_at"])
    table(
        "notify_feeds",
        Column("recipient", key_text(255), primary_key=True),
        Column("position", BigInteger, nullable=False),
    )
    table(
        "notify_broadcasts",
        Column("id", key_text(48), primary_key=True),
        Column("recipient", key_text(255), nullable=False),
        Column("body", LongText, nullable=False),
        Column("sent_at", Double, nullable=False),
    )
    index("notify_broadcasts_recipient", "notify_broadcasts", ["recipient"])
    index("notify_broadcasts_time", "notify_broadcasts", ["sent_at"])
    table(
        "notify_totals",
        Column("id", key_text(130), primary_key=True),
        Column("done", BigInteger, nullable=False),
        Column("retried", BigInteger, nullable=False),
        Column("failed", BigInteger, nullable=False),
        Column("skipped", BigInteger, nullable=False),
        Column("wait_seconds", Double, nullable=False),
        Column("run_seconds", Double, nullable=False),
    )
