"""This package holds fakes, fixtures, and the suite that a queue driver must pass."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from notify.testing.conformance.suite import QueueConformance

__all__ = ["QueueConformance"]

if not TYPE_CHECKING:  # lazy, since pytest imports this package for its plugin

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'notify.testing' has no attribute {name!r}")
        import pytest

        pytest.register_assert_rewrite("notify.testing.conformance")
        from notify.testing.conformance.suite import QueueConformance

        return QueueConformance
