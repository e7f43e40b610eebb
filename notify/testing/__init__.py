"""Fakes and fixtures for your tests, and the suites that a queue driver and a provider must pass."""

import lazy_loader

# __init__.pyi lists the exports. They are lazy, since pytest imports this package for its plugin.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
