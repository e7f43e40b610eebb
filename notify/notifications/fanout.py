"""The fanout makes the jobs of one send call: one for each recipient and channel."""

import dis
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec

from notify._util.aio import off_loop
from notify._util.timezones import zone_of
from notify.channels.push.device import StoredDevices
from notify.context import current_app
from notify.errors import Fail, PayloadError
from notify.jobs import blobs, keys
from notify.jobs.blobs import Blob
from notify.jobs.enqueue import Enqueuer, JobTemplate
from notify.jobs.envelope import VERSION, WITH_BLOBS, Envelope, Key, NewJob, has_blobs
from notify.jobs.execution.attempt import Skip
from notify.jobs.execution.outcome import describe
from notify.jobs.options import overrides
from notify.notifications.delivery.details import Details
from notify.notifications.delivery.pipeline import Pipeline, route_of
from notify.notifications.keying import unsaved_key
from notify.notifications.notification import Notification
from notify.notifications.plan import Plan, PlannedDelivery, Planner, add_addressees
from notify.notifications.preferences import Resolver, tenant_key
from notify.notifications.recipients import plain_route
from notify.payload.change_detector import ChangeDetector
from notify.payload.classes import lasting_name
from notify.payload.codec import Encoder
from notify.queues.base import SINGLE

if TYPE_CHECKING:
    from notify.app import App

T = TypeVar("T")
KIND = "delivery"
_SHARED_FROM = 2048
_SHARED_FROM_WITH_BROKER = 32 * 1024
"""A smaller notification costs less to copy into every job than the pointer to a job costs to follow."""
_BUILDS_CONSTANT = {"RESUME", "NOP", "LOAD_CONST", "BUILD_LIST", "LIST_EXTEND", "RETURN_VALUE", "RETURN_CONST"}

_Stored = msgspec.Raw | PayloadError
"""A stored value is JSON, or the error in encoding it, which a snapshot may never need to raise."""


