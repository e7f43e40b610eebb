"""`recipient.notification_preferences`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import time
from typing import Protocol
from zoneinfo import ZoneInfo

import msgspec
from sqlalchemy import Connection, select, update

from notify.bridge import as_async
from notify.errors import UsageError
from notify.jobs.envelope import dump
from notify.jobs.options import category_name, checked_value
from notify.notifications.choosing import Choices, QuietHours, Rule
from notify.spelling import suggestion
from notify.store.database import Store
from notify.store.inserts import upsert
from notify.store.sql import is_listed
from notify.store.tables import preferences as table
from notify.wall_clock import time_of_day, zone_named

Edit = Callable[[Choices], object]
_decode = msgspec.json.Decoder(Choices).decode


class Shelf(Protocol):
    """Where choices are kept: the store, or the fake."""

    def read(self, key: str) -> Choices: ...

    def edit(self, keys: Sequence[str], edit: Edit) -> None: ...


def read_many(connection: Connection, keys: Collection[str]) -> dict[str, Choices]:
    query = select(table).where(is_listed(table.c.recipient, connection.dialect.name))
    return {key: _decode(text) for key, text in connection.execute(query, {"ids": list(keys)})} if keys else {}


class StoredChoices:
    def __init__(self, store: Store) -> None:
        self._store = store

    def read(self, key: str) -> Choices:
        return self._store.query(lambda connection: read_many(connection, [key])).get(key) or Choices()

    def edit(self, keys: Sequence[str], edit: Edit) -> None:
        def write(connection: Connection) -> None:
            for key in sorted(keys):
                own = table.c.recipient == key
                upsert(connection, table, [{"recipient": key, "choices": "{}"}], replace=())
                edit(
                    choices := _decode(connection.scalar(select(table.c.choices).where(own).with_for_update()) or "{}")
                )
                connection.execute(update(table).where(own).values(choices=dump(choices)))

        self._store.transact(write)


class Preferences:
    """They apply to notifications with a `category`. Any other is transactional, and always goes."""

    def __init__(
        self,
        shelf: Shelf,
        keys: Mapping[str | None, str],
        channels: Collection[str],
        zone: Callable[[], str | ZoneInfo],
    ) -> None:
        """`keys` has one entry under None or, for a `Recipient`, one for each channel's address."""
        self._shelf = shelf
        self._keys = keys
        self._channels = channels
        self._zone = zone

    def disable(self, category: str | None = None, channel: str | None = None) -> None:
        """An argument that is left out means all."""
        self.change([Rule(category, channel, False)])

    def enable(self, category: str | None = None, channel: str | None = None) -> None:
        """An opt-out is lifted only by naming its category or, if it has none, its channel. No arguments lift all."""
        self.change([Rule(category, channel, True)])

    def change(self, rules: Sequence[Rule]) -> None:
        checked = [Rule(self._category(rule.category), self._channel(rule.channel), rule.allowed) for rule in rules]
        self._shelf.edit(list(self._keys.values()), lambda choices: choices.add(checked))

    def allows(self, category: str | None, channel: str) -> bool:
        return self.choices(self._channel(channel)).allows(self._category(category), channel)

    def quiet_hours(self, start: str | time, end: str | time, timezone: str | ZoneInfo | None = None) -> None:
        """Hold mail, SMS and Slack from `start` to `end`. The zone defaults to the recipient's, then the app's."""
        quiet = QuietHours(time_of_day(start), time_of_day(end), zone_named(timezone or self._zone()).key)
        if quiet.start == quiet.end:
            raise UsageError("Quiet hours must end at another time than they start. To stop everything, use disable().")
        self._shelf.edit(list(self._keys.values()), lambda choices: setattr(choices, "quiet", quiet))

    def clear_quiet_hours(self) -> None:
        self._shelf.edit(list(self._keys.values()), lambda choices: setattr(choices, "quiet", None))

    def choices(self, channel: str | None = None) -> Choices:
        """All that is stored: `.rules` and `.quiet`."""
        return self._shelf.read(self._keys.get(channel) or next(iter(self._keys.values())))

    async def adisable(self, category: str | None = None, channel: str | None = None) -> None:
        await as_async(self.disable, category, channel)

    async def aenable(self, category: str | None = None, channel: str | None = None) -> None:
        await as_async(self.enable, category, channel)

    async def aallows(self, category: str | None, channel: str) -> bool:
        return await as_async(self.allows, category, channel)

    async def aquiet_hours(self, start: str | time, end: str | time, timezone: str | ZoneInfo | None = None) -> None:
        await as_async(self.quiet_hours, start, end, timezone)

    async def aclear_quiet_hours(self) -> None:
        await as_async(self.clear_quiet_hours)

    async def achoices(self, channel: str | None = None) -> Choices:
        return await as_async(self.choices, channel)

    def _category(self, name: str | None) -> str | None:
        return None if name is None else checked_value(category_name, name, "category", "preferences")

    def _channel(self, name: str | None) -> str | None:
        if name is not None and name not in self._channels:
            raise UsageError(f"There is no channel {name!r}. {suggestion(str(name), self._channels)}")
        return name and "".join(name)
