"""Users derive their notifications from `Notification`. A `Via` is a channel with options of its own."""

import inspect
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Unpack

from notify.channels.base import Receipt
from notify.errors import OptionError, UsageError
from notify.i18n.locales import normalize_locale
from notify.jobs.job import Middleware
from notify.jobs.options import Declared, NotificationOptions, ViaOptions, checked, declare

if TYPE_CHECKING:
    from notify.testing.notifications import NotificationFake


def check_method(cls: type, name: str, parameters: str, *, may_be_async: bool = False) -> None:
    """Check a method's signature. `parameters` are those after `self`, as they would be written."""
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


class Via:
    __slots__ = ("channel", "options")

    def __init__(self, channel: str, **options: Unpack[ViaOptions]) -> None:
        if not isinstance(channel, str):
            raise OptionError(f"Via takes a channel's name, not a {type(channel).__name__}.")
        self.channel = channel
        self.options = checked(options, ViaOptions, f"Via({channel!r})")
        check_locale(self.options, f"Via({channel!r})")
        if self.options.get("once") and "route" not in self.options:
            raise OptionError(f"Via({channel!r}, once=True) needs route=..., since it goes to no one recipient.")
        if isinstance(fallback := self.options.get("fallback"), str):
            self.options["fallback"] = Via(fallback)
        elif not isinstance(fallback, Via | None):
            raise OptionError(f"Via({channel!r}): fallback takes a channel's name or a Via. For several, nest them.")
        if self.options.get("digest"):
            for name in ("fallback", "once"):
                if self.options.get(name):
                    raise OptionError(f"Via({channel!r}): a digest cannot go with {name}. Leave out one of them.")

    def __repr__(self) -> str:
        # A route may be a webhook URL.
        options = "".join(f", {name}={'…' if name == 'route' else repr(value)}" for name, value in self.options.items())
        return f"Via({self.channel!r}{options})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Via) and (self.channel, self.options) == (other.channel, other.options)

    def __hash__(self) -> int:
        return hash(self.channel)


def check_locale(options: dict[str, Any], place: str) -> None:
    if options.get("locale") is not None:
        try:
            options["locale"] = normalize_locale(options["locale"])
        except UsageError as error:
            raise OptionError(f"{place}: {error}") from None


HOOKS = {
    "via": "recipient",
    "should_send": "recipient, channel",
    "after_sending": "recipient, channel, receipt",
    "on_failure": "recipient, channel, error",
    "middleware": "recipient, channel",
    "digest_key": "",
}
declared_categories: set[str] = set()
"""Classes have named these categories. They are kept for the preference page and the doctor."""


class _ClassOptions(NotificationOptions, total=False):
    aliases: Sequence[str]
    type: str


class Notification(Declared):
    """A notification names its channels in `via`, and has a `to_<channel>(self, recipient)` for each."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Unpack[_ClassOptions]) -> None:
        super().__init_subclass__()
        declare(cls, options, _ClassOptions)
        check_locale(cls.__notify_own__, f"class {cls.__name__}")
        declared_categories.update(filter(None, [cls.__notify_own__.get("category")]))
        for name, parameters in HOOKS.items():
            check_method(cls, name, parameters, may_be_async=name in ("after_sending", "on_failure"))

    def via(self, recipient: Any, /) -> Iterable[str | Via]:
        """Return the channels for this recipient. It runs at the send call."""
        raise UsageError(
            f'{type(self).__name__} has no via(self, recipient). Write one that returns ["mail"] or the like.'
        )

    def should_send(self, recipient: Any, channel: str, /) -> bool:
        """Return whether the message is still wanted. It is asked at delivery, on fresh models."""
        return True

    def after_sending(self, recipient: Any, channel: str, receipt: Receipt, /) -> object:
        """This hook, sync or async, runs once the delivery is logged as sent. If it raises, nothing is sent again."""
        return None

    def on_failure(self, recipient: Any, channel: str, error: Any, /) -> object:
        """This hook, sync or async, runs once the delivery has failed for good."""
        return None

    def middleware(self, recipient: Any, channel: str, /) -> Sequence[Middleware]:
        """Return the context managers to run the delivery inside, outermost first."""
        return []

    def digest_key(self) -> object:
        """Only notifications with equal keys share a digest. By default all that share a `summarize` do."""
        return None

    @classmethod
    def summarize(cls, items: list[Any], /) -> "Notification":
        """Return one notification for a digest of two or more, which are given oldest first."""
        raise NotImplementedError

    @staticmethod
    def fake() -> "NotificationFake":
        """Record sends in place of queueing them, in the whole process."""
        fake: NotificationFake = import_module("notify.testing.notifications").NotificationFake()
        return fake
