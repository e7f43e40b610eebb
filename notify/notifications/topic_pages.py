"""A topic's send is fanned out in pages. Each page is a job, whose commit queues its deliveries and the next page.

So a page that is cut off has queued nothing, and one that two workers run is committed by only one. A subscriber that
cannot be planned gets a job of its own, which tries once more and then fails alone.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from notify.errors import Fail, HiddenModel, MissingModel, NotifyError, Release, StoreError
from notify.jobs import blobs, keys, tombstones
from notify.jobs.enqueue import JobTemplate
from notify.jobs.envelope import Key, NewJob, dump
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt, Skip
from notify.jobs.execution.executors import WorkerExecutor
from notify.jobs.execution.handler import Handler
from notify.jobs.execution.outcome import Outcome
from notify.jobs.writes import Enqueue
from notify.notifications import subscriptions
from notify.notifications.delivery import checks
from notify.notifications.delivery.pipeline import DELETED
from notify.notifications.keying import key_of
from notify.notifications.log import notification_id_of
from notify.notifications.plan import Plan, Planner
from notify.notifications.recipients import Notifiable, plain_route
from notify.notifications.send import MOST_BYTES_A_WRITE, SendCall, collecting_less
from notify.notifications.subscriptions import JOB_SUFFIX, TopicKey
from notify.orm.base import Key as ModelKey
from notify.payload.codec import Decoder
from notify.queues.base import BULK

if TYPE_CHECKING:
    from notify.app import App

PAGE = 4000
_LONGEST_PAGE = 2.0
"""A page ends after so many seconds of planning, so that a slow `via` cannot run into the job's timeout."""
_ONCE_REMEMBERED = 90 * 86400
_parse = msgspec.json.Decoder().decode


class TopicHandler(Handler[Enqueue, Enqueue]):
    result_type = Enqueue

    def __init__(self, app: "App") -> None:
        super().__init__(app)
        self._app = app

    def prepare(self, attempts: Sequence[Attempt[Enqueue]]) -> None:
        with self._app.store.read() as connection:
            checks.apply(self._app, connection, attempts, [checks.cancelled])
        super().prepare([attempt for attempt in attempts if attempt.problem is None])

    async def run(self, attempt: Attempt[Enqueue], executor: WorkerExecutor) -> None:
        with collecting_less():  # until the session is closed, which frees the page's models
            attempt.state = await executor.closing(executor.in_thread(self._plan, attempt))

    def _plan(self, attempt: Attempt) -> Enqueue:
        try:
            if not attempt.body:
                raise Skip(tombstones.FORGOTTEN)
            page = _Page(self._app, attempt)
            jobs = page.for_one() if attempt.envelope.recipient else page.for_many()
        except StoreError as error:
            raise Release(str(error)) from None
        return Enqueue(jobs=jobs, blobs=list(page.blobs.values()))

    def result(self, attempt: Attempt[Enqueue]) -> Enqueue | None:
        planned, attempt.state = attempt.state, None
        return planned

    def record(self, connection: Connection, outcomes: Sequence[Outcome[Enqueue, Enqueue]]) -> Sequence[NewJob]:
        queued: list[NewJob] = []
        for outcome in outcomes:
            if outcome.state == "done" and (page := outcome.result) is not None:
                queued += (own := self._app.enqueuer.enqueue(connection, page.jobs, reserve=False))
                blobs.add(connection, blobs.named_by(own, page.blobs), self._app.clock.now())
        # A worker needs to hear only of each partition's first job, unless it is to run them all inline.
        now, inline = self._app.clock.now(), [job for job in queued if job.connection != "database"]
        latest_first = sorted(queued, key=lambda job: job.due_at(now))[::-1]
        return [*inline, *{job.partition: job for job in latest_first if job.connection == "database"}.values()]


