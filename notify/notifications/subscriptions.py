"""A subscription says from when to when a recipient follows a topic, so a send reaches those who did at its call."""

import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Executable, bindparam, delete, exists, func, or_, select, update

from notify._util.clock import id_floor, moment, time_of
from notify.context import current_app
from notify.errors import NotifyError
from notify.jobs import keys, tombstones
from notify.jobs.cancelling import OUT_OF_SIGHT
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import Key, NewJob
from notify.jobs.writes import Write
from notify.notifications.keying import model_name
from notify.orm.base import Deletion
from notify.orm.callbacks import Transaction
from notify.orm.sqlalchemy.model_hooks import on_delete
from notify.store import tables
from notify.store.database import Store
from notify.store.dialects import Statement, by_primary_key, chunks, has_text, is_mysql
from notify.store.rows import PRUNE_STEP, upsert
from notify.store.tables import subscriptions as table

if TYPE_CHECKING:
    from notify.app import App

JOB_SUFFIX = "._topic"
"""The ids of a topic's own jobs have this where a delivery's has its channel."""
_ASK_AGAIN_AFTER = 5.0
_c = table.c
_LASTS = _c.ended_at == 0
_NAMES_ROW = -1.0
"""An entry with this `ended_at` has in place of a recipient the row that names its topic, as `row_name` gives it."""


class TopicKey(NamedTuple):
    tenant: str
    """The tenant is empty outside any."""
    name: str

    @property
    def rows(self) -> ColumnElement[bool]:
        return (_c.tenant == self.tenant) & (_c.topic == self.name)

    @property
    def subject(self) -> str:
        """The topic's tombstone goes by this."""
        return f"topic:{keys.digest(*self)}"

    def left_by(self, recipient: str | None) -> str:
        """Return the subject of the mark that cancels the topic's waiting deliveries to one recipient."""
        return keys.digest(self.subject, recipient)


def key_in_tenant(app: "App", name: str) -> TopicKey:
    return TopicKey("".join(app.tenants.key_parts()), name)


def row_name(app: "App", model: Any) -> str | None:
    """A delete finds by this name the topics that its row has in other tenants. No recipient's key has a tab."""
    if app.tenants.tenancy is None or (source := app.orm.source_of(model)) is None:
        return None
    return f"row\t{keys.digest(source, app.orm.table_of(type(model)), [*map(str, app.orm.key_of(model) or ())])}"


def may_outlive_rows(app: "App") -> bool:
    """A recipient that is deleted outside its tenant has another key there, and so keeps its subscriptions."""
    return app.tenants.tenancy is not None and not app.tenants.tenancy.shared_users


class Subscribe(Write, tag="subscribe"):
    topic: TopicKey
    payloads: dict[str, str]
    """The payloads are the recipients as JSON, by their keys. An encrypted one is a JSON string."""
    at: float
    saved_at: float
    model_table: str | None = None
    row: str | None = None
    recipient_tables: list[str] = []  # noqa: RUF012
    """The rows of these tables need tombstones from now on."""

    def apply(self, connection: Connection, enqueuer: Enqueuer, now: float) -> Sequence[NewJob]:
        if self.model_table is not None:
            keys.take(connection, Key(tombstones.use_keys(self.model_table).in_topics, "", keys.UNTIL_RELEASED), now)
        for each in self.recipient_tables:
            keys.take(connection, Key(tombstones.use_keys(each).in_lists, "", keys.UNTIL_RELEASED), now)
        tenant, name = self.topic
        same = {"tenant": tenant, "topic": name, "ended_at": 0.0, "started_at": self.at, "saved_at": self.saved_at}
        if self.row and not connection.scalar(select(exists().where(self.topic.rows, _c.recipient == self.row))):
            named_by = {**same, "recipient": self.row, "ended_at": _NAMES_ROW, "payload": ""}
            upsert(connection, table, [named_by], replace=())
        # A held write may come after its recipient has been deleted or forgotten.
        gone = {
            key
            for key, found in tombstones.find(connection, self.payloads).items()
            if self.saved_at <= found.deleted_at
        }
        rows = [
            {**same, "recipient": key, "payload": self.payloads[key]} for key in sorted(self.payloads.keys() - gone)
        ]
        upsert(connection, table, rows, replace=["saved_at", "payload"])
        return ()

    def __str__(self) -> str:
        return f"subscribing {len(self.payloads)} recipients to {self.topic.name}"


