"""The current app is the one that sends, dispatches and listeners use in this thread or task."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from notify.app import App
    from notify.jobs.runtime import Runtime

_active: "ContextVar[App | None]" = ContextVar("notify_app", default=None)
_default: "App | None" = None
_pinned: "App | None" = None
_builder: "Callable[[], App] | None" = None
_building = threading.Lock()
_waiting: "list[Callable[[App], None]]" = []


def current_app() -> "App":
    """The activated app, else the process's default, which is built from the environment on first use."""
    return _active.get() or _pinned or _default or _build_default()


def _build_default() -> "App":
    global _default
    build = _builder or import_module("notify.app").App
    with _building:
        app = _default = _default or build()
    return app


def build_default_with(builder: Callable[[], "App"]) -> None:
    global _builder
    _builder = builder


def set_default(app: "App | None") -> "App | None":
    """Make `app` the process's default, and return the one it replaces."""
    global _default
    previous, _default = _default, app
    while app is not None and _waiting:
        _waiting.pop()(app)
    return previous


def when_configured(check: Callable[["App"], None]) -> None:
    """Call `check` with the process's app: now if there is one, else when it is configured."""
    if _active.get() or _pinned or _default or _builder:
        check(current_app())
    else:
        _waiting.append(check)


@contextmanager
def pin(app: "App") -> Iterator[None]:
    """For tests: the whole process uses `app` for a block, whatever is configured meanwhile."""
    global _pinned
    previous, _pinned = _pinned, app
    try:
        yield
    finally:
        _pinned = previous


@contextmanager
def activate(app: "Runtime") -> Iterator[None]:
    token = _active.set(cast("App", app))
    try:
        yield
    finally:
        _active.reset(token)


enter = cast("Callable[[Runtime], object]", _active.set)
"""This activates an app for the rest of the task."""
