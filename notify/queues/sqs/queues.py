"""The SQS queues of one app: their names, finding them and making them."""

import re
import time
from collections.abc import Callable
from typing import Any

from notify.errors import OptionError
from notify.queues.driver import BULK, SINGLE, Line

_RANKS = {SINGLE: "single", BULK: "bulk"}
_LONGEST_NAME = 80
_LIST_EVERY = 10.0
# A visibility timeout is given with each claim. With 0 as the default, a look at a queue never hides a message.
_ATTRIBUTES = {"MessageRetentionPeriod": str(14 * 86400), "VisibilityTimeout": "0", "MaximumMessageSize": str(2**20)}


class Queues:
    def __init__(self, client: Callable[[], Any], prefix: str, *, fifo: bool) -> None:
        self._client = client
        self._start, self._end = f"{prefix}--", ".fifo" if fifo else ""
        self._pattern = re.compile(rf".*/{re.escape(self._start)}([\w-]+)-(\w+)-(single|bulk){re.escape(self._end)}")
        self._urls: dict[Line, str] = {}
        self._listed_at = float("-inf")

    def name_of(self, line: Line) -> str:
        name = f"{self._start}{line.queue}-{line.lane}-{_RANKS[line.rank]}{self._end}"
        # Room for `_alone`, where any job may be moved.
        if "." in line.queue or len(name) + max(len("_alone") - len(line.lane), 0) > _LONGEST_NAME:
            raise OptionError(
                f"queue={line.queue!r} would make the SQS queue {name}, "
                f"but those have up to {_LONGEST_NAME} letters, digits, '-' and '_'. Choose another name."
            )
        return name

    def all(self, *, fresh: bool = False) -> dict[Line, str]:
        if fresh or time.monotonic() - self._listed_at > _LIST_EVERY:
            pages = self._client().get_paginator("list_queues").paginate(QueueNamePrefix=self._start, MaxResults=1000)
            found = (self._pattern.fullmatch(url) for page in pages for url in page.get("QueueUrls", ()))
            # A new queue may be missing from the list for a minute, so those known already stay.
            self._urls |= {Line(m[1], m[2], BULK if m[3] == "bulk" else SINGLE): m[0] for m in found if m}
            self._listed_at = time.monotonic()
        return dict(self._urls)

    def url_of(self, line: Line) -> str:
        """Makes the queue if there is none."""
        if line not in self._urls:
            client, name = self._client(), self.name_of(line)
            try:
                self._urls[line] = client.get_queue_url(QueueName=name)["QueueUrl"]
            except client.exceptions.QueueDoesNotExist:
                attributes = _ATTRIBUTES | ({"FifoQueue": "true"} if self._end else {})
                self._urls[line] = client.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
        return self._urls[line]

    def forget(self, line: Line) -> None:
        """It has been deleted."""
        self._urls.pop(line, None)
