"""This package holds fakes, fixtures, and the suites that a queue driver and a provider must pass."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from notify.testing.conformance.loopback import HttpResponse
    from notify.testing.conformance.providers import ProviderConformance
    from notify.testing.conformance.suite import QueueConformance

__all__ = ["HttpResponse", "ProviderConformance", "QueueConformance"]
_MODULES = {"HttpResponse": "loopback", "ProviderConformance": "providers", "QueueConformance": "suite"}

if not TYPE_CHECKING:  # lazy, since pytest imports this package for its plugin

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'notify.testing' has no attribute {name!r}")
        return getattr(import_module(f"notify.testing.conformance.{_MODULES[name]}"), name)
