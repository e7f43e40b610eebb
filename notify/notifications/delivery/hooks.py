"""Tells the user's code how a delivery ended: its listeners, and the notification's own hook."""

import logging
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from notify.channels.base import Receipt
from notify.i18n.locales import use_locale
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.executors import WorkerExecutor
from notify.jobs.execution.handler import class_overrides
from notify.jobs.execution.outcome import Outcome, describe
from notify.jobs.options import overrides
from notify.notifications.delivery import summary
from notify.notifications.delivery.pipeline import locale_for
from notify.notifications.delivery.results import Result
from notify.notifications.events import NotificationEvent, NotificationFailed, NotificationSent
from notify.notifications.notification import Notification
from notify.payload.classes import short_name

if TYPE_CHECKING:
    from notify.app import App

log = logging.getLogger("notify")
_HOOKS: dict[str, tuple[str, type[NotificationEvent]]] = {
    "done": ("after_sending", NotificationSent),
    "failed": ("on_failure", NotificationFailed),
}


def is_heard(app: "App", attempt: Attempt, state: str) -> bool:
    if state not in _HOOKS:
        return False
    hook, event = _HOOKS[state]
    return class_overrides(attempt, Notification, hook) or app.events.hears(event)


async def tell(app: "App", outcome: Outcome, executor: WorkerExecutor) -> None:
    attempt, work = outcome.attempt, outcome.attempt.state
    result: Result = outcome.result or Result()
    envelope, channel = attempt.envelope, attempt.envelope.details["channel"]
    if outcome.state == "done" and work is not None:
        notification, recipient, locale = work.notification, work.recipient, work.parcel.delivery.locale
    else:
        notification, recipient, locale = await executor.in_thread(_loaded_afresh, app, attempt)
    facts = (notification, recipient, channel, attempt.job.id, short_name(envelope.name), envelope.recipient)
    event: NotificationEvent
    if outcome.state == "done":
        last = work.parcel.receipt if work else Receipt(result.provider_id, result.note)
        event = NotificationSent(*facts, last)
    else:
        last, event = outcome.error, NotificationFailed(*facts, outcome.reason or "")
    hook = _HOOKS[outcome.state][0]
    has_own = isinstance(notification, Notification) and overrides(notification, Notification, hook)
    executor.renew_context()
    with use_locale(locale):
        announce = partial(app.events.announce, encrypted=envelope.policy.encrypted)
        reported = result.reported_failure
        for each in (event, NotificationFailed(*facts, reported)) if reported else (event,):
            if app.events.hears(type(each)):
                await executor.in_thread(announce, each, attempt.all_secrets())
        own = getattr(notification, hook) if has_own else _nothing
        await executor.closing(executor.in_session(own, recipient, channel, last))


def _loaded_afresh(app: "App", attempt: Attempt) -> tuple[Any, Any, str]:
    try:
        loading.reload(attempt)
        notification, recipient = (
            loading.decode(attempt, p, missing_as_none=True) for p in ("notification", "recipient")
        )
        if "sends_digest" in attempt.envelope.details:
            with suppress(Exception):  # with no item to read, listeners still hear
                notification, recipient = summary.open_digest(app, attempt, recipient, {})
    except Exception as error:  # it may have failed for this very reason, and listeners must still hear
        problem = describe(error, attempt.all_secrets())
        log.error("The delivery %s could not be read for its hooks: %s", attempt.job.id, problem)
        notification = recipient = None
    return notification, recipient, locale_for(recipient, attempt.envelope.details.get("locale"), app.locale)


def _nothing(*_: object) -> None:
    """Stands in for a hook, so that what listeners have written is committed all the same."""
