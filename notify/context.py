"""The current app. Each package declares the narrow protocol that it needs of it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

_active: ContextVar[Any] = ContextVar("notify_app", default=None)
_default: Any = None
_pinned: Any = None
_builder: Callable[[], Any] | None = None
_building = threading.Lock()


def current_app() -> Any:
    """The activated app, else the process's default, which is built from the environment on first use."""
    app = _active.get() or _pinned or _default
    if app is None:
        build = _builder or import_module("notify.app").App
        with _building:
            if _default is None:
                set_default(build())
        return _default
    return app


def build_default_with(builder: Callable[[], Any]) -> None:
    global _builder
    _builder = builder


def set_default(app: Any) -> Any:
    """Make `app` the process's default, and return the one it replaces."""
    global _default
    previous, _default = _default, app
    return previous


@contextmanager
def pin(app: Any) -> Iterator[None]:
    """For tests: the whole process uses `app` for a block, whatever is configured meanwhile."""
    global _pinned
    previous, _pinned = _pinned, app
    try:
        yield
    finally:
        _pinned = previous


@contextmanager
def activate(app: Any) -> Iterator[None]:
    token = _active.set(app)
    try:
        yield
    finally:
        _active.reset(token)


def enter(app: Any) -> None:
    """Activate `app` for the rest of this task."""
    _active.set(app)
