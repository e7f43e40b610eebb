"""`notify suppressions`."""

from typing import TYPE_CHECKING, Annotated, cast

import typer

from notify.cli import output
from notify.cli.loading import open_stored_app
from notify.cli.options import AppOption, JsonOption, LimitOption, group
from notify.cli.times import ago
from notify.errors import NotFound

if TYPE_CHECKING:
    from notify.notifications.suppressions import Scope

commands = group("List, add or remove the addresses that are not sent to.")

_Addresses = Annotated[list[str], typer.Argument(metavar="ADDRESS", help="Mail addresses or phone numbers.")]
_Channel = Annotated[str | None, typer.Option(metavar="NAME", help="Such as mail or sms.")]
_Scope = Annotated[str | None, typer.Option(metavar="NAME", help="all, categories or sender.")]
_Sender = Annotated[str | None, typer.Option(metavar="TEXT", help="The number or name that a STOP is about.")]


@commands.command("list")
def list_all(
    channel: _Channel = None,
    scope: _Scope = None,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Show the suppressed addresses, newest first."""
    loaded = open_stored_app(app)
    found = loaded.suppressions.list(channel=channel, scope=_typed(scope), limit=limit + 1 if limit else None)
    shown, now = found[: limit or None], loaded.clock.now()
    if as_json:
        output.print_json(shown)
    elif shown:
        rows = [
            (s.address, s.channel, f"from {s.sender}" if s.sender else s.scope, ago(s.created_at, now)) for s in shown
        ]
        reasons = [f"Only for the tenant {s.tenant}: {s.reason}" if s.tenant else s.reason for s in shown]
        output.table(("Address", "Channel", "Blocks", "Since"), rows, details=reasons)
    else:
        output.say("No address is suppressed.")
    if len(found) > len(shown):
        output.say(f"These are the newest {limit:,}. --limit 0 lists all.", stderr=True)


@commands.command()
def add(
    addresses: _Addresses,
    channel: _Channel = None,
    scope: _Scope = None,
    sender: _Sender = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For whoever reads the list.")] = "added by hand",
    app: AppOption = None,
) -> None:
    """Stop sending to an address: everything, what has a category, or what comes from one sender."""
    loaded = open_stored_app(app)
    for address in addresses:
        loaded.suppressions.add(address, channel=channel, reason=reason, scope=_typed(scope), sender=sender)
        output.say(f"Suppressed {address}.")


@commands.command()
def remove(
    addresses: _Addresses, channel: _Channel = None, scope: _Scope = None, sender: _Sender = None, app: AppOption = None
) -> None:
    """Send to an address again. What was skipped meanwhile is not sent."""
    loaded = open_stored_app(app)
    unknown = []
    for address in addresses:
        if loaded.suppressions.remove(address, channel=channel, scope=_typed(scope), sender=sender):
            output.say(f"Removed {address}.")
        else:
            unknown.append(address)
    if unknown:
        raise NotFound(f"Not suppressed: {', '.join(unknown)}. `notify suppressions list` shows what is.")


def _typed(scope: str | None) -> "Scope | None":
    return cast("Scope | None", scope)
