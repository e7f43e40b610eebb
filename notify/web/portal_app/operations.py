"""An operation is a JSON route. Its types check the request, and are what the OpenAPI document says of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import msgspec
from msgspec import Meta, Struct
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from notify.web.portal_app.visitors import Portal
from notify.web.security import body_of, media_type_of

VisitorId = Annotated[str, Meta(description="The visitor id stands for whoever is signed in, and grants nothing.")]


class Query(Struct, kw_only=True):
    visitor: Annotated[str, Meta(description="The answer is 409 unless this visitor is signed in.")] = ""


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    name: str
    summary: str
    work: Callable[..., Struct]
    """It takes the visitor, and by name whichever it declares of `query`, `body` and the path's `id`."""

    @property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.work)

    def route(self, portal: Portal) -> Route:
        types = self.types

        async def endpoint(request: Request) -> Response:
            visitor = await portal.visitor(request)
            query = _query_of(request, types.get("query", Query))
            if query.visitor not in ("", visitor.id):
                raise HTTPException(409, "This request was made for another account than the one that is signed in.")
            given: dict[str, Any] = {"query": query} if "query" in types else {}
            if "body" in types:
                given["body"] = await _json_of(request, types["body"])
            elif request.method == "POST":
                await _refuse_query_in_body(request, query)
            if "id" in types:
                given["id"] = request.path_params["id"]
            answer = await run_in_threadpool(self.work, visitor, **given)
            return Response(msgspec.json.encode(answer), media_type="application/json")

        return Route(self.path, endpoint, methods=[self.method], name=self.name)


def _query_of(request: Request, shape: type[Query]) -> Query:
    asked = request.query_params
    for name in shape.__struct_fields__:
        if len(asked.getlist(name)) > 1:
            raise HTTPException(400, f"Give {name} only once.")
    try:
        return msgspec.convert({name: value for name, value in asked.items() if value}, shape, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"The query is not valid: {error}") from None


async def _refuse_query_in_body(request: Request, query: Query) -> None:
    """A filter that went unnoticed there would mark every item. Anything else in the body is ignored."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        for name in msgspec.json.decode(await body_of(request), type=dict[str, msgspec.Raw]):
            if name in query.__struct_fields__:
                raise HTTPException(400, f"Nothing was saved. Give {name} in the query, as ?{name}=…, not in the body.")


async def _json_of(request: Request, shape: type[Struct]) -> Struct:
    if media_type_of(request) != "application/json":
        raise HTTPException(415, "Nothing was saved. Send JSON, with Content-Type: application/json.")
    try:
        return msgspec.json.decode(await body_of(request), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, f"Nothing was saved. The body is not valid: {error}") from None
