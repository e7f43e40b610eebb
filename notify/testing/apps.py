"""These functions build real apps for tests, on temporary files."""

import secrets
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import cache
from os import getpid
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from notify import context
from notify._util.project import project_root
from notify.app import App
from notify.settings import Settings, load
from notify.store.database import Store

_STORE = "notify.db"
# How messages look and what connections are called, and no credential of a provider.
_INHERITED = (
    "framework",
    "tenancy",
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
    "connections",
    "mail_from",
    "sms_region",
)


def isolated_app(settings: Settings, folder: Path, spared: Collection[str] = ()) -> App:
    """Build an app that stores and delivers into `folder`. Of the settings' brokers it reaches only the `spared`."""
    changes = {
        "database": URL.create("sqlite", database=str(folder / _STORE)),
        "queue_url": settings.queue_url if isinstance(settings.queue_url, str) else "database",
        "connections": {name: to if isinstance(to, str) else "database" for name, to in settings.connections.items()},
        "sandbox": True,
        "sandbox_folder": folder / "sandbox",
    }
    return App(settings.model_copy(update={name: value for name, value in changes.items() if name not in spared}))


def throwaway_app(settings: Settings) -> App:
    """Build an app for a framework's test mode, whose folder lasts as long as the app does."""
    folder = Path(tempfile.mkdtemp(prefix="notify-test-"))
    app = isolated_app(settings, folder)
    weakref.finalize(app, _remove, folder, getpid())
    return app


def _remove(folder: Path, owner: int) -> None:
    if getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@cache
def _empty_store() -> bytes:
    """The migrations run once in a process, since they take longer than the rest of a test."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, _STORE)
        with closing(Store(URL.create("sqlite", database=str(file)))) as store:
            store.migrate()
        return file.read_bytes()


@contextmanager
def temporary_app(folder: Path, **overrides: Any) -> Iterator[App]:
    """Set a default app for a block. It renders as the configured app does, but stores and delivers into `folder`."""
    context.current_app().events.discover()
    configured = context.current_app().settings
    inherited = {name: getattr(configured, name) for name in _INHERITED}
    arguments = {**inherited, "secret_key": secrets.token_urlsafe(), **overrides}
    app = isolated_app(load(arguments, project_root(), from_environment=False), folder, spared=overrides)
    try:
        if "database" not in overrides and not (file := folder / _STORE).exists():
            file.write_bytes(_empty_store())
        app.migrate()
        app.maintenance.put_off()
        with context.pin(app):
            yield app
    finally:
        app.close()
