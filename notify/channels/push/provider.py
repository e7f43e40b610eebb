"""A push provider carries an `OutgoingPush` to one device of its platform."""

from dataclasses import dataclass
from pathlib import Path

from notify.channels.push.device import Device
from notify.channels.push.message import ComposedPush
from notify.errors import ConfigurationError, InvalidRoute, Retry


@dataclass(slots=True)
class OutgoingPush:
    device: Device
    message: ComposedPush


class DeviceGone(InvalidRoute):
    """The service says that the device takes no more pushes. A stored one is removed."""

    def __init__(self, reason: str = "The device is gone.", *, since: float | None = None) -> None:
        super().__init__(reason)
        self.since = since
        """A device that was added after this time is kept."""


class LostReply(Retry):
    """This is an unknown outcome that says nothing of other devices, and so does not count towards the breaker."""


def key_file(options: dict[str, str], what: str) -> Path:
    """The file is read on first use, so a process that only queues need not have it."""
    if "key" not in options:
        raise ConfigurationError(f"needs ?key= with the path of {what}.")
    return Path(options["key"]).absolute()
