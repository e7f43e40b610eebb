"""Slack's markup: escaping text, and cutting it to length."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from notify.channels.text import SLOT, Link, Mention, checked_link, formatted
from notify.errors import RenderError, UsageError


@dataclass(frozen=True, slots=True)
class Mrkdwn:
    """Formatted text for Slack. Write the source yourself and pass everything else through `format`."""

    source: str
    values: tuple[str | Link | Mention, ...] = ()
    """Set by `format`."""

    def __post_init__(self) -> None:
        if not isinstance(self.source, str):
            raise UsageError(f"Mrkdwn takes a str, not a {type(self.source).__name__}.")
        if not isinstance(self.values, tuple | list) or self.source.count(SLOT) != len(self.values):
            raise UsageError(
                "Mrkdwn takes one string, without control characters. "
                'Pass values as in Mrkdwn("Paid *{}*").format(value).'
            )

    def format(self, /, *args: object, **kwargs: object) -> "Mrkdwn":
        """Fill the fields as `str.format` does. Values stay literal; a `Link`, `Mention` or `Mrkdwn` stays live."""
        return Mrkdwn(*formatted(self, (Link, Mention), args, kwargs))

    def __str__(self) -> str:
        raise UsageError('Mrkdwn cannot go inside a plain string; use Mrkdwn("… {}").format(mrkdwn).')


Text = str | Mrkdwn | Link | Mention


Value = str | Link | Mention

_SOFT_HYPHEN = "\u00ad"
_UNSENDABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")
_BARE_AMPERSAND = re.compile("&(?!(?:amp|lt|gt);)")
# Slack has no escape for its marks, but heeds them only at the edge of a word, and a soft hyphen hides that edge.
_MARK = re.compile("(?<![A-Za-z0-9])[*_~＊＿]|[*_~＊＿](?![A-Za-z0-9])")
_QUOTE = re.compile(r"^([^\S\n]*)(?=&gt;|＞)", re.MULTILINE)
_BACKTICKS = str.maketrans("`｀", "ˋˋ")
_SOURCE_PIECE = re.compile(r"(```|`|\n|\x1a|<[^<>\s][^<>\n]*>)")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S")
_MENTIONS = {"U": "@", "W": "@", "C": "#", "G": "#", "S": "!subteam^"}


def escaped(text: str) -> str:
    return _sendable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escaped_once(text: str) -> str:
    """For text written for Slack, whose entities are meant."""
    return _BARE_AMPERSAND.sub("&amp;", _sendable(text)).replace("<", "&lt;").replace(">", "&gt;")


def unescaped(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def rendered(text: Mrkdwn | Link | Mention, link_schemes: Collection[str]) -> str:
    if not isinstance(text, Mrkdwn):
        return _value(text, link_schemes, in_code=False)
    values = iter(text.values)
    pieces = _SOURCE_PIECE.split(text.source)
    in_code = _code_spans(pieces)
    result = []
    for index, piece in enumerate(pieces):
        if piece == SLOT:
            result.append(_value(next(values), link_schemes, index in in_code))
        elif index % 2 and piece.startswith("<"):
            result.append(_bracketed(piece[1:-1], values, link_schemes, index in in_code))
        else:
            result.append(escaped_once(piece))
    return "".join(result)


def _sendable(text: str) -> str:
    return _UNSENDABLE.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


def _code_spans(pieces: list[str]) -> set[int]:
    """Which pieces lie between backticks. A single one that is not closed on its line opens nothing."""
    inside: set[int] = set()
    mark, start = "", 0
    for index, piece in enumerate(pieces):
        if mark and piece == mark:
            inside.update(range(start, index))
            mark = ""
        elif piece == "```" or (piece == "`" and not mark):
            mark, start = piece, index
        elif piece == "\n" and mark == "`":
            mark = ""
    return inside


def _value(value: Value, link_schemes: Collection[str], in_code: bool) -> str:
    if isinstance(value, Link):
        label = _literal(" ".join(str(value.label).split()), in_code) if value.label else ""
        return _link(value.url, label, link_schemes)
    return _mention(value) if isinstance(value, Mention) else _literal(value, in_code)


def _literal(value: str, in_code: bool) -> str:
    # A backtick acts anywhere, so only a look-alike will do. In code nothing else acts, and people copy from it.
    text = escaped(value).translate(_BACKTICKS)
    if in_code:
        return text
    return _QUOTE.sub(rf"\1{_SOFT_HYPHEN}", _MARK.sub(rf"{_SOFT_HYPHEN}\g<0>{_SOFT_HYPHEN}", text))


def _link(url: object, label: str, link_schemes: Collection[str]) -> str:
    target = escaped(checked_link(url, link_schemes))
    target = target.replace("|", "%7C").replace(" ", "%20").replace("`", "%60")
    return f"<{target}|{label}>" if label else f"<{target}>"


def _mention(mention: Mention) -> str:
    name = str(mention.id).strip().removeprefix("@")
    if name in ("here", "channel", "everyone"):
        return f"<!{name}>"
    if not re.fullmatch("[UWCGS][A-Z0-9]{1,30}", name):
        raise RenderError(
            f"Mention({name[:40]!r}) needs the id of a user (U…), channel (C…) or group (S…), "
            "or 'here', 'channel' or 'everyone'. Slack does not look names up."
        )
    return f"<{_MENTIONS[name[0]]}{name}>"


def _bracketed(source: str, values: Iterator[Value], link_schemes: Collection[str], in_code: bool) -> str:
    """What the developer put between `<` and `>`. Only the source can make it a mention; a value never can."""
    target_source, bar, label_source = source.partition("|")
    target_values, label_values = (
        [value.url if isinstance(value, Link) else str(value) for _, value in zip(range(count), values, strict=False)]
        for count in (target_source.count(SLOT), label_source.count(SLOT))
    )
    label = _filled(label_source, [_literal(" ".join(value.split()), in_code) for value in label_values])
    if source[0] in "@#!":
        if not all(re.fullmatch(r"[\w.-]+", value) for value in target_values):
            raise RenderError("A value in <@…>, <#…> or <!…> must be an id or a number; Mention(id) is simpler.")
        return f"<{_filled(target_source, target_values)}{bar}{label}>"
    url = unescaped(_filled(target_source, [escaped(value) for value in target_values])).strip()
    if _SCHEME.match(url) or (bar and target_source.startswith(SLOT)):
        return _link(url, label, link_schemes)
    return f"&lt;{_filled(target_source, [_literal(value, in_code) for value in target_values])}{bar}{label}&gt;"


def _filled(source: str, values: list[str]) -> str:
    return "".join(escaped_once(part) + value for part, value in zip(source.split(SLOT), [*values, ""], strict=True))


_WHOLE = re.compile(r"<[^<>]*>|&(?:amp|lt|gt);")
_INSIDE = "\ud800"
"""This masks a character of a link or an entity after which no cut may fall. No text that is sent holds it."""
_FENCE = "```"
_JOINERS = "\u200d\u00ad"


def length(text: str) -> int:
    """In UTF-16 units, the larger of the two ways in which Slack may count."""
    return len(text.encode("utf-16-le")) // 2


def split(text: str, limit: int, *, markup: bool = False) -> list[str]:
    """All of `text` in pieces, cut after a line or word where there is one. A code block is closed and reopened."""
    if length(text) <= limit:
        return [text] if text.strip() else []
    fenced = markup and text.count(_FENCE) > 1
    room = limit - 2 * len(_FENCE) - 2 if fenced else limit
    text = _without_links_over(room, text)
    pieces, in_code = [], False
    while text:
        cut = _cut(text, room)
        piece, text = text[:cut], text[cut:]
        if not piece.strip():
            continue
        opening = f"{_FENCE}\n" if in_code else ""
        if fenced and piece.count(_FENCE) % 2:
            in_code = not in_code and _FENCE in text
        pieces.append(opening + piece + (f"\n{_FENCE}" if in_code else ""))
    return pieces


def shortened(text: str, limit: int) -> str:
    if length(text) <= limit:
        return text
    text = _without_links_over(limit - 1, text.strip())
    return text if length(text) <= limit else text[: _cut(text, limit - 1)].rstrip() + "…"


def _without_links_over(limit: int, text: str) -> str:
    """A link that fits in no piece becomes its label and its address, which can be split."""

    def spelt_out(found: re.Match[str]) -> str:
        if length(found[0]) <= limit:
            return found[0]
        target, _, label = found[0][1:-1].partition("|")
        return f"{label} {f'<{target}>' if length(target) + 2 <= limit else target}".lstrip()

    return _WHOLE.sub(spelt_out, text)


def _cut(text: str, limit: int) -> int:
    end = len(text[:limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", errors="ignore"))
    if end == len(text):
        return end
    masked = _WHOLE.sub(lambda found: _INSIDE * (len(found[0]) - 1) + ">", text[: 2 * limit])
    for separator in "\n ":
        if place := masked.rfind(separator, end // 2, end) + 1:
            return place
    for place in range(end, end // 2, -1):
        if masked[place - 1] != _INSIDE and not _clings(text[place - 1], text[place]):
            return place
    return len(masked[:end].rstrip(_INSIDE)) or end


def _clings(before: str, after: str) -> bool:
    is_skin_tone = "\U0001f3fb" <= after <= "\U0001f3ff"
    is_mark = unicodedata.category(after).startswith("M")
    return is_mark or is_skin_tone or before in _JOINERS or after in _JOINERS or before == after == "`"
