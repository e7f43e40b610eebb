"""The staging guard keeps messages from everyone whom `allow_only` does not name."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from notify.channels.mail.message import MailMessage
from notify.channels.mail.outgoing import OutgoingMail, checked_mailbox
from notify.jobs.execution.attempt import Skip

NOT_ALLOWED = "not_allowed"
_EXAMPLES = "such as '*@example.com', '+1415555*', '#staging' or 'https://example.com/hooks/*'"
_NUMBER = re.compile(r"\+[\d\s().*-]+")
_URL = re.compile(r"([^/]*://[^/?#]*)(.*)", re.DOTALL)


def checked_pattern(pattern: object) -> str:
    """Return a pattern in the spelling that addresses have, or raise `ValueError`."""
    if not isinstance(pattern, str) or not (text := pattern.strip()):
        raise ValueError(f"each pattern is text, {_EXAMPLES}")
    if _NUMBER.fullmatch(text):
        return re.sub(r"[\s().-]", "", text)
    if re.search(r"""[\s<>"]|^\[|^'""", text) or not text.isprintable():
        raise ValueError(f"{shown(text)!r:.80} is not one bare pattern, {_EXAMPLES}. In a variable, use commas")
    if _URL.match(text):
        return text
    if re.search("[,;]", text) or text.count("@") > 1:
        raise ValueError(f"{text!r:.80} holds several patterns. Give them as a list, or in a variable with commas")
    local, at, domain = text.rpartition("@")
    if at and not local and "." in domain:
        raise ValueError(f"{text!r:.80} matches no address. Write {'*' + text!r:.80}")
    if local:
        return f"{local}@{'.'.join(label.encode('idna').decode() for label in domain.split('.'))}"
    return text


def shown(pattern: str) -> str:
    """A URL is shown without all that follows its scheme, which may be a key."""
    return re.sub("(?s)://.*", "://…", pattern)


def _expression(pattern: str) -> str:
    """A `*` stays inside one part of one address, so that no path or name can pass for a host."""

    def part(text: str, star: str) -> str:
        return star.join(map(re.escape, text.split("*")))

    if url := _URL.match(pattern):
        if url[1].endswith("://*") and not url[2]:
            return part(pattern, r"\S*")
        return part(url[1], r"[^\s/?#@\\]*") + part(url[2], r"\S*")
    return part(pattern, r"[^\s@,;/]*")


class Guard:
    def __init__(self, patterns: Sequence[str], redirect_to: str | None) -> None:
        self.patterns = patterns
        self.redirect_to = checked_mailbox(redirect_to) if redirect_to else None
        self._matches = re.compile("|".join(map(_expression, patterns)) or "(?!)", re.IGNORECASE).fullmatch

    def allows(self, destination: str) -> bool:
        if "*" in self.patterns or self._matches(destination):
            return True
        try:
            host = urlsplit(destination).hostname if re.fullmatch(r"(?i)https?://[^\s\\]+", destination) else None
        except ValueError:
            return False
        return bool(host and self._matches(host))

    def check(self, destinations: Sequence[str], message: object) -> None:
        """Raise `Skip` unless all are allowed, and so is everyone whom the message of a user's own channel names."""
        named: list[str] = []
        if isinstance(message, MailMessage):
            named = [box.address for box in (*message.recipients, *message.copies, *message.blind_copies)]
        elif isinstance(message, OutgoingMail):
            named = [*message.recipients, *(message.original.other_addresses if message.original else ())]
        if not all(map(self.allows, [*(destinations or [""]), *named])):
            raise Skip(NOT_ALLOWED)
