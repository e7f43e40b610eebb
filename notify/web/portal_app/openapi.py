"""The OpenAPI document is made from the operations' own types."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from notify.web.portal_app.operations import Operation, Query
from notify.web.security import base_of

_ERRORS = {
    400: "The request is not valid, and nothing was saved.",
    401: "Nobody is signed in.",
    403: "The request came from a site that is not in `origins`.",
    404: "The user has no such item.",
    409: "Someone other than `visitor` is signed in.",
    413: "The body is too large.",
    415: "The body is not `application/json`.",
    503: "The database cannot be reached.",
}
_STREAM = {
    "operationId": "stream",
    "summary": "Follow the inbox and the broadcasts",
    "description": "The event `inbox` has `unread` and `unseen`, and `notification` has a broadcast's `id`, `type` and "
    "`data`. When the response ends, ask again after its last `retry`.",
    "parameters": [
        {"name": name, "in": place, "description": "It resumes after this event's id.", "schema": {"type": "string"}}
        for name, place in (("Last-Event-ID", "header"), ("after", "query"))
    ],
}
_ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}


class Error(msgspec.Struct):
    error: str


def route(operations: Sequence[Operation]) -> Route:
    document = cache(lambda: _document(operations))

    def endpoint(request: Request) -> Response:
        return JSONResponse({**document(), "servers": [{"url": base_of(request) or "/"}]})

    return Route("/openapi.json", endpoint)


def _document(operations: Sequence[Operation]) -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def content(shape: type) -> dict[str, Any]:
        [schema], used = msgspec.json.schema_components([shape], ref_template="#/components/schemas/{name}")
        schemas.update(used)
        return {"content": {"application/json": {"schema": schema}}}

    def errors(*statuses: int) -> dict[str, Any]:
        return {str(status): {"description": _ERRORS[status], **content(Error)} for status in sorted(statuses)}

    events = {"description": "Server-sent events.", "content": {"text/event-stream": {"schema": {"type": "string"}}}}
    paths: dict[str, Any] = {"/stream": {"get": {**_STREAM, "responses": {"200": events, **errors(401, 503)}}}}
    for operation in operations:
        types, statuses = operation.types, [400, 401, 409, 503]
        parameters = _parameters(types.get("query", Query))
        entry: dict[str, Any] = {"operationId": operation.name, "summary": operation.summary, "parameters": parameters}
        if operation.method != "GET":
            statuses.append(403)
        if "id" in types:
            parameters.insert(0, _ID)
            statuses.append(404)
        if "body" in types:
            entry["requestBody"] = {"required": True, **content(types["body"])}
            statuses += [413, 415]
        entry["responses"] = {"200": {"description": "It is done.", **content(types["return"])}, **errors(*statuses)}
        paths.setdefault(operation.path, {})[operation.method.lower()] = entry
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Notifications",
            "version": "1",
            "description": "The application decides who is signed in, by its own cookie or bearer token.",
        },
        "paths": paths,
        "security": [{"bearer": []}, {}],
        "components": {"schemas": schemas, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }


def _parameters(query: type[Query]) -> list[dict[str, Any]]:
    fields = msgspec.json.schema_components([query])[1][query.__name__]["properties"]
    return [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
