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
    TOO_FAST = auto()
    """It wants fewer mails for a while."""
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
_TOO_MANY_CONNECTIONS = re.compile(
    r"too many.{,30}connections|connections? limit|maximum number of connections|sender thread limit"
)
# Postfix's "too many … from" names the client, and is a rate.
_TOO_FAST = re.compile(
    r"too much mail|too many (?:recipients|auth commands|new tls sessions) from|too many (?:login attempts|requests)"
    r"|throttl|rate.?limit|(?:sending|submission|message) rate|too (?:fast|quickly)|too many (?:messages|e?mails)"
)
_ABOUT_THE_SESSION = re.compile(r"(?:this|per|one|single) (?:session|connection)")
# Microsoft's STOREDRV.Submission is the sender's own mailbox, whatever the status before it says.
_ABOUT_THE_ACCOUNT = re.compile(
    r"^5\.(?:2\.25[1345]|1\.90|7\.(?:30|57|139|23[23]|50[1-3]|70[058]|750))\b|sender throttled|bad outbound sender"
    r"|storedrv\.submission.{,60}(?:quotaexceeded|outboundspam|invalidlicense|accountdisabled)|smtp relay .{,20}limit"
    r"|sending (?:is )?(?:paused|suspended)|(?:your|sending) account.{,30}(?:suspended|disabled|blocked|locked)"
    r"|not authorized to perform|exceeded your.{,20}quota"
)
_NO_CREDIT = re.compile(r"^5\.4\.5\b|(?:sending|daily|hourly|message) (?:quota|rate)|sending limit|credits exceeded")
_LOGIN_NEEDED = re.compile(r"authentication (?:is )?required|not authenticated")
# Postfix and Exim hold back their objections to the client and the sender until the first recipient, or the body.
_ABOUT_THE_CLIENT = re.compile(
    r"relay(?:ing)? (?:access )?(?:denied|not (?:permitted|allowed))|(?:unable|permitted) to relay"
    r"|(?:client host|helo command) (?:\S+ )?(?:rejected|blocked)|credentials for relay"
)
_ABOUT_THE_SENDER = re.compile(
    r"^[45]\.1\.[78]\b|^5\.(?:2\.252|7\.60)\b|sender address (?:rejected|blocked)|sender verify failed|sendasdenied"
    r"|address is not verified|verified sender identity|not allowed to send"
)
# This is how Postfix words a plain `reject`. With 5.4.1, Microsoft says the same of a mailbox that does not exist.
_NOT_PERMITTED = re.compile(r"^[45]\.7\.1\b.*(?:recipient address|data command|end-of-data) rejected: access denied")
_TOO_MANY_RECIPIENTS = re.compile(r"^[45]\.5\.3\b|too many recipients")
_NO_SUCH_MAILBOX = re.compile(r"5\.1\.(?:1|10)\b")
_ABOUT_THE_MAILBOX = re.compile(r"[45]\.(?:1\.(?:[1-36]|10)|2\.[12])\b")
_NEVER_FOR_THIS_SENDER = (501, 550, 551, 553, 554, 555)
_ID = re.compile(
    rb"queued as ([\w.=+/-]+)"  # Postfix, and many that follow it
    rb"|\bid=([\w.=+/-]+)"  # Exim
    rb"|^250 Ok ([\w-]{20,})\s*$"  # Amazon SES
    rb"|\s([\w.-]+) - gsmtp"
    rb"|\[InternalId=(\d+)"  # Exchange
    rb"|^250 2\.\d\.0 OK (<[!-;=?-~]+>)"  # Microsoft 365 names the Message-ID that it sends
    rb"|^250 2\.0\.0 (\w+) Message accepted"  # Sendmail, OpenSMTPD
)


def id_in(reply: bytes) -> str | None:
    """Return the server's own id of a mail from the reply that accepted it."""
    found = _ID.search(reply, 0, 1000)
    return found[found.lastindex or 0].decode() if found else None


def login_advice(text: str) -> str:
    """Say what to do about a password that the server has refused for good."""
    words = _words(text)
    if re.search(r"\b5\.7\.30\b|basic authentication is (?:not supported|disabled)", words):
        return "Microsoft takes no password for this account. Log in with OAuth: add ?oauth=microsoft to the URL"
    if re.search(r"\b5\.7\.9\b", words):
        return "Google wants OAuth or an app password. For OAuth, add ?oauth=google to the URL"
    return "In the URL, a % in the user or password is written %25"


def _words(text: str) -> str:
    return " ".join(_ECHOED_ADDRESS.sub("", text[:1000]).lower().split())


def is_no_such_mailbox(stage: Stage, code: int, text: str) -> bool:
    """Only the enhanced code tells, since a bare 550 is as often a policy."""
    words = _words(text)
    return (
        stage == "recipient"
        and meaning_of(stage, code, text) is Meaning.RECIPIENT_NEVER
        and bool(_NO_SUCH_MAILBOX.match(words))
        and not any(about.search(words) for about in (_ABOUT_THE_CLIENT, _ABOUT_THE_SENDER, _LOGIN_NEEDED))
    )


def meaning_of(stage: Stage, code: int, text: str, *, has_own_sender: bool = False) -> Meaning:
    """`has_own_sender` says that the mail is not from `mail_from`, so that a refused sender is its own fault."""
    words, permanent = _words(text), 500 <= code < 600
    is_mailbox = stage in ("recipient", "message") and _ABOUT_THE_MAILBOX.match(words)
    if 400 <= code < 500:
        if _TOO_MANY_CONNECTIONS.search(words) or (code == 432 and "4.3.2" in words):
            return Meaning.CROWDED
        # A limit that may be one recipient's must not pause the mail of all others.
        may_be_theirs = is_mailbox or "recipient address rejected" in words
        if _TOO_FAST.search(words) and not (may_be_theirs or _ABOUT_THE_SESSION.search(words)):
            return Meaning.TOO_FAST
    if stage in ("connect", "login") or code in (530, 534, 535, 538) or _ABOUT_THE_ACCOUNT.search(words):
        return Meaning.DOWN
    if stage == "sender":
        is_account = any(about.search(words) for about in (_ABOUT_THE_CLIENT, _NO_CREDIT, _LOGIN_NEEDED, _TOO_FAST))
        # 552 answers the size that was declared with the sender.
        is_this_mail = code == 552 or words.startswith("5.3.4") or (has_own_sender and code in _NEVER_FOR_THIS_SENDER)
        if is_this_mail and not is_account:
            return Meaning.SERVER_NEVER
        return Meaning.DOWN if permanent or code == 421 else Meaning.SERVER_LATER
    if code == 421 or not 400 <= code < 600:
        return Meaning.SERVER_LATER
    if not is_mailbox:
        if _NO_CREDIT.search(words):
            return Meaning.DOWN if stage == "message" else Meaning.SERVER_LATER
        if any(about.search(words) for about in (_ABOUT_THE_CLIENT, _NOT_PERMITTED, _LOGIN_NEEDED, _TOO_FAST)):
            return Meaning.SERVER_LATER
        if _ABOUT_THE_SENDER.search(words) and not (stage == "message" and has_own_sender):
            return Meaning.SERVER_LATER
        if stage == "message":
            return Meaning.SERVER_NEVER if permanent else Meaning.SERVER_LATER
        if code == 452 or _TOO_MANY_RECIPIENTS.search(words):
            return Meaning.BATCH_FULL
    return Meaning.RECIPIENT_NEVER if permanent else Meaning.RECIPIENT_LATER
