"""A stored recipient's addresses are looked up outside a delivery, since opt-outs made by address hold for it."""

from contextlib import closing, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from notify._util.objects import subclasses_of
from notify.channels.base import Channel
from notify.errors import InvalidRoute
from notify.notifications.delivery.pipeline import route_of
from notify.notifications.keying import key_of
from notify.notifications.preferences import AddressKeys, address_keys
from notify.notifications.recipients import Notifiable
from notify.tenancy import TenantId, prefix_in

if TYPE_CHECKING:
    from notify.app import App


def address_keys_of(app: "App", recipient: Any, key: str, tenant: TenantId | None) -> AddressKeys:
    """`recipient` may be only a key, as from a link or the portal. Then its model is loaded, if it has one."""
    channels = {name: channel for name, channel in app.channels.items() if channel.has_choices_by_address}

    def keys_of(owner: Any) -> AddressKeys:
        return {name: _keys(owner, key, name, channel) for name, channel in channels.items()}

    if not isinstance(recipient, str):
        # Reading fails for a model that has expired and has no session.
        with suppress(Exception), app.orm.reading(recipient) if _is_model(app, recipient) else nullcontext():
            return keys_of(recipient)
    table, _, id = key.removeprefix(prefix_in(key)).partition(":")
    for cls in subclasses_of(Notifiable):
        with suppress(Exception):  # the key may be of the user's own making, or its row or tenant may be gone
            if app.orm.is_model_class(cls) and app.orm.table_of(cls) == table:
                with app.tenants.entered(tenant), closing(app.orm.job_session()) as job_session:
                    if key_of(model := app.orm.find(cls, id, job_session)) == key:
                        return keys_of(model)
    return dict.fromkeys(channels)


def _is_model(app: "App", recipient: object) -> bool:
    return app.orm.is_model_class(type(recipient))


def _keys(recipient: Any, key: str, name: str, channel: Channel) -> list[str] | None:
    try:
        route = route_of(channel, name, None, recipient)  # type: ignore[arg-type]
    except Exception:
        if hasattr(recipient, f"route_for_{name}"):
            return None  # it may need a notification
        raise
    with suppress(InvalidRoute):
        return address_keys(key, name, channel.addresses(route) if route else ())
    return []
