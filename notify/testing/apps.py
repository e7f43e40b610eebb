"""A real app for one test."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from notify import context
from notify.app import App
from notify.project import project_root
from notify.settings import load

# How messages look, and nothing that could reach a real database or provider.
_INHERITED = (
    "framework",
    "templates",
    "translations",
    "locale",
    "timezone",
    "listeners",
    "app_name",
    "url",
    "portal_url",
    "link_schemes",
    "channels",
    "mail_from",
    "sms_region",
)


@contextmanager
def temporary_app(folder: Path, **overrides: Any) -> Iterator[App]:
    """The default app for a block. It renders as the configured app does, but stores and delivers into `folder`."""
    context.current_app().events.discover()
    configured = context.current_app().settings
    arguments = {
        **{name: getattr(configured, name) for name in _INHERITED},
        "connections": dict.fromkeys(configured.connections, "database"),
        "database": URL.create("sqlite", database=str(folder / "notify.db")),
        "sandbox": True,
        "sandbox_folder": folder / "sandbox",
        "secret_key": secrets.token_urlsafe(),
        **overrides,
    }
    app = App(load(arguments, project_root(), from_environment=False))
    app.migrate()
    try:
        with context.pin(app):
            yield app
    finally:
        app.close()