class Unsubscribe(Write, tag="unsubscribe"):
    topic: TopicKey
    recipients: list[str]
    at: float

    def apply(self, connection: Connection, enqueuer: Enqueuer, now: float) -> Sequence[NewJob]:
        connection.execute(_ending(self.at, self.topic.rows, _c.recipient.in_(self.recipients)))
        return ()

    def __str__(self) -> str:
        return f"unsubscribing from {self.topic.name}: {', '.join(self.recipients)}"


class EndTopics(Write, tag="end_topics"):
    """The models that named these topics are gone."""

    topics: list[TopicKey]
    at: float
    deleted_at: float
    rows: list[str] = []  # noqa: RUF012
    """The topics of these rows end in every tenant."""

    def apply(self, connection: Connection, enqueuer: Enqueuer, now: float) -> Sequence[NewJob]:
        topics = set(self.topics)
        for rows in chunks(self.rows):
            named = select(_c.tenant, _c.topic).where(_c.recipient.in_(rows))
            topics.update(map(TopicKey._make, connection.execute(named)))
        for tenant in sorted({topic.tenant for topic in topics}):
            for names in chunks(topic.name for topic in topics if topic.tenant == tenant):
                having = select(_c.topic).where(_c.tenant == tenant, _c.topic.in_(names)).distinct()
                if found := sorted(connection.scalars(having)):
                    self._end(connection, tenant, found)
        return ()

    def _end(self, connection: Connection, tenant: str, names: Sequence[str]) -> None:
        own, each = (_c.tenant == tenant, _c.topic == bindparam("name")), [{"name": name} for name in names]
        connection.execute(_ending(self.at, *own), each)
        connection.execute(delete(table).where(*own, _c.ended_at < 0, _c.started_at < self.at), each)
        subjects = [TopicKey(tenant, name).subject for name in names]
        tombstones.add(connection, subjects, tombstones.Tombstone(self.deleted_at))

    def __str__(self) -> str:
        return f"ending the topics of deleted models: {', '.join(topic.name for topic in self.topics)}"


def _ending(at: float, *conditions: ColumnElement[bool]) -> Executable:
    return by_primary_key(update(table), table).where(*conditions, _LASTS, _c.started_at < at).values(ended_at=at)


def among(connection: Connection, topic: TopicKey, recipients: Sequence[str]) -> set[str]:
    lasting = select(_c.recipient).where(topic.rows, _LASTS)
    return {key for chunk in chunks(recipients) for key in connection.scalars(lasting.where(_c.recipient.in_(chunk)))}


def count(connection: Connection, topic: TopicKey) -> int:
    return connection.execute(select(func.count()).where(topic.rows, _LASTS)).scalar_one()


def page(connection: Connection, topic: TopicKey, at: float, after: str, size: int) -> Sequence[tuple[str, str, float]]:
    """Return the key, the payload and `saved_at` of the next recipients who were subscribed at that moment."""
    return _page.run(connection, own_tenant=topic.tenant, name=topic.name, at=at, after=after, size=size)


@Statement
def _page(_dialect: str) -> Executable:
    own = _c.tenant == bindparam("own_tenant"), _c.topic == bindparam("name"), _c.recipient > bindparam("after")
    then = _c.started_at < bindparam("at"), or_(_LASTS, _c.ended_at > bindparam("at"))
    rows = by_primary_key(select(_c.recipient, _c.payload, _c.saved_at), table)
    return rows.where(*own, *then).order_by(_c.recipient).limit(bindparam("size"))


@dataclass(frozen=True, slots=True)
class FollowedTopic:
    name: str
    tenant: str | None
    since: datetime


