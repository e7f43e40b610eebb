"""Users' objects: the fields by which they are stored, and what a framework's proxy stands for."""

from collections.abc import Iterator
from functools import cache, cached_property
from types import MemberDescriptorType
from typing import Any, TypeVar

T = TypeVar("T")


class Storable:
    """This base marks a plain class whose instances are stored by their fields."""

    __slots__ = ()


def fields_of(instance: object) -> dict[str, Any]:
    cls: type = type(instance)
    slots, derived = _layout(cls)
    fields = {name: getattr(instance, name) for name in slots if hasattr(instance, name)}
    fields.update(item for item in getattr(instance, "__dict__", {}).items() if item[0] not in derived)
    return fields


@cache
def _layout(cls: type) -> tuple[list[str], set[str]]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    slots = [n for n, member in members.items() if isinstance(member, MemberDescriptorType) and not n.startswith("__")]
    return slots, {"__orig_class__", *(name for name, member in members.items() if isinstance(member, cached_property))}


def resolved(value: Any) -> Any:
    """Return the object behind a proxy. Proxies are known by module name, so that no framework is imported."""
    cls = type(value)
    if cls.__module__ == "django.utils.functional":
        if cls.__name__ != "SimpleLazyObject":
            return str(value)
        rebuild, arguments = value.__reduce__()  # it pickles as the object that it wraps
        return resolved(rebuild(*arguments))
    if cls.__module__ == "django.utils.safestring":
        return str.__str__(value)
    if cls.__module__ == "werkzeug.local":
        return resolved(value._get_current_object())
    return str(value) if cls.__module__ == "flask_babel.speaklater" else value


def subclasses_of(cls: type[T]) -> Iterator[type[T]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from subclasses_of(subclass)
