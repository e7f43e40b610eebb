"""`Notification`, the class that users derive their notifications from."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Unpack

from notify.channels.base import Receipt
from notify.errors import UsageError
from notify.jobs.declared import Declared, declare
from notify.jobs.options import NotificationOptions
from notify.jobs.stack import Middleware
from notify.notifications.choices import Via, check_locale
from notify.notifications.signatures import check_method

if TYPE_CHECKING:
    from notify.testing.notification_fake import NotificationFake

HOOKS = {
    "via": "recipient",
    "should_send": "recipient, channel",
    "after_sending": "recipient, channel, receipt",
    "on_failure": "recipient, channel, error",
    "middleware": "recipient, channel",
    "digest_key": "",
}
declared_categories: set[str] = set()
"""Those that classes have named, for the preference page and the doctor."""


class _ClassOptions(NotificationOptions, total=False):
    aliases: Sequence[str]


class Notification(Declared):
    """Name the channels in `via`, and write a `to_<channel>(self, recipient)` for each."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Unpack[_ClassOptions]) -> None:
        super().__init_subclass__()
        declare(cls, options, _ClassOptions)
        check_locale(cls.__notify_own__, f"class {cls.__name__}")
        declared_categories.update(filter(None, [cls.__notify_own__.get("category")]))
        for name, parameters in HOOKS.items():
            check_method(cls, name, parameters, may_be_async=name in ("after_sending", "on_failure"))

    def via(self, recipient: Any, /) -> Iterable[str | Via]:
        """The channels for this recipient. Runs at the send call."""
        raise UsageError(
            f'{type(self).__name__} has no via(self, recipient). Write one that returns ["mail"] or the like.'
        )

    def should_send(self, recipient: Any, channel: str, /) -> bool:
        """Asked at delivery, on fresh models."""
        return True

    def after_sending(self, recipient: Any, channel: str, receipt: Receipt, /) -> object:
        """Called once the delivery is recorded as sent; sync or async. If it raises, nothing is sent again."""
        return None

    def on_failure(self, recipient: Any, channel: str, error: Any, /) -> object:
        """Called once the delivery has failed for good; sync or async."""
        return None

    def middleware(self, recipient: Any, channel: str, /) -> Sequence[Middleware]:
        """Context managers to run the delivery inside, outermost first."""
        return []

    def digest_key(self) -> object:
        """Only notifications with equal keys share a digest. By default all that share a `summarize` do."""
        return None

    @classmethod
    def summarize(cls, items: list[Any], /) -> "Notification":
        """For `Via(digest=...)`: one notification in place of two or more, which are given oldest first."""
        raise NotImplementedError

    @staticmethod
    def fake() -> "NotificationFake":
        """Record sends in place of queueing them, in the whole process."""
        fake: NotificationFake = import_module("notify.testing.notification_fake").NotificationFake()
        return fake
