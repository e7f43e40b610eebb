"""A recipient's personal data is what is stored under its key, and what went to its addresses without one."""

from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, and_, delete, select

from notify.jobs import failed
from notify.notifications import addresses, devices, forget, log, preferences
from notify.notifications.inbox import Inbox
from notify.notifications.keying import required_key
from notify.notifications.log import DeliveryRecord
from notify.notifications.own_addresses import addresses_of
from notify.notifications.preferences import PreferenceRules, address_keys
from notify.notifications.recipients import preference_keys_of
from notify.store import tables
from notify.store.dialects import chunks, has_text, starts_with
from notify.store.rows import delete_listed, delete_step
from notify.tenancy import prefix_in, tenant_in

if TYPE_CHECKING:
    from notify.app import App

_log = tables.deliveries.c


class PersonalData:
    """Another stored recipient may have the same address, so of its rows only those of a `Recipient` count."""

    def __init__(self, app: "App", recipient: Any, call: str) -> None:
        self._app = app
        self._key = key = required_key(recipient, call)
        self._prefix = prefix = prefix_in(key)
        found = addresses_of(app, recipient, key, app.tenants.of_key(key))
        self._addresses = [(channel, address) for channel, own in found.items() for address in own or ()]
        self._bare = {addresses.addressee(channel, address): address for channel, address in self._addresses}
        self._addressees = [prefix + each for each in self._bare]
        """These are the keys of the `Recipient`s that have one of the addresses and nothing else."""
        self._keys = sorted({key, *self._addressees})
        self._address_keys = {
            own: (channel, address)
            for channel, address in self._addresses
            for own in address_keys(key, channel, [address])
        }
        self._preference_keys = list(preference_keys_of(recipient, key, app.channels).values())

    def _in_tenant(self, rows: Table) -> list[ColumnElement[bool]]:
        tenancy = self._app.tenants.tenancy
        return [] if tenancy and tenancy.shared_users else [rows.c.tenant == tenant_in(self._key)]

    def _logged_by_address(self, connection: Connection) -> list[DeliveryRecord]:
        """A message that also went to someone else is left out."""
        in_tenant = self._in_tenant(tables.deliveries)
        unstored = log.has_no_stored_recipient(self._prefix)
        alone = ~has_text(_log.route, ", ")
        matches = ((_log.address == log.address_in(own)) & (_log.channel == name) for name, own in self._addresses)
        return [row for each in matches for row in log.newest(connection, [each, unstored, alone, *in_tenant], None)]

    def erase(self) -> None:
        self._app.store.transact(self._erase)
        self._app.notifier.forgotten({*self._keys, *self._preference_keys})

    def _erase(self, connection: Connection) -> None:
        now, records, parts = self._app.clock.now(), self._logged_by_address(connection), tables.parts.c
        forget.forget(connection, self._keys, now)
        for ids in chunks(record.id for record in records):
            forget.erase_parts(
                connection, connection.scalars(select(parts.id).where(parts.delivery_id.in_(ids))).all(), now
            )
            for rows in (tables.deliveries, tables.failed_jobs):
                delete_listed(connection, rows, ids)
            addresses.erase(connection, ids)
        indexed = and_(tables.addresses.c.addressee.in_(self._bare), *self._in_tenant(tables.addresses))
        while delete_step(connection, tables.addresses, indexed):
            pass
        delete_listed(connection, tables.digest_items, [f"{each.job_id}/{each.id}" for each in records if each.job_id])
        job = tables.failed_jobs.c
        for key in self._addressees:  # what failed before it was rendered has no address in the log
            own = (
                starts_with(job.recipient, f"{self._prefix}recipient:"),
                has_text(job.envelope, f'"addressee":"{key}"'),
            )
            while failed.discard(connection, *own):
                pass
        # An opt-out by address stays, unless the address itself is forgotten. Or its mail would start again.
        delete_listed(connection, tables.preferences, self._preference_keys)
        counted = [*self._preference_keys, *self._address_keys]
        connection.execute(delete(tables.rates).where(tables.rates.c.recipient.in_(counted)))

    def export(self) -> dict[str, Any]:
        def read_log(connection: Connection) -> list[dict[str, Any]]:
            records = log.newest(connection, [_log.recipient.in_(self._keys)], None)
            by_id = {record.id: record for record in (*records, *self._logged_by_address(connection))}
            copies = [
                {**_delivery(record), "route": address, "reason": None}  # the route and the reason may name others
                for key, address in self._bare.items()
                for record in log.indexed_under(connection, key, self._in_tenant(tables.deliveries), None)
                if record.id not in by_id
            ]
            return sorted([*map(_delivery, by_id.values()), *copies], key=itemgetter("id"), reverse=True)

        def read_settings(connection: Connection) -> dict[str, Any]:
            choices = preferences.read_many(connection, [self._key, *self._address_keys])
            by_address = [
                {"channel": channel, "address": address, **_choices(choices[key])}
                for key, (channel, address) in self._address_keys.items()
                if key in choices
            ]
            return {
                "preferences": {**_choices(choices.get(self._key, preferences.NO_RULES)), "by_address": by_address},
                # A token is left out, since whoever has it can register it as theirs.
                "devices": [
                    {"id": each.id, "platform": each.platform, "registered_at": each.registered_at}
                    for each in devices.read_many(connection, [self._key])[self._key]
                ],
            }

        app = self._app
        whole = {
            "recipient": self._key,
            "inbox": Inbox(app, self._key).all(limit=None, archived=None),
            "deliveries": app.store.query(read_log),
            "topics": [each for key in self._keys for each in app.notifier.topics_of(key)],
            **app.notifier.store.query(read_settings),
        }
        return msgspec.json.decode(msgspec.json.encode(whole), type=dict[str, Any])


def _choices(stored: PreferenceRules) -> dict[str, Any]:
    return {
        "rules": [rule._asdict() for rule in stored.rules],
        "quiet_hours": stored.quiet,
        "frequencies": [
            dict(zip(("category", "channel", "frequency"), each, strict=True)) for each in stored.frequencies
        ],
    }


def _delivery(record: DeliveryRecord) -> dict[str, Any]:
    """A failure's errors are left out, since they tell of the app's insides and not of the recipient."""
    names = ("id", "notification", "channel", "route", "state", "tags", "tenant", "created_at", "updated_at")
    return {
        **{name: getattr(record, name) for name in names},
        "reason": record.reason if record.state == "skipped" else None,
    }
