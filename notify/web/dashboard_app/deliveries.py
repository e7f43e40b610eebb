"""The dashboard's pages on the delivery log."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast, get_args

from starlette.requests import Request
from starlette.responses import Response

from notify.errors import NotFound
from notify.monitoring import listings, search
from notify.notifications import log, suppressions
from notify.notifications.keying import key_of
from notify.store.tables import deliveries as table
from notify.web.dashboard_app.templating import link, page

if TYPE_CHECKING:
    from notify.app import App

_FILTERS = ("tenant", "notification", "channel", "state", "tag")


def deliveries(app: "App", request: Request) -> Response:
    asked = {name: value.strip() for name, value in request.query_params.items()}
    text, filters = asked.get("q", ""), {name: asked.get(name, "") for name in _FILTERS}
    find = request.app.state.find_recipient
    key = key_of(who) if find and text and (who := find(text)) else None
    with app.store.read() as connection:
        found = search.search(connection, app.channels, text, filters, asked.get("before", ""), key)
        suppressed = [entry for own in suppressions.among(connection, found.addresses).values() for entry in own]
    queued = listings.Queued()
    if text:  # any text may be the key of someone who is not in the log yet
        keys = {text, *found.recipients}
        queued = listings.queued_for(app.store, app.queue, keys, found.id, asked.get("jobs_before", ""))
    logged = {record.id for record in found.records}
    return page(
        request,
        "deliveries",
        found=found,
        text=text,
        filters=filters,
        queued=queued,
        waiting=[job for job in queued.jobs if job.id not in logged],
        is_later_page=bool(asked.get("before") or asked.get("jobs_before")),
        suppressed=suppressed,
        has_tenants=app.tenants.tenancy is not None,
        channels=app.channels,
        states=get_args(log.State),
    )


def delivery(app: "App", request: Request) -> Response:
    id = request.path_params["id"]
    found = app.store.query(lambda connection: log.newest(connection, [table.c.id == id], 1))
    if not found:
        raise NotFound("The log has no such delivery. One is logged from its first attempt on, and kept for keep_days.")
    [record], failure = found, None
    with suppress(NotFound):
        failure = app.failed.get(record.job_id or id)
    siblings = [each for each in app.deliveries(notification_id=record.notification_id, limit=20) if each.id != id]
    is_kept = app.sandbox.message(record.job_id or id) is not None
    return page(request, "delivery", record=record, failure=failure, siblings=siblings, is_kept=is_kept)


def unsuppress(app: "App", request: Request, form: Sequence[tuple[str, str]]) -> str:
    fields = {name: value for name, value in form if value}
    channel, _, address = fields.get("id", "").partition(":")
    scope = cast("suppressions.Scope | None", fields.get("scope"))
    app.suppressions.remove(address, channel=channel, scope=scope, sender=fields.get("sender"))
    return link(request, "deliveries", q=address, did="unsuppressed")
