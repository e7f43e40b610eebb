"""A stored recipient's addresses are looked up outside a delivery, since what is stored by address concerns it too."""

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
    found = addresses_of(app, recipient, key, tenant)
    return {name: None if own is None else address_keys(key, name, own) for name, own in found.items()}


def addresses_of(app: "App", recipient: Any, key: str, tenant: TenantId | None) -> dict[str, list[str] | None]:
    """`recipient` may be only a key, as from a link or the portal. Then its model is loaded, if it has one."""
    channels = {name: channel for name, channel in app.channels.items() if channel.has_choices_by_address}

    def read(owner: Any) -> dict[str, list[str] | None]:
        return {name: _addresses(owner, name, channel) for name, channel in channels.items()}

    if not isinstance(recipient, str):
        # Reading fails for a model that has expired and has no session.
        with suppress(Exception), app.orm.reading(recipient) if _is_model(app, recipient) else nullcontext():
            return read(recipient)
    table, _, id = key.removeprefix(prefix_in(key)).partition(":")
    for cls in subclasses_of(Notifiable):
        with suppress(Exception):  # the key may be of the user's own making, or its row or tenant may be gone
            if app.orm.is_model_class(cls) and app.orm.table_of(cls) == table:
                with app.tenants.entered(tenant), closing(app.orm.job_session()) as job_session:
                    if key_of(model := app.orm.find(cls, id, job_session)) == key:
                        return read(model)
    return dict.fromkeys(channels)


def _is_model(app: "App", recipient: object) -> bool:
    return app.orm.is_model_class(type(recipient))


def _addresses(recipient: Any, name: str, channel: Channel) -> list[str] | None:
    try:
        route = route_of(channel, name, None, recipient)  # type: ignore[arg-type]
    except Exception:
        if hasattr(recipient, f"route_for_{name}"):
            return None  # it may need a notification
        raise
    with suppress(InvalidRoute):
        return channel.addresses(route) if route else []
    return []
