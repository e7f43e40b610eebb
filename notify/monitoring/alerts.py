"""Alerts tell operators of each incident once. They go by `notify_now`, and so avoid the queue that they are about."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from notify import context
from notify._util.text import report_outage
from notify.channels.mail.message import MailMessage
from notify.channels.staging import NOT_ALLOWED
from notify.errors import DeliveryError, StoreError
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.monitoring import health
from notify.monitoring.events import LongWait, QueueBusy
from notify.monitoring.health import Problem
from notify.monitoring.tally import is_counted
from notify.monitoring.thresholds import CHANNELS
from notify.notifications.delivery.pipeline import NO_ROUTE, SUPPRESSED
from notify.notifications.notification import Notification
from notify.notifications.recipients import Recipient

if TYPE_CHECKING:
    from notify.app import App

log = logging.getLogger("notify")
CHECK_EVERY = 15.0
LINGER = 300.0
"""A problem that is back within this many seconds is the same incident."""
_INCIDENT = "incident:"
_TOLD = "told"
_SENDING_SECONDS = 60.0
"""After this long, another process sends an alert whose sender has died."""
_ALERT_DELAYS = {"no_worker": 60.0, "broker": 30.0}  # a deploy or a failover takes a moment
_UNREACHABLE = {
    SUPPRESSED: "its address is suppressed. `notify suppressions remove` lifts that.",
    NO_ROUTE: "its route in Alerts(to=...) is blank.",
    NOT_ALLOWED: "allow_only does not match its route.",
}


@dataclass
class QueueAlert(Notification, timeout=20):
    kind: str
    subject: str
    message: str
    app_name: str

    def via(self, operator: Recipient) -> list[str]:
        return list(operator.routes)

    def to_mail(self, operator: Recipient) -> MailMessage:
        mail = MailMessage().error().subject(self.to_sms(operator)[:200]).line(self.message)
        return mail.line("You are told once. The dashboard and `notify status` show how things stand now.")

    def to_sms(self, operator: Recipient) -> str:
        return f"{self.app_name}: {self.message}"

    to_slack = to_apprise = to_sms

    def to_webhook(self, operator: Recipient) -> dict[str, str]:
        return {"kind": self.kind, "subject": self.subject, "message": self.message}


class Alerter:
    """The alerter, `app.alerts`, checks health and sends an alert for each new incident."""

    def __init__(self, app: "App") -> None:
        self._app = app

    def check(self) -> list[Problem]:
        """Check now, and alert on what is new. Return all problems."""
        app, now = self._app, self._app.clock.now()
        problems = health.check(app).problems
        if app.settings.alerts is None:
            return problems
        incidents = app.store.write_alone(lambda connection: _incidents(connection, problems, now))
        due = []
        with context.activate(app):
            for problem, (since, is_new) in zip(problems, incidents, strict=True):
                if is_new and problem.kind == "wait":
                    app.events.announce(LongWait(problem.subject, problem.figure))
                elif is_new and problem.kind == "depth":
                    app.events.announce(QueueBusy(problem.subject, int(problem.figure)))
                if now - since >= _ALERT_DELAYS.get(problem.kind, 0):
                    due.append((problem, since))
            # Side by side, since a provider that hangs may be the very trouble.
            with ThreadPoolExecutor(len(CHANNELS), "notify-alert") as threads:
                channels = app.settings.alerts.to if due else ()
                sending = [threads.submit(copy_context().run, self._alert_all, due, name) for name in channels]
        for each in sending:
            each.result()
        return problems

    def _alert_all(self, due: Sequence[tuple[Problem, float]], channel: str) -> None:
        for problem, since in due:
            self._alert(problem, since, channel)

    def _alert(self, problem: Problem, since: float, channel: str) -> None:
        """Send the alert unless it has gone already. Each check tries again until it has."""
        app, settings = self._app, self._app.settings
        claim = Key(_alerts_of(_name(problem), since) + channel, os.urandom(8).hex(), _SENDING_SECONDS)
        told = Key(claim.name, _TOLD, keys.IDEMPOTENCY_SECONDS)

        def take(connection: Connection) -> bool:
            keys.extend(connection, told, app.clock.now())  # for as long as the incident lasts
            return keys.take(connection, claim, app.clock.now())

        def settle(connection: Connection) -> None:
            keys.release(connection, [(claim.name, claim.owner)])
            keys.acquire(connection, [told] if has_gone else [], app.clock.now())

        if app.store.write_alone(take):
            alert = QueueAlert(problem.kind, problem.subject, problem.message, settings.app_name or "notify")
            has_gone = self._send(alert, channel)
            app.store.write_alone(settle)

    def _send(self, alert: QueueAlert, channel: str) -> bool:
        alerts = self._app.settings.alerts
        assert alerts is not None
        is_counted.set(False)  # in this thread's own context
        try:
            sent = Recipient(**{channel: alerts.to[channel]}).notify_now(alert)
        except DeliveryError as error:
            report_outage("An alert could not be sent", error)
            return False
        # A skip raises nothing. A listener's veto is meant, and so settles the alert; these are not.
        for record in self._app.deliveries(notification_id=sent.id, channel=channel, state="skipped", limit=1):
            if why := _UNREACHABLE.get(record.reason or ""):
                report_outage(f"An alert could not be sent by {channel}", why)
                return False
        return True

    def check_in_turn(self) -> None:
        """Of all the processes that call this, one checks every so often."""
        app = self._app
        turn = Key("alerts:turn", os.urandom(8).hex(), CHECK_EVERY - 1)
        try:
            if app.settings.alerts and app.store.write_alone(lambda c: keys.take(c, turn, app.clock.now())):
                self.check()
        except StoreError as error:
            report_outage("Alerts could not be checked", error)
        except Exception:
            log.exception("Alerts could not be checked.")

    def keep_checking(self) -> None:
        def run() -> None:
            while True:
                time.sleep(CHECK_EVERY)
                self.check_in_turn()

        if self._app.settings.alerts:
            threading.Thread(target=run, name="notify-alerts", daemon=True).start()


def _name(problem: Problem) -> str:
    return f"{_INCIDENT}{problem.kind}:{problem.subject}"


def _alerts_of(incident: str, since: float) -> str:
    """Return the prefix of the keys of an incident's alerts, of which each channel has one."""
    return f"alert:{keys.digest(incident, since)}:"


def _incidents(connection: Connection, problems: Sequence[Problem], now: float) -> list[tuple[float, bool]]:
    """Return when each incident began, and whether this call opened it. An incident is a key that outlasts it."""
    own = f"{now!r} {os.urandom(4).hex()}"
    owners = keys.acquire(connection, [Key(_name(problem), own, keys.UNTIL_RELEASED) for problem in problems], now)
    for key in keys.listed(connection, _INCIDENT, now):
        alerts = _alerts_of(key.name, _since(key.owner))
        was_told = key.name.split(":")[1] not in _ALERT_DELAYS or keys.listed(connection, alerts, now)
        lifetime = keys.UNTIL_RELEASED if key.name in owners else min(key.lifetime, LINGER if was_told else 0)
        keys.extend(connection, Key(key.name, key.owner, lifetime), now)
    return [(_since(owners[_name(problem)]), owners[_name(problem)] == own) for problem in problems]


def _since(owner: str) -> float:
    return float(owner.partition(" ")[0])
