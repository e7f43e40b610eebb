"""A signed link in a topic's mail ends its reader's subscription."""

import json

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from notify.context import current_app
from notify.jobs import tombstones
from notify.jobs.cancelling import CancelTag
from notify.notifications import subscriptions
from notify.notifications.subscriptions import TopicKey, Unsubscribe
from notify.tenancy import load_tenant
from notify.web.portal_app.links import address_of, redirect_after_button
from notify.web.portal_app.visitors import page


def _unfollow(request: Request) -> Response:
    """The token is the whole authority, as for unsubscribing. There is no undo: the app decides who may follow."""
    app, token = current_app(), request.path_params["token"]
    if (link := app.unfollow_links.read(token)) is not None:
        key, topic = link.preference_key, TopicKey(*json.loads(link.category))
        gone = app.store.query(lambda connection: tombstones.find(connection, [key, topic.subject]))
    if link is None or any(tombstone.deleted_at >= link.sent_at for tombstone in gone.values()):
        raise HTTPException(404, "This link is not valid. It may have been cut short, or its account may be gone.")
    if request.method == "POST":
        app.enqueuer.follow(Unsubscribe(topic, [key], app.clock.exact()), None, None)
        app.enqueuer.follow(CancelTag(topic.left_by(key), topic.tenant or None, app.clock.now()), None, None)
    if redirect := redirect_after_button(request, "unfollow"):
        return redirect
    is_following = bool(app.store.query(lambda connection: subscriptions.among(connection, topic, [key])))
    values = {"token": token, "is_following": is_following, "address": address_of(link)}
    return page(request, "unfollow", link.locale, lambda: values, tenant=load_tenant(link.tenant))


routes = [Route("/unfollow/{token}", _unfollow, methods=["GET", "POST"])]