def topics_of(connection: Connection, recipient: str) -> list[FollowedTopic]:
    """List the topics that the recipient with this key follows, oldest first. A shared user's are of all tenants."""
    own = select(_c.topic, _c.tenant, _c.started_at).where(_c.recipient == recipient, _LASTS).order_by(_c.started_at)
    return [FollowedTopic(name, tenant or None, moment(at)) for name, tenant, at in connection.execute(own)]


def prune(connection: Connection, now: float) -> int:
    """Delete subscriptions that ended before the oldest send to a topic that has yet to be fanned out."""
    before = now - OUT_OF_SIGHT
    ended = select(*table.primary_key).where(_c.ended_at > 0).order_by(_c.ended_at).limit(PRUNE_STEP)
    if not (rows := connection.execute(ended.where(_c.ended_at < before)).all()):
        return 0
    ids = (tables.jobs.c.id, tables.failed_jobs.c.id)
    oldest = [select(func.min(id)).where(id < id_floor(before), has_text(id, JOB_SUFFIX)) for id in ids]
    sends = connection.execute(select(*(each.scalar_subquery() for each in oldest))).one()
    before = min(map(time_of, filter(None, sends)), default=before)
    if spent := [{f"own_{name}": value for name, value in r._asdict().items()} for r in rows if r.ended_at < before]:
        one = delete(table).where(*(column == bindparam(f"own_{column.name}") for column in table.primary_key))
        connection.execute(one, spent)
    return len(spent)


class _TopicListener:
    """A topic ends with its model, so that it cannot pass to the next row with that key. It never fails a write."""

    reads_row = False

    def __init__(self) -> None:
        self._known: weakref.WeakKeyDictionary[Store, dict[str, float]] = weakref.WeakKeyDictionary()
        """Each table is in use for good, which is infinity, or was found unused at that `time.monotonic()`."""

    def note_use(self, app: "App", cls: type) -> str:
        """Watch the class's deletes, and return its table."""
        app.orm.watch_deletes(cls, self)
        self._known.setdefault(app.store, {})[model_table := app.orm.table_of(cls)] = float("inf")
        return model_table

    def cares(self, cls: type, reuses_keys: bool, deletion: Deletion | None = None) -> bool:
        with suppress(NotifyError):
            if not (app := current_app()).notifier.uses_store or not app.orm.is_model_class(cls):
                return False
            known, name, now = self._known.setdefault(app.store, {}), app.orm.table_of(cls), time.monotonic()
            # A server is not asked at each delete. SQLite answers at once, and hands out the key again as soon.
            if name not in known or known[name] < now - (0 if app.store.is_sqlite else _ASK_AGAIN_AFTER):
                known[name] = now
                if tombstones.use_keys(name).in_topics in tombstones.uses_of(app, name, deletion):
                    known[name] = float("inf")
            return known[name] > now
        return False

    def name_of(self, model: Any) -> tuple[TopicKey, str | None] | None:
        with suppress(Exception):  # then no topic can have had its name
            app = current_app()
            if not app.orm.place_of(model).is_in_another_database and (name := model_name(app, model)):
                # A tenant may pick its tables unseen by any hook, so it ends others' topics only on SQLite.
                is_everyones = app.tenants.current() is None or app.orm.reusing_database(model)
                return key_in_tenant(app, name), row_name(app, model) if is_everyones else None
        return None

    def __call__(self, names: Sequence[tuple[TopicKey, str | None]], transaction: Transaction | None) -> None:
        app = current_app()
        topics, rows = [topic for topic, _ in names], [row for _, row in names if row]
        write = EndTopics(topics, app.clock.exact(), app.clock.now(), rows)
        if transaction is not None and (connection := transaction.connection_to(app.store)) and is_mysql(connection):
            app.enqueuer.held.add(write, transaction, None, raises=False)  # updating ranges would lock gaps
        else:
            app.enqueuer.record(write, transaction)

    def inserted(self, models: Sequence[Any], transaction: Transaction | None) -> None:
        in_use = {cls for cls in set(map(type, models)) if self.cares(cls, True)}
        if names := [name for model in models if type(model) in in_use and (name := self.name_of(model))]:
            self(names, transaction)


end_topics = _TopicListener()
on_delete(object, end_topics)
