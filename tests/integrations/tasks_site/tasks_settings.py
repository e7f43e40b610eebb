from contextlib import contextmanager
from contextvars import ContextVar

from site_settings import DATABASES, SECRET_KEY, TIME_ZONE  # noqa: F401

from notify import Tenancy

org = ContextVar("org", default=None)


@contextmanager
def enter(tenant):
    token = org.set(tenant)
    try:
        yield
    finally:
        org.reset(token)


INSTALLED_APPS = ["notify.integrations.django", "chores"]
BACKEND = "notify.integrations.django.TaskBackend"
TASKS = {"default": {"BACKEND": BACKEND, "QUEUES": ["default", "high"]}}
NOTIFY = {"sandbox": True, "tenancy": Tenancy(current=org.get, enter=enter)}
