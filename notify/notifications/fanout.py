"""Makes the jobs of one send call: one for each recipient and channel."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from datetime import datetime
from typing import Any, cast

import msgspec

from notify._util.aio import off_loop
from notify.context import current_app
from notify.errors import Fail, PayloadError
from notify.jobs import keys
from notify.jobs.enqueue import Dispatcher
from notify.jobs.envelope import VERSION, Envelope, Key, NewJob, policy_of
from notify.jobs.execution.attempt import Skip
from notify.jobs.execution.outcome import describe
from notify.jobs.options import overrides
from notify.notifications import digests, fallback
from notify.notifications.delivery.pipeline import compose, route_of
from notify.notifications.details import Details
from notify.notifications.keying import unsaved_key
from notify.notifications.notification import Notification
from notify.notifications.parts import Parts
from notify.notifications.plan import Choice, Selected, Selector
from notify.notifications.recipients import plain_route
from notify.payload.changes import Watch
from notify.payload.classes import key_names, lasting_name, path_of
from notify.payload.codec import Encoder
from notify.queues.base import SINGLE

KIND = "delivery"


class _Stored:
    """A value's JSON and the models in it. A snapshot may do without them, so a refusal waits until they are needed."""

    def __init__(self, encoder: Encoder, encode: Callable[[Any], msgspec.Raw], value: object) -> None:
        self.models = encoder.models = list[Any]()
        self._json: msgspec.Raw | PayloadError
        try:
            self._json = encode(value)
        except PayloadError as error:
            self._json = error

    def json(self) -> msgspec.Raw:
        if isinstance(self._json, PayloadError):
            raise self._json
        return self._json


