"""Django's own mail, in processes of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import django
import pytest

from tests.integrations.test_django import SITE, run_tests

pytestmark = [pytest.mark.processes, pytest.mark.timeout(400)]
OURS = "notify.integrations.django.EmailBackend"
ASK_FOR_A_RESET = """
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

call_command("migrate")
User.objects.create_user("ada", "ada@example.com", "forgotten")
assert Client(headers={"host": "localhost"}).post("/password_reset/", {"email": "ada@example.com"}).status_code == 302
"""


def test_the_scenarios():
    run_tests("", "mail_scenarios.py", DJANGO_SETTINGS_MODULE="", PYTHONPATH=f"{SITE}{os.pathsep}{SITE.parents[2]}")


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_fresh_project_sends_its_password_reset_through_a_worker():
    python("-m", "django", "startproject", "mysite", ".")
    file = Path("mysite/settings.py")
    text = file.read_text().replace("INSTALLED_APPS = [", 'INSTALLED_APPS = ["notify.integrations.django",')
    if django.VERSION >= (6, 1):
        file.write_text(text.replace("django.core.mail.backends.console.EmailBackend", OURS))
    else:
        file.write_text(f'{text}\nEMAIL_BACKEND = "{OURS}"\n')
    Path("mysite/urls.py").write_text("from django.contrib.auth.urls import urlpatterns")

    assert "/reset/" not in python("manage.py", "shell", "-c", ASK_FOR_A_RESET)
    assert re.search(r"http://localhost/reset/MQ/\w+-\w+/", python("manage.py", "notify", "work", "--stop-when-empty"))
