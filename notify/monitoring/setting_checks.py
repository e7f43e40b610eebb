"""Checks the names of the settings, and the sandbox."""

import os
from collections.abc import Iterator
from difflib import get_close_matches

from notify.env_file import PREFIX, read_env_file
from notify.monitoring.findings import Examined, Finding, Level
from notify.notifications.base import declared_categories

_SYSTEMD = "NOTIFY_SOCKET"
# Names that other libraries use, which no likeness of spelling would find.
_ELSEWHERE = {"SMTP_URL": "MAIL_URL", "DB": "DATABASE", "DB_URL": "DATABASE", "SLACK_BOT_TOKEN": "SLACK_TOKEN"}


def names(app: Examined) -> Iterator[Finding]:
    known = ["APP", *(name.upper() for name in type(app.settings).model_fields)]
    places = {name.upper(): "the environment" for name in os.environ if name.upper().startswith(PREFIX)}
    places.update(dict.fromkeys(read_env_file(app.root), ".env"))
    unknown = sorted(name for name in places if name.removeprefix(PREFIX) not in known and name != _SYSTEMD)
    for name in unknown:
        bare, ignored = name.removeprefix(PREFIX), f"{name} in {places[name]} is no setting, so it is ignored."
        if meant := _ELSEWHERE.get(bare) or next(iter(get_close_matches(bare, known, 1, 0.75)), None):
            yield Finding("settings", "fail", f"{ignored} Did you mean {PREFIX}{meant}?")
        else:
            # It may be another program's: Kubernetes sets NOTIFY_PORT for a service called notify.
            yield Finding("settings", "warn", ignored)
    if not unknown:
        yield Finding("settings", "ok", f"The values are valid, and no {PREFIX}* name is unknown.")


def sandbox(app: Examined) -> Iterator[Finding]:
    if app.sandbox.enabled:
        yield Finding("sandbox", "warn", f"It is on, so nothing leaves. Messages are kept in {app.sandbox.folder}")


def unsubscribing(app: Examined) -> Iterator[Finding]:
    address = app.settings.portal_address
    missing = [name for name, value in (("url", address), ("secret_key", app.settings.secret_key)) if not value]
    if missing:
        # A category may also be given at a call, where this cannot see it.
        level: Level = "warn" if declared_categories else "note"
        yield Finding(
            "unsubscribe",
            level,
            f"Mail with a category has no unsubscribe link or headers. Set {' and '.join(missing)}.",
        )
    elif not address.startswith("https://"):
        yield Finding("unsubscribe", "warn", f"Mail programs offer one-click unsubscribe only for https, not {address}")
    else:
        yield Finding("unsubscribe", "ok", f"Links lead to {address}, where the portal must be mounted.")
