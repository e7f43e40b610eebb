"""`notify status` and `notify restart`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from notify._util.text import counted, span
from notify.cli import output
from notify.cli.loading import open_stored_app
from notify.cli.options import AppOption, JsonOption

if TYPE_CHECKING:
    from notify.monitoring.queues import QueueStatus

_STYLES = {"paused": "yellow", "no worker": "red", "working": "green"}


def status(as_json: JsonOption = False, app: AppOption = None) -> None:
    """Show the queues, the workers and the failed count."""
    loaded = open_stored_app(app)
    queues, workers, failed = loaded.queues.status(), loaded.queues.workers(), loaded.failed.count()
    brokers = {link.name: link.broker.name for link in loaded.queue.clients}
    if as_json:
        facts = {"database": loaded.store.name, "sandbox": loaded.sandbox.enabled}
        output.print_json({**facts, "brokers": brokers, "queues": queues, "workers": workers, "failed": failed})
        return
    output.facts(
        {
            "Database": loaded.store.name,
            "Brokers": ", ".join(f"{url} ({name})" for name, url in brokers.items()),
            "Sandbox": ("on, so nothing leaves", "yellow") if loaded.sandbox.enabled else None,
            "Failed": (f"{counted(failed, 'job')}; see `notify failed list`", "red") if failed else "none",
        }
    )
    output.say()
    print_queues(queues)
    output.say()
    if not workers:
        output.say("No worker is running. `notify work` starts one.")
        return
    now = loaded.clock.now()
    rows = [(w.host, str(w.pid), span(now - w.started_at.timestamp()), ", ".join(w.queues) or "all") for w in workers]
    output.table(("Worker host", "Pid", "Up", "Queues"), rows, numbers=("Pid", "Up"))


def print_queues(queues: Sequence["QueueStatus"]) -> None:
    headers = ("Queue", "Waiting", "Delayed", "Running", "Oldest wait", "Workers", "State")
    rows: list[list[output.Cell]] = [
        [
            queue.name,
            *(f"{count:,}" for count in (queue.waiting, queue.delayed, queue.running)),
            "-" if queue.oldest_wait is None else span(queue.oldest_wait),
            str(queue.workers),
            (queue.state, _STYLES.get(queue.state, "")),
        ]
        for queue in queues
    ]
    output.table(headers, rows, numbers=headers[1:-1])


def restart(app: AppOption = None) -> None:
    """Make every worker finish its jobs and load new code."""
    loaded = open_stored_app(app)
    workers = loaded.queues.workers()
    loaded.queues.restart_workers()
    if workers:
        output.say(f"Asked {counted(len(workers), 'worker')} to finish what is running and restart.")
    else:
        output.say(f"No worker is running on {loaded.store.name}.")
