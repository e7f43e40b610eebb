"""What the pages of the signed links share: unsubscribing, subscribing again and unfollowing."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from notify._util.clock import id_floor
from notify.context import current_app
from notify.notifications import log
from notify.notifications.preferences import address_keys
from notify.notifications.unsubscribe_links import Subscription
from notify.store.tables import deliveries
from notify.tenancy import prefix_in
from notify.web.security import base_of

_MOST_ROWS = 500


def redirect_after_button(request: Request, action: str) -> Response | None:
    """A page's own button leads to a GET, so that Back resubmits nothing. RFC 8058 forbids that for one-click."""
    if request.method == "POST" and "button" in request.query_params:
        return RedirectResponse(f"{base_of(request)}/{action}/{request.path_params['token']}", 303)
    return None


def address_of(link: Subscription) -> str | None:
    """Return where the link's message went, while the log knows.

    The token has no address, since URLs end up in access logs. The recipient's present address will not do, since
    an old mailbox may have passed to someone else.
    """
    app, key, columns = current_app(), link.preference_key, deliveries.c
    if link.sent_at - 1 < app.clock.now() - app.settings.keep_days * 86400:
        return None  # its own row may have been pruned, and that of a later delivery to another address not yet
    sent = [
        columns.channel == link.channel,
        columns.id >= id_floor(link.sent_at - 1),
        columns.id < id_floor(link.sent_at + 1),
    ]
    query, prefix = app.store.query, prefix_in(key)
    rows = query(lambda connection: log.newest(connection, [columns.recipient == key, *sent], _MOST_ROWS))
    routes = {row.route for row in rows if row.route}
    if not routes and key.startswith(f"{prefix}address:"):  # a `Recipient` with several routes has another key there
        rows = query(lambda connection: log.newest(connection, sent, _MOST_ROWS))
        routes = {row.route for row in rows if row.route}
        routes = {route for route in routes if address_keys(prefix, link.channel, [log.address_in(route)]) == [key]}
    return routes.pop() if len(routes) == 1 else None
