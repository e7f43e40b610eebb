"""Add "notify.integrations.django" to INSTALLED_APPS. `portal` and `dashboard` are in its `urls`."""

from importlib import import_module
from typing import Any

_BACKENDS = {"EmailBackend": "mail", "TaskBackend": "tasks"}


def __getattr__(name: str) -> Any:
    """A backend is imported when Django asks for it, since its base class may need the settings or a newer Django."""
    if name not in _BACKENDS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_BACKENDS[name]}"), name)
