"""Keys are named rows with an owner. They serve as idempotency keys, unique jobs' keys, locks and start marks."""

import hashlib
from collections.abc import Callable, Iterable, Sequence

from sqlalchemy import Connection, Executable, bindparam, select, update

from notify.context import current_app
from notify.jobs.envelope import Key
from notify.store.dialects import Statement, by_primary_key, chunks, is_listed, starts_with, with_prefixes
from notify.store.rows import delete_listed, delete_rows, delete_some, upsert
from notify.store.tables import keys as table
from notify.tenancy import TenantId, prefix_in, prefix_of

IDEMPOTENCY_SECONDS = 7 * 86400
UNTIL_RELEASED = 1e12
_ALIAS_OF = " alias of "
_NAMES = select(table.c.name)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def idempotency_key(recipient: str | None, owner: str, *parts: object) -> Key:
    prefix = recipients_prefix(recipient) if recipient else f"once:{_current_scope()}{digest(None)}:"
    return Key(f"{prefix}{digest(*parts)}", owner, IDEMPOTENCY_SECONDS)


def unique_name(*parts: object) -> str:
    return f"unique:{_current_scope()}{digest(*parts)}"


def prefixes_of(tenant: TenantId) -> list[str]:
    """Return what the names of a tenant's idempotency keys and unique keys start with."""
    return [f"{kind}:{_scope(prefix_of(tenant))}" for kind in ("once", "unique")]


def _current_scope() -> str:
    return "" if (tenant := current_app().tenants.current()) is None else _scope(prefix_of(tenant))


def _scope(tenant_prefix: str) -> str:
    return tenant_prefix and f"tenant-{digest(tenant_prefix)}:"


def recipients_prefix(recipient: str) -> str:
    """Return what the names of a recipient's idempotency keys start with."""
    return f"once:{_scope(prefix_in(recipient))}{digest(recipient)}:"


def acquire(
    connection: Connection, wanted: Sequence[Key], now: float, confirm: Callable[[list[str]], set[str]] = set
) -> dict[str, str]:
    """Take the keys that are free, and return who owns each now.

    `confirm` says which of some keys are still held, for a connection that may be reading an old snapshot.
    """
    if not any(key.aliases for key in wanted):
        return _acquire(connection, wanted, now, confirm)
    found = _acquire(connection, [row for key in wanted for row in _rows(key)], now, confirm)
    owners, won = dict[str, str](), set()
    for key in wanted:
        held_by = (found.get(name, "") for name in (key.name, *key.aliases))
        holder = next((owner for owner in held_by if owner != key.owner), key.owner)
        if owners.setdefault(key.name, holder) == key.owner:
            won.update(held_as(key))
    taken = {row for key in wanted for row in held_as(key) if found.get(row[0]) == key.owner}
    release(connection, taken - won)
    return owners


def _rows(key: Key) -> list[Key]:
    owner, lifetime = key.owner, key.lifetime
    if lifetime == UNTIL_RELEASED:
        # A worker of 0.1 releases only the key's own name, so the other rows count only while that one is held.
        owner, lifetime = f"{owner}{_ALIAS_OF}{key.name}", IDEMPOTENCY_SECONDS
    return [Key(key.name, key.owner, key.lifetime), *(Key(alias, owner, lifetime) for alias in key.aliases)]


def held_as(key: Key) -> list[tuple[str, str]]:
    """Return the rows of a key that has been taken, in the form that `release` takes."""
    return [(row.name, row.owner) for row in _rows(key)]


