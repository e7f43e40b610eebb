"""A provider may report on a message after it has accepted it. The send and the report meet in a row for each part.

Either side may come first, so each writes its own columns and then works out the delivery's state from all the parts.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, select, update

from notify._util.clock import moment
from notify._util.text import redact, storable_text
from notify.channels.base import Channel, Delivery, Report, ReportState
from notify.channels.callbacks import BoundReports, Unauthenticated
from notify.channels.failover import TENANTS_OWN
from notify.channels.refusals import sentences
from notify.errors import InvalidRoute
from notify.jobs import keys
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import Key, NewJob, dump
from notify.notifications import fallback, forget, suppressions
from notify.notifications.events import NotificationFailed
from notify.store.dialects import AnyRow, by_primary_key, chunks
from notify.store.rows import PRUNE_STEP, delete_some, upsert
from notify.store.tables import deliveries
from notify.store.tables import parts as table

if TYPE_CHECKING:
    from notify.app import App

_KEPT_SECONDS = 7 * 86400  # carriers give up after three days
_FALLS_BACK_FOR = 15 * 3600  # as long as a delivery is retried by default
_ON_A_MESSAGE = ("delivered", "failed", "complained")
_COUNTED_AS: dict[str, Literal["delivered", "bounced"]] = {"delivered": "delivered", "failed": "bounced"}


class Context(msgspec.Struct, omit_defaults=True):
    """A context is what the send leaves for its reports."""

    logged_as: list[str]
    """These are its rows in the log: its own, or those of a digest's items."""
    fallback: Any = None
    to: list[str] | None = None
    """These are the addresses that are no copies, on a channel whose messages can have several."""
    has_copies: bool = False
    note: str | None = None
    account: str | None = None
    """It went through this tenant's own provider."""
    provider_key: str = ""


class Reported(NamedTuple):
    """This says what became of one message, for its provider's totals."""

    channel: str
    provider_key: str
    what: Literal["delivered", "bounced", "complained"]


class Awaited(NamedTuple):
    delivery_id: str
    channel: str
    parts: Sequence[str]
    context: Context


class _Heard(msgspec.Struct, omit_defaults=True):
    """This is a report as its part's row keeps it."""

    state: ReportState
    reason: str = ""
    is_dead: bool = False
    about: str | None = None
    """This is the address's digest, since a row that no send claims is not erased with its recipient."""


def id_of(channel: str, part: str) -> str:
    return f"{channel}:{storable_text(part)[:200]}"


def part_of(account: str | None, part: str) -> str:
    """A tenant's own provider chooses its ids, so they are kept apart from those of all others."""
    return (storable_text(part) if account is None else f"{keys.digest(account)}/{storable_text(part)}")[:200]


def provider_key_of(channel: Channel, delivery: Delivery) -> str:
    """Return the key under which the reports on a sent delivery are counted."""
    if channel.account:
        return TENANTS_OWN
    return next((provider.key for provider, _, error, _, _ in delivery.answers if error is None), "")


def expect(connection: Connection, sent: Sequence[Awaited], now: float) -> list[str]:
    """Note the parts before the log is written, and return the deliveries that have a report already."""
    rows = {
        id_of(one.channel, part): {
            "delivery_id": one.delivery_id,
            "noted_at": now,
            "context": dump(one.context),
            "erase_at": _erase_at(one.context.fallback, now),
        }
        for one in sent
        for part in one.parts
    }
    upsert(connection, table, [{"id": id, **rows[id]} for id in sorted(rows)], ["delivery_id", "context", "erase_at"])
    early = select(table.c.delivery_id).where(table.c.state.is_not(None) | table.c.reports.is_not(None))
    return sorted({id for ids in chunks(rows) for id in connection.scalars(early.where(table.c.id.in_(ids)))})


def _erase_at(fallback_job: Any, now: float) -> float | None:
    last = now + _FALLS_BACK_FOR
    return min(fallback.expiry_of(fallback_job) or last, last) if fallback_job else None


