"""A Django project on the SQLite file `store.db`, whose mail and tasks go through the queue.

Django is set up once, so each call gets a process: `fill()` under one release, and `finish()` under a later one.
"""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import django
from django.conf import settings
from django.core.mail import EmailMultiAlternatives

from notify.context import current_app

MADE_AT = datetime(2026, 1, 5, 12, tzinfo=UTC)

settings.configure(
    INSTALLED_APPS=["notify.integrations.django", __package__],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path("store.db").absolute()}},
    SECRET_KEY="k" * 32,
    TASKS={"default": {"BACKEND": "notify.integrations.django.TaskBackend"}},
    NOTIFY={"mail_url": os.environ.get("SMTP_URL", "smtp://127.0.0.1:9")},
)
django.setup()

try:
    from django.tasks import task
except ImportError:  # Django 5.2
    from django_tasks import task


@task
def divide(number, by):
    return number / by


def start(seconds):
    app = current_app()
    app.migrate()
    app.clock.advance(MADE_AT.timestamp() + seconds - app.clock.now())
    return app


def fill():
    from notify.integrations.django import EmailBackend

    app = start(0)
    divide.enqueue(6, by=2)
    divide.enqueue(1, by=0)
    app.drain()
    divide.using(priority=10).enqueue(8, by=2)
    divide.using(run_after=MADE_AT + timedelta(hours=1)).enqueue(10, by=2)
    mail = EmailMultiAlternatives("Reset", "Follow the link.", "shop@example.com", ["ada@example.com"])
    mail.bcc, mail.extra_headers = ["blind@example.com"], {"Message-ID": "<reset@example.com>", "X-Order": "7"}
    mail.attach_alternative("<p>Follow the link.</p>", "text/html")
    mail.attach("receipt.bin", bytes(range(256)), "application/octet-stream")
    EmailBackend().send_messages([mail])


def finish(*ids):
    """Prints each task's status, value and errors: after five minutes, and after an hour more."""

    def outcome(id):
        result = divide.get_result(id)
        value = result.return_value if result.status == "SUCCESSFUL" else None
        return result.args[0], [result.status, value, [error.exception_class_path for error in result.errors]]

    app = start(300)
    for advance in (0, 3600):
        app.drain(advance=advance)
        print(json.dumps(dict(map(outcome, ids))))
