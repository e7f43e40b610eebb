"""A recipient is a `Notifiable` of the user's, or a `Recipient` that is only its routes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from typing import Any, Generic, Self, TypeVar, Unpack, cast, overload
from zoneinfo import ZoneInfo

from notify._util.aio import as_async
from notify._util.objects import Storable, fields_of
from notify._util.timezones import zone_named
from notify.channels.base import Channel
from notify.context import current_app
from notify.errors import InvalidRoute, UsageError
from notify.jobs.keys import digest
from notify.jobs.options import NotificationOptions
from notify.notifications.devices import Devices
from notify.notifications.forget import forget_deleted
from notify.notifications.inbox import Inbox
from notify.notifications.keying import key_of, model_name, required_key
from notify.notifications.notification import Notification
from notify.notifications.preferences import Preferences
from notify.orm.sqlalchemy.model_hooks import on_delete
from notify.payload.classes import add_aliases, aliases_of, short_name
from notify.tenancy import TenantId

T = TypeVar("T")
_MISNAMED_ROUTES = {"email": "mail", "phone": "sms"}


class SendOptions(NotificationOptions, total=False):
    tenant: TenantId | None


@dataclass(frozen=True, slots=True)
class Sent:
    id: str
    """The id is the notification's. After `send_to_many`, each recipient's id starts with it."""
    queued: int
    """This is how many jobs the call queued."""


class _Overridable(Generic[T]):
    """This descriptor, unlike a property, gives way to a field of the user's with the same name."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    @overload
    def __get__(self, recipient: None, owner: type) -> Self: ...
    @overload
    def __get__(self, recipient: object, owner: type) -> T: ...
    def __get__(self, recipient: object, owner: type) -> Self | T:
        return self if recipient is None else self._make(recipient)


class _DevicesAttribute:
    """Many classes have `devices` of their own, so this gives way to any base's too, and is no dataclass's default."""

    def __get__(self, recipient: Any, owner: type) -> Devices:
        bases = owner.__mro__[owner.__mro__.index(Notifiable) + 1 :]
        if recipient is None or any("devices" in vars(base) for base in bases):
            return cast(Devices, super(Notifiable, owner if recipient is None else recipient).devices)  # type: ignore[misc]
        return current_app().notifier.devices_of(recipient)


def _inbox_of(recipient: Any) -> Inbox:
    if isinstance(recipient, Recipient):
        raise UsageError("A Recipient is not stored, so it has no inbox.")
    return Inbox(current_app(), required_key(recipient, "The inbox"))


def _preferences_of(recipient: Any) -> Preferences:
    return current_app().notifier.preferences_of(recipient)


class Notifiable(Storable):
    """This mixin makes a class a recipient. A model is stored by key, and a dataclass or plain class by value."""

    __slots__ = ()

    def __init_subclass__(cls, aliases: Sequence[str] = (), **arguments: Any) -> None:
        for base in cls.__mro__[cls.__mro__.index(Notifiable) + 1 :]:
            if "inbox" in vars(base) or "inbox" in inspect.get_annotations(base):
                raise UsageError(f"Notifiable.inbox would hide {base.__name__}.inbox. List {base.__name__} first.")
        super().__init_subclass__(**arguments)
        add_aliases(cls, [aliases] if isinstance(aliases, str) else aliases)

    def notify(self, notification: Notification, *, session: Any = None, **options: Unpack[SendOptions]) -> Sent:
        """Queue one job for each channel."""
        return current_app().notifier.notify(self, notification, session, options)

    async def anotify(self, notification: Notification, *, session: Any = None, **options: Unpack[SendOptions]) -> Sent:
        return await as_async(self.notify, notification, session=session, **options)

    def notify_now(self, notification: Notification, *, session: Any = None, **options: Unpack[SendOptions]) -> Sent:
        """Try every channel once, with no queue, then raise `DeliveryError` for those that failed."""
        return current_app().notifier.notify_now(self, notification, session, options)

    async def anotify_now(
        self, notification: Notification, *, session: Any = None, **options: Unpack[SendOptions]
    ) -> Sent:
        return await as_async(self.notify_now, notification, session=session, **options)

    def notifiable_key(self) -> str | None:
        """The key names the recipient: `users:42` for a model, else the class's first name and `id`."""
        app = current_app()
        if app.orm.is_model_class(type(self)):
            name = model_name(app, self)
            return name and app.tenants.own_key(name)
        id, former = getattr(self, "id", None), aliases_of(type(self))
        if id is None or id == "":
            return None
        return app.tenants.own_key(f"{short_name(former[0]) if former else type(self).__name__}:{id}")

    inbox = _Overridable(_inbox_of)
    devices = _DevicesAttribute()
    notification_preferences = _Overridable(_preferences_of)


