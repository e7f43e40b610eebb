"""`dashboard(...)`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from notify.context import current_app
from notify.errors import NotifyError
from notify.web.dashboard_app import deliveries, failures, jobs, overview, probes, recipients, sandbox
from notify.web.dashboard_app.access import Authorize, Gate, checked
from notify.web.dashboard_app.templating import page
from notify.web.security import Surroundings, form_of, status_of

if TYPE_CHECKING:
    from notify.app import App


def dashboard(
    *, authorize: Authorize, find_recipient: Callable[[str], Any] | None = None, app: "App | None" = None
) -> Starlette:
    """`authorize` is sync or async. It returns True to let a request in, or a response to answer with.

    `find_recipient` turns what an operator has searched for into a recipient, its key or None.
    """
    routes = [
        _view("/", overview.overview),
        _view("/deliveries", deliveries.deliveries),
        _view("/deliveries/{id}", deliveries.delivery),
        _view("/recipient", recipients.recipient),
        _view("/jobs", jobs.jobs),
        _view("/failed", failures.failed),
        _view("/failed/job/{id}", failures.failure),
        _view("/batches", jobs.batches),
        _view("/schedule", jobs.schedule),
        _view("/sandbox", sandbox.sandbox),
        _view("/sandbox/{id}", sandbox.message),
        _view("/sandbox/{id}/html", sandbox.mail_body),
        _action("/queues/{name}/pause", jobs.pause),
        _action("/queues/{name}/resume", jobs.resume),
        _action("/batches/{id}/cancel", jobs.cancel),
        _action("/failed/retry", failures.retry),
        _action("/failed/forget", failures.forget),
        _action("/suppressions/remove", deliveries.unsuppress),
        Route("/health", probes.health_response),
        Route("/metrics", probes.metrics_response),
    ]
    site = site_of(routes, authorize, app)
    site.state.find_recipient = find_recipient
    return site


def site_of(routes: Sequence[Route], authorize: Authorize, app: "App | None") -> Starlette:
    """Return a site with the dashboard's static files, access check and error page."""
    return Starlette(
        routes=[
            *routes,
            Mount("/shared", StaticFiles(directory=Path(__file__).parents[1] / "static")),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[Middleware(Surroundings, notify_app=app), Middleware(Gate, authorize=checked(authorize))],
        exception_handlers={HTTPException: _explain, NotifyError: _explain},
    )


def _view(path: str, view: Callable[["App", Request], Response]) -> Route:
    def endpoint(request: Request) -> Response:
        _refuse_unstorable(*request.path_params.values(), *request.query_params.values())
        return view(current_app(), request)

    return Route(path, endpoint)


def _action(path: str, action: Callable[["App", Request, Sequence[tuple[str, str]]], str]) -> Route:
    """`action` returns where to go next."""

    async def endpoint(request: Request) -> Response:
        form = await form_of(request)
        _refuse_unstorable(*request.path_params.values(), *(value for name, value in form if name != "back"))
        return RedirectResponse(await run_in_threadpool(action, current_app(), request, form), 303)

    return Route(path, endpoint, methods=["POST"])


def _refuse_unstorable(*texts: str) -> None:
    if any("\0" in text or len(text) > 500 for text in texts):
        raise HTTPException(400, "That is too long, or is not text.")


def _explain(request: Request, error: Exception) -> Response:
    status, message = status_of(error)
    return page(request, "problem", status, message=str(error) if isinstance(error, NotifyError) else message)
