"""`notify_now`: delivers in the caller's own thread or task, with no queue."""

import inspect
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from notify._util.aio import off_loop, result_of
from notify._util.clock import moment
from notify.channels.lifecycle import note_use
from notify.errors import DeliveryError, OptionError, StoreError
from notify.jobs import keys
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import ErrorNote, Key
from notify.jobs.execution.attempt import Interrupted, Skip
from notify.jobs.execution.executors import InlineExecutor, checked_stack, finished, inline, within
from notify.jobs.execution.outcome import describe
from notify.notifications import fallback, feeds, inbox
from notify.notifications.delivery import checks, suppressing
from notify.notifications.delivery.pipeline import Parcel, compose
from notify.notifications.delivery.record import Recording
from notify.notifications.delivery.results import result_of_parcel
from notify.notifications.events import NotificationFailed, NotificationSent, ask_listeners, facts_of
from notify.notifications.fanout import idempotency_keys
from notify.notifications.inbox import BroadcastChannel, InboxChannel, InboxItem
from notify.notifications.log import DeliveryRecord
from notify.notifications.plan import Plan, Planner
from notify.notifications.preferences import StoredPreferences
from notify.payload.classes import key_names

if TYPE_CHECKING:
    from notify.app import App

logger = logging.getLogger("notify")
_OWNER = "now "
_USABLE = ("locale", "category", "timeout", "tags", "idempotency_key")


def refuse_queue_options(options: Mapping[str, Any], session: Any) -> None:
    for name in (*options, *(["session"] if session else [])):
        if name not in _USABLE:
            raise OptionError(
                f"notify_now uses no queue and cannot be taken back, so {name}= has no meaning. Use notify()."
            )


def deliver_now(app: "App", enqueuer: Enqueuer, planner: Planner, plan: Plan) -> None:
    errors: dict[str, Exception] = {}
    reasons, unused = [], []
    ended: dict[str, tuple[Exception | None, DeliveryRecord]] = {}
    for first, held in _take_keys(app, planner, plan).items():
        failures = []
        for id in (first, *plan.fallbacks.get(first, ())):
            error, record = ended[id] = ended.get(id) or _deliver(app, enqueuer, planner, plan, id)
            failures += [(error, record)] if error is not None else []
            if not fallback.is_called_for(record.state, record.reason):
                break
        if failures and record.state != "sent":
            errors.update((failed.channel, error) for error, failed in failures)
            reasons += [f"{failed.channel}: {failed.reason}" for _, failed in failures]
            unused.append(held)
    if errors:
        # The call can be made again for the channels that failed. If all did, it can be queued too.
        nothing_went = len(unused) == len(plan.choices)
        if freed := [key for held in unused for key in (held if nothing_went else held[1:])]:
            app.store.transact(lambda c: keys.release(c, [row for key in freed for row in keys.held_as(key)]))
        message = f"{planner.name} was not delivered by " + "; ".join(reasons)
        raise DeliveryError(message, errors) from next(iter(errors.values()))


def _take_keys(app: "App", planner: Planner, plan: Plan) -> dict[str, list[Key]]:
    """The deliveries that are no duplicates. With an idempotency key, each holds that and one for its channel."""
    owner = _OWNER + plan.notification_id
    wanted: dict[str, list[Key]] = {id: [] for id in plan.choices}
    for id, planned in plan.choices.items():
        if planned.options.get("idempotency_key") is not None:
            key, *former = idempotency_keys(plan, planned, *key_names(type(planner.notification)))
            wanted[id] = [
                Key(key.name + suffix, owner, key.lifetime, [each.name + suffix for each in former])
                for suffix in ("", f":{id.partition('.')[2]}")
            ]

    def take(connection: Connection, shared: Key, own: Key) -> bool:
        holder = keys.acquire(connection, [shared], planner.now).get(shared.name, "")
        return holder.startswith(_OWNER) and keys.take(connection, own, planner.now)

    if not any(wanted.values()):
        return wanted
    return app.store.transact(lambda c: {id: held for id, held in wanted.items() if not held or take(c, *held)})