class Recipient(Notifiable):
    """A recipient need not be stored: `Recipient(mail="ada@example.com", sms="+14155550100", name="Ada")`."""

    timezone: str | None = None

    def __init__(
        self,
        *,
        name: str | None = None,
        locale: str | None = None,
        timezone: str | ZoneInfo | None = None,
        **routes: Any,
    ) -> None:
        for wrong, right in _MISNAMED_ROUTES.items():
            if wrong in routes and wrong not in current_app().channels:
                raise UsageError(f"A Recipient's routes are named after channels: write {right}=..., not {wrong}=...")
        if not routes:
            raise UsageError('A Recipient needs a route, such as Recipient(mail="ada@example.com").')
        self.name = name
        self.locale = locale
        if timezone:  # else it is no stored field, since keys are made of those
            self.timezone = zone_named(timezone).key
        self.routes = {channel: route.strip() if isinstance(route, str) else route for channel, route in routes.items()}

    @property
    def email(self) -> Any:
        return self.routes.get("mail")

    @property
    def phone(self) -> Any:
        return self.routes.get("sms")

    @property
    def slack(self) -> Any:
        return self.routes.get("slack")

    def notifiable_key(self) -> str:
        # A digest, since a route may be a secret.
        return f"recipient:{digest(plain_route({channel: route for channel, route in self.routes.items() if route}))}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipient) and self.notifiable_key() == other.notifiable_key()

    def __hash__(self) -> int:
        return hash(self.notifiable_key())

    def __repr__(self) -> str:
        channels = current_app().channels
        shown = {
            name: name in channels and route and channels[name].describe(route) for name, route in self.routes.items()
        }
        return f"Recipient({', '.join(f'{name}={label!r}' if label else f'{name}=…' for name, label in shown.items())})"


def preference_keys_of(recipient: Any, key: str, channels: Mapping[str, Channel]) -> dict[str | None, str]:
    """Return the keys of its preferences. A `Recipient` has them by address, whatever other routes it is given."""
    if not isinstance(recipient, Recipient):
        return {None: key}
    keys: dict[str | None, str] = {}
    for name, route in sorted(recipient.routes.items()):
        with suppress(InvalidRoute):  # its delivery will say so
            if route and name in channels:
                addresses = channels[name].addresses(route) if channels[name].keyed_by_address else None
                address = f"address:{digest(name, addresses or plain_route(route))}"
                keys[name] = current_app().tenants.own_key(address)
    return keys or {None: key}


def addressee_of(recipient: Recipient, name: str, channel: Channel) -> str | None:
    """Return the key of a `Recipient` that has only this one's address on a channel, if that is another key.

    `forget` finds a delivery by it, however its address was spelled and whatever other routes were given.
    """
    if channel.has_choices_by_address and (route := recipient.routes.get(name)):
        with suppress(Exception):  # its delivery will say what is wrong
            addresses = channel.addresses(route)
            if len(addresses) == 1 and recipient.routes != {name: addresses[0]}:
                return key_of(Recipient(**{name: addresses[0]}))
    return None


def plain_route(route: Any) -> Any:
    """Return a route as plain data. Every field counts, those that a repr hides too."""
    if type(route) is str:
        return route
    if is_dataclass(route) or isinstance(route, Storable):
        return plain_route(fields_of(route))
    if isinstance(route, Mapping):
        return sorted((str(name), plain_route(value)) for name, value in route.items())
    return [plain_route(item) for item in route] if isinstance(route, list | tuple) else route


on_delete(Notifiable, forget_deleted)
