"""The tables as they are today. A change here needs a migration; a test compares the two."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, SmallInteger, Table, text

from notify.store.column_types import LongText, Moment, key_text

metadata = MetaData()
_HAS_RECIPIENT = text("recipient IS NOT NULL")
_HAS_ENDED = text("ended_at > 0")
_HAS_TENANT = text("tenant IS NOT NULL")
_HAS_BLOBS = text("blob_owner IS NOT NULL")

jobs = Table(
    "notify_jobs",
    metadata,
    Column("id", key_text(100), primary_key=True),
    Column("line", key_text(200), nullable=False),
    Column("due_at", Double, nullable=False),
    # 0 while the job waits, so that one index serves both claiming and finding lapsed leases.
    Column("leased_until", Double, nullable=False),
    Column("token", key_text(64)),
    Column("crashes", Integer, nullable=False),
    Column("leg", BigInteger, nullable=False),
    Column("envelope", LongText, nullable=False),
    Column("history", LongText),
    Column("recipient", key_text(255)),
    Index("notify_jobs_claim", "leased_until", "line", "due_at").ddl_if(("sqlite", "mysql", "mariadb")),  # type: ignore[arg-type]
    # With the id, a claim can start behind finished jobs that share a due time and cannot be vacuumed yet.
    Index("notify_jobs_claim", "leased_until", "line", "due_at", "id").ddl_if("postgresql"),
    Index("notify_jobs_recipient", "recipient", postgresql_where=_HAS_RECIPIENT, sqlite_where=_HAS_RECIPIENT),
)

blobs = Table(
    "notify_blobs",
    metadata,
    Column("id", key_text(120), primary_key=True),
    # When pruning next looks whether a job still names it.
    Column("check_at", Double, nullable=False),
    Column("data", LongText, nullable=False),
    Index("notify_blobs_check", "check_at"),
)

tickets = Table(
    "notify_tickets",
    metadata,
    Column("id", key_text(120), primary_key=True),
    Column("taker", key_text(16), nullable=False),
    Column("taken_at", Double, nullable=False),
)

failed_jobs = Table(
    "notify_failed_jobs",
    metadata,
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
    Column("tenant", key_text(100)),
    Index("notify_failed_jobs_tenant", "tenant", "failed_at", postgresql_where=_HAS_TENANT, sqlite_where=_HAS_TENANT),
    Index("notify_failed_jobs_time", "failed_at"),
    Index("notify_failed_jobs_cause", "cause", "failed_at"),
    Index("notify_failed_jobs_recipient", "recipient"),
    Index("notify_failed_jobs_erase", "erase_at"),
)

results = Table(
    "notify_results",
    metadata,
    # The job's id.
    Column("id", key_text(100), primary_key=True),
    Column("tenant", key_text(100)),
    Column("envelope", LongText, nullable=False),
    Column("attempts", LongText, nullable=False),
    Column("finished_at", Double),
    Index("notify_results_tenant", "tenant", postgresql_where=_HAS_TENANT, sqlite_where=_HAS_TENANT),
    Index("notify_results_finished", "finished_at"),
)

keys = Table(
    "notify_keys",
    metadata,
    Column("name", key_text(255), primary_key=True),
    Column("owner", key_text(170), nullable=False),
    Column("expires_at", Double, nullable=False),
    Index("notify_keys_expiry", "expires_at"),
)

workers = Table(
    "notify_workers",
    metadata,
    Column("id", key_text(32), primary_key=True),
    Column("host", key_text(255), nullable=False),
    Column("pid", Integer, nullable=False),
    Column("queues", LongText),
    Column("pool", key_text(64)),
    Column("connection", key_text(64)),
    Column("started_at", Moment, nullable=False),
    Column("alive_until", Double, nullable=False),
)

controls = Table(
    "notify_controls",
    metadata,
    Column("name", key_text(100), primary_key=True),
    Column("value", key_text(100), nullable=False),
)

rates = Table(
    "notify_rates",
    metadata,
    Column("name", key_text(255), primary_key=True),
    Column("state", LongText, nullable=False),
    Column("expires_at", Double, nullable=False),
    # Set for the window of a cap.
    Column("recipient", key_text(255)),
    Index("notify_rates_expiry", "expires_at"),
    Index("notify_rates_recipient", "recipient"),
)

groups = Table(
    "notify_groups",
    metadata,
    Column("id", key_text(32), primary_key=True),
    Column("state", LongText, nullable=False),
    # Apart from `state`, which every ending rewrites.
    Column("callbacks", LongText),
    Column("is_batch", SmallInteger, nullable=False),
    Column("cancelled_at", Double),
    Column("finished_at", Double),
    Index("notify_groups_finished", "finished_at"),
)

steps = Table(
    "notify_steps",
    metadata,
    Column("chain_id", key_text(32), primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("plan", LongText, nullable=False),
)

deliveries = Table(
    "notify_deliveries",
    metadata,
    # The job's id, which starts with the notification's, which starts with the time of the send.
    Column("id", key_text(100), primary_key=True),
    Column("notification", key_text(255), nullable=False),
    Column("recipient", key_text(255)),
    Column("channel", key_text(40), nullable=False),
    Column("route", LongText),
    # The route's first address in lower case, to search by.
    Column("address", key_text(255)),
    Column("state", key_text(16), nullable=False),
    Column("reason", LongText),
    Column("attempts", Integer, nullable=False),
    Column("errors", LongText),
    Column("provider_id", key_text(255)),
    Column("job_id", key_text(100)),
    Column("tags", LongText),
    Column("updated_at", Moment, nullable=False),
    Column("provider", key_text(64)),
    Column("tenant", key_text(100)),
    Index("notify_deliveries_tenant", "tenant", "id", postgresql_where=_HAS_TENANT, sqlite_where=_HAS_TENANT),
    Index("notify_deliveries_recipient", "recipient", "id"),
    Index("notify_deliveries_address", "address", "id"),
)

# A delivery has rows here only for the addresses that neither its recipient's key nor its row in the log gives.
addresses = Table(
    "notify_addresses",
    metadata,
    # The key of a `Recipient` that has only this address, without a tenant.
    Column("addressee", key_text(48), primary_key=True),
    Column("delivery_id", key_text(100), primary_key=True),
    # Set once the message is rendered, unless it is encrypted.
    Column("address", key_text(255)),
    Column("tenant", key_text(100)),
    Index("notify_addresses_delivery", "delivery_id"),
)

FOR_PRUNING = text("id <> ''")
"""Every item passes this, and only pruning asks it. Or PostgreSQL would page a large inbox by the index of times."""

inbox = Table(
    "notify_inbox",
    metadata,
    Column("recipient", key_text(255), primary_key=True),
    Column("id", key_text(40), primary_key=True),
    Column("type", key_text(255), nullable=False),
    Column("data", LongText, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("read_at", Moment),
    # 0 is read, 1 unread and 2 archived. PostgreSQL cannot take an index's order from behind `read_at IS NULL`.
    Column("unread", SmallInteger, nullable=False),
    Column("tenant", key_text(100)),
    Column("category", key_text(100)),
    Column("seen_at", Moment),
    Column("archived_at", Moment),
    Index("notify_inbox_tenant", "tenant", postgresql_where=_HAS_TENANT, sqlite_where=_HAS_TENANT),
    Index("notify_inbox_time", "created_at", postgresql_where=FOR_PRUNING),
    Index("notify_inbox_unread", "recipient", "unread", "created_at", "id", "seen_at"),
)

forgotten = Table(
    "notify_forgotten",
    metadata,
    Column("digest", key_text(32), primary_key=True),
    Column("deleted_at", Double, nullable=False),
    Column("erased_at", Double, nullable=False),
    # Kept only until a second pass has erased what a worker wrote at the same moment.
    Column("recipient", key_text(255)),
    # Set for a row's tombstone, and not for a recipient's. On SQLite, triggers share those with processes of 0.1.
    Column("expires_at", Double),
    Index("notify_forgotten_unswept", "recipient"),
    Index("notify_forgotten_expiry", "expires_at"),
)

ticks = Table(
    "notify_ticks",
    metadata,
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
    Index("notify_ticks_due", "due_at"),
)

preferences = Table(
    "notify_preferences",
    metadata,
    Column("recipient", key_text(255), primary_key=True),
    Column("choices", LongText, nullable=False),
)

devices = Table(
    "notify_devices",
    metadata,
    # A digest of the token, so that a device has one owner.
    Column("id", key_text(32), primary_key=True),
    Column("recipient", key_text(255), nullable=False),
    Column("platform", key_text(16), nullable=False),
    Column("token", LongText, nullable=False),
    # Empty unless it is a browser.
    Column("p256dh", key_text(100), nullable=False),
    Column("auth", key_text(32), nullable=False),
    Column("registered_at", Double, nullable=False),
    Index("notify_devices_recipient", "recipient"),
)

subscriptions = Table(
    "notify_subscriptions",
    metadata,
    # Empty outside any tenant.
    Column("tenant", key_text(100), primary_key=True),
    Column("topic", key_text(255), primary_key=True),
    Column("recipient", key_text(255), primary_key=True),
    # 0 while it lasts. An ended one is kept for the sends from before its end.
    Column("ended_at", Double, primary_key=True),
    Column("started_at", Double, nullable=False),
    # When `payload` was written, by the clock that tombstones go by.
    Column("saved_at", Double, nullable=False),
    Column("payload", LongText, nullable=False),
    Index("notify_subscriptions_recipient", "recipient"),
    Index("notify_subscriptions_ended", "ended_at", postgresql_where=_HAS_ENDED, sqlite_where=_HAS_ENDED),
)

cancellations = Table(
    "notify_cancellations",
    metadata,
    Column("id", key_text(26), primary_key=True),
    # A digest of the tenant, the tag and the recipient.
    Column("subject", key_text(32), nullable=False),
    Column("tenant", key_text(100)),
    Column("cancelled_at", Double, nullable=False),
    # When pruning next looks whether an older job waits, and since when it has found none in the store.
    Column("check_at", Double, nullable=False),
    Column("clear_since", Double),
    Index("notify_cancellations_subject", "subject", "cancelled_at"),
    Index("notify_cancellations_check", "check_at"),
)

suppressions = Table(
    "notify_suppressions",
    metadata,
    # The channel, a colon and the address. One that does not block everything ends in what it blocks.
    Column("id", key_text(400), primary_key=True),
    Column("reason", LongText, nullable=False),
    Column("delivery_id", key_text(100)),
    Column("created_at", Moment, nullable=False),
    # The id without that ending, where it has one.
    Column("address_id", key_text(400)),
    # Set if it came from this tenant's own provider, and holds for no other.
    Column("tenant", key_text(100)),
    Index("notify_suppressions_address", "address_id"),
    Index("notify_suppressions_time", "created_at"),
)

digests = Table(
    "notify_digests",
    metadata,
    Column("id", key_text(32), primary_key=True),
    Column("recipient", key_text(255)),
    Column("job_id", key_text(100), nullable=False),
    Column("size", Integer, nullable=False),
    Column("weight", Integer, nullable=False),
    Column("due_at", Double, nullable=False),
    Index("notify_digests_recipient", "recipient"),
)

digest_items = Table(
    "notify_digest_items",
    metadata,
    # The id of the digest's job, a slash and the item's own.
    Column("id", key_text(200), primary_key=True),
    Column("recipient", key_text(255)),
    Column("envelope", LongText, nullable=False),
    Column("failed_job", key_text(100)),
    Column("orphaned_at", Double),
    Column("blob_owner", key_text(100)),
    Index("notify_digest_items_recipient", "recipient"),
    Index("notify_digest_items_blobs", "blob_owner", postgresql_where=_HAS_BLOBS, sqlite_where=_HAS_BLOBS),
)

parts = Table(
    "notify_parts",
    metadata,
    Column("id", key_text(255), primary_key=True),
    Column("delivery_id", key_text(100)),
    Column("context", LongText),
    # Release 0.1 keeps a part's one report in the next three.
    Column("state", key_text(16)),
    Column("reason", LongText),
    Column("is_dead", SmallInteger),
    Column("noted_at", Double, nullable=False),
    Column("erase_at", Double),
    Column("reports", LongText),
    Index("notify_parts_erase", "erase_at"),
    Index("notify_parts_delivery", "delivery_id"),
    Index("notify_parts_time", "noted_at"),
)

feeds = Table(
    "notify_feeds",
    metadata,
    Column("recipient", key_text(255), primary_key=True),
    Column("position", BigInteger, nullable=False),
)

broadcasts = Table(
    "notify_broadcasts",
    metadata,
    Column("id", key_text(48), primary_key=True),
    Column("recipient", key_text(255), nullable=False),
    Column("body", LongText, nullable=False),
    Column("sent_at", Double, nullable=False),
    Column("tenant", key_text(100)),
    Index("notify_broadcasts_recipient", "recipient"),
    Index("notify_broadcasts_time", "sent_at"),
)

totals = Table(
    "notify_totals",
    metadata,
    # The length and start of its period, the queue and the lane.
    Column("id", key_text(130), primary_key=True),
    Column("done", BigInteger, nullable=False),
    Column("retried", BigInteger, nullable=False),
    Column("failed", BigInteger, nullable=False),
    Column("skipped", BigInteger, nullable=False),
    Column("wait_seconds", Double, nullable=False),
    Column("run_seconds", Double, nullable=False),
)

providers = Table(
    "notify_providers",
    metadata,
    # A digest of the channel, the tenant and the provider's place in the settings.
    Column("id", key_text(32), primary_key=True),
    # Set for a tenant's own provider, which has a row only while it fails.
    Column("tenant", key_text(100)),
    Column("state", LongText, nullable=False),
    Column("updated_at", Double, nullable=False),
)

provider_totals = Table(
    "notify_provider_totals",
    metadata,
    # The length and start of its period, the channel and the provider's id.
    Column("id", key_text(130), primary_key=True),
    Column("accepted", BigInteger, nullable=False),
    Column("refused", BigInteger, nullable=False),
    Column("delivered", BigInteger, nullable=False),
    Column("bounced", BigInteger, nullable=False),
    Column("complained", BigInteger, nullable=False),
)
