"""Recipients' devices are stored here. A device has one owner, who is the last to have added it."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Executable, select

from notify._util.aio import as_async
from notify._util.clock import moment
from notify.channels.push.device import Device, StoredDevices, checked_device, devices_in, id_of, origin_of, token_in
from notify.errors import InvalidRoute
from notify.store.dialects import Statement, chunks, is_listed
from notify.store.rows import delete_listed, upsert
from notify.store.tables import devices as table

if TYPE_CHECKING:
    from notify.app import App

MOST_DEVICES = 50
_ROUNDING = 1e-5
_FRESH_FOR = 1.0
_row = table.c


@Statement
def _among(dialect: str) -> Executable:
    columns = (_row.recipient, _row.platform, _row.token, _row.p256dh, _row.auth, _row.registered_at)
    return select(*columns).where(is_listed(_row.recipient, dialect))


def read_many(connection: Connection, keys: Collection[str]) -> dict[str, list[Device]]:
    """Return the devices of each recipient, the latest first."""
    found: dict[str, list[Device]] = {key: [] for key in keys}
    rows = _among.run(connection, ids=list(found)) if found else ()
    for key, platform, token, p256dh, auth, at in sorted(rows, key=lambda row: -row[5]):
        found[key].append(Device(platform, token, p256dh, auth, moment(at), key))
    return found


def route_now(
    route: Any,
    key: str | None,
    known: Sequence[Device] | None,
    known_at: float,
    read: Callable[[Collection[str]], dict[str, list[Device]]],
) -> Any:
    """Return a route with the stored devices as they are now. `known` were read ahead, at that `time.monotonic()`."""
    if isinstance(route, StoredDevices):
        if key and (known is None or time.monotonic() - known_at > _FRESH_FOR):
            # No new ones: they may be those of the key's next owner, since the claim's checks are as old.
            known = [each for each in read([key])[key] if known is None or each in known]
        return StoredDevices(known or ())
    # A route may name stored devices, as they were at the send call.
    listed = route if isinstance(route, list | tuple | set) else [route]
    if not (owners := {each.owner for each in listed if isinstance(each, Device) and each.owner}):
        return route
    found = read(owners)
    return [each for each in devices_in(route) if each.owner is None or each in found[each.owner]]


def drop_gone(connection: Connection, gone: Mapping[str, float]) -> None:
    """Drop devices by id, each with the time at which it was added. One that has been added again since is kept."""
    for id in sorted(gone):
        delete_listed(connection, table, [id], _row.registered_at <= gone[id] + _ROUNDING)


def erase(connection: Connection, keys: Sequence[str], until: float) -> None:
    """What was added later belongs to the next owner of the key."""
    for chunk in chunks(keys):
        older = _row.recipient.in_(chunk), _row.registered_at <= until
        delete_listed(connection, table, connection.scalars(select(_row.id).where(*older)).all(), *older)


class Devices:
    """These are the devices that a recipient's pushes go to."""

    def __init__(self, app: "App", key: str) -> None:
        self._app = app
        self._store = app.notifier.store
        self._key = key
        self._own = _row.recipient == key

    def add(self, platform: str, token: str | bytes | Mapping[str, Any]) -> Device:
        """Store a device, and take it from any other recipient.

        Raise `InvalidRoute` if it cannot be a token or a subscription of that platform, or if it would be the 51st.
        """
        device, now = checked_device(platform, token), self._app.clock.now()
        if device.platform == "web":
            origin_of(device, self._app.settings.webhook_allow)
        fields = {name: getattr(device, name) for name in ("id", "platform", "token", "p256dh", "auth")}

        def write(connection: Connection) -> bool:
            held = connection.scalars(select(_row.id).where(self._own)).all()
            if len(held) >= MOST_DEVICES and device.id not in held:
                # Someone else is signed in on it now, so its former owner's pushes must stop all the same.
                delete_listed(connection, table, [device.id], ~self._own)
                return False
            upsert(connection, table, [{**fields, "recipient": self._key, "registered_at": now}])
            return True

        if not self._store.transact(write):
            raise InvalidRoute(f"A recipient can have {MOST_DEVICES} devices. Remove one before adding another.")
        return replace(device, registered_at=moment(now), owner=self._key)

    def remove(self, token: str | bytes | Mapping[str, Any] | Device) -> bool:
        """Remove a device by its token, its subscription or its id. Return False if this recipient has no such one."""
        text = token_in(token)
        ids = [id_of(text), *([text] if len(text) == 32 and text.isascii() and text.isalnum() else [])]
        return bool(self._store.transact(lambda connection: delete_listed(connection, table, ids, self._own)))

    def clear(self) -> int:
        """Remove every device, as when a user signs out everywhere. Return how many there were."""

        def write(connection: Connection) -> int:
            return delete_listed(
                connection, table, connection.scalars(select(_row.id).where(self._own)).all(), self._own
            )

        return self._store.transact(write)

    def all(self) -> list[Device]:
        """Return the devices, the one added last first."""
        return self._store.query(lambda connection: read_many(connection, [self._key]))[self._key]

    async def aadd(self, platform: str, token: str | bytes | Mapping[str, Any]) -> Device:
        return await as_async(self.add, platform, token)

    async def aremove(self, token: str | bytes | Mapping[str, Any] | Device) -> bool:
        return await as_async(self.remove, token)

    async def aclear(self) -> int:
        return await as_async(self.clear)

    async def aall(self) -> list[Device]:
        return await as_async(self.all)
