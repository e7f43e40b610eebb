"""This module holds the checks of `notify doctor`."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sqlalchemy import inspect, text

from notify._util.project import PREFIX, read_env_file
from notify._util.text import counted, redact, span
from notify.channels.base import Channel
from notify.channels.lifecycle import loop_of
from notify.channels.providers import ProviderChannel, answer_of
from notify.channels.staging import shown
from notify.errors import BrokerError, NotConfigured, NotifyError, SchemaError
from notify.jobs.execution.handler import JOBS_LANE, QUARANTINE_LANE
from notify.jobs.execution.outcome import describe
from notify.monitoring.queues import QueueStatus
from notify.notifications.notification import declared_categories
from notify.store.schema import VERSION, check_version
from notify.store.tables import metadata

if TYPE_CHECKING:
    from notify.app import App

Level = Literal["ok", "note", "warn", "fail"]
"""`fail` means that something is not being delivered, or will not be, until someone acts."""


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    level: Level
    message: str


PATIENCE = 30.0
"""The providers, which are all asked at once, have this many seconds to answer."""

# With any of these set, the channel is meant to work.
_SIGNS_OF_USE = {
    "mail": ("mail_url", "mailers"),
    "slack": ("slack_token",),
    "push": ("push_url",),
    "sms": ("sms_url", "vonage_key", "vonage_secret"),
}


def providers(app: "App", waiting: Counter[str]) -> Iterator[Finding]:
    """Check each channel's provider. `waiting` counts each channel's queued deliveries."""
    answers = {
        name: {label: loop_of(app, channel).submit(answer_of(check)) for label, check in _checks(channel).items()}
        for name, channel in app.channels.items()
        if type(channel).check is not Channel.check and not (channel.outbound and app.sandbox.enabled)
    }
    deadline = time.monotonic() + PATIENCE
    for name, channel in app.channels.items():
        if name in answers:
            wait(answers[name].values(), max(deadline - time.monotonic(), 0))
            for label, answer in answers[name].items():
                finding = _finding(app, name, answer, waiting[name])
                is_named = label and _is_set(app, name)  # a channel that is not in use has no provider to name
                yield replace(finding, message=f"{label}: {finding.message}") if is_named else finding
        elif channel.outbound and (name in _SIGNS_OF_USE or name in app.settings.channels):
            why = "the sandbox is on" if app.sandbox.enabled else f"{type(channel).__name__} has no check()"
            yield Finding(name, "note", f"Not checked, since {why}.")
    for name in sorted(waiting.keys() - app.channels.keys()):
        yield Finding(
            name,
            "fail",
            f"It has {counted(waiting[name], 'job')} queued, but this app has no such channel. "
            "Register it with configure(channels={...}), or name the right module with --app.",
        )


def _checks(channel: Channel) -> Mapping[str, Callable[[], object]]:
    return channel.checks() if isinstance(channel, ProviderChannel) else {"": channel.check}


def _is_set(app: "App", name: str) -> bool:
    return name not in app.settings.channels and any(getattr(app.settings, s) for s in _SIGNS_OF_USE.get(name, ()))


def _finding(app: "App", name: str, answer: Future[str], waiting: int) -> Finding:
    if answer.cancel():
        return Finding(name, "fail", f"The provider gave no answer in {PATIENCE:g} s.")
    secrets = list(app.secrets)
    with suppress(Exception):  # a user's channel may expect a route
        secrets += app.channels[name].secrets(None)
    try:
        return Finding(name, "ok", redact(answer.result(), secrets))
    except NotConfigured as error:
        return _unconfigured(app, name, describe(error, secrets), waiting)
    except Exception as error:
        return Finding(name, "fail", describe(error, secrets))


def _unconfigured(app: "App", name: str, why: str, waiting: int) -> Finding:
    if _is_set(app, name):
        return Finding(name, "fail", why)
    if not waiting:
        return Finding(name, "note", why)
    message = f"It has {counted(waiting, 'job')} queued. {why}"
    last = app.deliveries(channel=name, state="sent", limit=1) if name == "slack" else []
    if last and (last[0].route or "").startswith("webhook "):
        return Finding(name, "warn", f"{message} The last one went by webhook.")
    return Finding(name, "fail", message)


def queues(app: "App") -> Iterator[Finding]:
    troubles = [finding for queue in app.queues.status() if (finding := _trouble(queue))]
    yield from troubles
    if workers := app.queues.workers():
        if not troubles:
            yield Finding(
                "queues", "ok", f"{counted(len(workers), 'worker')} running, and every queue with jobs is served."
            )
    elif app.settings.queue_url not in ("sync", "deferred") and all(finding.level != "fail" for finding in troubles):
        yield Finding("queues", "warn", "No worker is running. `notify work` starts one.")


def brokers(app: "App") -> Iterator[Finding]:
    for client in app.queue.clients:
        try:
            yield from (Finding("broker", level, message) for level, message in client.examine())
        except BrokerError as error:
            yield Finding("broker", "fail", f"{error} Until it is back, new jobs wait in the database.")


def _trouble(queue: QueueStatus) -> Finding | None:
    name, jobs = queue.name, queue.waiting + queue.delayed + queue.running
    if queue.paused:
        return Finding(
            "queues", "warn", f"{name} is paused, with {counted(jobs, 'job')}. `notify queue resume {name}` ends that."
        )
    if queue.workers or not jobs:
        return None
    start = f"Start `notify work --queue {name}`."
    if not queue.waiting:
        return Finding("queues", "warn", f"No worker serves {name}, which has {counted(jobs, 'job')} to come. {start}")
    waiting = f"{counted(queue.waiting, 'job')} waiting, the oldest for {span(queue.oldest_wait or 0)}"
    return Finding("queues", "fail", f"No worker serves {name}, which has {waiting}. {start}")


def failed(app: "App") -> Finding:
    newest = app.failed.list(limit=1)
    if not newest:
        return Finding("failed", "ok", "There are no failed jobs.")
    age = span(app.clock.now() - newest[0].failed_at.timestamp(), units=1)
    count = counted(app.failed.count(), "job")
    return Finding("failed", "warn", f"{count} failed, the last one {age} ago. See `notify failed list`.")


def jobs_by_channel(app: "App") -> Counter[str]:
    """Count the waiting and delayed deliveries of each channel."""
    jobs: Counter[str] = Counter()
    for stats in app.queue.stats(app.clock.now()):
        if stats.line.lane not in (JOBS_LANE, QUARANTINE_LANE):
            jobs[stats.line.lane] += stats.due + stats.delayed
    return +jobs


_SYSTEMD = "NOTIFY_SOCKET"
# Names that other libraries use, which no likeness of spelling would find.
_ELSEWHERE = {"SMTP_URL": "MAIL_URL", "DB": "DATABASE", "DB_URL": "DATABASE", "SLACK_BOT_TOKEN": "SLACK_TOKEN"}


def names(app: "App") -> Iterator[Finding]:
    known = ["APP", *(name.upper() for name in type(app.settings).model_fields)]
    places = {name.upper(): "the environment" for name in os.environ if name.upper().startswith(PREFIX)}
    places.update(dict.fromkeys(read_env_file(app.root), ".env"))
    unknown = sorted(name for name in places if name.removeprefix(PREFIX) not in known and name != _SYSTEMD)
    for name in unknown:
        bare, ignored = name.removeprefix(PREFIX), f"{name} in {places[name]} is no setting, so it is ignored."
        if meant := _ELSEWHERE.get(bare) or next(iter(get_close_matches(bare, known, 1, 0.75)), None):
            yield Finding("settings", "fail", f"{ignored} Did you mean {PREFIX}{meant}?")
        else:
            # It may be another program's: Kubernetes sets NOTIFY_PORT for a service called notify.
            yield Finding("settings", "warn", ignored)
    if not unknown:
        yield Finding("settings", "ok", f"The values are valid, and no {PREFIX}* name is unknown.")


def sandbox(app: "App") -> Iterator[Finding]:
    if app.sandbox.enabled:
        yield Finding("sandbox", "warn", f"It is on, so nothing leaves. Messages are kept in {app.sandbox.folder}")


def guard(app: "App") -> Iterator[Finding]:
    if app.guard:
        allowed, target = ", ".join(map(shown, app.guard.patterns)), app.settings.redirect_mail_to
        said = [f"Only these get messages: {allowed}." if allowed else "allow_only is not set, so only mail leaves."]
        said += [f"{'Other' if allowed else 'All'} mail goes to {target}."] if target else []
        yield Finding("guard", "warn", f"The staging guard is on. {' '.join(said)}")


def unsubscribing(app: "App") -> Iterator[Finding]:
    address = app.settings.portal_address or ""
    missing = [name for name, value in (("url", address), ("secret_key", app.settings.secret_key)) if not value]
    if missing:
        # A category may also be given at a call, where this cannot see it.
        level: Level = "warn" if declared_categories or app.categories else "note"
        yield Finding(
            "unsubscribe",
            level,
            f"Mail with a category has no unsubscribe link or headers. Set {' and '.join(missing)}.",
        )
    elif not address.startswith("https://"):
        yield Finding("unsubscribe", "warn", f"Mail programs offer one-click unsubscribe only for https, not {address}")
    else:
        yield Finding("unsubscribe", "ok", f"Links lead to {address}, where the portal must be mounted.")


_MYSQL = {"innodb_flush_log_at_trx_commit": ("SELECT @@innodb_flush_log_at_trx_commit", ("0", "2"))}
# Each setting's query, and the values under which a commit is not yet on disk.
_UNSAFE: dict[str, Mapping[str, tuple[str, tuple[str, ...]]]] = {
    "postgresql": {name: (f"SHOW {name}", ("off",)) for name in ("fsync", "synchronous_commit")},
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}


def schema(app: "App") -> tuple[Finding, bool]:
    """Check the tables, and say also whether they can be read. Raise what is wrong with them."""
    store = app.store
    if store.is_sqlite and not Path(store.url.database or "").parent.is_dir():
        raise SchemaError(f"The folder of {store.name} does not exist. Make it, or correct the database setting.")
    version = store.version() if not store.is_sqlite or store.has_tables() else None
    if store.is_sqlite and (version is None or version < VERSION):
        return Finding("database", "note", f"{store.name} gets its tables on first use."), False
    check_version(version, store.name)
    present = store.query(lambda connection: inspect(connection).get_table_names())
    if missing := sorted(metadata.tables.keys() - present):
        raise SchemaError(
            f"{store.name} has lost {', '.join(missing)}. Restore from a backup; "
            "if Alembic's autogenerate dropped it, give Alembic skip_notify_tables."
        )
    return Finding("database", "ok", f"{store.name} has the current tables."), True


def durability(app: "App") -> Iterator[Finding]:
    with app.store.read() as connection:
        for name, (query, unsafe) in _UNSAFE.get(connection.dialect.name, {}).items():
            if (value := str(connection.scalar(text(query)))) in unsafe:
                yield Finding("database", "warn", f"{name} is {value}, so a power cut can lose accepted jobs.")


def limits(app: "App") -> Iterator[Finding]:
    if "deferred" in (app.settings.queue_url, *app.settings.connections.values()):
        yield Finding("limits", "note", "A job on the deferred connection is lost if its web process ends first.")
    yield Finding(
        "limits",
        "note",
        "A queue is as durable as its database or broker is set up to be: a failover or a restored backup can lose "
        "the newest jobs.",
    )


def examine(app: "App") -> list[Finding]:
    findings = [*names(app), *sandbox(app), *guard(app), *unsubscribing(app)]
    waiting: Counter[str] = Counter()
    try:
        finding, is_ready = schema(app)
        findings.append(finding)
        if is_ready:
            findings += [*durability(app), *queues(app), failed(app)]
            waiting = jobs_by_channel(app)
    except BrokerError:
        pass  # the brokers have a check of their own
    except NotifyError as error:
        findings.append(Finding("database", "fail", str(error)))
    findings += brokers(app)
    return [*findings, *providers(app, waiting), *limits(app)]
