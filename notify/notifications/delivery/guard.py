"""The staging guard keeps messages from everyone whom `allow_only` does not name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from notify.channels.base import Channel
from notify.channels.mail.message import MailMessage
from notify.channels.mail.outgoing import Mailbox, OutgoingMail, checked_mailbox
from notify.channels.mail.render.renderer import without_unsubscribe_token
from notify.channels.push.device import StoredDevices, devices_in
from notify.jobs.execution.attempt import Skip

if TYPE_CHECKING:
    from notify.notifications.delivery.pipeline import DeliveryState

NOT_ALLOWED = "not_allowed"
_EXAMPLES = "such as '*@example.com', '+1415555*', '#staging' or 'https://example.com/hooks/*'"
_NUMBER = re.compile(r"\+[\d\s().*-]+")
_URL = re.compile(r"([^/]*://[^/?#]*)(.*)", re.DOTALL)
_SHOWN = 900  # some providers take no longer header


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

    def apply(self, state: "DeliveryState") -> None:
        """Raise `Skip` if nothing may go. Otherwise take out the addresses or devices that may not have the message."""
        if state.channel.uses_devices:
            self._restrict_devices(state)
        elif not state.channel.outbound:
            return
        elif isinstance(state.message, OutgoingMail):
            self._restrict_mail(state, state.message)
        elif not self._allows_all(state.channel, state.route, state.message):
            raise Skip(NOT_ALLOWED)

    def allows(self, destination: str) -> bool:
        if "*" in self.patterns or self._matches(destination):
            return True
        try:
            host = urlsplit(destination).hostname if re.fullmatch(r"(?i)https?://[^\s\\]+", destination) else None
        except ValueError:
            return False
        return bool(host and self._matches(host))

    def _allows_all(self, channel: Channel, route: Any, message: Any) -> bool:
        destinations = channel.destinations(route, message) or [""]
        if isinstance(message, MailMessage):  # a user's own mail channel
            named = (*message.recipients, *message.copies, *message.blind_copies)
            destinations = [*destinations, *(box.address for box in named)]
        return all(map(self.allows, destinations))

    def _restrict_devices(self, state: "DeliveryState") -> None:
        """A pattern may name a device by its label, or all that a recipient has stored by its key."""
        is_stored, listed = isinstance(state.route, StoredDevices), devices_in(state.route)
        if is_stored and self.allows(state.delivery.recipient_key or ""):
            return
        if barred := [each.label for each in listed if not self.allows(each.label)]:
            kept = [each for each in listed if each.label not in barred]
            if not (kept or state.delivery.progress.get("accepted")):
                raise Skip(NOT_ALLOWED)
            state.route, state.note = StoredDevices(kept) if is_stored else kept, f"{NOT_ALLOWED}: {', '.join(barred)}"

    def _restrict_mail(self, state: "DeliveryState", mail: OutgoingMail) -> None:
        if mail.original and not all(map(self.allows, mail.original.other_addresses)):
            raise Skip(NOT_ALLOWED)
        target = self.redirect_to
        spared = target and target.address.lower()
        barred = {a.lower(): a for a in mail.recipients if a.lower() != spared and not self.allows(a)}
        if not barred:
            return

        def kept(boxes: list[Mailbox]) -> list[Mailbox]:
            return [box for box in boxes if box.address.lower() not in barred]

        to, cc, bcc = kept(mail.to), kept(mail.cc), kept(mail.bcc)
        if target and all(box.address.lower() != spared for box in (*to, *cc, *bcc)):
            to.append(target)
        if not (to or cc or bcc):
            raise Skip(NOT_ALLOWED)
        visible = ", ".join(box.address for box in (*mail.to, *mail.cc) if box.address.lower() in barred)
        # An unsubscribe header of the app's own acts for the real recipient too.
        headers = [header for header in mail.headers if not header[0].lower().startswith("list-unsubscribe")]
        if target and visible:
            headers.append(("X-Original-To", visible[:_SHOWN]))
        note = f"{'redirected from' if target else f'{NOT_ALLOWED}:'} {', '.join(barred.values())[:_SHOWN]}"
        state.note = f"{state.note}; {note}" if state.note else note
        state.message = without_unsubscribe_token(replace(mail, to=to, cc=cc, bcc=bcc, headers=headers))
        # The route is logged, and a later bounce suppresses what the log names.
        state.route = to or [*cc, *bcc]
        state.drop_personal_links()
