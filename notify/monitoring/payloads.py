"""This module masks a stored payload, so that an operator may see it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from notify._util.text import redact
from notify.channels.base import Channel
from notify.errors import NotifyError
from notify.notifications.recipients import Notifiable, Recipient
from notify.payload.classes import find, short_name
from notify.payload.fields import Parameters

MASK = "***"
_SECRET_NAME = re.compile(r"token|secret|passw|credential|authorization|webhook|(api|access|private).?key", re.I)
# Nothing tells a webhook's URL from another, so each is cut to its host.
_URL = re.compile(r"""(?i)\b([a-z][a-z0-9+.-]{0,20}://)(?:[^\s/]*@)?([^\s/?#"'<>]*)([^\s"<>]*)""")
_PERSONAL = ("id", "name", "locale")
_WITH_FIELDS = ("object", "pydantic")


class PayloadView:
    """A view shows classes and fields' names. With `reveal` it adds the values that can be no route or credential."""

    def __init__(self, channels: Mapping[str, Channel], secrets: Sequence[str], lane: str, *, reveal: bool) -> None:
        self._channels = channels
        self._secrets = set(secrets)
        self._lane = lane
        self._reveal = reveal

    def of(self, body: Any) -> dict[str, Any] | None:
        """Return the masked body, or None if it is absent or damaged, which may be why its job failed."""
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            # Twice: a route found late may also stand in a field that was shown early.
            self._body(body)
            return self._body(body)
        return None

    def _body(self, body: Mapping[str, Any]) -> dict[str, Any]:
        shown = {}
        for name, tree in body.items():
            if name == "route":
                shown[name] = self._route(self._lane, tree["v"][0])
            elif name == "snapshot" and "route" in tree:
                shown[name] = {"route": self._route(self._lane, tree["route"]), "message": self._value(tree["message"])}
            elif name == "recipient" and tree.get("$") in _WITH_FIELDS:
                shown[name] = self._recipient(tree)
            else:
                shown[name] = self._value(tree)
        return shown

    def _value(self, tree: Any) -> Any:
        tag = tree.get("$") if isinstance(tree, dict) else None
        if tag in _WITH_FIELDS:
            if _is_subclass(tree["class"], Notifiable):
                return self._recipient(tree)
            is_call = tree["v"].keys() == {"args", "kwargs"}
            return {"$class": short_name(tree["class"]), **(self._call(tree) if is_call else self._fields(tree["v"]))}
        if tag == "model":
            return f"{short_name(tree['class'])}({', '.join(str(self._value(part)) for part in tree['v'])})"
        if not self._reveal or tag == "bytes" or (tag == "wrapped" and short_name(tree["class"]).startswith("Secret")):
            return MASK
        if tag == "dict":
            return self._fields({str(self._value(key)): v for key, v in zip(tree["keys"], tree["v"], strict=True)})
        if tag == "namedtuple":
            return self._named_items(tree)
        if tag in ("datetime", "time"):
            return tree["v"][0]
        if tag == "timedelta":
            return f"{tree['v'][0] * 86400 + tree['v'][1] + tree['v'][2] / 1e6:g} s"
        if tag is not None:
            return self._value(tree["v"])
        if isinstance(tree, dict):
            return self._fields(tree)
        if isinstance(tree, list):
            return [self._value(item) for item in tree]
        return self._text(tree) if isinstance(tree, str) else tree

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {
            self._text(name): self._hide(tree) if _SECRET_NAME.search(name) else self._value(tree)
            for name, tree in fields.items()
        }

    def _call(self, tree: Mapping[str, Any]) -> dict[str, Any]:
        """Show an @job function's arguments by name. They are stored by position, which cannot tell a token."""
        with suppress(Exception):  # the function may be gone, or have changed
            function: Any = find(tree["class"])
            call, parameters = {**tree["v"], "args": tree["v"]["args"]["v"]}, Parameters(function, function._signature)
            parameters.fit(call, tree.get("names"))
            named = function._signature.bind(*call["args"], **call["kwargs"]).arguments
            return self._fields({name: list(v) if isinstance(v, tuple) else v for name, v in named.items()})
        return dict.fromkeys(tree["v"], MASK)

    def _named_items(self, tree: Mapping[str, Any]) -> Any:
        """Show a named tuple by its names, or mask it: 0.1 stored none, and without them a token cannot be told."""
        with suppress(NotifyError, ValueError):
            names = tree.get("names") or getattr(find(tree["class"], may_import=False), "_fields", ())
            return self._fields(dict(zip(names, tree["v"], strict=True)))
        return MASK

    def _recipient(self, tree: Mapping[str, Any]) -> dict[str, Any]:
        """Show a recipient that is stored by value. Any of its fields may feed a `route_for_<channel>`."""
        channels = {channel.route_attribute: name for name, channel in self._channels.items()}
        shown: dict[str, Any] = {"$class": short_name(tree["class"])}
        for name, value in tree["v"].items():
            if name in _PERSONAL:
                shown[name] = self._value(value)
            elif name == "routes" and _is_subclass(tree["class"], Recipient):
                shown[name] = {channel: self._route(channel, route) for channel, route in value.items()}
            elif name in channels:
                shown[name] = self._route(channels[name], value)
            else:
                shown[name] = self._hide(value)
        return shown

    def _route(self, channel: str, tree: Any) -> Any:
        """Show a route as the delivery log would."""
        if tree is None:
            return self._value(None)
        shown = None
        if isinstance(tree, str) and channel in self._channels:
            with suppress(Exception):  # the route may be the very reason why the job failed
                shown = self._channels[channel].describe(tree)
                self._secrets.update(self._channels[channel].secrets(tree))
        if shown is None:
            return self._hide(tree)
        return self._text(shown) if self._reveal else MASK

    def _hide(self, tree: Any) -> str:
        self._secrets.update(_texts(tree))
        return MASK

    def _text(self, text: str) -> str:
        return redact(_URL.sub(lambda url: url[1] + url[2] + (url[3] and f"/{MASK}"), text), self._secrets)


def _is_subclass(path: str, base: type) -> bool:
    with suppress(Exception):  # its module may be gone, or raise on import
        return issubclass(find(path), base)
    return False


def _texts(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, dict):
        yield from _texts(tree["v"] if "$" in tree else list(tree.values()))
    elif isinstance(tree, list):
        for item in tree:
            yield from _texts(item)
