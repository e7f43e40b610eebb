"""Listings show the current jobs, a page at a time."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Literal

from sqlalchemy import Column, Connection, Select, func, or_, select

from notify.errors import NotifyError
from notify.jobs import keys
from notify.jobs.envelope import UNREADABLE, dump, read_envelope, read_history
from notify.jobs.tombstones import ANY_TABLE
from notify.payload.classes import short_name
from notify.queues.base import Partition, QueuedJob
from notify.queues.database import addressees_in, in_state
from notify.queues.router import QueueRouter
from notify.store import tables
from notify.store.dialects import chunks, has_text, starts_with
from notify.tenancy import prefix_in, tenant_in, tenant_text

State = Literal["waiting", "delayed", "running"]
PAGE = 50
_JOBS_SEARCHED = 20_000
_BROKER_JOBS_SEARCHED = 2000
_job, _index = tables.jobs.c, tables.addresses.c


@dataclass(frozen=True, slots=True)
class ListedJob:
    id: str
    name: str
    partition: Partition
    recipient: str | None
    due_at: float
    attempts: int
    last_error: str | None
    tenant: str | None = None
    addressees: Collection[str] = ()
    tags: Collection[str] = ()


@dataclass(slots=True)
class Queued:
    jobs: list[ListedJob] = field(default_factory=list)
    older: str | None = None
    """The search of the store's jobs goes on from this id."""
    unsearched: list[str] = field(default_factory=list)
    """These may hold more, such as brokers that cannot list their jobs, have too many, or are down."""


def jobs(
    queue: QueueRouter, state: State, now: float, name: str | None, tenant: str | None = None, before: str = ""
) -> Queued:
    """List the jobs that are first in their partition, of the queue called `name` or of all, or a tenant's newest."""
    if tenant is not None:
        return _jobs_of_tenant(queue, state, now, name, tenant, before)
    found = queue.database.listed(state, now, PAGE, name)
    for client in queue.clients if state != "delayed" else ():
        with suppress(NotifyError):  # the page says that a broker is down
            found += client.listed(name, PAGE, running=state == "running")
    return Queued(list(map(_shown, sorted(found, key=lambda job: job.due_at)[:PAGE])))


def _jobs_of_tenant(queue: QueueRouter, state: State, now: float, name: str | None, tenant: str, before: str) -> Queued:
    """No index has a job's tenant, since each job would pay for one."""
    found, newest = Queued(), select(_job.id).where(_job.id < (before or "~")).order_by(_job.id.desc())
    forms = [dump(tenant), dump({"uuid": tenant}), *([f"{tenant},", f"{tenant}}}"] if tenant[-1:].isdecimal() else [])]
    marked = or_(*(has_text(_job.envelope, f'"tenant":{form}') for form in forms))
    with queue.database.store.read() as connection:
        # The last that is searched, if there is one after it.
        edge = connection.scalars(newest.offset(_JOBS_SEARCHED - 1).limit(2)).all()
        found.older = edge[0] if len(edge) == 2 else None
        wanted = newest.where(_job.id >= (found.older or ""), *in_state(state, now, name), marked)
        candidates = _page(connection, queue, connection.scalars(wanted.limit(PAGE + 1)).all(), found)
    if state != "delayed":
        candidates += _in_brokers(queue, name, [state == "running"], found)
    return _filled(found, candidates, before, lambda job: job.tenant == tenant)


