"""The dashboard's pages on failed jobs."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from notify._util.clock import moment
from notify.errors import NotFound, UsageError
from notify.jobs.failed import Filters
from notify.monitoring.payloads import PayloadView
from notify.web.dashboard_app.templating import link, page

if TYPE_CHECKING:
    from notify.app import App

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
