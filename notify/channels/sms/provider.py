"""The built-in SMS providers share this base: each has its rules for senders, and all know the same keywords."""

from typing import Literal

from notify.channels.http_provider import HttpProvider
from notify.channels.sms.numbers import usual_sender
from notify.errors import InvalidRoute, NotConfigured

_STOP = ("STOP", "STOPALL", "UNSUBSCRIBE", "CANCEL", "END", "QUIT", "REVOKE", "OPTOUT")
_START = ("START", "UNSTOP")


class SmsProvider(HttpProvider):
    def sender_for(self, sender: str | None) -> str | None:
        """Return what it sends as when a message has this sender. Raise `InvalidRoute` if its rules forbid that."""
        return usual_sender(sender)

    def usable_sender(self, sender: str | None) -> str | None:
        """A sender that only another provider can use is no fault of the recipient's, so that provider is asked."""
        try:
            return self.sender_for(sender)
        except InvalidRoute as error:
            raise NotConfigured(str(error)) from None


def keyword_in(text: str) -> Literal["stopped", "started"] | None:
    """Only a message of that one word counts, as it does for carriers."""
    word = text.strip().rstrip(".!").upper()
    return "stopped" if word in _STOP else "started" if word in _START else None
