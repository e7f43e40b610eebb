"""`path("notify/", portal())` and `path("ops/", dashboard(authorize=...))`."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import PermissionDenied
from django.core.handlers.exception import response_for_exception
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import include, re_path
from django.views.decorators.clickjacking import xframe_options_sameorigin
from django.views.decorators.csrf import csrf_exempt

from notify.integrations.django.framework import tenant_pinned
from notify.web import hosted
from notify.web.hosted import Hosted


def _signed_in(request: HttpRequest) -> Any:
    return request.user if request.user.is_authenticated else None


def portal(*, authenticate: Callable[[HttpRequest], Any] = _signed_in, **options: Any) -> Any:
    """As `notify.web.portal`, but `authenticate` is given Django's request."""
    return _patterns(hosted.portal(authenticate, options), login_not_required)


def dashboard(*, authorize: Callable[[HttpRequest], Any], **options: Any) -> Any:
    """As `notify.web.dashboard`, but `authorize` is given Django's request."""
    return _patterns(hosted.dashboard(authorize, options), xframe_options_sameorigin)


def _patterns(site: Hosted, decorate: Callable[[Any], Any]) -> Any:
    @csrf_exempt  # the site has a guard of its own, and unsubscribing and receipts come without a token
    def view(request: HttpRequest, rest: str, **_: Any) -> HttpResponseBase:
        try:
            access = site.ask(request, rest)
        except PermissionDenied as error:
            access = response_for_exception(request, error)
        if isinstance(access, HttpResponseBase):
            site.share(request, access)
            return access
        environ = {**request.META, "wsgi.url_scheme": request.scheme, "HTTP_HOST": request.get_host()}
        with tenant_pinned() if access else nullcontext():  # an unsubscribe link may come in outside any tenant
            status, headers, body = site.answer(environ, request.path, rest, request.read, access)
        return HttpResponse(body, status=status, headers=dict(headers))

    for alias in connections:  # it works on other threads, which would wait for this one's lock
        transaction.non_atomic_requests(alias)(view)
    return include([re_path(r"^(?P<rest>.*)$", decorate(view))])
