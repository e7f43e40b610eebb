"""What notifications need of the app."""

from collections.abc import Mapping
from typing import Protocol
from zoneinfo import ZoneInfo

from notify._util.threads import LoopThread
from notify.channels.base import Channel
from notify.jobs.rate_limits import Rate
from notify.jobs.runtime import Parts as JobParts
from notify.notifications.preferences import UnsubscribeLinks
from notify.notifications.sandbox import Sandbox


class Parts(JobParts, Protocol):
    @property
    def channels(self) -> Mapping[str, Channel]: ...
    @property
    def rate_limits(self) -> Mapping[str, Rate]: ...
    @property
    def locale(self) -> str: ...
    @property
    def sandbox(self) -> Sandbox: ...
    @property
    def loop(self) -> LoopThread:
        """Where the built-in channels keep their connections."""

    @property
    def unsubscribe_links(self) -> UnsubscribeLinks: ...
    @property
    def timezone(self) -> ZoneInfo: ...