def _deliver(
    app: "App", enqueuer: Enqueuer, planner: Planner, plan: Plan, id: str
) -> tuple[Exception | None, DeliveryRecord]:
    parcel, planned = planner.parcel(plan, id), plan.planned(id)
    notification, recipient, delivery = planner.notification, plan.recipient, parcel.delivery
    record = DeliveryRecord(delivery.id, planner.name, plan.key, planned.name, "sent", moment(planner.now))
    record.tags, record.attempts = planned.options.get("tags", []), 1
    failure, encrypted = None, bool(planned.options.get("encrypted"))
    facts = (notification, recipient, *facts_of(delivery))

    def send() -> None:
        preference_key = planner.preference_key(plan, planned)
        if preference_key and not StoredPreferences(app.store).read(preference_key).allows(
            planned.options["category"], planned.name
        ):
            raise Skip(checks.OPTED_OUT)
        compose(parcel, notification, recipient, via_route=planned.route)
        with suppress(Interrupted):  # it may be the very alert that says the store is down
            suppressing.Known(app).check(parcel)
        ask_listeners(notification, recipient, delivery, encrypted=encrypted)
        _send(app, here, parcel)

    with inline(app, delivery.id, delivery.timeout, "anotify_now") as here:
        current = here.current
        try:
            finished(
                here.through(checked_stack(notification.middleware(recipient, planned.name)), lambda: here.call(send))
            )
            if parcel.receipt is None:
                raise Skip("middleware")
        except Skip as skip:
            record.state, record.reason, record.attempts = "skipped", str(skip), 0
        except Exception as error:
            reason = describe(error, [*app.secrets, *parcel.secrets()])
            if parcel.receipt is not None:
                logger.error(
                    "%s was sent by %s, but its middleware then raised: %s", planner.name, planned.name, reason
                )
            else:
                failure, record.state, record.reason = error, "failed", reason
                record.timeline = [ErrorNote(app.clock.now(), reason)]
        result = replace(result_of_parcel(parcel), inbox_data=None)  # that is stored already
        result.fill(record)

        def write(connection: Connection) -> None:
            recording = Recording(connection, enqueuer, app.clock.now())
            recording.add(record, result, planner.now)
            recording.save()

        try:
            app.store.transact(write)
        except StoreError as error:
            logger.error("The delivery %s (%s) could not be logged: %s", delivery.id, record.state, error)
        here.secrets += parcel.secrets()
        if failure is not None:
            current.error = failure
            app.events.announce(NotificationFailed(*facts, record.reason or ""), here.secrets, encrypted=encrypted)
            here.run_hook(notification.on_failure, recipient, planned.name, failure)
        elif parcel.receipt is not None:
            app.events.announce(NotificationSent(*facts, parcel.receipt), here.secrets, encrypted=encrypted)
            if reported := result.reported_failure:
                app.events.announce(NotificationFailed(*facts, reported), here.secrets, encrypted=encrypted)
            here.run_hook(notification.after_sending, recipient, planned.name, parcel.receipt)
        current.job_session.commit()
    return failure, record


def _send(app: "App", here: InlineExecutor, parcel: Parcel) -> None:
    channel, delivery = parcel.channel, parcel.delivery
    arguments = (parcel.route, parcel.message, delivery)
    if isinstance(channel, InboxChannel):
        item = InboxItem(
            delivery.notification_id, delivery.notification, parcel.message, moment(delivery.created_at), None
        )

        def write(connection: Connection) -> None:
            key = str(delivery.recipient_key)
            if isinstance(channel, BroadcastChannel):
                feeds.publish(connection, [], [(key, feeds.Broadcast(item.id, item.type, item.data))])
            else:
                inbox.add_items(connection, [(key, item)])
                feeds.publish(connection, [key])

        parcel.accept(app.store.transact(write))
    elif channel.outbound and app.sandbox.enabled:
        parcel.accept(off_loop(app.sandbox.keep, channel, *arguments))
    elif channel.keeps_connections and inspect.iscoroutinefunction(channel.send):
        parcel.accept(result_of(app.loop.submit(within(delivery.timeout, channel.send(*arguments)))))
    else:
        note_use(app, channel)
        parcel.accept(here.run_as_worker(channel.send, *arguments))
