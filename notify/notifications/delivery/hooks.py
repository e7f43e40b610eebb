"""Tells the user's code how a delivery ended: its listeners, and the notification's own hook."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

from notify.channels.base import Receipt
from notify.i18n.locales import use_locale
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.job_handler import call_in_session, class_overrides
from notify.jobs.execution.outcome import Outcome, describe
from notify.jobs.options import overrides
from notify.notifications.delivery import summary
from notify.notifications.delivery.pipeline import locale_for
from notify.notifications.events import NotificationEvent, NotificationFailed, NotificationSent
from notify.notifications.notification import Notification
from notify.notifications.parts import Parts
from notify.payload.classes import short_name

log = logging.getLogger("notify")
_HOOKS: dict[str, tuple[str, type[NotificationEvent]]] = {
    "done": ("after_sending", NotificationSent),
    "failed": ("on_failure", NotificationFailed),
}


def is_heard(app: Parts, attempt: Attempt, state: str) -> bool:
    if state not in _HOOKS:
        return False
    hook, event = _HOOKS[state]
    return class_overrides(attempt, Notification, hook) or app.events.hears(event)


async def tell(app: Parts, outcome: Outcome) -> None:
    attempt, verdict, work = outcome.attempt, outcome.verdict, outcome.attempt.work
    envelope, channel = attempt.envelope, attempt.envelope.details["channel"]
    if verdict.state == "done" and work is not None:
        notification, recipient, locale = work.notification, work.recipient, work.parcel.delivery.locale
    else:
        notification, recipient, locale = await attempt.in_thread(_loaded_afresh, app, attempt)
    facts = (notification, recipient, channel, attempt.job.id, short_name(envelope.name), envelope.recipient)
    event: NotificationEvent
    if verdict.state == "done":
        last = work.parcel.receipt if work else Receipt(verdict.result.provider_id, verdict.result.note)
        event = NotificationSent(*facts, last)
    else:
        last, event = outcome.error, NotificationFailed(*facts, verdict.reason or "")
    hook = _HOOKS[verdict.state][0]
    has_own = isinstance(notification, Notification) and overrides(notification, Notification, hook)
    attempt.renew_context()
    with use_locale(locale):
        announce = partial(app.events.announce, encrypted=envelope.policy.encrypted)
        reported = verdict.result.reported_failure
        for each in (event, NotificationFailed(*facts, reported)) if reported else (event,):
            if app.events.hears(type(each)):
                await attempt.in_thread(announce, each, attempt.all_secrets())
        await call_in_session(attempt, getattr(notification, hook) if has_own else _nothing, recipient, channel, last)


def _loaded_afresh(app: Parts, attempt: Attempt) -> tuple[Any, Any, str]:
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
