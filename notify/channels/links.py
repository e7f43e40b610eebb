"""Values that stay live inside a message, and the rule for where a link may point."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from notify.errors import RenderError

_SAFE_SCHEMES = ("http", "https", "mailto", "tel")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")
# The token is a signed JSON list, plain or compressed, which tells it from an app's own unsubscribe links.
_UNSUBSCRIBE = re.compile(r"/unsubscribe/(?:WyJ|\.eJ)[\w-]+\.[\w-]{43}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True, slots=True)
class Link:
    """A link, shown as its label or else as its address."""

    url: str
    label: str | None = None

    def __str__(self) -> str:
        return f"{self.label} ({self.url})" if self.label else self.url


@dataclass(frozen=True, slots=True)
class Mention:
    """A Slack user (`U…`), channel (`C…`) or group (`S…`) by id, or `here`, `channel` or `everyone`."""

    id: str

    def __str__(self) -> str:
        return f"@{self.id}"


def has_personal_link(text: str) -> bool:
    return bool(_UNSUBSCRIBE.search(text))


def without_personal_links(text: str) -> str:
    """The text with each unsubscribe link replaced by the preference page, which asks who its reader is."""
    return _UNSUBSCRIBE.sub("/preferences", text)


def checked_link(url: object, extra_schemes: Collection[str] = ()) -> str:
    """`url` as a link target. The error leaves the address out, since links often carry tokens."""
    target = str(url).strip()
    if _CONTROL.search(target):
        raise RenderError("A link's address holds a line break or control character; remove it.")
    found = _SCHEME.match(target)
    if not found:
        raise RenderError("A link needs a whole address, such as https://example.com/page.")
    scheme = found[1].lower()
    if scheme not in _SAFE_SCHEMES and scheme not in extra_schemes:
        raise RenderError(f"A link may not use the scheme {scheme[:20]!r}; if you trust it, add it to link_schemes.")
    return target
