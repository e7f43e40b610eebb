"""The dashboard's pages on deliveries, failed jobs and queues."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, cast, get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from notify._util.clock import moment
from notify.errors import NotFound, UsageError
from notify.jobs.batches.handle import Batch
from notify.jobs.failed import Filters
from notify.monitoring import charts, health, listings, search
from notify.monitoring.payloads import PayloadView
from notify.notifications import log, suppressions
from notify.notifications.keying import key_of
from notify.queues.broker import Broker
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


_PAGE = 50
Form = Sequence[tuple[str, str]]


def failed(app: "App", request: Request) -> Response:
    as_of = moment(app.clock.now()).isoformat()
    skip = request.query_params.get("skip", "")
    start = int(skip[:6]) if skip.isdecimal() else 0
    end, tenant = start + _PAGE, request.query_params.get("tenant", "").strip() or None
    facts = {"as_of": as_of, "tenant": tenant or "", "has_tenants": app.tenants.tenancy is not None}
    if cause := request.query_params.get("cause"):
        until = _moment(request.query_params.get("until") or as_of)
        # Jobs fail many at a time, so a page may end within one moment. `skip` of those have been shown.
        found = app.failed.list(limit=end + 1, cause=cause, until=until, tenant=tenant)
        older = None
        if len(found) > end:
            at = found[end].failed_at
            shown = sum(job.failed_at == at for job in found[:end])
            older = link(request, "failed", cause=cause, until=at.isoformat(), skip=shown, tenant=tenant)
        total = app.failed.count(cause=cause, tenant=tenant)
        return page(request, "failed_group", jobs=found[start:end], total=total, cause=cause, older=older, **facts)
    groups = app.failed.groups(end + 1, tenant)
    older = link(request, "failed", skip=end, tenant=tenant) if len(groups) > end else None
    return page(
        request, "failed", groups=groups[start:end], total=app.failed.count(tenant=tenant), older=older, **facts
    )


def failure(app: "App", request: Request) -> Response:
    job = app.failed.get(request.path_params["id"])
    payload = PayloadView(app.channels, app.secrets, job.lane, reveal=False).of(app.failed.payload(job.id))
    return page(request, "failure", job=job, payload=payload)


def retry(app: "App", request: Request, form: Form) -> str:
    count = _each(form, app.failed.retry, app.failed.retry_all)
    if delivery := dict(form).get("delivery"):
        return link(request, "deliveries", delivery, did="retried", count=count)
    return link(request, "failed", did="retried", count=count)


def forget(app: "App", request: Request, form: Form) -> str:
    return link(request, "failed", did="forgotten", count=_each(form, app.failed.forget, app.failed.flush))


def _each(form: Form, one: Callable[[str], None], many: Callable[..., int]) -> int:
    """The ticked jobs or, with `as_of`, all of a cause or of the list that had failed when the page was shown."""
    fields, count = dict(form), 0
    if "as_of" in fields:
        cause, tenant = fields.get("cause") or None, fields.get("tenant") or None
        return many(**Filters(cause=cause, tenant=tenant, until=_moment(fields["as_of"])))
    refused = []
    for id in (value for name, value in form if name == "id"):
        try:
            one(id)
            count += 1
        except NotFound:
            pass  # someone else was quicker
        except UsageError as error:
            refused.append(error)
    if refused and not count:
        raise refused[0]
    return count


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise HTTPException(400, "That is not a time.") from None


def overview(app: "App", request: Request) -> Response:
    period = request.query_params.get("range", "1h")
    if period not in charts.RANGES:
        raise HTTPException(400, f"range is one of: {', '.join(charts.RANGES)}.")
    by_queue, now, state = request.query_params.get("by") == "queue", app.clock.now(), health.check(app)
    drawn = app.store.query(lambda connection: charts.read(connection, now, charts.RANGES[period], by_queue=by_queue))
    return page(
        request,
        "overview",
        health=state,
        charts=drawn,
        ranges=charts.RANGES,
        period=period,
        by_queue=by_queue,
        failed=app.failed.count(),
        waiting=sum(queue.waiting for queue in state.queues),
        oldest=max((queue.oldest_wait for queue in state.queues if queue.oldest_wait is not None), default=None),
    )


def jobs(app: "App", request: Request) -> Response:
    state, name = request.query_params.get("state", "waiting"), request.query_params.get("queue") or None
    if state not in get_args(listings.State):
        raise HTTPException(400, f"state is one of: {', '.join(get_args(listings.State))}.")
    outages: dict[str, str] = {}
    queues = app.queues.status(outages)
    chosen = [queue for queue in queues if name in (None, queue.name)]
    return page(
        request,
        "jobs",
        state=state,
        queue=name,
        queues=queues,
        counts={each: sum(getattr(queue, each) for queue in chosen) for each in get_args(listings.State)},
        jobs=listings.jobs(app.queue, cast(listings.State, state), app.clock.now(), name),
        outages=outages,
        unlisted=[each.broker.name for each in app.queue.clients if type(each.broker).peek is Broker.peek],
    )


def batches(app: "App", request: Request) -> Response:
    found = []
    for id in app.store.query(lambda connection: list(listings.batch_ids(connection))):
        with suppress(NotFound):  # pruned just now
            found.append(Batch(app, id).status())
    return page(request, "batches", batches=found)


def schedule(app: "App", request: Request) -> Response:
    return page(request, "schedule", tasks=app.scheduler.status())


def pause(app: "App", request: Request, _form: object) -> str:
    app.queues.pause(request.path_params["name"])
    return link(request, did="paused")


def resume(app: "App", request: Request, _form: object) -> str:
    app.queues.resume(request.path_params["name"])
    return link(request, did="resumed")


def cancel(app: "App", request: Request, _form: object) -> str:
    app.batch(request.path_params["id"]).cancel()
    return link(request, "batches", did="cancelled")