class Fanout:
    """A fanout makes the jobs of one send call."""

    def __init__(self, app: "App", enqueuer: Enqueuer, planner: Planner, async_name: str, priority: int) -> None:
        self._app = app
        self._enqueuer = enqueuer
        self._async_name = async_name
        self._priority = priority
        self.batch: str | None = None
        self.planner = planner
        self.size = 0
        """The bytes of each job that is made are added to this."""
        self._encoder = Encoder(app.orm, async_name)
        self._path = self._encoder.path_of(type(planner.notification))
        self._store_notification()
        self._as_given = self._notification
        self.blob_owner: str | None = None
        """Once this prefix of the jobs' ids is set, they share a large notification."""
        self.blobs: dict[bool, Blob] = {}
        """The shared notification is listed by whether it is encrypted."""
        self.first_blob = 0
        self.tagged_at: float | None = None

    @cached_property
    def _resolver(self) -> Resolver:
        return Resolver(self._app.categories)

    @cached_property
    def _has_hooks(self) -> bool:
        hooks = ("after_sending", "on_failure", "middleware")
        return any(overrides(self.planner.notification, Notification, hook) for hook in hooks)

    def _store_notification(self) -> None:
        notification = self.planner.notification
        self._notification = self._stored(self._encoder.json, notification)
        self._is_large = isinstance(self._notification, msgspec.Raw) and len(self._notification) >= _SHARED_FROM
        self.models = self._encoder.models
        """These are the models in the notification."""
        # Looking for changes takes a step for each item that the notification holds, at each recipient.
        self._changes = None if has_constant_via(notification) else ChangeDetector(notification, self._app.orm)

    def _stored(self, encode: Callable[[Any], msgspec.Raw], value: object) -> _Stored:
        self._encoder.models = []
        try:
            return encode(value)
        except PayloadError as error:
            return error

    def add_jobs(self, plan: Plan, recipient: _Stored | None = None) -> None:
        """Fill in a plan's jobs before the next recipient is planned, since `via` may change the notification.

        `recipient` is given if it has been encoded already.
        """
        if is_changed := self._changes and self._changes.has_changed():
            self._store_notification()
        own: list[Any] = []
        if recipient is None:
            recipient, own = self._stored(self._encoder.recipient_json, plan.recipient), self._encoder.models
        jobs, live = [], False
        for id, planned in plan.deliveries.items():
            fallback_job, is_prompt = None, self._priority == SINGLE and not self._waits(planned)
            if id in plan.fallbacks:
                chain = list(plan.fallbacks[id].items())
                for place, (later_id, later) in reversed(list(enumerate(chain, 1))):
                    at_once = is_prompt and not any(self._waits(each) for _, each in chain[:place])
                    fallback_job = self._job(plan, later_id, later, recipient, fallback_job, at_once)
                    live = live or not later.options.get("snapshot")
            jobs.append(job := self._job(plan, id, planned, recipient, fallback_job, is_prompt))
            self.size += len(job.envelope) + (sum(len(blob.data) for blob in job.blobs) if job.blobs else 0)
            live = live or not planned.options.get("snapshot")
        models = self.models + own if self.models else own
        plan.jobs, plan.models, plan.to_load = jobs, models if is_changed else own, models if live else ()

    def _waits(self, planned: PlannedDelivery) -> bool:
        for delay in planned.delays:
            if delay.timestamp() > self.planner.now if isinstance(delay, datetime) else delay:
                return True
        return bool(planned.options.get("digest"))

    def _own_route(self, recipient: Any, planned: PlannedDelivery) -> msgspec.Raw | None:
        """Encode the recipient's route as it is now, unless it is stored anyway or the delivery must report a fault."""
        orm, channel = self._app.orm, planned.channel
        if not (orm.is_model_class(type(recipient)) or hasattr(recipient, f"route_for_{planned.name}")):
            return None
        try:
            route = self._read(recipient, partial(route_of, channel, planned.name, self.planner.notification))
            try:
                return self._encode((route,), "The route")
            except PayloadError:  # such as a PhoneNumber
                addresses = channel.addresses(route)
                return self._encode((addresses[0] if len(addresses) == 1 else addresses or route,), "The route")
        except Exception:
            return None

    def _read(self, recipient: Any, read: Callable[[Any], T]) -> T:
        orm = self._app.orm
        if not orm.is_model_class(type(recipient)):
            return read(recipient)
        try:
            with orm.reading(recipient):
                return read(recipient)
        except Exception:  # as for a model that has expired and has no session
            return off_loop(self._read_afresh, recipient, read)

    def _zone_of(self, recipient: Any) -> ZoneInfo:
        return self._read(recipient, partial(zone_of, default=self._app.timezone))

    def _read_afresh(self, model: Any, read: Callable[[Any], T]) -> T:
        orm = self._app.orm
        key = orm.key_of(model) or ()
        with closing(orm.job_session()) as job_session:
            return read(job_session.adopt(orm.load(type(model), [key])[key], shared=False))

    def _job(
        self,
        plan: Plan,
        id: str,
        planned: PlannedDelivery,
        recipient: _Stored,
        fallback_job: NewJob | None,
        is_prompt: bool,
    ) -> NewJob:
        options, now = planned.options, self.planner.now
        key = None if options.get("once") else plan.key
        details = self.planner.details(plan, planned)
        self.planner.add_digest(plan, planned, details)
        zone = None
        if local := planned.local_delay:
            zone = self._app.timezone if options.get("once") else self._zone_of(plan.recipient)
            if id not in plan.deliveries:
                details["starts_at"] = local.at, local.days, zone.key
        if fallback_job is not None:
            details["fallback"] = msgspec.to_builtins(msgspec.structs.replace(fallback_job, blobs=[]))
        body: dict[str, Any] = {}
        overflow = b""
        if is_snapshot := options.get("snapshot"):
            body["snapshot"], overflow = self._snapshot(plan, id, details)
            if self._app.orm.is_model_class(type(plan.recipient)) and self._app.orm.is_deleted(plan.recipient):
                key = None  # the next owner of that id must not inherit it
        elif planned.route:
            body["route"] = self._encode(planned.route, f"Via({planned.name!r}, route=...)")
        elif is_prompt and planned.channel.routes_at_call and (own := self._own_route(plan.recipient, planned)):
            body["own_route"] = own
        if (template := planned.templates.get(zone)) is None:
            template = self._enqueuer.template(planned.name, options, now, planned.delays, self._priority, zone)
            planned.templates[zone] = template
            if template.policy.tags:
                template.policy.tagged_at = self.tagged_at = self.tagged_at or self._app.clock.exact()
        blob = None
        if not is_snapshot or self._has_hooks:
            if isinstance(self._notification, PayloadError):
                raise self._notification
            if isinstance(recipient, PayloadError):
                raise recipient
            blob = self._blob(template) if self._is_large else None
            body["notification"], body["recipient"] = None if blob else self._notification, recipient
        payload = msgspec.Raw(msgspec.json.encode(body))
        envelope = Envelope(VERSION, KIND, self._path, now, template.policy, payload, key, details)  # type: ignore[arg-type]
        if blob or (fallback_job and has_blobs(fallback_job.envelope)):
            envelope.v, envelope.blobs = WITH_BLOBS, {"notification": blob.ref} if blob else None
        if self.batch and id in plan.deliveries:  # a batch has not counted the fallbacks
            envelope.groups, envelope.batch = [self.batch], self.batch
        needed = idempotency_keys(plan, planned, *self.planner.key_names) if "idempotency_key" in options else []
        job = self._enqueuer.new_job(id, envelope, template, needed, overflow)
        if fallback_job:
            job.blobs += fallback_job.blobs
        return job

    def _blob(self, template: JobTemplate) -> Blob | None:
        """Only the notification as it was given is shared, since `via` may put a recipient's own data into it."""
        stored, encrypted = self._as_given, template.policy.encrypted
        if self.blob_owner is None or isinstance(stored, PayloadError):
            return None
        if self._notification is not stored and self._notification != stored:
            return None
        if len(stored) < _SHARED_FROM_WITH_BROKER and self._app.queue.broker_of(template.partition.connection):
            return None
        if encrypted not in self.blobs:
            id = blobs.id_of(self.blob_owner, self.first_blob + len(self.blobs))
            self.blobs[encrypted] = self._enqueuer.new_blob(id, stored, encrypted=encrypted)
        return self.blobs[encrypted]

    def _snapshot(self, plan: Plan, id: str, details: Details) -> tuple[Any, bytes]:
        """Return the stored snapshot and its overflow."""
        state = self.planner.state_of(plan, id)
        details["snapshot"], details["locale"] = True, state.delivery.locale
        pipeline = Pipeline(self._app, state)
        if state.case and state.case.tenant is not None and state.delivery.unsubscribe_url:
            # The link is part of the snapshot. Only the tenant's row says whether it may be, and that is read once.
            state.resolver = self._resolver
            if pipeline.decide(msgspec.structs.replace(state.case, chooser=tenant_key(state.case.tenant))).is_locked:
                state.delivery.unsubscribe_url = None
        try:
            pipeline.render()
        except Skip as skip:
            return {"skip": str(skip)}, b""
        except Fail as error:  # such as a bad address, which fails that delivery alone
            return {"fail": describe(error, [*self._app.secrets, *state.secrets()])}, b""
        if isinstance(state.route, StoredDevices):
            details["to_devices"], state.route = True, None
        add_addressees(details, state.channel, state.route, state.message)
        message = state.channel.for_snapshot(state.message)
        snapshot, name = {"route": state.route, "message": message}, f"The snapshot of {self.planner.name}"
        return self._without_models(self._encoder.json_with_overflow, snapshot, name)

    def _encode(self, value: object, name: str) -> msgspec.Raw:
        return self._without_models(self._encoder.json, value, name)

    def _without_models(self, encode: Callable[[object, str], T], value: object, name: str) -> T:
        encoder = self._encoder
        encoder.models = []
        encoded = encode(value, name)
        if encoder.models:
            raise PayloadError(
                f"{name} holds a {type(encoder.models[0]).__name__}; give plain values in place of the model."
            )
        return encoded


def has_constant_via(notification: Notification) -> bool:
    via = type(notification).via
    return type(via) is FunctionType and _returns_constant(via.__code__)


@lru_cache(maxsize=1024)
def _returns_constant(code: CodeType) -> bool:
    """Return whether the function does no more than `return ["mail"]` does, and so can change nothing."""
    return all(step.opname in _BUILDS_CONSTANT for step in dis.get_instructions(code))


def idempotency_keys(plan: Plan, planned: PlannedDelivery, *paths: str) -> list[Key]:
    """Return a delivery's idempotency key, under each path of its notification's class."""
    key = planned.options.get("idempotency_key")
    if key is None:
        return []
    names, owner = map(lasting_name, paths), plan.notification_id
    if planned.options.get("once"):
        parts = (planned.name, plain_route(planned.route), *current_app().tenants.key_parts())
        return [keys.idempotency_key(None, owner, name, key, *parts) for name in names]
    # A key on one Via is that channel's; any other covers all the recipient's channels.
    scope = planned.name if planned.via and "idempotency_key" in planned.via.options else None
    who = plan.key or unsaved_key(plan.recipient)
    return [keys.idempotency_key(who, owner, name, key, scope) for name in names]
