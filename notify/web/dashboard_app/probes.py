"""The health endpoint and Prometheus metrics."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from notify.context import current_app
from notify.errors import StoreError
from notify.monitoring.health import check
from notify.web.dashboard_app.access import Authorize, Gate, checked
from notify.web.security import Surroundings

if TYPE_CHECKING:
    from notify.app import App


def health(*, app: "App | None" = None) -> ASGIApp:
    """200 while notifications are flowing, else 503. It names only channels and kinds of problem, and has no login."""
    return Surroundings(_serving(partial(health_response, has_login=False)), app)


def metrics(*, authorize: Authorize, app: "App | None" = None) -> ASGIApp:
    return Surroundings(Gate(_serving(metrics_response), checked(authorize)), app)


def _serving(respond: Callable[[Request], Response]) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        await (await run_in_threadpool(respond, Request(scope)))(scope, receive, send)

    return answer


def health_response(_request: Request, *, has_login: bool = True) -> Response:
    try:
        problems = check(current_app()).problems
    except StoreError:
        return JSONResponse({"ok": False, "problems": ["database"]}, 503)
    answer = {"ok": not problems, "problems": sorted({problem.kind for problem in problems})}
    if channels := sorted({problem.subject for problem in problems if problem.kind == "failures"} - {""}):
        answer["channels"] = channels
    if has_login and problems:
        answer["details"] = [problem._asdict() for problem in problems]
    return JSONResponse(answer, 503 if problems else 200)


def metrics_response(_request: Request) -> Response:
    from notify.monitoring.metrics import PrometheusCollector  # isort: skip  # first, to name a missing extra

    from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

    registry = CollectorRegistry()
    registry.register(PrometheusCollector())
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
