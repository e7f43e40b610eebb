"""`notify status` and `notify restart`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from notify._util.text import counted, span
from notify.cli import output
from notify.cli.loading import open_stored_app
from notify.cli.options import AppOption, JsonOption

if TYPE_CHECKING:
    from notify.monitoring.providers import ProviderStatus
    from notify.monitoring.queues import QueueStatus

_STYLES = {"paused": "yellow", "no worker": "red", "working": "green", "retrying": "yellow", "failing": "red"}


def status(as_json: JsonOption = False, app: AppOption = None) -> None:
    """Show whether notifications are flowing, the queues, the providers and the workers."""
    from notify.monitoring import health

    loaded = open_stored_app(app)
    state, failed, now = health.check(loaded), loaded.failed.count(), loaded.clock.now()
    queues, workers, tenants = state.queues, state.workers, len(state.failing_tenants)
    brokers = {link.name: link.broker.name for link in loaded.queue.clients}
    if as_json:
        facts: dict[str, object] = {"database": loaded.store.name, "sandbox": loaded.sandbox.enabled}
        facts |= {"brokers": brokers, "queues": queues, "workers": workers, "failed": failed}
        facts |= {"problems": [problem._asdict() for problem in state.problems], "warnings": state.warnings}
        output.print_json({**facts, "providers": state.providers, "failing_tenants": state.failing_tenants})
        return
    output.facts(
        {
            "Database": loaded.store.name,
            "Brokers": ", ".join(f"{url} ({name})" for name, url in brokers.items()),
            "Sandbox": ("on, so nothing leaves", "yellow") if loaded.sandbox.enabled else None,
            "Failed": (f"{counted(failed, 'job')}; see `notify failed list`", "red") if failed else "none",
            "Tenants": (f"own providers failing: {tenants:,}", "yellow") if tenants else None,
            "Health": (state.summary, "red" if state.problems else "green" if state.is_flowing else "yellow"),
        }
    )
    for problem in state.problems:
        output.paragraph(["  "], problem.message, style="red")
    for warning in state.warnings:
        output.paragraph(["  "], warning, style="yellow")
    output.say()
    print_queues(queues)
    output.say()
    if state.providers:
        _print_providers(state.providers, now)
        output.say()
    if not workers:
        output.say("`notify work` starts a worker.")
        return
    rows = [(w.host, str(w.pid), span(now - w.started_at.timestamp()), ", ".join(w.queues) or "all") for w in workers]
    output.table(("Worker host", "Pid", "Up", "Queues"), rows, numbers=("Pid", "Up"))


def print_queues(queues: Sequence["QueueStatus"]) -> None:
    headers = ("Queue", "Waiting", "Delayed", "Retrying", "Running", "Oldest wait", "Workers", "State")
    rows: list[list[output.Cell]] = [
        [
            queue.name,
            *(f"{count:,}" for count in (queue.waiting, queue.delayed, queue.retrying, queue.running)),
            "-" if queue.oldest_wait is None else span(queue.oldest_wait),
            str(queue.workers),
            (queue.state, _STYLES.get(queue.state, "")),
        ]
        for queue in queues
    ]
    output.table(headers, rows, numbers=headers[1:-1])


def _print_providers(providers: Sequence["ProviderStatus"], now: float) -> None:
    rows: list[list[output.Cell]] = [
        [
            each.channel,
            f"{each.name} ({each.setting})" if each.setting else each.name or "-",
            f"{span(now - each.accepted_at)} ago" if each.accepted_at else "never",
            each.limit or "-",
            (each.state, _STYLES.get(each.state, "")),
        ]
        for each in providers
    ]
    errors = [f"{span(now - (each.failed_at or now))} ago: {each.error}" if each.error else "" for each in providers]
    output.table(("Channel", "Provider", "Last success", "Limit", "State"), rows, details=errors)


def restart(app: AppOption = None) -> None:
    """Make every worker finish its jobs and load new code."""
    loaded = open_stored_app(app)
    workers = loaded.queues.workers()
    loaded.queues.restart_workers()
    if workers:
        output.say(f"Asked {counted(len(workers), 'worker')} to finish what is running and restart.")
    else:
        output.say(f"No worker is running on {loaded.store.name}.")
