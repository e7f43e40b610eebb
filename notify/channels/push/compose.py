"""This module checks a `PushMessage`, and makes it fit every platform."""

import re
from bisect import bisect_right
from collections.abc import Collection
from dataclasses import replace

from msgspec.json import encode

from notify._util.text import storable_text
from notify.channels.base import Delivery
from notify.channels.push.message import ComposedPush, PushMessage
from notify.channels.text import checked_link, json_data
from notify.errors import RenderError

MOST_BYTES = 3500
"""Each service takes about 4,096 bytes, of which its own fields and the encryption need some."""
_SHORTEST_BODY = 100
_RESERVED = re.compile(r"(?:from|aps|message_type|collapse_key|notification_id|url|image|gcm.*|google.*|)", re.DOTALL)
_PATH = re.compile(r"/(?![/\\])[^\x00-\x1f\x7f]*")


def compose(message: PushMessage, delivery: Delivery, link_schemes: Collection[str]) -> ComposedPush:
    title, body = storable_text(message.title), storable_text(message.body[: MOST_BYTES + 1])
    if not (title.strip() or body.strip()):
        raise RenderError("The push is empty. Give it a title, or skip it in should_send().")
    url, image = message.link, message.image_url
    if url and not _PATH.fullmatch(url):
        url = checked_link(url, link_schemes)
    if image and not (image := checked_link(image)).lower().startswith(("https://", "http://")):
        raise RenderError("A push's image needs an https address.")
    data = json_data(message.values, delivery) if message.values else {}
    for name in filter(_RESERVED.fullmatch, data):
        raise RenderError(f"A push's data cannot have the name {name[:40]!r}, which is reserved. Choose another.")
    url, image, collapse = (storable_text(text) if text else None for text in (url, image, message.collapse_key))
    id = delivery.notification_id
    return _fitted(ComposedPush(id, title, body, url, image, message.badge_count, collapse, message.ttl_seconds, data))


def as_text(data: dict[str, object]) -> dict[str, str]:
    """FCM takes only text as values, so the others go as JSON."""
    return {name: value if isinstance(value, str) else encode(value).decode() for name, value in data.items()}


def _fitted(push: ComposedPush) -> ComposedPush:
    others = len(encode([push.title, push.url, push.image, push.collapse, as_text(push.data)]))
    room, body = MOST_BYTES - others, push.body
    if len(encode(body)) <= room:
        return push
    if room < _SHORTEST_BODY:
        raise RenderError(
            f"The push's title, links and data take {others:,} bytes, and the limit with its body is {MOST_BYTES:,}. "
            "Send ids, and keep the data elsewhere."
        )
    fitting = bisect_right(range(len(body)), room, key=lambda end: len(encode(f"{body[:end]}…"))) - 1
    return replace(push, body=f"{body[:fitting].rstrip()}…", is_shortened=True)
