"""The dashboard's pages on queued jobs, batches and the schedule."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, cast, get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from notify.errors import NotFound
from notify.jobs.batches.handle import Batch
from notify.jobs.batches.listing import Place, places
from notify.monitoring import listings
from notify.web.dashboard_app.templating import Form, back, link, page, tenant_of

if TYPE_CHECKING:
    from notify.app import App

_BATCHES_A_PAGE = 25


def jobs(app: "App", request: Request) -> Response:
    state, name = request.query_params.get("state", "waiting"), request.query_params.get("queue") or None
    if state not in get_args(listings.State):
        raise HTTPException(400, f"state is one of: {', '.join(get_args(listings.State))}.")
    outages: dict[str, str] = {}
    before = request.query_params.get("before", "")
    queues = app.queues.status(outages)
    chosen = [queue for queue in queues if name in (None, queue.name)]
    return page(
        request,
        "jobs",
        state=state,
        queue=name,
        queues=queues,
        counts={each: sum(getattr(queue, each) for queue in chosen) for each in get_args(listings.State)},
        found=listings.jobs(app.queue, cast(listings.State, state), app.clock.now(), name, tenant_of(request), before),
        is_later_page=bool(before),
        outages=outages,
        unlisted=[each.broker.name for each in app.queue.clients if not each.broker.can_peek],
    )


def batches(app: "App", request: Request) -> Response:
    after, tenant, found, older = _place_in(request), tenant_of(request), [], None
    listed = app.store.query(lambda connection: places(connection, _BATCHES_A_PAGE + 1, after, tenant))
    for place in listed[:_BATCHES_A_PAGE]:
        with suppress(NotFound):  # pruned just now
            found.append(Batch(app, place.id).status())
    if len(listed) > _BATCHES_A_PAGE:
        older = link(request, "batches", after=listed[-2].id, finished=listed[-2].finished_at, tenant=tenant)
    return page(request, "batches", batches=found, older=older, is_later_page=after is not None)


def _place_in(request: Request) -> Place | None:
    id, finished = request.query_params.get("after"), request.query_params.get("finished")
    if not (id and finished):
        return Place(id, None) if id else None
    with suppress(ValueError):
        if math.isfinite(float(finished)):
            return Place(id, float(finished))
    raise HTTPException(400, "That is not a time.")


def schedule(app: "App", request: Request) -> Response:
    return page(request, "schedule", tasks=app.scheduler.status())


def pause(app: "App", request: Request, form: Form) -> str:
    name = request.path_params["name"]
    was_running = name not in app.queues.paused()
    app.queues.pause(name)
    return back(request, form, did="paused", count=int(was_running))


def resume(app: "App", request: Request, form: Form) -> str:
    return back(request, form, did="resumed", count=int(app.queues.resume(request.path_params["name"])))


def cancel(app: "App", request: Request, form: Form) -> str:
    batch = app.batch(request.path_params["id"])
    before = batch.status()
    if not before.finished:
        batch.cancel()
    if not batch.cancelled:
        return back(request, form, "batches", did="finished")
    return back(request, form, "batches", did="cancelled", count=int(not before.cancelled))
