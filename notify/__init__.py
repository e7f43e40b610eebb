"""Notifications by mail, database, Slack and SMS, through a durable queue."""

import lazy_loader

# __init__.pyi lists the exports. They are lazy, since pytest imports this package in every suite of the environment.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
