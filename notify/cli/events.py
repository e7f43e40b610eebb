"""`notify events`."""

from notify.cli import output
from notify.cli.loading import open_app
from notify.cli.options import AppOption, JsonOption, group

commands = group("Show which listeners hear which events.")


@commands.command("list")
def list_listeners(as_json: JsonOption = False, app: AppOption = None) -> None:
    """Show each event's listeners, in the order in which they run."""
    rows = [
        {
            "event": event,
            "listener": listener.name,
            "runs": "queued" if listener.enqueue else "after commit" if listener.after_commit else "at once",
            "priority": listener.priority,
        }
        for listener in open_app(app).events.listeners()
        for event in dict.fromkeys(map(str, listener.interests))
    ]
    rows.sort(key=lambda row: str(row["event"]))
    if as_json:
        output.print_json(rows)
    elif rows:
        cells = [list(map(str, row.values())) for row in rows]
        output.table(("Event", "Listener", "Runs", "Priority"), cells, numbers=["Priority"])
    else:
        output.say("Nothing listens. `notify make listener` writes a listener where the app will find it.")
