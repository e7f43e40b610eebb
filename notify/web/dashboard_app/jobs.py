"""The dashboard's pages on queued jobs, batches and the schedule."""

from contextlib import suppress
from typing import TYPE_CHECKING, cast, get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from notify.errors import NotFound
from notify.jobs.batches.handle import Batch
from notify.monitoring import listings
from notify.queues.broker import Broker
from notify.web.dashboard_app.templating import link, page

if TYPE_CHECKING:
    from notify.app import App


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
