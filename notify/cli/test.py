"""`notify test`."""

import sys
from contextlib import redirect_stdout, suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from notify.cli import output
from notify.cli.loading import open_app
from notify.cli.options import AppOption, JsonOption
from notify.errors import DeliveryError, UsageError

if TYPE_CHECKING:
    from notify.app import App

_WHY_SKIPPED = {
    "not_allowed": "The staging guard is on, and allow_only does not match the address.",
    "suppressed": "The address is suppressed. `notify suppressions remove` lifts that.",
    "no_route": "The address is blank.",
}


class ChannelName(StrEnum):
    mail = "mail"
    sms = "sms"


def send_test(
    channel: Annotated[ChannelName, typer.Argument(metavar="mail|sms")],
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="A mail address or a phone number.")],
    mailer: Annotated[str | None, typer.Option(metavar="NAME", help="One of the mailers setting.")] = None,
    provider: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use only the Nth provider of the list, with no failover.")
    ] = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Send one real message, and print the provider's reply.

    Needs no worker. Exits with 1 unless a provider has accepted the message.
    """
    from notify.monitoring.trial import TrialMessage
    from notify.notifications.recipients import Recipient

    loaded, name = open_app(app), channel.value
    if mailer and name != "mail":
        raise UsageError("--mailer is for mail alone.")
    if loaded.sandbox.enabled:
        raise UsageError("The sandbox is on, so nothing would leave. Turn off sandbox (NOTIFY_SANDBOX) for this.")
    if provider:
        _use_only(loaded, name, mailer or "default", provider)
    recipient = Recipient(**{name: address})
    # The outcome is read from the log, since a call that raises gives no id.
    earlier = {row.id for row in loaded.deliveries(recipient=recipient)}
    trial = TrialMessage(name, loaded.settings.app_name or "notify", mailer)
    with redirect_stdout(sys.stderr), suppress(DeliveryError):
        recipient.notify_now(trial)
    rows = (row for row in loaded.deliveries(recipient=recipient) if row.notification == TrialMessage.__name__)
    if (row := next((row for row in rows if row.id not in earlier), None)) is None:
        raise UsageError("The outcome could not be written to the log, so it is unknown.")
    if as_json:
        output.print_json(row)
    else:
        reason = _WHY_SKIPPED.get(row.reason or "", row.reason)
        errors = " ".join(error for error in row.errors if error != row.reason)
        carrier = trial.receipt.provider if trial.receipt else None
        reply = {"Provider": carrier, "Its id": row.provider_id, "Reason": reason, "Errors": errors}
        output.facts({"State": row.state, "To": row.route, **reply})
    if row.state not in ("sent", "delivered"):
        raise typer.Exit(1)


def _use_only(app: "App", channel: str, mailer: str, place: int) -> None:
    from notify.channels.lifecycle import close_channels
    from notify.wiring import channels_of

    settings = app.settings
    mailers = {"default": settings.mail_url, **settings.mailers}
    given = mailers.get(mailer, []) if channel == "mail" else settings.sms_url or ["vonage://"]
    if not (chosen := given[place - 1 : place]):
        raise UsageError(f"There is no provider {place}: that list has {len(given)}.")
    changes = {"mailers": {**mailers, mailer: chosen}} if channel == "mail" else {"sms_url": chosen}
    close_channels(app)
    narrowed = channels_of(settings.model_copy(update=changes), app.mail_renderer)
    app.channels = {**app.channels, channel: narrowed[channel]}
