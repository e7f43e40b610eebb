"""A visitor's devices as JSON. No answer holds a token."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from notify.channels.push.device import Platform, id_of, token_in
from notify.context import current_app
from notify.errors import InvalidRoute, UsageError
from notify.notifications.devices import Devices
from notify.web.portal_app.operations import Operation, VisitorId
from notify.web.portal_app.visitors import Visitor

Token = Annotated[
    str | dict[str, Any], Meta(description="A browser's token is its subscription, as `toJSON` gives it.")
]


class NewDevice(Struct):
    platform: Platform
    token: Token


class DeviceToken(Struct):
    """It names a device by its token, or by its id."""

    token: Token


class Device(Struct):
    id: str
    platform: Platform
    registered_at: Annotated[datetime, Meta(tz=True)]


class DeviceList(Struct):
    devices: list[Device]
    vapid_public_key: Annotated[
        str | None, Meta(description="Browsers subscribe with it. It is null without Web Push.")
    ]
    visitor: VisitorId


class Registered(Struct):
    registered: bool


class Removed(Struct):
    removed: bool


def _of(visitor: Visitor) -> Devices:
    return Devices(current_app(), visitor.key)


def _list(visitor: Visitor) -> DeviceList:
    devices = msgspec.convert(_of(visitor).all(), list[Device], from_attributes=True)
    return DeviceList(devices, current_app().vapid_public_key, visitor.id)


def _add(visitor: Visitor, body: NewDevice) -> Device:
    try:
        return msgspec.convert(_of(visitor).add(body.platform, body.token), Device, from_attributes=True)
    except InvalidRoute as error:
        raise UsageError(str(error)) from None


def _remove(visitor: Visitor, body: DeviceToken) -> Removed:
    return Removed(_of(visitor).remove(body.token))


def _check(visitor: Visitor, body: DeviceToken) -> Registered:
    token = token_in(body.token)
    return Registered(any(device.id in (token, id_of(token)) for device in _of(visitor).all()))


operations = [
    Operation("GET", "/devices", "listDevices", "List the devices", _list),
    Operation("POST", "/devices", "addDevice", "Add a device, and take it from any other user", _add),
    Operation("DELETE", "/devices", "removeDevice", "Remove a device", _remove),
    Operation("POST", "/devices/check", "checkDevice", "Say whether a device is this user's", _check),
]
