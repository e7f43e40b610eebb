"""Turns a builder's blocks into Block Kit that Slack accepts: text escaped, links checked, every limit kept."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import msgspec

from notify.channels.slack.message import Block, Words
from notify.channels.slack.text import Mrkdwn, escaped, escaped_once, length, rendered, shortened, split
from notify.channels.text import SLOT, checked_link
from notify.errors import RenderError

# Slack documents no limit for a post's blocks together, but refuses them from about 13,000 characters of JSON.
POST_BYTES = 12_000
_TEXT, _FIELD, _HEADER, _URL = 3000, 2000, 150, 3000
_LABELS = {"button": 75, "workflow_button": 75, "header": _HEADER}
_TEXT_TYPES = ("plain_text", "mrkdwn")
_URL_KEYS = ("url", "image_url", "title_url", "video_url", "thumbnail_url", "provider_icon_url")


def finished(parts: Iterable[Block], link_schemes: Collection[str]) -> list[Block]:
    blocks = []
    for part in parts:
        try:
            pieces = list(_fitted(_resolved(part, link_schemes)))
        except (KeyError, TypeError, AttributeError):
            raise RenderError(
                f"A {part['type'][:40]!r} block is not valid Block Kit. Its texts must be Mrkdwn values or "
                "objects such as {'type': 'plain_text', 'text': '…'}, and its elements and fields lists of objects."
            ) from None
        if pieces and "block_id" in part:
            pieces[0]["block_id"] = part["block_id"]
        blocks += pieces
    return blocks


def words_in(value: object) -> str:
    """What finished blocks say, escaped, for the fallback text."""
    if isinstance(value, list):
        return "\n".join(words for item in value if (words := words_in(item)))
    if not isinstance(value, dict):
        return ""
    if value.get("type") in _TEXT_TYPES:
        return str(value["text"])
    if value.get("type") == "link":
        return escaped(f"{value['text']} ({value.get('url')})" if value.get("text") else str(value.get("url")))
    if value.get("type") == "user":
        return f"<@{escaped(str(value.get('user_id')))}>"
    if value.get("type") in ("rich_text_section", "rich_text_quote", "rich_text_preformatted"):
        return "".join(map(words_in, value.get("elements", [])))
    if isinstance(text := value.get("text", value.get("alt_text")), str):
        return escaped(text)
    return words_in(list(value.values()))


def groups(items: Iterable[Block], most: int, room: int = POST_BYTES) -> list[list[Block]]:
    """`items` in order, in as few groups as hold at most `most` items and `room` bytes each."""
    result: list[list[Block]] = []
    used = 0
    for item in items:
        size = _bytes(item) + 2
        if not result or len(result[-1]) == most or used + size > room:
            result.append([])
            used = 0
        result[-1].append(item)
        used += size
    return result


def _bytes(value: object) -> int:
    return len(msgspec.json.format(msgspec.json.encode(value), indent=0))


def _resolved(value: Any, link_schemes: Collection[str]) -> Any:
    if isinstance(value, Words):
        if isinstance(value.text, str):
            return _plain(escaped(value.text))
        # Without `verbatim`, Slack would turn a value's "@here" into a mention.
        return {"type": "mrkdwn", "text": rendered(value.text, link_schemes), "verbatim": True}
    if isinstance(value, list):
        return [_resolved(item, link_schemes) for item in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if not isinstance(value, dict):
        return value
    if value.get("type") == "mrkdwn":
        text = value["text"]
        if isinstance(text, Words):
            return value | _resolved(text, link_schemes)
        return value | {"text": rendered(Mrkdwn(text.replace(SLOT, "\ufffd")), link_schemes)}
    if value.get("type") == "plain_text":
        return value | {"text": escaped_once(value["text"])}
    item = {key: _resolved(inner, link_schemes) for key, inner in value.items() if key != "block_id"}
    for key in item.keys() & _URL_KEYS:
        item[key] = checked_link(item[key], link_schemes)
    if not item.get("image_url", "https:").lower().startswith(("http:", "https:")):
        raise RenderError("Slack fetches an image itself, so its address must start with https:// or http://.")
    _shorten_labels(item)
    return item


def _shorten_labels(item: Block) -> None:
    """Shorten the texts that have to stay in one piece."""
    is_option = "type" not in item and "value" in item
    limits = {
        "text": 75 if is_option else _LABELS.get(item.get("type", "")),
        "title": _FIELD if item.get("type") == "image" else None,
        "placeholder": _HEADER,
    }
    for key, limit in limits.items():
        if limit and key in item:
            item[key]["text"] = shortened(item[key]["text"], limit)
    if length(item.get("alt_text", "")) > _FIELD:
        item["alt_text"] = item["alt_text"][: _FIELD // 2 - 1] + "…"


def _fitted(block: Block) -> Iterator[Block]:
    kind = block["type"]
    if kind == "section":
        yield from _section(block)
    elif kind in ("context", "actions"):
        elements = [piece for item in block["elements"] if not _overlong_url(item) for piece in _pieces(item, _TEXT)]
        yield from (block | {"elements": group} for group in groups(elements, 10 if kind == "context" else 25))
        for item in block["elements"]:
            yield from _spelt_out(item)
    elif _overlong_url(block):
        yield from _spelt_out(block)
    elif kind == "markdown" and _bytes(block) > POST_BYTES:
        yield from (block | {"text": text} for text in split(block["text"], _TEXT, markup=True))
    elif kind in ("rich_text", "table") and _bytes(block) > POST_BYTES:
        # These cannot be cut and keep their formatting, so the words are kept.
        yield from _section({"type": "section", "text": _plain(words_in(block))})
    elif kind != "header" or block["text"]["text"].strip():
        yield block


def _section(block: Block) -> Iterator[Block]:
    texts = _pieces(block["text"], _TEXT) if "text" in block else []
    fields = [piece for field in block.get("fields", []) for piece in _pieces(field, _FIELD) or [_plain(" ")]]
    accessory = block.get("accessory", {})
    pieces: list[Block]
    if len(texts) == 1 and 0 < len(fields) <= 10 and _bytes(block) <= POST_BYTES:
        pieces = [{"text": texts[0], "fields": fields}]
    else:
        pieces = [{"text": text} for text in texts] + [{"fields": group} for group in groups(fields, 10)]
    if accessory and not _overlong_url(accessory):
        pieces = pieces or [{"text": _plain(" ")}]
        pieces[0]["accessory"] = accessory
    shared = {key: value for key, value in block.items() if key not in ("text", "fields", "accessory")}
    yield from (shared | piece for piece in pieces)
    yield from _spelt_out(accessory)


def _pieces(item: Block, limit: int) -> list[Block]:
    if item["type"] not in _TEXT_TYPES:
        return [item]
    return [item | {"text": text} for text in split(item["text"], limit, markup=item["type"] == "mrkdwn")]


def _overlong_url(item: Block) -> str | None:
    url: str = item.get("url") or item.get("image_url") or ""
    return url if length(url) > _URL else None


def _spelt_out(item: Block) -> Iterator[Block]:
    """A button or image whose address is too long for Slack, as text. A shortened address would lead nowhere."""
    if url := _overlong_url(item):
        yield from _section({"type": "section", "text": _plain(f"{words_in(item)}: {escaped(url)}")})


def _plain(text: str) -> Block:
    return {"type": "plain_text", "text": text, "emoji": False}
