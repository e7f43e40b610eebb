"""Checks the methods that users write, so that a wrong one raises at once and not on each try in a worker."""

import inspect
from functools import cache

from notify.errors import UsageError


def check_method(cls: type, name: str, parameters: str, *, may_be_async: bool = False) -> None:
    """`parameters` are those after `self`, as they would be written."""
    _check(cls, name, parameters, may_be_async)


@cache
def _check(cls: type, name: str, parameters: str, may_be_async: bool) -> None:
    member = inspect.getattr_static(cls, name, None)
    place = f"{cls.__name__}.{name}"
    if isinstance(member, property):
        raise UsageError(f"{place} is a property. Make it a method: {name}(self, {parameters}).")
    if not inspect.isfunction(member):
        return
    if inspect.iscoroutinefunction(member) and not may_be_async:
        raise UsageError(f"{place} must be a plain `def`. It runs in a thread, so it may block.")
    try:
        inspect.signature(member, follow_wrapped=False).bind("self", *filter(None, parameters.split(",")))
    except TypeError:
        raise UsageError(f"{place} must take ({', '.join(filter(None, ('self', parameters)))}).") from None
