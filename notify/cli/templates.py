"""The source that `notify make` writes."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class _Renderer(NamedTuple):
    needs: str | None
    returns: str
    body: str


_MAIL = """(
            MailMessage()
            .subject("{title}")
            .line("Say here what has happened.")
            .action("Take a look", "https://example.com")
        )"""
RENDERERS = {
    "mail": _Renderer("MailMessage", "MailMessage", _MAIL),
    "database": _Renderer(None, "dict[str, object]", '{{"title": "{title}"}}'),
    "slack": _Renderer("SlackMessage", "SlackMessage", 'SlackMessage("{title}")'),
    "sms": _Renderer("SmsMessage", "SmsMessage", 'SmsMessage("{title}")'),
    "push": _Renderer("PushMessage", "PushMessage", 'PushMessage("{title}", "Say here what has happened.")'),
}
IMPORTED = frozenset(
    {"Event", "Job", "Listen", "Mailable", "Notifiable", "Notification"}
    | {renderer.needs for renderer in RENDERERS.values() if renderer.needs}
)


def words_in(name: str) -> list[str]:
    """Of InvoicePaid, invoice_paid, invoice-paid or "invoice paid"."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[-_]", " ", name).split()


def notification(name: str, channels: Sequence[str]) -> str:
    renderers = {channel: RENDERERS[channel] for channel in channels}
    imports = {"Notifiable", "Notification", *(renderer.needs for renderer in renderers.values() if renderer.needs)}
    listed = ", ".join(f'"{channel}"' for channel in channels)
    methods = [f"    def via(self, recipient: Notifiable) -> list[str]:\n        return [{listed}]\n"]
    methods += [
        f"    def to_{channel}(self, recipient: Notifiable) -> {renderer.returns}:\n"
        f"        return {renderer.body.format(title=_title(name))}\n"
        for channel, renderer in renderers.items()
    ]
    return _module(name, "Notification", sorted(imports), "\n".join(methods))


def mail(name: str) -> str:
    method = f"    def build(self) -> MailMessage:\n        return {_MAIL.format(title=_title(name))}\n"
    return _module(name, "Mailable", ["Mailable", "MailMessage"], method)


def job(name: str) -> str:
    method = (
        "    def handle(self) -> None:\n"
        "        # Do the work here. An exception means a retry; `async def` works too.\n"
        '        print(f"Ran {self}.")\n'
    )
    return _module(name, "Job", ["Job"], method)


def event(name: str) -> str:
    return _module(name, "Event", ["Event"], "    pass\n")


def listener(name: str, module: str, event: str, *, queued: bool) -> str:
    imports = f"from notify import {event}, listen" if module == "notify" else "from notify import listen"
    imports += "" if module == "notify" else f"\n\nfrom {module} import {event}"
    return (
        f"{imports}\n\n\n"
        f"@listen{'(queued=True)' if queued else ''}\n"
        f"def {'_'.join(words_in(name)).lower()}(event: {event}) -> None:\n"
        "    # React here; `async def` works too.\n"
        '    print(f"Heard {event}.")\n'
    )


def _module(name: str, base: str, imports: Sequence[str], methods: str) -> str:
    return (
        "from dataclasses import dataclass\n\n"
        f"from notify import {', '.join(imports)}\n\n\n"
        "@dataclass\n"
        f"class {name}({base}):\n"
        "    # Add fields here, such as `invoice: Invoice`. A model is stored by its key.\n\n"
        f"{methods}"
    )


def _title(name: str) -> str:
    first, *rest = words_in(name)
    return " ".join([first, *(word if word.isupper() else word.lower() for word in rest)])
