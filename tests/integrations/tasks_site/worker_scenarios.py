"""Run by test_django_tasks.py in a process of its own, with a real worker."""

# ruff: noqa: E402

import django

django.setup()

import subprocess
import sys

from celery import Celery
from chores.tasks import block, crash
from django.test import override_settings

from notify import CeleryQueue, errors


def test_a_crash_uses_no_try_and_the_next_process_records_a_stuck_tasks_timeout():
    crashing, stuck = crash.enqueue(1), block.enqueue()
    command = [sys.executable, "-m", "django", "notify", "work", "--stop-when-empty"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    crashing.refresh()
    stuck.refresh()
    assert (crashing.return_value, len(set(crashing.worker_ids))) == ("survived", 2)
    assert (stuck.status, [error.exception_class for error in stuck.errors]) == ("FAILED", [errors.AttemptTimeout])


def test_a_celery_worker_knows_our_task_before_anything_has_used_the_app():
    celery = Celery(broker="memory://", fixups=[])
    with override_settings(NOTIFY={"queue_url": CeleryQueue(celery)}):
        worker = celery.WorkController(pool_cls="solo")
        assert "notify.run" in celery.tasks
        assert "notify.run.relay" in worker.blueprint.steps
