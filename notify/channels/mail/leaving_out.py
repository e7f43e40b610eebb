"""These functions take addresses out of a rendered mail: those that have opted out, and those that staging bars."""

from collections.abc import Collection
from dataclasses import replace

from notify.channels.mail.outgoing import Mailbox, OutgoingMail
from notify.channels.mail.render.renderer import without_unsubscribe_token
from notify.channels.staging import NOT_ALLOWED, Guard
from notify.jobs.execution.attempt import Skip

_LONGEST_HEADER = 900  # some providers take no more


def without(mail: OutgoingMail, addresses: Collection[str]) -> OutgoingMail:
    """Return the mail without these addresses, which are in lower case."""

    def kept(boxes: list[Mailbox]) -> list[Mailbox]:
        return [box for box in boxes if box.address.lower() not in addresses]

    return replace(mail, to=kept(mail.to), cc=kept(mail.cc), bcc=kept(mail.bcc))


def for_staging(guard: Guard, mail: OutgoingMail) -> tuple[OutgoingMail, str | None]:
    """Return the mail as the guard lets it go, and a note if that has changed it. Raise `Skip` if nobody is left."""
    if mail.original and not all(map(guard.allows, mail.original.other_addresses)):
        raise Skip(NOT_ALLOWED)
    target = guard.redirect_to
    spared = target.address.lower() if target else ""
    barred = {a.lower(): a for a in mail.recipients if a.lower() != spared and not guard.allows(a)}
    if not barred:
        return mail, None
    allowed = without(mail, barred)
    if target and spared not in map(str.lower, allowed.recipients):
        allowed.to.append(target)
    if not allowed.recipients:
        raise Skip(NOT_ALLOWED)
    visible = ", ".join(box.address for box in (*mail.to, *mail.cc) if box.address.lower() in barred)
    # An unsubscribe header of the app's own acts for the real recipient too.
    allowed.headers = [header for header in mail.headers if not header[0].lower().startswith("list-unsubscribe")]
    if target and visible:
        allowed.headers.append(("X-Original-To", visible[:_LONGEST_HEADER]))
    note = f"{'redirected from' if target else f'{NOT_ALLOWED}:'} {', '.join(barred.values())}"
    return without_unsubscribe_token(allowed), note
