"""The dashboard's pages on failed jobs."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from notify._util.clock import moment
from notify.errors import NotFound, UsageError
from notify.jobs.failed import Filters
from notify.monitoring.payloads import PayloadView
from notify.notifications import log
from notify.store.tables import deliveries
from notify.web.dashboard_app.templating import Form, back, link, page, tenant_of

if TYPE_CHECKING:
    from notify.app import App

_PAGE = 50


def failed(app: "App", request: Request) -> Response:
    as_of = moment(app.clock.now()).isoformat()
    skip = request.query_params.get("skip", "")
    start = int(skip[:6]) if skip.isdecimal() else 0
    end, tenant = start + _PAGE, tenant_of(request)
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
        return page(request, "failed_group", jobs=found[start:end], total=total, cause=cause, older=older, as_of=as_of)
    groups = app.failed.groups(end + 1, tenant)
    older = link(request, "failed", skip=end, tenant=tenant) if len(groups) > end else None
    return page(
        request, "failed", groups=groups[start:end], total=app.failed.count(tenant=tenant), older=older, as_of=as_of
    )


def failure(app: "App", request: Request) -> Response:
    id = request.path_params["id"]
    logged = app.store.query(lambda connection: log.newest(connection, [deliveries.c.id == id], 1))
    try:
        job = app.failed.get(id)
        payload = PayloadView(app.channels, app.secrets, job.lane, reveal=False).of(app.failed.payload(id))
    except NotFound:
        return page(request, "failure", job=None, logged=logged)
    if job.recipient and not logged:  # a digest is logged as its items
        items = [deliveries.c.recipient == job.recipient, deliveries.c.job_id == id]
        logged = app.store.query(lambda connection: log.newest(connection, items, _PAGE))
    return page(request, "failure", job=job, payload=payload, logged=logged)


def retry(app: "App", request: Request, form: Form) -> str:
    return _act(app, request, form, "retried", app.failed.retry, app.failed.retry_all)


def forget(app: "App", request: Request, form: Form) -> str:
    return _act(app, request, form, "forgotten", app.failed.forget, app.failed.flush)


def _act(
    app: "App", request: Request, form: Form, did: str, one: Callable[[str], None], many: Callable[..., int]
) -> str:
    """Act on the ticked jobs or, with `as_of`, on all of a cause or of the list that had failed when it was shown."""
    fields, count, left = dict(form), 0, 0
    if "as_of" in fields:
        cause, tenant = fields.get("cause") or None, fields.get("tenant") or None
        filters = Filters(cause=cause, tenant=tenant, until=_moment(fields["as_of"]))
        count, left = many(**filters), app.failed.count(**filters)
    elif "id" not in fields:
        return back(request, form, "failed", did="unselected")
    else:
        for id in (value for name, value in form if name == "id"):
            try:
                one(id)
                count += 1
            except NotFound:
                pass  # someone else was quicker
            except UsageError:
                left += 1
    return back(request, form, "failed", did=did, count=count, left=left)


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise HTTPException(400, "That is not a time.") from None
