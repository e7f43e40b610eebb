"""A recipient's key says who it is in the inbox, the log and the preferences."""

from typing import TYPE_CHECKING, Any

from notify.context import current_app
from notify.errors import UsageError

if TYPE_CHECKING:
    from notify.jobs.runtime import Runtime

_LONGEST = 255


def key_of(recipient: Any) -> str | None:
    """Return the checked key in the current tenant. `recipient` may be the key itself."""
    if is_key := isinstance(recipient, str):
        key = recipient
    elif not hasattr(recipient, "notifiable_key"):
        raise UsageError(
            f"A {type(recipient).__name__} is not a recipient. Mix Notifiable into its class, or use Recipient(...)."
        )
    elif (key := recipient.notifiable_key()) is None:
        return None
    if isinstance(key, str) and key:
        own = current_app().tenants.own_key(key, may_be_anothers=is_key)
        if len(own) <= _LONGEST and own.isprintable():
            return own
    raise UsageError(
        f"{type(recipient).__name__}.notifiable_key() must give printable text of up to {_LONGEST} characters."
    )


def model_name(app: "Runtime", model: Any) -> str | None:
    """Name a model by its table and key, as in `users:42`. The result is None if it has no key yet."""
    if (key := app.orm.key_of(model)) is None:
        return None
    id = key[0] if len(key) == 1 and type(key[0]) is int else ",".join(map(_key_part, key))
    return f"{app.orm.place_of(model).scope}{app.orm.table_of(model)}:{id}"


def _key_part(value: object) -> str:
    return str(value).replace("\\", "\\\\").replace(",", "\\,")


def is_address(given: object) -> bool:
    """Return whether this is a mail address, as opposed to a recipient or its key."""
    return isinstance(given, str) and "@" in given and ":" not in given


def required_key(recipient: Any, what: str) -> str:
    if is_address(recipient):
        raise UsageError(
            f"{what} takes a recipient or a key such as 'users:42'. For an address, pass Recipient(mail=...)."
        )
    if (key := key_of(recipient)) is None:
        raise UsageError(
            f"{what} needs to know who this {type(recipient).__name__} is. "
            "Save it if it is a model; else give it an `id`, or write notifiable_key()."
        )
    return key


def unsaved_key(recipient: Any) -> str:
    """A model that is not saved, as in a test or a preview, goes by its identity."""
    return f"unsaved {id(recipient)}"