class _Page(SendCall):
    """A page goes on with the send call, as of the moment at which that was made."""

    def __init__(self, app: "App", attempt: Attempt) -> None:
        self._attempt, self._details = attempt, attempt.envelope.details
        planner = Planner(app, loading.decode(attempt, "notification"), loading.decode(attempt, "options"))
        planner.now, planner.shared = attempt.envelope.created_at, self._details["shared"]
        super().__init__(app, app.enqueuer, planner, "anotify", BULK, False)
        self._key = ""
        """This is the key under which the recipient at hand has subscribed."""
        self._usual: dict[str, str] = {}
        """These subscribers are models that are known to have their keys still. Each has its stored payload."""
        self.id = notification_id_of(attempt.job.id)[:26]
        self.tagged_at, self.first_blob = self._details["at"], 2 * self._details["number"]

    def for_one(self) -> Sequence[NewJob]:
        attempt = self._attempt
        key = self._key = attempt.envelope.recipient or ""
        gone = self._app.store.read_alone(lambda connection: tombstones.find(connection, [key])).get(key)
        if gone is not None and attempt.envelope.created_at <= gone.deleted_at:
            raise Skip(DELETED)
        recipient = None
        if isinstance(token := attempt.body["recipient"], str):  # its claim could not see the models inside it
            attempt.body["recipient"] = tree = _parse(self._app.cipher.decrypt(token))
            recipient = self._load({key: tree}, {}).get(key)
        try:
            recipient = recipient or loading.decode(attempt, "recipient")
        except MissingModel as error:
            if attempt.body["recipient"]["$"] == "model" and not isinstance(error, HiddenModel):
                raise Skip(DELETED) from None
            raise
        return self._jobs_of(self.prepare(recipient, notification_id_of(attempt.job.id)))

    def for_many(self) -> list[NewJob]:
        details, excluded = self._details, set(self._attempt.body["exclude"])
        with self._app.store.read() as connection:
            topic = TopicKey(*details["shared"]["topic"])
            rows = subscriptions.page(connection, topic, details["at"], details["after"], PAGE)
        payloads = {key: payload for key, payload, _ in rows if key not in excluded}
        stored = dict(zip(payloads, map(_parse, payloads.values()), strict=True))
        recipients, jobs, number = self._load(stored, payloads), list[NewJob](), details["number"]
        if subscriptions.may_outlive_rows(self._app):
            for key in self._successors_among(recipients, {key: saved_at for key, _, saved_at in rows}):
                del stored[key]
        self.blob_owner = self.id if len(stored) > 1 or number else None
        last, until = rows[-1][0] if len(rows) == PAGE else None, time.monotonic() + _LONGEST_PAGE
        for key, tree in stored.items():
            id, number, self._key = f"{self.id}-{number:08x}", number + 1, key
            plan = self.try_to_prepare(recipients[key], id) if key in recipients else None
            jobs += self._jobs_of(plan) if plan else [self._job_for_one(id, key, tree)]
            if self.size > MOST_BYTES_A_WRITE or time.monotonic() > until:
                last = key
                break
        return jobs if last is None else [*jobs, self._next_page(last, max(number, details["number"] + 1))]

    def prepare(self, recipient: Any, notification_id: str) -> Plan:
        key, payload = self._key, self._usual.get(self._key)
        plan = self.planner.plan(recipient, notification_id, payload and key)
        if plan.key != key:
            raise Fail(f"The subscriber {key} now has the key {plan.key}, and may be another. Subscribe it anew.")
        self.add_jobs(plan, None if payload is None else msgspec.Raw(payload))
        return plan

    def _load(self, stored: Mapping[str, Any], payloads: Mapping[str, str]) -> dict[str, Any]:
        """Return the recipients that can be loaded together. The others' own jobs find out what is wrong."""
        found = dict[type, dict[ModelKey, Any]]()
        decoder = Decoder(self._app.orm, lambda cls, key: found[cls][key])
        models: defaultdict[type, dict[str, ModelKey]] = defaultdict(dict)
        inside: defaultdict[type, set[ModelKey]] = defaultdict(set)
        others, recipients = {}, {}
        for name, own in stored.items():
            try:
                tree = _parse(self._app.cipher.decrypt(own)) if type(own) is str else own
                if tree["$"] == "model":  # the usual one needs no walk
                    cls, key = decoder.model_reference(tree)
                    models[cls][name] = key
                else:
                    others[name] = tree
                    for cls, key in decoder.models_in(tree):
                        inside[cls].add(key)
            except Exception:
                continue
        for cls in models.keys() | inside.keys():
            rows = found[cls] = self._load_models(cls, inside[cls].union(models[cls].values()))
            recipients.update({name: rows[key] for name, key in models[cls].items() if key in rows})
            self._usual |= {name: payloads[name] for name in _keeping_keys(models[cls], rows) if name in payloads}
        for name, tree in others.items():
            with suppress(Exception):
                recipients[name] = decoder.decode(tree)
        return recipients

    def _successors_among(self, recipients: Mapping[str, Any], saved_at: Mapping[str, float]) -> Iterator[str]:
        """Yield the subscribers whose row has gone, and whose id another row has now."""
        orm = self._app.orm
        for cls in filter(orm.is_model_class, set(map(type, recipients.values()))):
            names = {orm.key_of(model) or (): name for name, model in recipients.items() if type(model) is cls}
            gone = tombstones.rows_deleted_at(self._app, {key: recipients[name] for key, name in names.items()})
            yield from (names[key] for key, deleted_at in gone.items() if saved_at[names[key]] < deleted_at)

    def _load_models(self, cls: type, keys: Collection[ModelKey]) -> dict[ModelKey, Any]:
        job_session = self._attempt.current.job_session
        try:
            return self._app.orm.load(cls, keys, job_session)
        except Exception:
            job_session.rollback()
            self._app.orm.load(cls, [])  # raises if no row is at fault, as when the database is away
            return {}

    def _leave_out(self, recipient: Any, error: Exception) -> None:
        """The subscriber's own job meets the error again, and reports it."""

    def _jobs_of(self, plan: Plan) -> Sequence[NewJob]:
        for job in plan.jobs:
            if job.wait:  # a delay counts from the call
                job.not_before, job.wait = max(job.not_before, self.planner.now) + job.wait, 0.0
            if self.planner.sent_once and (planned := plan.deliveries[job.id]).options.get("once"):
                name = f"sent_once:{keys.digest(self.id, planned.name, plain_route(planned.route))}"
                job.keys = [*job.keys, Key(name, job.id, _ONCE_REMEMBERED)]  # since each page plans it anew
        return plan.jobs

    def _next_page(self, after: str, number: int) -> NewJob:
        attempt, details = self._attempt, {**self._details, "after": after, "number": number}
        envelope, partition = replace(attempt.envelope, details=details), attempt.job.partition
        id = f"{self.id}{JOB_SUFFIX}.{number}"
        return NewJob(id, partition._replace(lane=attempt.lane), dump(envelope), connection=details["driver"])

    def _job_for_one(self, id: str, key: str, tree: Any) -> NewJob:
        attempt, policy = self._attempt, replace(self._attempt.envelope.policy, tries=1)
        body = msgspec.Raw(msgspec.json.encode({**attempt.body, "exclude": [], "recipient": tree}))
        details = {**self._details, "after": ""}
        envelope = replace(attempt.envelope, policy=policy, body=body, recipient=key, details=details)
        partition = attempt.job.partition._replace(lane=attempt.lane)
        template = JobTemplate(policy, partition, details["driver"], envelope.trace)
        job = self._enqueuer.new_job(id + JOB_SUFFIX, envelope, template, [])
        self.size += len(job.envelope)
        return job


def _keeping_keys(subscribers: Mapping[str, ModelKey], rows: Mapping[ModelKey, Any]) -> list[str]:
    """Return the subscribers whose rows are known to have their keys still. One row speaks for all of its class."""
    classes = set(map(type, rows.values()))
    if len(classes) != 1 or getattr(classes.pop(), "notifiable_key", None) is not Notifiable.notifiable_key:
        return []
    try:
        table = (key_of(next(iter(rows.values()))) or "").rpartition(":")[0]
    except NotifyError:  # each then meets the error itself
        return []
    numbered = ((name, key[0]) for name, key in subscribers.items() if len(key) == 1 and type(key[0]) is int)
    return [name for name, id in numbered if name == f"{table}:{id}"]
