"""The dashboard's first page, which says whether notifications are flowing."""

from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from notify.monitoring import charts, health
from notify.web.dashboard_app.templating import page

if TYPE_CHECKING:
    from notify.app import App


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
