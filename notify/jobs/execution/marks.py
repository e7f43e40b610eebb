"""The start mark of `at_most_once`: committed before the effect, so that a successor knows not to repeat it."""

from notify.errors import Fail, Release, StoreError
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.jobs.execution.attempt import Attempt


def mark_name(attempt: Attempt) -> str:
    return f"started:{attempt.job.id}"


def mark_start(attempt: Attempt) -> None:
    """Call off the event loop, as the last step before the effect."""
    attempt.checkpoint()
    if not attempt.envelope.policy.at_most_once:
        return
    app = attempt.current.app
    attempt.current.job_session.commit()  # on SQLite, what a middleware has written would block the mark
    name, owner = mark_name(attempt), attempt.job.token
    attempt.current.held_keys.append((name, owner))
    try:
        with app.store.write() as connection:
            first = keys.take(connection, Key(name, owner, keys.UNTIL_RELEASED), app.clock.now())
    except StoreError as error:
        raise Release(str(error)) from None
    if not first:
        raise Fail("An earlier attempt was cut off with an unknown outcome, and at_most_once forbids a repeat.")
    attempt.checkpoint()
