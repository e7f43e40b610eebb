"""A renderer returns a `PushMessage`. Providers get it as a `ComposedPush`."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self

from notify.errors import UsageError

LONGEST_TTL = 28 * 86400


@dataclass(frozen=True, slots=True)
class ComposedPush:
    """A composed push fits every platform. A snapshot stores it."""

    id: str
    """The id is the notification's, and so that of its inbox item."""
    title: str
    body: str = ""
    url: str | None = None
    image: str | None = None
    badge: int | None = None
    collapse: str | None = None
    ttl: int = LONGEST_TTL
    data: dict[str, Any] = field(default_factory=dict)
    is_shortened: bool = False

    @property
    def tag(self) -> str:
        """A device shows one push for each tag, so a repeat replaces itself. Every service takes this form of it."""
        return hashlib.sha256((self.collapse or self.id).encode()).hexdigest()[:32]


class PushMessage:
    """A push has a title and a body, both plain text."""

    def __init__(self, title: str, body: str | None = "") -> None:
        if title is None or any(isinstance(text, bytes | list | tuple | dict) for text in (title, body)):
            raise UsageError("PushMessage takes a title and a body as text. Give other values to data().")
        self.title = str(title)
        self.body = "" if body is None else str(body)
        self.link: str | None = None
        self.image_url: str | None = None
        self.badge_count: int | None = None
        self.collapse_key: str | None = None
        self.ttl_seconds = LONGEST_TTL
        self.values: dict[str, Any] = {}

    def url(self, url: object) -> Self:
        """Open this when the push is tapped: a whole address, or a path in the app."""
        self.link = None if url is None else str(url)
        return self

    def image(self, url: object) -> Self:
        """Show the picture at this address."""
        self.image_url = None if url is None else str(url)
        return self

    def badge(self, count: int) -> Self:
        """Show this number on the app's icon. 0 clears it."""
        if type(count) is not int or not 0 <= count < 2**31:
            raise UsageError("badge() takes a whole number, 0 or more.")
        self.badge_count = count
        return self

    def collapse(self, key: object) -> Self:
        """Replace an earlier push with the same key, whether it still waits or is shown."""
        if key is None or not str(key):
            raise UsageError('collapse() takes a key, such as "order:7".')
        self.collapse_key = str(key)
        return self

    def ttl(self, seconds: float | timedelta) -> Self:
        """Let the service keep it this long for a device that is offline. The default is the most, 28 days."""
        given = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given <= LONGEST_TTL:
            raise UsageError("ttl() takes seconds or a timedelta, from 0 to 28 days.")
        self.ttl_seconds = int(given)
        return self

    def data(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Self:
        """Add JSON values for the app's own code."""
        if not isinstance(values, Mapping | None):
            raise UsageError("data() takes values by name, or a dict.")
        self.values.update(values or {}, **named)
        return self