def _acquire(
    connection: Connection, wanted: Sequence[Key], now: float, confirm: Callable[[list[str]], set[str]]
) -> dict[str, str]:
    first = {key.name: key for key in reversed(wanted)}
    owners: dict[str, str] = {}
    # In name order, so that two senders cannot deadlock. Reading first leaves a held key's row unlocked for its owner.
    for names in chunks(sorted(first)):
        rows = _listed.run(connection, ids=names)
        if live := {name: owner for name, owner, expires_at in rows if expires_at > now}:
            held = {name: live[name] for name in confirm(list(live))}
            owners.update(_without_stale_aliases(connection, held, now, confirm))
        if expired := [name for name, _, expires_at in rows if expires_at <= now]:
            delete_listed(connection, table, expired, table.c.expires_at <= now)
        if free := [first[name] for name in names if name not in owners]:
            owners.update(_insert(connection, free, now))
    return {name: owner.partition(_ALIAS_OF)[0] for name, owner in owners.items()}


def _without_stale_aliases(
    connection: Connection, held: dict[str, str], now: float, confirm: Callable[[list[str]], set[str]]
) -> dict[str, str]:
    if aliases := {name: owner.split(_ALIAS_OF) for name, owner in held.items() if _ALIAS_OF in owner}:
        owners = holders(connection, [target for _, target in aliases.values()], now)
        confirmed = confirm(list(owners))
        stale = [name for name, (owner, key) in aliases.items() if key not in confirmed or owners[key] != owner]
        release(connection, [(name, held.pop(name)) for name in stale])
    return held


def _insert(connection: Connection, free: Sequence[Key], now: float) -> dict[str, str]:
    upsert(connection, table, [{"name": k.name, "owner": k.owner, "expires_at": now + k.lifetime} for k in free], ())
    rows = _inserted.run(connection, ids=[key.name for key in free])
    # PostgreSQL's snapshot can show a key's former row beside the new one.
    asked = {(key.name, key.owner) for key in free}
    return dict(sorted(map(tuple, rows), key=asked.__contains__))


@Statement
def _listed(dialect: str) -> Executable:
    return select(table.c.name, table.c.owner, table.c.expires_at).where(is_listed(table.c.name, dialect))


@Statement
def _inserted(dialect: str) -> Executable:
    query = select(table.c.name, table.c.owner).where(is_listed(table.c.name, dialect))
    # On MySQL only a locking read looks past the snapshot. The rows are locked already.
    return by_primary_key(query, table).with_for_update() if dialect in ("mysql", "mariadb") else query


def holders(connection: Connection, names: Sequence[str], now: float) -> dict[str, str]:
    """Return the owners of those keys that are held."""
    return {name: owner for ids in chunks(names) for name, owner in _holders.run(connection, ids=ids, now=now)}


@Statement
def _holders(dialect: str) -> Executable:
    is_held = table.c.expires_at > bindparam("now")
    return select(table.c.name, table.c.owner).where(is_listed(table.c.name, dialect), is_held)


def listed(connection: Connection, prefix: str, now: float, most: int | None = None) -> list[Key]:
    """Return the held keys that start with `prefix`, each with what is left of its lifetime."""
    held = select(table).where(starts_with(table.c.name, prefix), table.c.expires_at > now).order_by(table.c.name)
    return [Key(row.name, row.owner, row.expires_at - now) for row in connection.execute(held.limit(most))]


def take(connection: Connection, key: Key, now: float) -> bool:
    return acquire(connection, [key], now).get(key.name) == key.owner


def extend(connection: Connection, key: Key, now: float) -> None:
    own = (table.c.name == key.name, table.c.owner == key.owner)
    connection.execute(update(table).where(*own).values(expires_at=now + key.lifetime))


def release(connection: Connection, held: Iterable[tuple[str, str]]) -> None:
    """Free keys, given as (name, owner). One that has passed to another owner stays."""
    delete_rows(connection, table, [{"name": name, "owner": owner} for name, owner in held])


def remove(connection: Connection, names: Iterable[str]) -> None:
    delete_listed(connection, table, sorted(names))


def release_recipients(connection: Connection, recipients: Iterable[str]) -> None:
    remove(connection, [name for (name,) in with_prefixes(connection, _NAMES, map(recipients_prefix, recipients))])


def prune(connection: Connection, now: float) -> int:
    return delete_some(connection, table, table.c.expires_at < now)


def cancel_mark(send: str) -> str:
    return f"cancelled:{send}"
