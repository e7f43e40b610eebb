"""A Django project whose task does nothing, on the backend in BENCH_TASKS. As a script it is `manage.py`."""

import os

import django
from django.conf import settings
from django.core.management import call_command, execute_from_command_line
from django.db import transaction

from benchmarks.speed.apps.django_shop import databases
from benchmarks.speed.arrivals import Arrivals

if not settings.configured:  # the script is imported once more, for its task
    backend = os.environ["BENCH_TASKS"]
    settings.configure(
        INSTALLED_APPS=[backend.rpartition(".")[0]],
        DATABASES=databases(),
        SECRET_KEY="benchmark",
        TASKS={"default": {"BACKEND": backend}},
    )
    django.setup()

from django_tasks import task

arrivals = Arrivals.of_this_trial()


@task
def noop(number):
    arrivals.note(number)


def queue(count):
    call_command("migrate", verbosity=0)
    with transaction.atomic():
        for number in range(count):
            noop.enqueue(number)


if __name__ == "__main__":
    execute_from_command_line()
