"""A Django project on the shop's users. It imports notify only if BENCH_WITH_NOTIFY is set."""

import os
import sys
from functools import partial

import django
from django.conf import settings
from django.db import transaction

from benchmarks.speed import cpu
from benchmarks.speed.apps.django_shop import databases

_WITH_NOTIFY = "BENCH_WITH_NOTIFY" in os.environ

if _WITH_NOTIFY:
    from benchmarks.speed.apps.counting import CHANNELS, Reminder
    from notify import send_to_many
    from notify.context import current_app

settings.configure(
    INSTALLED_APPS=["benchmarks.speed.apps.django_shop", *["notify.integrations.django"] * _WITH_NOTIFY],
    DATABASES=databases(),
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
