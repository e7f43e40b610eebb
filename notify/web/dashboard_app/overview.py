"""The dashboard's first page, which says whether notifications are flowing."""

from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from notify.monitoring import charts, health, totals
from notify.web.dashboard_app.templating import page, tenant_of

if TYPE_CHECKING:
    from notify.app import App

_TENANTS_SHOWN = 10


def overview(app: "App", request: Request) -> Response:
    period = request.query_params.get("range", "1h")
    if period not in charts.RANGES:
        raise HTTPException(400, f"range is one of: {', '.join(charts.RANGES)}.")
    by_queue, now, state = request.query_params.get("by") == "queue", app.clock.now(), health.check(app)
    drawn = app.store.query(lambda connection: charts.read(connection, now, charts.RANGES[period], by_queue=by_queue))
    span, since = charts.RANGES[period].span, drawn.data["times"][0]
    tenant = tenant_of(request)
    failing_tenants = [each for each in state.failing_tenants if tenant in (None, each.tenant)]
    return page(
        request,
        "overview",
        health=state,
        charts=drawn,
        ranges=charts.RANGES,
        period=period,
        by_queue=by_queue,
        counts=app.store.query(lambda connection: totals.by_provider(connection, span, since)),
        rates=app.rate_limits,
        is_sandboxed=app.sandbox.enabled,
        failing_tenants=failing_tenants[:_TENANTS_SHOWN],
        more_tenants=len(failing_tenants[_TENANTS_SHOWN:]),
        retrying=sum(queue.retrying for queue in state.queues),
        failed=app.failed.count(),
        waiting=sum(queue.waiting for queue in state.queues),
        oldest=max((queue.oldest_wait for queue in state.queues if queue.oldest_wait is not None), default=None),
    )
