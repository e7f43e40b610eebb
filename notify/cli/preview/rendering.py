"""This module renders a preview. It is apart from the command so that `notify --help` does not import the app."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, event

from notify._util.clock import new_id
from notify._util.text import suggestion
from notify.app import App
from notify.cli.loading import refusing_sends
from notify.cli.output import shown_path
from notify.cli.preview.samples import SampleLacks
from notify.errors import NotifyError, UsageError
from notify.jobs.execution.attempt import Skip
from notify.jobs.execution.outcome import describe
from notify.notifications.delivery.pipeline import Pipeline
from notify.notifications.notification import Notification
from notify.notifications.plan import DryRunPlanner
from notify.notifications.recipients import Notifiable
from notify.orm.base import JobSession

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


@contextmanager
def previewing(app: App) -> Iterator[JobSession]:
    """The block runs the user's code. It may not send, and what it writes through an ORM is rolled back."""
    refusal = "A preview sends nothing. Return the notification in place of sending it."
    with ExitStack() as stack:
        job_session = app.orm.job_session()
        stack.callback(job_session.close)
        stack.enter_context(app.framework.around(job_session))
        stack.enter_context(refusing_sends(refusal))
        event.listen(Engine, "commit", _roll_back)
        stack.callback(event.remove, Engine, "commit", _roll_back)
        if (django := sys.modules.get("django.db")) and sys.modules["django.conf"].settings.configured:
            for connection in django.connections.all():
                stack.enter_context(_rolled_back_in_django(connection))
        yield job_session


def _roll_back(connection: Connection) -> None:
    connection.connection.rollback()


@contextmanager
def _rolled_back_in_django(connection: Any) -> Iterator[None]:
    """The transaction starts at the first query, so that a database which is not used need not be up."""
    transaction, has_begun = sys.modules["django.db.transaction"], False

    def execute(run: Callable[..., Any], *query: Any) -> Any:
        nonlocal has_begun
        if not has_begun:
            has_begun = True
            stack.enter_context(transaction.atomic(connection.alias))
            stack.callback(transaction.set_rollback, True, connection.alias)
        return run(*query)

    with ExitStack() as stack, connection.execute_wrapper(execute):
        yield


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
        except Exception as error:
            result.error = explain(error, [*app.secrets, *state.secrets()])
        results.append(result)
    return results


def explain(error: Exception, secrets: list[str]) -> str:
    return str(error) if isinstance(error, SampleLacks) else describe(error, secrets) + _place(error)


def _place(error: Exception) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_NOT_THE_USERS)]
    if not frames or isinstance(error, NotifyError):
        return ""
    return f" ({shown_path(Path(frames[-1].filename))}, line {frames[-1].lineno})"
