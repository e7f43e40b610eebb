"""`app.alerts`: tells operators of each incident once, by `notify_now`, and so without the queue that it is about."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import Connection

from notify import context
from notify.channels.mail.message import MailMessage
from notify.errors import DeliveryError, StoreError
from notify.events.bus import Events
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.monitoring import health
from notify.monitoring.events import LongWait, QueueBusy
from notify.monitoring.findings import Examined
from notify.monitoring.health import Problem
from notify.notifications.base import Notification
from notify.notifications.recipients import Recipient
from notify.outages import report_outage

log = logging.getLogger("notify")
CHECK_EVERY = 15.0
LINGER = 300.0
"""Trouble that is back within this time is the same incident."""
_INCIDENT = "incident:"
_PATIENCE = {"no_worker": 60.0, "broker": 30.0}  # a deploy or a failover takes a moment


class Watched(Examined, Protocol):
    events: Events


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
    def __init__(self, app: Watched) -> None:
        self._app = app

    def check(self) -> list[Problem]:
        """Look now, and tell of what is new. Returns all that is wrong."""
        app, now = self._app, self._app.clock.now()
        problems = health.check(app).problems
        if app.settings.alerts is None:
            return problems
        incidents = app.store.write_alone(lambda connection: _incidents(connection, problems, now))
        with context.activate(app):
            for problem, (since, is_new) in zip(problems, incidents, strict=True):
                if is_new and problem.kind == "wait":
                    app.events.announce(LongWait(problem.subject, problem.figure))
                elif is_new and problem.kind == "depth":
                    app.events.announce(QueueBusy(problem.subject, int(problem.figure)))
                if now - since >= _PATIENCE.get(problem.kind, 0):
                    self._tell(problem, since)
        return problems

    def _tell(self, problem: Problem, since: float) -> None:
        """At every check: the key lets it go once by each channel, and again by one that has failed."""
        settings = self._app.settings
        if settings.alerts.to:
            alert = QueueAlert(problem.kind, problem.subject, problem.message, settings.app_name or "notify")
            try:
                Recipient(**settings.alerts.to).notify_now(alert, idempotency_key=f"{_name(problem)} {since}")
            except DeliveryError as error:
                report_outage("An alert could not be sent", error)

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


def _incidents(connection: Connection, problems: Sequence[Problem], now: float) -> list[tuple[float, bool]]:
    """Since when each has lasted, and whether this call opened it. An incident is a key that expires after it."""
    own = f"{now!r} {os.urandom(4).hex()}"
    owners = keys.acquire(connection, [Key(_name(problem), own, keys.UNTIL_RELEASED) for problem in problems], now)
    for key in keys.listed(connection, _INCIDENT, now):
        was_told = now - _since(key.owner) >= _PATIENCE.get(key.name.split(":")[1], 0)
        lifetime = keys.UNTIL_RELEASED if key.name in owners else min(key.lifetime, LINGER if was_told else 0)
        keys.extend(connection, Key(key.name, key.owner, lifetime), now)
    return [(_since(owners[_name(problem)]), owners[_name(problem)] == own) for problem in problems]


def _since(owner: str) -> float:
    return float(owner.partition(" ")[0])
