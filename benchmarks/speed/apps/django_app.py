"""A Django project on the shop's users. It imports notify only if BENCH_WITH_NOTIFY is set."""

import os
import sys
from functools import partial

import django
from django.conf import settings
from django.db import transaction
from sqlalchemy import make_url

from benchmarks.speed import cpu

_WITH_NOTIFY = "BENCH_WITH_NOTIFY" in os.environ

if _WITH_NOTIFY:
    from benchmarks.speed.apps.counting import CHANNELS, Reminder
    from notify import send_to_many
    from notify.context import current_app

url = make_url(os.environ["BENCH_DATABASE"])
backend = "sqlite3" if url.get_backend_name() == "sqlite" else "postgresql"
database = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port, "CONN_MAX_AGE": None}
settings.configure(
    INSTALLED_APPS=["benchmarks.speed.apps.django_shop", *["notify.integrations.django"] * _WITH_NOTIFY],
    DATABASES={"default": {"ENGINE": f"django.db.backends.{backend}", **database}},
    SECRET_KEY="benchmark",
    NOTIFY={"channels": CHANNELS} if _WITH_NOTIFY else {},
)
django.setup()

from benchmarks.speed.apps.django_shop.models import User  # noqa: E402


def get(id):
    return User.objects.get(pk=id)


def update(id, sends=False):
    with transaction.atomic():
        user = get(id)
        user.name = f"Renamed {sends}"
        user.save()
        if sends:
            user.notify(Reminder())


def time_queries(count):
    if _WITH_NOTIFY:
        current_app().migrate()
    assert ("notify" in sys.modules) == _WITH_NOTIFY
    return {
        "get_us": cpu.microseconds(get, count),
        "update_us": cpu.microseconds(update, count),
        "load_us": cpu.microseconds(lambda _: list(User.objects.all()), 20),
    }


def time_sends(count):
    current_app().migrate()
    return {
        "writing_us": cpu.microseconds(partial(update, sends=True), count) - cpu.microseconds(update, count),
        "alone_us": cpu.microseconds(lambda id: get(id).notify(Reminder()), count) - cpu.microseconds(get, count),
    }


def queue():
    current_app().migrate()
    send_to_many(User.objects.all(), Reminder())
