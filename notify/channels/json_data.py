"""What `to_database`, `to_broadcast` and `to_webhook` return, as plain JSON values."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import msgspec
from pydantic import BaseModel

from notify.channels.base import Delivery
from notify.errors import RenderError
from notify.jobs.payload.encoding import MAX_BYTES
from notify.proxies import resolved


def json_data(message: Any, delivery: Delivery) -> Any:
    source = f"{delivery.notification}.to_{delivery.channel}"
    if not (isinstance(message, Mapping | BaseModel) or is_dataclass(message)):
        raise RenderError(f"{source} must return a dict, not a {type(message).__name__}.")
    try:
        data = msgspec.json.encode(message, enc_hook=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise RenderError(f"{source} must return JSON values: {error}.") from None
    if len(data) > MAX_BYTES:
        raise RenderError(f"{source} returned over 1 MiB. Send ids, and keep the data elsewhere.")
    return msgspec.json.decode(data)


def _plain(value: object) -> object:
    if (plain := resolved(value)) is not value:
        return plain
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return "".join(value)
    raise TypeError(f"a {type(value).__name__} is not one")
