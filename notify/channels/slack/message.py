"""The message that a notification's `to_slack` builds."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

from notify.channels.slack.routes import SlackRoute
from notify.channels.slack.text import Mrkdwn, Text
from notify.channels.text import SLOT, Link, Mention
from notify.errors import RenderError, UsageError

MOST_CHARACTERS = 100_000
MOST_ITEMS = 1_000
_DEEPEST = 20

Block = dict[str, Any]


class SdkBlock(Protocol):
    def to_dict(self) -> Any: ...


@dataclass(frozen=True, slots=True)
class Words:
    """Stands in a block where a text object goes, until the channel escapes it."""

    text: Text


class SlackMessage:
    """A Slack message, built by chained calls. A `str` is plain text; `Mrkdwn`, `Link` and `Mention` are live."""

    def __init__(self, text: Text | None = None) -> None:
        self.summary: Text = ""
        self.parts: list[Block] = []
        self.has_body = False
        self.route: str | SlackRoute | None = None
        self.thread_ts: str | None = None
        self.broadcast = False
        self._characters = 0
        self._items = 0
        self._buttons: Block | None = None
        if text is not None:
            self.text(text)

    def text(self, text: Text) -> Self:
        """What Slack's notifications show. It is the body too, unless `section` or `blocks` gives one."""
        self._characters -= _size(self.summary)
        self.summary = self._words(text, "text").text
        return self

    def header(self, text: str) -> Self:
        return self._add({"type": "header", "text": self._line(text, "header")})

    def section(self, text: Text) -> Self:
        """A paragraph."""
        words = self._words(text, "section")
        self.has_body |= not _is_blank(words.text)
        return self._add({"type": "section", "text": words})

    def fields(self, *fields: Text | Mapping[Any, object] | Iterable[Text | tuple[object, object]]) -> Self:
        """Short texts in two columns. A dict or a pair shows each value under its label in bold."""
        items = []
        for given in fields:
            for item in given.items() if isinstance(given, Mapping) else [given] if _is_pair(given) else _each(given):
                if isinstance(item, tuple) and _is_pair(item):
                    item = Mrkdwn("*{}*\n{}").format(item[0], "" if item[1] is None else item[1])
                items.append(self._words(item, "fields"))
                self._count(items=1)
        self.parts.append({"type": "section", "fields": items})
        return self

    def context(self, *texts: Text | Iterable[Text]) -> Self:
        """Small grey print."""
        elements = []
        for text in (text for given in texts for text in _each(given)):
            elements.append(self._words(text, "context"))
            self._count(items=1)
        self.parts.append({"type": "context", "elements": elements})
        return self

    def divider(self) -> Self:
        return self._add({"type": "divider"})

    def image(self, url: str, alt: str = "", *, title: str | None = None) -> Self:
        """An image that Slack fetches from `url`."""
        heading = self._line(title, "image") if title else None
        description = self._line(alt or "", "image").text or (heading and heading.text) or "Image"
        block = {"type": "image", "image_url": self._data(str(url)), "alt_text": description}
        return self._add(block | {"title": heading} if heading and heading.text else block)

    def button(self, label: str, url: str, *, style: Literal["primary", "danger"] | None = None) -> Self:
        """A button that opens `url`. Buttons added one after another share a row."""
        if style not in (None, "primary", "danger"):
            raise UsageError(f"button(style={style!r}) must be 'primary' or 'danger'.")
        words = self._line(label, "button")
        if not words.text:
            raise UsageError("button() needs a label.")
        button = {"type": "button", "text": words, "url": self._data(str(url))}
        self._count(items=1)
        if self._buttons is None or self.parts[-1] is not self._buttons:
            self._buttons = {"type": "actions", "elements": []}
            self.parts.append(self._buttons)
        self._buttons["elements"].append(button | {"style": style} if style else button)
        return self

    def blocks(self, *blocks: Mapping[str, Any] | SdkBlock | Iterable[Mapping[str, Any] | SdkBlock]) -> Self:
        """Block Kit of your own, as dicts or slack-sdk objects. A `Mrkdwn` may stand for any text object."""
        for given in blocks:
            # Block Kit Builder exports {"blocks": [...]}.
            exported = isinstance(given, Mapping) and "type" not in given and "blocks" in given
            for item in _each(given["blocks"] if exported and isinstance(given, Mapping) else given):
                block = self._data(item)
                if not (isinstance(block, dict) and isinstance(block.get("type"), str)):
                    raise UsageError("blocks() takes slack-sdk blocks, or dicts that each have a 'type'.")
                self.has_body = True
                self._add(block)
        return self

    def to(self, route: str | SlackRoute | None) -> Self:
        """Post here, in place of the recipient's own route. None or blank skips the delivery."""
        self.route = "" if route is None else route
        return self

    def thread(self, ts: str | None, *, broadcast: bool = False) -> Self:
        """Reply to the message whose `ts` (its receipt's `provider_id`) this is. With None, start no thread."""
        if ts is not None and not (isinstance(ts, str) and re.fullmatch(r"[0-9]+\.[0-9]+", ts.strip())):
            raise UsageError("thread() takes a message's ts as a str, such as '1700000000.000100'.")
        self.thread_ts = ts and ts.strip()
        self.broadcast = bool(broadcast and ts)
        return self

    def _add(self, block: Block) -> Self:
        self._count(items=1)
        self.parts.append(block)
        return self

    def _count(self, characters: int = 0, items: int = 0) -> None:
        self._characters += characters
        self._items += items
        if self._characters > MOST_CHARACTERS or self._items > MOST_ITEMS:
            raise RenderError(
                f"A Slack message may hold {MOST_CHARACTERS:,} characters and {MOST_ITEMS:,} blocks, fields and "
                "buttons. Send a summary with a link to the rest."
            )

    def _words(self, text: object, method: str) -> Words:
        if text is None or isinstance(text, bytes | list | tuple | dict):
            raise UsageError(f"{method}() takes text, not {'None' if text is None else type(text).__name__}.")
        words = Words(text if isinstance(text, Mrkdwn | Link | Mention) else str(text))
        self._count(_size(words.text))
        return words

    def _line(self, text: object, method: str) -> Words:
        if isinstance(text, Mrkdwn | Link | Mention):
            raise UsageError(f"Slack shows only plain text in {method}(), not a {type(text).__name__}.")
        return Words(" ".join(str(self._words(text, method).text).split()))

    def _data(self, value: object, depth: int = 0) -> Any:
        """A copy of the user's block as JSON's own types."""
        if depth > _DEEPEST:
            raise UsageError(f"A block is nested more than {_DEEPEST} levels deep, or holds itself.")
        if isinstance(value, Mrkdwn | Link | Mention):
            return self._words(value, "blocks")
        if hasattr(value, "to_dict"):
            value = _sdk_data(value)
        self._count(len(value) if isinstance(value, str) else 1)
        if isinstance(value, Mapping):
            return {str(key): self._data(item, depth + 1) for key, item in value.items() if item is not None}
        if isinstance(value, list | tuple):
            return [self._data(item, depth + 1) for item in value]
        if value is None or isinstance(value, str | int | float):
            return value
        raise UsageError(f"A block cannot hold a {type(value).__name__}; turn it into a str first.")


def _each(given: object) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping) else [given]


def _is_pair(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], tuple)


def _size(text: Text) -> int:
    if isinstance(text, Mrkdwn):
        return len(text.source) - text.source.count(SLOT) + sum(map(_size, text.values))
    return len(str(text))


def _is_blank(text: Text) -> bool:
    if isinstance(text, Mrkdwn):
        return _is_blank(text.source.replace(SLOT, "")) and all(map(_is_blank, text.values))
    return not str(text).strip()


def _sdk_data(block: Any) -> object:
    from slack_sdk.errors import SlackObjectFormationError

    try:
        return block.to_dict()
    except SlackObjectFormationError as error:
        if "exceed" not in str(error):
            raise UsageError(f"slack-sdk refuses this {type(block).__name__}: {error}.") from None
    # Too long is no fault here, since it will be split.
    return {name: value for name in sorted(block.attributes) if (value := getattr(block, name, None)) != []}