class Fanout:
    def __init__(
        self,
        app: Parts,
        dispatcher: Dispatcher,
        selector: Selector,
        twin: str,
        rank: int = SINGLE,
    ) -> None:
        self._app = app
        self._dispatcher = dispatcher
        self._twin = twin
        self._rank = rank
        self.batch: str | None = None
        self.selector = selector
        self._path = path_of(type(selector.notification))
        self._key_names = key_names(type(selector.notification))
        self._encoder = Encoder(app.orm, twin)
        self._store_notification()
        hooks = ("after_sending", "on_failure", "middleware")
        self._has_hooks = any(overrides(selector.notification, Notification, hook) for hook in hooks)

    def _store_notification(self) -> None:
        self._notification = _Stored(self._encoder, self._encoder.json, self.selector.notification)
        self._watch = Watch(self.selector.notification, self._app.orm)

    @property
    def models(self) -> list[Any]:
        """Those in the notification."""
        return self._notification.models

    def jobs_for(self, selected: Selected) -> tuple[list[NewJob], list[Any], list[Any]]:
        """The jobs, the models in them, and the models that a worker will have to load.

        Call it before the next recipient is selected, since `via` may set fields of the notification.
        """
        if is_changed := self._watch.has_changed():
            self._store_notification()
        encoder, is_model = self._encoder, self._app.orm.is_model_class(type(selected.recipient))
        recipient = _Stored(encoder, encoder.model_json if is_model else encoder.json, selected.recipient)
        jobs, live = [], False
        for id, choice in selected.choices.items():
            next_choice, chain = None, list(selected.fallbacks.get(id, {}).items())
            is_prompt = self._rank == SINGLE and not self._waits(choice)
            for place, (later_id, later) in reversed(list(enumerate(chain, 1))):
                at_once = is_prompt and not any(self._waits(each) for _, each in chain[:place])
                next_choice = self._job(selected, later_id, later, recipient, next_choice, at_once)
                live = live or not later.options.get("snapshot")
            jobs.append(self._job(selected, id, choice, recipient, next_choice, is_prompt))
            live = live or not choice.options.get("snapshot")
        models = [*self.models, *recipient.models]
        return jobs, models if is_changed else recipient.models, models if live else []

    def _waits(self, choice: Choice) -> bool:
        now = self.selector.now
        delays = (delay.timestamp() > now if isinstance(delay, datetime) else delay for delay in choice.delays)
        return bool(choice.options.get("digest") or any(delays))

    def _own_route(self, recipient: Any, choice: Choice) -> msgspec.Raw | None:
        """The recipient's route as it is now. None if it is stored anyway, or if the delivery must report a fault."""
        orm, channel = self._app.orm, choice.channel
        is_model = orm.is_model_class(type(recipient))
        if self.selector.faked or not (is_model or hasattr(recipient, f"route_for_{choice.name}")):
            return None
        with suppress(Exception):
            try:
                with orm.reading(recipient) if is_model else nullcontext():
                    route = route_of(channel, choice.name, self.selector.notification, recipient)
            except Exception:  # as for a model that has expired and has no session
                route = off_loop(self._route_afresh, recipient, choice)
            try:
                return self._encode((route,), "The route")
            except PayloadError:  # such as a PhoneNumber
                addresses = channel.addresses(route)
                return self._encode((addresses[0] if len(addresses) == 1 else addresses or route,), "The route")
        return None

    def _route_afresh(self, model: Any, choice: Choice) -> Any:
        orm = self._app.orm
        key = orm.key_of(model) or ()
        with closing(orm.workspace()) as workspace:
            fresh = workspace.adopt(orm.load(type(model), [key])[key], shared=False)
            return route_of(choice.channel, choice.name, self.selector.notification, fresh)

    def _details(self, selected: Selected, choice: Choice, next_choice: NewJob | None) -> Details:
        options = choice.options
        details: Details = {"channel": choice.name}
        if options.get("locale"):
            details["locale"] = options["locale"]
        if self._app.sandbox.enabled:
            details["sandbox"] = True  # so that it does not leave through a worker that is set up otherwise
        if chooser := self.selector.chooser(selected, choice):
            details["category"], details["chooser"] = options["category"], chooser
        if options.get("unless_read"):
            details["unless_read"] = True
        if options.get("digest"):
            key, *aliases = self.selector.digest_keys(selected, choice)
            details["digest"] = {"key": key, "seconds": options["digest"]}
            if aliases:
                details["digest"] = digests.Aliased(**details["digest"], aliases=aliases)
        if next_choice is not None:
            details["fallback"] = fallback.stored(next_choice)
        return details

    def _job(
        self,
        selected: Selected,
        id: str,
        choice: Choice,
        recipient: _Stored,
        next_choice: NewJob | None,
        is_prompt: bool,
    ) -> NewJob:
        options, now = choice.options, self.selector.now
        key = None if options.get("once") else selected.key
        details = self._details(selected, choice, next_choice)
        body: dict[str, Any] = {}
        if options.get("snapshot"):
            body["snapshot"] = self._snapshot(selected, id, details)
            if self._app.orm.is_model_class(type(selected.recipient)) and self._app.orm.is_deleted(selected.recipient):
                key = None  # the next owner of that id must not inherit it
        elif choice.route:
            body["route"] = self._encode(choice.route, f"Via({choice.name!r}, route=...)")
        elif is_prompt and choice.channel.routes_at_call and (own := self._own_route(selected.recipient, choice)):
            body["own_route"] = own
        if self._has_hooks or not options.get("snapshot"):
            body.update(notification=self._notification.json(), recipient=recipient.json())
        policy = choice.policy = choice.policy or policy_of(options, now)
        envelope = Envelope(
            VERSION,
            KIND,
            self._path,
            now,
            policy,
            msgspec.Raw(msgspec.json.encode(body)),
            key,
            cast(dict[str, Any], details),
        )
        if self.batch and id in selected.choices:  # a batch has not counted the fallbacks
            envelope.groups, envelope.batch = [self.batch], self.batch
        return self._dispatcher.new_job(
            id,
            choice.name,
            envelope,
            options,
            delays=choice.delays,
            keys=idempotency_keys(selected, choice, *self._key_names),
            rank=self._rank,
            faked=self.selector.faked,
        )

    def _snapshot(self, selected: Selected, id: str, details: Details) -> Any:
        parcel = self.selector.parcel(selected, id)
        details["snapshot"], details["locale"] = True, parcel.delivery.locale
        try:
            compose(parcel, self.selector.notification, selected.recipient, via_route=selected.choice(id).route)
        except Skip as skip:
            return {"skip": str(skip)}
        except Fail as error:  # such as a bad address, which fails that delivery alone
            return {"fail": describe(error, [*self._app.secrets, *parcel.secrets()])}
        return self._encode({"route": parcel.route, "message": parcel.message}, f"The snapshot of {self.selector.name}")

    def _encode(self, value: object, name: str) -> msgspec.Raw:
        encoder = Encoder(self._app.orm, self._twin)
        encoded = encoder.json(value, name)
        if encoder.models:
            raise PayloadError(
                f"{name} holds a {type(encoder.models[0]).__name__}; give plain values in place of the model."
            )
        return encoded


def idempotency_keys(selected: Selected, choice: Choice, *paths: str) -> Sequence[Key]:
    """A delivery's idempotency key, under each path of its notification's class."""
    key = choice.options.get("idempotency_key")
    if key is None:
        return ()
    names, owner = map(lasting_name, paths), selected.notification_id
    if choice.options.get("once"):
        parts = (choice.name, plain_route(choice.route), *current_app().tenants.key_parts())
        return [keys.idempotency_key(None, owner, name, key, *parts) for name in names]
    # A key on one Via is that channel's; any other covers all the recipient's channels.
    scope = choice.name if choice.via and "idempotency_key" in choice.via.options else None
    who = selected.key or unsaved_key(selected.recipient)
    return [keys.idempotency_key(who, owner, name, key, scope) for name in names]
