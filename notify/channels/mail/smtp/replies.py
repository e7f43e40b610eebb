"""This module says what an SMTP server's replies mean."""

import re
from enum import Enum, auto
from typing import Literal

from notify.errors import NotifyError

Stage = Literal["connect", "login", "sender", "recipient", "message"]


class Meaning(Enum):
    DOWN = auto()
    """This server takes no mail from us now."""
    CROWDED = auto()
    """It wants fewer connections."""
    SERVER_LATER = auto()
    """It does not take this mail now; another server may."""
    SERVER_NEVER = auto()
    """It will never take this mail; another server may."""
    RECIPIENT_LATER = auto()
    RECIPIENT_NEVER = auto()
    BATCH_FULL = auto()
    """It takes the recipient in another transaction."""


class Refusal(NotifyError):
    """A refusal says that the mail is known not to have been accepted."""

    def __init__(self, meaning: Meaning, reason: str, no_such_mailbox: bool = False) -> None:
        super().__init__(reason)
        self.meaning = meaning
        self.no_such_mailbox = no_such_mailbox


# Servers repeat the address in their reply, and its words must not be taken for theirs.
_ECHOED_ADDRESS = re.compile(r"(?<!\S)\S*@\S*")
_TOO_MANY_CONNECTIONS = re.compile(r"too many.{,30}connections|connections? limit")
_NO_CREDIT = re.compile(r"^5\.4\.5\b|(?:sending|daily|hourly|message) (?:quota|rate)|sending limit|credits exceeded")
_LOGIN_NEEDED = re.compile(r"authentication (?:is )?required|not authenticated")
# Postfix and Exim hold back their objections to the client and the sender until the first recipient.
_ABOUT_US = re.compile(
    r"^[45]\.1\.[78]\b|relay(?:ing)? (?:access )?(?:denied|not (?:permitted|allowed))|(?:unable|permitted) to relay"
    r"|(?:sender address|client host|helo command) rejected|sender verify failed"
)
_TOO_MANY_RECIPIENTS = re.compile(r"^[45]\.5\.3\b|too many recipients")
_NO_SUCH_MAILBOX = re.compile(r"5\.1\.(?:1|10)\b")
_ABOUT_THE_MAILBOX = re.compile(r"[45]\.(?:1\.(?:[1-36]|10)|2\.[12])\b")


def is_no_such_mailbox(stage: Stage, code: int, text: str) -> bool:
    """Only the enhanced code tells, since a bare 550 is as often a policy."""
    words = _ECHOED_ADDRESS.sub("", text[:1000]).lower()
    return (
        stage == "recipient"
        and code // 100 == 5
        and bool(_NO_SUCH_MAILBOX.match(words))
        and not (_ABOUT_US.search(words) or _LOGIN_NEEDED.search(words))
    )


def meaning_of(stage: Stage, code: int, text: str) -> Meaning:
    words = _ECHOED_ADDRESS.sub("", text[:1000]).lower()
    permanent = 500 <= code < 600
    if not permanent and _TOO_MANY_CONNECTIONS.search(words):
        return Meaning.CROWDED
    if stage in ("connect", "login") or code in (530, 535, 538):
        return Meaning.DOWN
    if stage == "sender":
        # 552 answers the size that was declared with the sender.
        if code == 552 or words.startswith("5.3.4"):
            return Meaning.SERVER_NEVER
        return Meaning.DOWN if permanent or code == 421 else Meaning.SERVER_LATER
    if code == 421 or not 400 <= code < 600:
        return Meaning.SERVER_LATER
    if not _ABOUT_THE_MAILBOX.match(words):
        if _NO_CREDIT.search(words):
            return Meaning.DOWN if stage == "message" else Meaning.SERVER_LATER
        if stage == "message":
            return Meaning.SERVER_NEVER if permanent else Meaning.SERVER_LATER
        if _ABOUT_US.search(words) or _LOGIN_NEEDED.search(words):
            return Meaning.SERVER_LATER
        if code == 452 or _TOO_MANY_RECIPIENTS.search(words):
            return Meaning.BATCH_FULL
    return Meaning.RECIPIENT_NEVER if permanent else Meaning.RECIPIENT_LATER
