"""An outcome says what an action did. It travels as a name and counts, so that a link cannot put words on the page."""

from collections.abc import Mapping
from typing import NamedTuple

from notify._util.text import counted

# What is said when something was done, and when the count is 0.
_WORDS = {
    "retried": ("Queued {} again.", "Nothing was queued: what you chose had already left the failed list."),
    "forgotten": ("Deleted {} from the failed list.", "Nothing was deleted: what you chose had already left the list."),
    "paused": ("The queue is paused. Sends are still accepted.", "Nothing changed: the queue was already paused."),
    "resumed": ("The queue is running again.", "Nothing changed: the queue was not paused."),
    "cancelled": (
        "The batch is cancelled. Its jobs that have not started never will.",
        "Nothing changed: the batch was already cancelled.",
    ),
    "unsuppressed": ("The suppression is lifted.", "Nothing changed: there was no such suppression."),
}
_REFUSALS = {
    "finished": "Nothing was cancelled: the batch had already finished.",
    "unselected": "Nothing was done: no job was selected.",
}
_LEFT = "{} stayed in the failed list, since a duplicate is waiting or running, or a batch is still being cancelled."


class Outcome(NamedTuple):
    tone: str
    text: str


def outcome_in(query: Mapping[str, str]) -> Outcome | None:
    did = query.get("did", "")
    if did not in _WORDS:
        return Outcome("warn", _REFUSALS[did]) if did in _REFUSALS else None
    count, left = _number(query.get("count", "1")), _number(query.get("left", "0"))
    done, nothing = _WORDS[did]
    done = done.format(counted(count, "job"))
    if left:
        return Outcome("warn", f"{done if count else 'Nothing was queued.'} {_LEFT.format(counted(left, 'job'))}")
    return Outcome("good", done) if count else Outcome("warn", nothing)


def _number(text: str) -> int:
    return int(text[:12]) if text.isdecimal() else 0
