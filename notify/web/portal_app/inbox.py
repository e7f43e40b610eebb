"""The inbox as JSON."""

from collections.abc import Callable
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from notify.context import current_app
from notify.notifications.inbox import Inbox
from notify.web.portal_app.visitors import Portal

_PAGE, _LARGEST_PAGE = 20, 100


def routes(portal: Portal) -> list[Route]:
    def route(path: str, method: str, work: Callable[[Inbox, Request], dict[str, Any]]) -> Route:
        async def endpoint(request: Request) -> Response:
            visitor = await portal.visitor(request)
            if request.query_params.get("visitor", visitor.id) != visitor.id:
                raise HTTPException(409, "This request was made for another account than the one that is signed in.")
            inbox = Inbox(current_app(), visitor.key)
            answer = await run_in_threadpool(
                lambda: {**work(inbox, request), "unread": inbox.unread_count(tenant=_tenant(request))}
            )
            if not path:
                answer["visitor"] = visitor.id
            return Response(msgspec.json.encode(answer), media_type="application/json")

        return Route(f"/inbox{path}", endpoint, methods=[method])

    return [
        route("", "GET", _page),
        route("/read-all", "POST", lambda inbox, request: {"marked": inbox.mark_all_read(tenant=_tenant(request))}),
        route("/{id}/read", "POST", _for_item(Inbox.mark_read)),
        route("/{id}/unread", "POST", _for_item(Inbox.mark_unread)),
        route("/{id}", "DELETE", _for_item(Inbox.delete)),
    ]


def _tenant(request: Request) -> str | None:
    return request.query_params.get("tenant") or None


def _page(inbox: Inbox, request: Request) -> dict[str, Any]:
    asked = request.query_params
    typed = asked.get("limit") or str(_PAGE)
    if not (typed.isdecimal() and len(typed) < 4 and 1 <= (limit := int(typed)) <= _LARGEST_PAGE):
        raise HTTPException(400, f"limit is a number from 1 to {_LARGEST_PAGE}.")
    read = inbox.unread if asked.get("unread") in ("1", "true") else inbox.all
    items = read(limit=limit + 1, before=asked.get("before") or None, tenant=_tenant(request))
    return {"items": items[:limit], "next": items[limit - 1].id if len(items) > limit else None}


def _for_item(change: Callable[[Inbox, str], bool]) -> Callable[[Inbox, Request], dict[str, Any]]:
    def work(inbox: Inbox, request: Request) -> dict[str, Any]:
        if not change(inbox, request.path_params["id"]):
            raise HTTPException(404, "Your inbox has no such item.")
        return {}

    return work
