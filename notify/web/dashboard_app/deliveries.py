"""The dashboard's pages on the delivery log."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast, get_args

from sqlalchemy import Connection
from starlette.requests import Request
from starlette.responses import Response

from notify.errors import NotFound
from notify.jobs.keys import digest
from notify.monitoring import listings, recipients, search
from notify.monitoring.spellings import visible
from notify.notifications import addresses, log, receipts, suppressions
from notify.notifications.keying import key_of
from notify.store.dialects import starts_with
from notify.store.tables import deliveries as table
from notify.tenancy import prefix_in, tenant_in
from notify.web.dashboard_app.templating import back, page

if TYPE_CHECKING:
    from notify.app import App

_FILTERS = ("tenant", "notification", "channel", "state", "tag")


class Extras(NamedTuple):
    """The extras of deliveries are what is stored beside their rows in the log, by their ids."""

    further: dict[str, list[str]]
    """These are the addresses that a route does not show, such as copies."""
    events: dict[str, list[tuple[str, str | None, str]]]
    """Each of the provider's reports has a state, an address if it names a known one, and a reason."""


def extras_of(connection: Connection, records: Sequence[log.DeliveryRecord]) -> Extras:
    further, extras = addresses.of_deliveries(connection, [record.id for record in records]), Extras({}, {})
    heard = receipts.heard_about(connection, list({record.job_id or record.id for record in records}))
    for record in records:
        routed = (record.route or "").lower().split(", ")
        others = extras.further[record.id] = [each for each in further.get(record.id, ()) if each not in routed]
        reports = heard.get(record.job_id or record.id, ())
        named: dict[str | None, str] = {digest(address): address for address in (*routed, *others) if reports}
        extras.events[record.id] = [(each.state, named.get(each.about), each.reason) for each in reports]
    return extras


def deliveries(app: "App", request: Request) -> Response:
    asked = {name: value.strip() for name, value in request.query_params.items()}
    text, filters = visible(asked.get("q", "")), {name: asked.get(name, "") for name in _FILTERS}
    tenant, find = filters["tenant"] or None, request.app.state.find_recipient
    key = key_of(who) if find and text and (who := find(text)) else None
    with app.store.read() as connection:
        subject = search.subject_of(app, connection, text, tenant, key) if text else search.Subject()
        found = search.search(connection, subject, text, filters, asked.get("before", ""))
        suppressed = recipients.suppressed_among(connection, subject.addresses, tenant)
        extras = extras_of(connection, found.records)
    queued = listings.Queued()
    if text:
        before = asked.get("jobs_before", "")
        queued = listings.queued_for(
            app.queue, subject.recipients, subject.addressees, subject.id, tenant, before, subject.possible_keys
        )
    logged = {record.id for record in found.records}
    return page(
        request,
        "deliveries",
        subject=subject,
        people=[
            (key, recipients.is_stored(key), prefix_in(key))
            for key in _people(subject, text, found, queued)
            if tenant is None or tenant_in(key) in (None, tenant)
        ],
        records=found.records,
        extras=extras,
        older=found.older,
        text=text,
        filters=filters,
        queued=queued,
        waiting=[job for job in queued.jobs if job.id not in logged and _passes(job, filters)],
        is_later_page=bool(asked.get("before") or asked.get("jobs_before")),
        suppressed=suppressed,
        channels=app.channels,
        states=get_args(log.State),
        keep_days=app.settings.keep_days,
    )


def _passes(job: listings.ListedJob, filters: Mapping[str, str]) -> bool:
    return (
        filters["channel"] in ("", job.partition.lane)
        and filters["state"] in ("", "retrying")
        and filters["tag"] in ("", *job.tags)
        and filters["notification"].lower() in job.name.lower()
    )


def _people(subject: search.Subject, text: str, found: search.Found, queued: listings.Queued) -> list[str]:
    """Return the keys to offer a page for. Someone who was sent nothing may still have opted out."""
    waiting = (job.recipient for job in queued.jobs if job.recipient and job.recipient in subject.possible_keys)
    if known := list(dict.fromkeys([*subject.recipients, *waiting])) or subject.addressees:
        return known
    if subject.addresses:
        return [addresses.addressee(*subject.addresses[0])] if len(subject.addresses) == 1 else []
    return [text] if ":" in text and ": " not in text and not (found.records or subject.id) else []


def delivery(app: "App", request: Request) -> Response:
    id = request.path_params["id"]
    with app.store.read() as connection:
        found = log.newest(connection, [table.c.id == id], 1)
        of_the_send = [starts_with(table.c.id, f"{log.notification_id_of(id)}."), table.c.id != id]
        siblings = log.newest(connection, of_the_send, search.PAGE)
        extras = extras_of(connection, [*found, *siblings])
    if not found:
        raise NotFound("The log has no such delivery. One is logged from its first attempt on, and kept for keep_days.")
    [record], failure = found, None
    with suppress(NotFound):
        failure = app.failed.get(record.job_id or id)
    is_kept = app.sandbox.message(record.job_id or id) is not None
    return page(request, "delivery", record=record, extras=extras, failure=failure, siblings=siblings, is_kept=is_kept)


def unsuppress(app: "App", request: Request, form: Sequence[tuple[str, str]]) -> str:
    fields = {name: value for name, value in form if value}
    channel, _, address = fields.get("id", "").partition(":")
    scope = cast("suppressions.Scope | None", fields.get("scope"))
    # What holds for another tenant alone was not on the page, so it stays.
    listed = suppressions.Suppressions(app.store, app.clock, app.channels, lambda: fields.get("tenant"))
    lifted = listed.remove(address, channel=channel, scope=scope, sender=fields.get("sender"))
    return back(request, form, "deliveries", did="unsuppressed", count=int(lifted))
