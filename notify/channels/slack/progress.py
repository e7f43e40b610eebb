"""Remembers from one attempt to the next which posts of a long message are out."""

import json
from hashlib import sha256
from typing import Any

from notify.errors import Fail

Posts = list[dict[str, Any]]


class Progress:
    def __init__(self, saved: dict[str, Any], route_key: str, posts: Posts) -> None:
        self._saved = saved
        self._route_key = route_key
        self._posts = posts
        self.posted = self._resume_at()

    @property
    def first_ts(self) -> str | None:
        return self._saved.get("first_ts")

    def note_posted(self, ts: str | None) -> None:
        if not self.posted:
            self._saved["first_ts"] = ts
        self.posted += 1
        self._saved.update(
            route=self._route_key,
            posted=self.posted,
            done=_digest(self._posts[: self.posted]),
            left=_digest(self._posts[self.posted :]),
        )

    def _resume_at(self) -> int:
        """Each attempt renders anew, so skipping by count alone could skip words that were never posted."""
        posted: int = self._saved.get("posted", 0)
        if self._saved.get("route") != self._route_key:
            return 0
        if self._saved["done"] == _digest(self._posts[:posted]) or self._saved["left"] == _digest(self._posts[posted:]):
            return posted
        # It is another message now, and goes whole; but only once, or one that always changes might never end.
        if self._saved.get("restarted"):
            self._saved.clear()
            raise Fail(
                f"The message has changed again since {posted} of its posts went out, so it cannot be finished. "
                "A retry posts it from its start. With snapshot=True it stays the same between attempts."
            )
        self._saved.update(restarted=True, route=None)
        return 0


def _digest(posts: Posts) -> str:
    return sha256(json.dumps(posts, sort_keys=True).encode()).hexdigest()[:20]