def queued_for(
    queue: QueueRouter,
    recipients: Collection[str],
    addressees: Collection[str],
    id: str | None,
    tenant: str | None,
    before: str,
    possible_keys: Collection[str] = (),
) -> Queued:
    """Find the jobs of these recipients and addresses, and of the notification `id`, in a tenant or in any.

    `possible_keys` are looked for only among the jobs that no index has. Asked for many keys, PostgreSQL would scan.
    """
    found, newest = Queued(), select(_job.id).where(*([_job.id < before] if before else [])).order_by(_job.id.desc())
    queries = [newest.where(_job.recipient.in_(chunk)) for chunk in chunks(recipients)]
    queries += [indexed_under([key], _job.id, before) for key in addressees]
    queries += [newest.where(starts_with(_job.id, id))] if id else []
    with (store := queue.database.store).read() as connection:
        ids = {each for query in queries for each in connection.scalars(query.limit(PAGE + 1))}
        candidates = _page(connection, queue, ids, found)
        if last := last_id_of_first_release(connection, store.clock.now()):
            # What its processes queue after the migration has no recipient in the index.
            unindexed = _job.id < last, _job.recipient.is_(None), has_text(_job.envelope, '"kind":"delivery"')
            candidates += (old := queue.database.matching(connection, *unindexed, limit=_BROKER_JOBS_SEARCHED))
            found.unsearched += ["the queue of release 0.1"] * (len(old) == _BROKER_JOBS_SEARCHED)
    candidates += _in_brokers(queue, None, [False, True], found)

    wanted = {*recipients, *addressees, *possible_keys}

    def is_wanted(job: ListedJob) -> bool:
        is_theirs = job.recipient in wanted or not wanted.isdisjoint(job.addressees)
        return tenant in (None, job.tenant) and (is_theirs or bool(id and job.id.startswith(id)))

    return _filled(found, candidates, before, is_wanted)


def indexed_under(addressees: Collection[str], column: Column[str], before: str = "") -> Select[str]:
    """Select the newest jobs that the address index has under these keys. Most of its rows are older than any job."""
    oldest = select(func.min(tables.jobs.alias().c.id)).scalar_subquery()
    own = _index.addressee.in_(addressees), _index.delivery_id >= oldest, _index.delivery_id < (before or "~")
    joined = select(column).join_from(tables.addresses, tables.jobs, _index.delivery_id == _job.id)
    return joined.where(*own).order_by(_index.delivery_id.desc())


def last_id_of_first_release(connection: Connection, now: float) -> str | None:
    """Return an id above all that release 0.1 may have made, if it has used this store."""
    return keys.holders(connection, [ANY_TABLE], now).get(ANY_TABLE)


def _page(connection: Connection, queue: QueueRouter, ids: Collection[str], found: Queued) -> list[QueuedJob]:
    newest = sorted(ids, reverse=True)
    if len(newest) > PAGE:
        found.older = newest[PAGE - 1]
    return queue.database.matching(connection, _job.id.in_(newest[:PAGE]), limit=PAGE)


def _in_brokers(queue: QueueRouter, name: str | None, running: list[bool], found: Queued) -> list[QueuedJob]:
    candidates: list[QueuedJob] = []
    for client in queue.clients:
        try:
            held = [client.listed(name, _BROKER_JOBS_SEARCHED, running=each) for each in running]
        except NotifyError:
            found.unsearched.append(client.broker.name)
            continue
        if not client.broker.can_peek or max(map(len, held)) >= _BROKER_JOBS_SEARCHED:
            found.unsearched.append(client.broker.name)
        candidates += chain(*held)
    return candidates


def _filled(found: Queued, candidates: list[QueuedJob], before: str, is_wanted: Callable[[ListedJob], bool]) -> Queued:
    """Give the page its share of the candidates, which may come from anywhere in the queue."""
    on_page = {job.id: job for job in candidates if (found.older or "") <= job.id < (before or "~")}
    wanted = sorted(filter(is_wanted, map(_shown, on_page.values())), key=attrgetter("id"), reverse=True)
    found.jobs = wanted[:PAGE]
    if len(wanted) > PAGE:
        found.older = wanted[PAGE - 1].id
    return found


def _shown(job: QueuedJob) -> ListedJob:
    history, name, recipient, tenant, found, tags = read_history(job.history), UNREADABLE, None, None, [], []
    with suppress(NotifyError):
        envelope = read_envelope(job.envelope)
        name, tenant, tags = short_name(envelope.name), tenant_text(envelope.tenant), envelope.policy.tags
        if bytes(envelope.body) != b"null":  # or else its recipient has been forgotten
            recipient, found = envelope.recipient, addressees_in(envelope.details)
    if recipient:  # a `Recipient` of one address has that address's key
        found.append(recipient.removeprefix(prefix_in(recipient)))
        tenant = tenant or tenant_in(recipient)
    error = history.errors[-1].message if history.errors else None
    return ListedJob(job.id, name, job.partition, recipient, job.due_at, history.attempts, error, tenant, found, tags)
