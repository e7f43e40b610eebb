"""Where Vonage sends its delivery receipts."""

import json
from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from notify.channels.sms.vonage.receipts import is_signed, report_in
from notify.context import current_app
from notify.web.security import body_of, form_of


async def _vonage(request: Request) -> Response:
    app = current_app()
    secret, method = app.settings.vonage_signature_secret, app.settings.vonage_signature_method
    if not secret:
        raise HTTPException(404, "Receipts are not taken until vonage_signature_secret is set.")
    fields = await _fields(request)
    if not is_signed(fields, secret, method):
        raise HTTPException(401, "The signature is wrong. Check vonage_signature_secret and vonage_signature_method.")
    if (report := report_in(fields)) is not None:
        await run_in_threadpool(app.report, "sms", report)
    return Response(status_code=204)


async def _fields(request: Request) -> dict[str, str]:
    """An account sends them as a query, a form or JSON."""
    if request.method != "POST":
        return dict(request.query_params)
    if "json" not in request.headers.get("content-type", ""):
        return dict(await form_of(request))
    with suppress(ValueError, AttributeError, RecursionError):
        return {name: str(value) for name, value in json.loads(await body_of(request)).items()}
    raise HTTPException(400, "The body is not a JSON object.")


routes = [Route("/receipts/vonage", _vonage, methods=["GET", "POST"])]
