"""Providers post their events to `/receipts/<name>`. A tenant's own add the type and the id of the tenant."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from notify._util.text import redact
from notify.channels.base import Report
from notify.channels.callbacks import BadCallback, Callback, Unauthenticated, receipts_url
from notify.channels.failover import ProviderState
from notify.channels.providers import ProviderChannel
from notify.context import current_app
from notify.errors import NotConfigured, NotifyError, Retry, StoreError
from notify.notifications import receipts
from notify.tenancy import TenantId, read_with_type
from notify.web.security import LARGEST_CALLBACK, body_of

if TYPE_CHECKING:
    from notify.app import App

# Of the providers that share a name, the one that got furthest with the request says what is wrong.
_STATUSES = {NotConfigured: 404, Unauthenticated: 401, BadCallback: 400}
_PLAIN_ID = re.compile(r"[\w-]+(?:\.[\w-]+)*", re.ASCII)
_CHALLENGE = {"www-authenticate": 'Basic realm="receipts"'}  # SNS sends its password only when it is asked


async def _receipts(request: Request) -> Response:
    app, name = current_app(), request.path_params["name"]
    channels = {key: channel for key, channel in app.channels.items() if isinstance(channel, ProviderChannel)}
    tenant, secrets = None, app.secrets
    if "kind" in request.path_params:
        tenant = read_with_type(request.path_params["kind"], request.path_params["tenant"])
        channels = await run_in_threadpool(_own_channels, app, channels, tenant, name)
        secrets = [*secrets, *(secret for channel in channels.values() for secret in channel.secrets(None))]
    body = await body_of(request, LARGEST_CALLBACK)
    callback = Callback(request.method, _public_url(app, request, name, tenant), dict(request.headers), body)
    answer = None
    errors: list[NotifyError] = [NotConfigured("No provider has this name. Check mail_url and sms_url.")]
    for key, channel in channels.items():
        for state in channel.providers_named(name):
            try:
                # On the app's loop, where the provider's connections live.
                reports = await asyncio.wrap_future(app.loop.submit(_reports(state, callback)))
                if tenant is None:
                    await run_in_threadpool(app.report, key, reports)
                else:
                    # In place, since the list may be `BoundReports`.
                    reports[:] = [replace(one, reason=redact(one.reason, secrets)) for one in reports]
                    await run_in_threadpool(_take_own, app, key, reports, tenant)
            except StoreError:  # no other provider's answer may hide it
                raise
            except NotifyError as error:
                error.args = (redact(str(error), secrets),)
                errors.insert(0, error)
                continue
            answer = state.provider.acknowledgement
            break
    if answer is None:
        raise _refusal(errors)
    return Response(answer.body, answer.status, media_type=answer.media_type)


def _own_channels(
    app: "App", channels: dict[str, ProviderChannel], tenant: TenantId | None, name: str
) -> dict[str, ProviderChannel]:
    """Return the channels on which the tenant has its own providers. A wrong setting of one does not stop the other."""
    found, problem = {}, None
    if tenant is not None and app.profiles.are_used and _may_be_entered(app, tenant):
        for key, channel in channels.items():
            try:
                own = app.profiles.channel(key, channel, tenant)
            except Retry as error:
                problem = error
            else:
                if own.account and isinstance(own, ProviderChannel) and own.providers_named(name):
                    found[key] = own
    if problem and not found:
        raise problem
    return found


def _may_be_entered(app: "App", tenant: TenantId) -> bool:
    """Anyone can write the path, and `Tenancy.enter` may put the id into SQL or a file's name."""
    return bool(_PLAIN_ID.fullmatch(str(tenant)) or app.deliveries(tenant=tenant, limit=1))


def _take_own(app: "App", channel: str, reports: list[Report], tenant: TenantId) -> None:
    with app.activate(), app.tenants.entered(tenant):
        receipts.take(app, app.enqueuer, channel, reports, str(tenant))


async def _reports(state: ProviderState, callback: Callback) -> list[Report]:
    reports = cast("Iterable[Report] | None", await state.call(state.provider.reports, callback))
    return reports if isinstance(reports, list) else list(reports or ())


def _public_url(app: "App", request: Request, name: str, tenant: TenantId | None) -> str:
    """Behind a proxy the request's own URL is not the one that the provider called, and signed."""
    query = request.scope["query_string"].decode("latin-1")
    url = receipts_url(app.settings.portal_address, name, tenant) or str(request.url).partition("?")[0]
    return f"{url}?{query}" if query else url


def _refusal(errors: list[NotifyError]) -> Exception:
    """Any other error, such as a certificate that cannot be fetched, is answered with 503 and so comes again."""
    if others := [error for error in errors if not isinstance(error, tuple(_STATUSES))]:
        return others[0]
    status, error = next((_STATUSES[kind], e) for kind in reversed(_STATUSES) for e in errors if isinstance(e, kind))
    return HTTPException(status, str(error), _CHALLENGE if status == 401 else None)


routes = [
    Route(f"/receipts/{{name}}{own}", _receipts, methods=["GET", "POST"]) for own in ("", "/{kind}/{tenant:path}")
]
