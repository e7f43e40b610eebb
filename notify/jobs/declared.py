"""The base of jobs and notifications: options as class keywords, and checks on the class body."""

import inspect
from collections.abc import Collection, Mapping
from functools import cached_property
from types import MemberDescriptorType
from typing import Any, ClassVar

from notify.errors import OptionError, UsageError
from notify.jobs.options import OPTION_NAMES, checked
from notify.jobs.payload.classes import add_aliases
from notify.storable import Storable, fields_of

# A property by one of these names is likely the user's own; by another, an option that would be ignored.
_EVERYDAY_WORDS = {"queue", "locale", "category", "tags", "route", "connection", "digest", "snapshot", "aliases"}


class Declared(Storable):
    __slots__ = ()
    __notify_own__: ClassVar[dict[str, Any]] = {}
    __notify_options__: ClassVar[dict[str, Any]] = {}


def declare(cls: type[Declared], given: Mapping[str, object], vocabulary: type) -> None:
    # @dataclass(slots=True) builds the class a second time, from its __dict__ and without its keywords.
    if given or "__notify_own__" not in vars(cls):
        cls.__notify_own__ = checked(given, vocabulary, f"class {cls.__name__}")
    add_aliases(cls, cls.__notify_own__.get("aliases", ()))
    cls.__notify_options__ = {
        name: value
        for base in reversed(cls.__mro__)
        for name, value in vars(base).get("__notify_own__", {}).items()
        if name != "aliases"
    }
    for name in OPTION_NAMES:
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        if owner is not None and _looks_like_option(cls, owner, name):
            raise OptionError(
                f"{owner.__name__}.{name} in the class body would be ignored. Options are class keywords or arguments "
                f"of the call: class {cls.__name__}(..., {name}=...). "
                "If it is a field of your own, annotate it; if a method, rename it."
            )


def _looks_like_option(cls: type, owner: type, name: str) -> bool:
    member = vars(owner)[name]
    if isinstance(member, MemberDescriptorType) or _is_field(cls, name):
        return False
    if isinstance(member, property | cached_property):
        return owner is cls and name not in _EVERYDAY_WORDS
    return owner is cls or not hasattr(member, "__get__")  # a mixin's methods are its own business


def _is_field(cls: type, name: str) -> bool:
    annotations = (inspect.get_annotations(base).get(name) for base in cls.__mro__)
    return any(found is not None and "ClassVar" not in str(found) for found in annotations)


def refuse_shadowed_hooks(instance: Declared, hooks: Collection[str]) -> None:
    for name in fields_of(instance):
        if name in hooks:
            raise UsageError(
                f"The field {name!r} of {type(instance).__name__} hides the method {name}(). Rename the field."
            )


def overrides(instance: object, base: type, hook: str) -> bool:
    return getattr(type(instance), hook) is not getattr(base, hook)