def take(app: "App", enqueuer: Enqueuer, name: str, given: Iterable[Report], account: str | None = None) -> None:
    """Record the reports of one channel in one transaction. `account` is the tenant whose own provider made them."""
    channel, now, failures = app.channels.get(name, Channel()), app.clock.now(), dict[str, NotificationFailed]()
    reports, by_part = [spelled(channel, one, app.secrets) for one in given], defaultdict[str, list[Report]](list)
    if account is not None:
        reports = [replace(one, part=one.part and part_of(account, one.part)) for one in reports]
    for report in reports:
        if report.part:
            by_part[id_of(name, report.part)].append(report)

    reported: dict[str, list[Reported]] = {}

    def write(connection: Connection) -> Sequence[NewJob]:
        failures.clear()
        reported.clear()
        if isinstance(given, BoundReports):
            use = Key(f"signed:{keys.digest(given.signature)}", keys.digest(given.event), given.seconds)
            if not keys.take(connection, use, now):
                raise Unauthenticated("The signature was already used for another event.")
        erased = forget.erased_among(connection, by_part, now)
        parts = _locked(connection, sorted(by_part.keys() - erased), now)
        heard = {id: _merged(_heard_of(part), by_part[id], channel) for id, part in parts.items()}
        news = [part for id, part in parts.items() if heard[id] != _heard_of(part)]
        rows = [{"id": part.id, "noted_at": now, "reports": dump(heard[part.id]), "state": None} for part in news]
        upsert(connection, table, rows, ["reports", "state"])
        changed = {part.delivery_id for part in news if part.delivery_id}
        had_complaint = {part.delivery_id for part in news if _has_complaint([part])}
        queued = conclude(connection, enqueuer, changed, now, failures, reported, had_complaint)
        on_addresses = []
        for report in reports:
            if not report.part:
                on_addresses.append(report)
            elif (part := parts.get(id_of(name, report.part))) and _counts(report, heard[part.id], channel):
                # A message that was refused for a STOP tells only of the time when it was sent.
                is_untimed = report.state == "stopped" and report.at is None and part.delivery_id
                on_addresses.append(replace(report, at=part.noted_at) if is_untimed else report)
        suppressions.follow(connection, name, on_addresses, now, tenant=account)
        return queued

    if reports or isinstance(given, BoundReports):  # an event that we ignore uses up its signature too
        enqueuer.write_now(write)
    app.tally.note_reported([each for own in reported.values() for each in own])
    for failure in failures.values():
        app.events.announce(failure)


def spelled(channel: Channel, report: Report, secrets: Sequence[str]) -> Report:
    """Spell the address and the sender as the suppression list does. An address that is not valid becomes empty."""
    address, sender = "" if report.address else None, report.sender
    with suppress(InvalidRoute):
        if report.address and len(found := channel.addresses(report.address)) < 2:
            address = next(iter(found), None)
    with suppress(InvalidRoute):
        sender = sender and (channel.sender_named(sender) or None)
    return replace(report, address=address, sender=sender, reason=redact(report.reason, secrets))


def _locked(connection: Connection, ids: Sequence[str], now: float) -> dict[str, AnyRow]:
    upsert(connection, table, [{"id": id, "noted_at": now} for id in ids], replace=())
    query = by_primary_key(select(table), table).order_by(table.c.id).with_for_update()
    return {part.id: part for some in chunks(ids) for part in connection.execute(query.where(table.c.id.in_(some)))}


def _heard_of(part: AnyRow) -> list[_Heard]:
    of_first_release = [_Heard(part.state, part.reason or "", bool(part.is_dead))] if part.state else []
    return of_first_release + msgspec.json.decode(part.reports or "[]", type=list[_Heard])


def _has_complaint(parts: Iterable[AnyRow]) -> bool:
    return any(each.state == "complained" for part in parts for each in _heard_of(part))


def _merged(known: list[_Heard], reports: Iterable[Report], channel: Channel) -> list[_Heard]:
    """The result is the same in whatever order and however often the reports come."""
    heard = {(each.state, each.is_dead, each.about): each for each in known}
    for report in reports:
        if report.state in _ON_A_MESSAGE:
            about = None if report.address is None else keys.digest(report.address)
            new = _Heard(report.state, report.reason, report.address_is_dead, about)
            heard.setdefault((new.state, new.is_dead, about), new)
    return [each for each in heard.values() if _counts(each, heard.values(), channel)]


def _counts(report: Report | _Heard, heard: Iterable[_Heard], channel: Channel) -> bool:
    """A message that has arrived stays so, unless its channel has late bounces."""
    return report.state != "failed" or channel.bounces_late or all(each.state != "delivered" for each in heard)


