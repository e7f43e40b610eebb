"""Slack's text objects are drawn here as Slack draws them, except that links lead nowhere."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from markupsafe import Markup, escape

from notify.channels.slack.text import unescaped

_STYLES = {"*": "b", "_": "i", "~": "s"}
_BLOCK = re.compile(r"```\n?(?P<code>(?s:.+?))\n?```\n?|(?P<quote>(?:^&gt;(?:(?!```).)*\n?)+)", re.MULTILINE)
_QUOTE_MARK = re.compile(r"^&gt; ?", re.MULTILINE)
_REFERENCE = re.compile(r"<(?P<target>[^<>|]+)(?:\|(?P<label>[^<>]*))?>")
_EMOJI = re.compile(r":(?P<emoji>[a-z0-9_+-]+):")
# A mark acts only at the edge of a word. The channel hides that edge in users' text with a soft hyphen.
_INLINE = re.compile(
    rf"`(?P<code>[^`\n]+)`|{_REFERENCE.pattern}|{_EMOJI.pattern}"
    r"|(?<![^\W_]|\xad)(?P<mark>[*_~])(?!\s|(?P=mark))"
    r"(?P<styled>(?>`[^`\n]+`|<[^<>]+>|(?! (?P=mark)).){1,3000}?)(?<!\s)(?P=mark)(?![^\W_]|\xad)"
)


def mrkdwn(text: Mapping[str, Any]) -> Markup:
    source = str(text.get("text", ""))
    if text.get("type") == "mrkdwn":
        return _replaced(_BLOCK, source, _block, _inline)
    return _with_emoji(source)


def emoji(name: str) -> str:
    """Return the emoji that Slack knows by this name. A workspace's own stays a code."""
    return _emoji_by_name().get(name, f":{name}:")


@cache
def _emoji_by_name() -> dict[str, str]:
    return dict(json.loads((Path(__file__).with_name("emoji") / "names.json").read_bytes()))


def _plain(source: str) -> Markup:
    return escape(unescaped(source))


def _with_emoji(source: str) -> Markup:
    return _plain(_EMOJI.sub(lambda found: emoji(found["emoji"]), source))


def _replaced(
    pattern: re.Pattern[str], source: str, match: Callable[[re.Match[str]], Markup], rest: Callable[[str], Markup]
) -> Markup:
    pieces, end = [], 0
    for found in pattern.finditer(source):
        pieces += [rest(source[end : found.start()]), match(found)]
        end = found.end()
    return Markup().join([*pieces, rest(source[end:])])


def _block(found: re.Match[str]) -> Markup:
    if found["code"]:
        return Markup("<pre>{}</pre>").format(_replaced(_REFERENCE, found["code"], _reference, _plain))
    return Markup("<blockquote>{}</blockquote>").format(_inline(_QUOTE_MARK.sub("", found["quote"])))


def _inline(source: str) -> Markup:
    return _replaced(_INLINE, source, _span, _plain)


def _span(found: re.Match[str]) -> Markup:
    if found["code"]:
        return Markup("<code>{}</code>").format(_replaced(_REFERENCE, found["code"], _reference, _plain))
    if found["mark"]:
        return Markup("<{0}>{1}</{0}>").format(_STYLES[found["mark"]], _inline(found["styled"]))
    return escape(emoji(found["emoji"])) if found["emoji"] else _reference(found)


def _reference(found: re.Match[str]) -> Markup:
    target, label = unescaped(found["target"]), found["label"]
    if target.startswith("!date^"):
        return _plain(label or "")
    if target[0] in "@#!":
        name = unescaped(label or "").lstrip("@#") or target[1:].removeprefix("subteam^")
        return Markup('<span class="mention">{}{}</span>').format("#" if target[0] == "#" else "@", name)
    return Markup('<span class="reference" title="{}">{}</span>').format(
        target, _with_emoji(label) if label else target
    )
