"""Middleware for jobs and notifications, and for the web app that uses the `deferred` connection."""

from notify.jobs.deferred import DeferredASGIMiddleware, DeferredWSGIMiddleware
from notify.jobs.job import Middleware
from notify.jobs.middleware import RateLimited, ThrottleExceptions, WithoutOverlapping

__all__ = [
    "DeferredASGIMiddleware",
    "DeferredWSGIMiddleware",
    "Middleware",
    "RateLimited",
    "ThrottleExceptions",
    "WithoutOverlapping",
]