def conclude(
    connection: Connection,
    enqueuer: Enqueuer,
    delivery_ids: Collection[str],
    now: float,
    failures: dict[str, NotificationFailed],
    reported: dict[str, list[Reported]] | None = None,
    had_complaint: Collection[str] = (),
) -> list[NewJob]:
    """Bring the log rows of these deliveries in line with their reports, and start the fallbacks that are due.

    `failures` and `reported` are filled in with what is new of each delivery.
    """
    moves, waiting = defaultdict[tuple[str, str | None], list[str]](list), []
    for ids in chunks(sorted(delivery_ids)):
        contexts = {id: _context_of(parts[0]) for id, parts in _parts_of(connection, ids).items()}
        # The lock comes before the parts are read, so that of two that report at once the second sees the first.
        firsts = {row: id for id, context in contexts.items() for row in context.logged_as[:1]}
        locking = by_primary_key(select(deliveries), deliveries).where(deliveries.c.id.in_(firsts))
        rows = {firsts[row.id]: row for row in connection.execute(locking.order_by(deliveries.c.id).with_for_update())}
        for id, parts in _parts_of(connection, list(rows)).items():
            row, context = rows[id], contexts[id]
            _suppress_unnamed(connection, row, context, parts, now)
            state, reason = _ending(context, [_heard_of(part) for part in parts])
            if (row.state, row.reason) != (state, reason):
                moves[state, reason] += context.logged_as
            if reported is not None:
                own = reported[id] = []
                if state in ("delivered", "failed") and state != row.state:
                    own.append(Reported(row.channel, context.provider_key, _COUNTED_AS[state]))
                if id not in had_complaint and _has_complaint(parts):
                    own.append(Reported(row.channel, context.provider_key, "complained"))
            if state == "failed" != row.state:
                facts = (row.channel, row.id, row.notification, row.recipient, reason or "")
                failures[id] = NotificationFailed(None, None, *facts)
                if context.fallback and now < max(part.noted_at for part in parts) + _FALLS_BACK_FOR:
                    waiting.append(context.fallback)
    for (state, reason), logged_as in moves.items():
        for ids in chunks(logged_as):
            changes = {"state": state, "reason": reason, "updated_at": moment(now)}
            connection.execute(update(deliveries).where(deliveries.c.id.in_(ids)).values(**changes))
    return fallback.start(connection, enqueuer, waiting, now) if waiting else []


def heard_about(connection: Connection, delivery_ids: Sequence[str]) -> dict[str, list[_Heard]]:
    """Return the reports that are still kept on these deliveries."""
    parts = _parts_of(connection, delivery_ids)
    return {id: [each for part in own for each in _heard_of(part)] for id, own in parts.items()}


def _parts_of(connection: Connection, delivery_ids: Sequence[str]) -> dict[str, list[AnyRow]]:
    parts = defaultdict(list)
    for part in connection.execute(select(table).where(table.c.delivery_id.in_(delivery_ids)).order_by(table.c.id)):
        parts[part.delivery_id].append(part)
    return parts


def _context_of(part: AnyRow) -> Context:
    try:
        return msgspec.json.decode(part.context or "", type=Context)
    except msgspec.DecodeError:
        return Context([])


def _ending(context: Context, parts: Sequence[list[_Heard]]) -> tuple[str, str | None]:
    """Return the log's state and reason. What becomes of a copy is only a note."""
    to, notes = {keys.digest(address) for address in context.to or ()}, [context.note or ""]
    heard = [each for part in parts for each in part]
    for each in heard:
        if each.state == "failed":
            # A failure for which the provider names no address may be a copy's. A forwarded mail's names another.
            if each.about in to or not context.has_copies:
                return "failed", each.reason
            notes.append(f"{'A copy' if each.about else 'It, or a copy,'} was not delivered: {each.reason}")
        elif each.state == "complained":
            notes.append(each.reason or "A recipient complained.")
    arrived = [{each.about for each in part if each.state != "failed"} for part in parts]
    if context.to is None:
        is_delivered = all(arrived)
    else:
        is_delivered = all(None in part for part in arrived) or (any(arrived) and to <= set().union(*arrived))
    return "delivered" if is_delivered else "sent", sentences(notes) if notes[1:] else context.note


def _suppress_unnamed(connection: Connection, row: AnyRow, context: Context, parts: list[AnyRow], now: float) -> None:
    """A report that names no address is about the message's own, if that has only one."""
    own = [row.route] if context.to is None else context.to
    if len(own) == 1 and not context.has_copies:
        reports = [
            Report(part.id.partition(":")[2], each.state, each.reason, each.is_dead, own[0])
            for part in parts
            for each in _heard_of(part)
            if each.about is None or context.to is None
        ]
        suppressions.follow(connection, row.channel, reports, now, tenant=context.account)


def prune(connection: Connection, now: float) -> int:
    """A fallback that has expired will not go, and may hold a one-time code."""
    expired = connection.execute(select(table).where(table.c.erase_at <= now).limit(PRUNE_STEP)).all()
    for part in expired:
        context = msgspec.structs.replace(_context_of(part), fallback=None)
        connection.execute(update(table).where(table.c.id == part.id).values(context=dump(context), erase_at=None))
    return len(expired) or delete_some(connection, table, table.c.noted_at < now - _KEPT_SECONDS)
