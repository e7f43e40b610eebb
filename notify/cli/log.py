"""`notify log`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from notify._util.clock import moment
from notify._util.text import suggestion
from notify.cli import output
from notify.cli.loading import open_stored_app
from notify.cli.options import AppOption, JsonOption, LimitOption, TenantOption
from notify.cli.times import ago, local
from notify.errors import NotFound

if TYPE_CHECKING:
    from notify.app import App
    from notify.notifications.log import DeliveryRecord

_STYLES = {"sent": "green", "delivered": "green", "retrying": "yellow", "failed": "red", "skipped": "dim"}


def log(
    id: Annotated[
        str | None,
        typer.Argument(metavar="ID", help="A delivery's id, for its attempts; or a notification's, for its rows."),
    ] = None,
    recipient: Annotated[str | None, typer.Option(metavar="KEY", help="Such as users:42, or a mail address.")] = None,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="Such as mail.")] = None,
    state: Annotated[
        str | None, typer.Option(metavar="NAME", help="retrying, sent, delivered, skipped or failed.")
    ] = None,
    tag: Annotated[str | None, typer.Option(metavar="TEXT", help="One of the send's tags.")] = None,
    tenant: TenantOption = None,
    limit: LimitOption = 20,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Show the delivery log, or one delivery's attempts."""
    loaded = open_stored_app(app)
    id = id and id.strip().removeprefix("<").partition("@")[0]  # a Message-ID starts with its delivery's id
    if id and "." in id:
        record = _find(loaded, id)
        if as_json:
            output.print_json(_as_data(record))
        else:
            _show(record)
        return
    records = loaded.deliveries(
        recipient=recipient,
        notification_id=id,
        channel=channel,
        state=state,
        tag=tag,
        tenant=tenant,
        limit=limit + 1 if limit else None,
    )
    shown, now = records[: limit or None], loaded.clock.now()
    if as_json:
        output.print_json([_as_data(record) for record in shown])
    elif shown:
        rows: list[list[output.Cell]] = [
            [r.id, (r.state, _STYLES.get(r.state, "")), r.notification, ago(r.updated_at, now)] for r in shown
        ]
        output.table(("Id", "State", "Notification", "When"), rows, details=[_detail(record) for record in shown])
    elif channel is not None and channel not in loaded.channels:
        output.say(f"No delivery matches, and there is no channel {channel!r}. {suggestion(channel, loaded.channels)}")
    elif recipient is not None and ":" not in recipient and "@" not in recipient:
        output.say("No delivery matches. --recipient takes a key, such as users:42, or a mail address.")
    else:
        output.say("No delivery matches. One is logged from its first attempt on.")
    if len(records) > len(shown):
        output.say(f"These are the newest {limit:,}. --limit 0 lists all.", stderr=True)


def _find(app: "App", id: str) -> "DeliveryRecord":
    for record in app.deliveries(notification_id=id.partition(".")[0], limit=None):
        if record.id == id:
            return record
    raise NotFound(f"The log has no delivery {id!r}. One is logged from its first attempt on, and kept for keep_days.")


def _show(record: "DeliveryRecord") -> None:
    output.facts(
        {
            "Id": record.id,
            "Notification": record.notification,
            "Channel": record.channel,
            "Recipient": record.recipient,
            "Route": record.route,
            "State": (record.state, _STYLES.get(record.state, "")),
            "Reason": record.reason,
            "Attempts": str(record.attempts),
            "Provider": record.provider,
            "Provider id": record.provider_id,
            "Tenant": record.tenant,
            "Tags": ", ".join(record.tags),
        }
    )
    output.heading("History")
    events = [(record.created_at, "created"), *((moment(note.at), note.message) for note in record.timeline)]
    for when, what in (*events, (record.updated_at, record.state)):
        output.paragraph([(f"  {local(when)}  ", "dim")], what)


def _detail(record: "DeliveryRecord") -> str:
    key = record.recipient
    if key and key.startswith("recipient:"):  # a digest, which tells a reader nothing
        key = None if record.route else "a Recipient"
    to = f"{record.route} ({key})" if record.route and key else record.route or key
    way = " ".join(part for part in (to and f"to {to}", record.provider and f"through {record.provider}") if part)
    return ": ".join(part for part in (way, record.reason) if part)


def _as_data(record: "DeliveryRecord") -> dict[str, Any]:
    names = "id notification_id notification recipient channel route state reason attempts provider provider_id tags"
    return {
        **{name: getattr(record, name) for name in (*names.split(), "tenant", "created_at", "updated_at")},
        "errors": [{"at": moment(note.at), "message": note.message} for note in record.timeline],
    }
