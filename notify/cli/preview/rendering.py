"""This module renders a preview. It is apart from the command so that `notify --help` does not import the app."""

import os
import sysconfig
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from notify._util.clock import new_id
from notify._util.text import suggestion
from notify.app import App
from notify.cli.output import shown_path
from notify.cli.preview.samples import SampleLacks
from notify.errors import NotifyError, UsageError
from notify.jobs.execution.attempt import Skip
from notify.jobs.execution.outcome import describe
from notify.notifications.delivery.pipeline import Pipeline
from notify.notifications.notification import Notification
from notify.notifications.plan import DryRunPlanner
from notify.notifications.recipients import Notifiable

_NOT_THE_USERS = (f"{Path(__file__).parents[2]}{os.sep}", *map(sysconfig.get_path, ("stdlib", "purelib")), "<")


@dataclass(slots=True)
class Rendered:
    name: str
    """The name is the channel's, with a number if `via` names it more than once."""
    channel: str
    locale: str
    files: dict[str, bytes] = field(default_factory=dict)
    skipped: str | None = None
    error: str | None = None


def render(
    app: App, recipient: Notifiable, notification: Notification, locale: str | None, only: Sequence[str]
) -> list[Rendered]:
    planner = DryRunPlanner(app, notification, {"locale": locale} if locale else {})
    plan = planner.plan(recipient, new_id(planner.now))
    chosen = {planned.name for planned in plan.deliveries.values()}
    for name in only:
        if chosen and name not in chosen:
            raise UsageError(f"{planner.name} does not go by {name!r} to this recipient. {suggestion(name, chosen)}")
    results = []
    for id, planned in plan.deliveries.items():
        if only and planned.name not in only:
            continue
        state = planner.state_of(plan, id)
        result = Rendered(id.partition(".")[2], planned.name, state.delivery.locale)
        try:
            Pipeline(app, state).render()
            result.files = state.channel.preview(state.route, state.message, state.delivery)
        except Skip as skip:
            result.skipped = str(skip)
        except SampleLacks as error:
            result.error = str(error)
        except Exception as error:
            result.error = describe(error, [*app.secrets, *state.secrets()]) + _place(error)
        results.append(result)
    return results


def _place(error: Exception) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_NOT_THE_USERS)]
    if not frames or isinstance(error, NotifyError):
        return ""
    return f" ({shown_path(Path(frames[-1].filename))}, line {frames[-1].lineno})"
