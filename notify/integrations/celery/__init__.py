"""Celery as a connection."""

from notify.integrations.celery.queue import CeleryQueue

__all__ = ["CeleryQueue"]
