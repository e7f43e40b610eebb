"""Django can be set up only once in a process, so each of these starts its own."""

import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import notify

SITE = Path(__file__).with_name("django_site")


def run(database_url, *arguments, **variables):
    own = {"SITE_DATABASE": database_url, "DJANGO_SETTINGS_MODULE": "site_settings", "PYTHONPATH": str(SITE)}
    done = subprocess.run(
        [sys.executable, "-m", *arguments],
        env=os.environ | own | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def run_tests(database_url, file, *more, **variables):
    options = ["-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider", "--import-mode=importlib"]
    run(database_url, "pytest", *options, *more, SITE / file, **variables)


@pytest.mark.databases
@pytest.mark.processes
def test_the_scenarios(database_url):
    run_tests(database_url, "scenarios.py")


@pytest.mark.databases("postgres")
def test_the_scenarios_with_tenants(database_url, postgres):
    second = postgres.new_database()
    variables = {"DJANGO_SETTINGS_MODULE": "tenant_settings", "SITE_SECOND_DATABASE": second.rpartition("/")[2]}
    run_tests(database_url, "tenant_scenarios.py", **variables)
    postgres.drop_database(second)


@pytest.mark.processes
def test_djangos_private_api_is_as_we_expect(database_url):
    run_tests(database_url, "private_api.py")


def test_only_compat_uses_djangos_private_api():
    root = Path(notify.__file__).parent
    private = re.compile(
        r"(?<!\bself)(?<!\basyncio)(?<!\bnotify)\._(?!_|(?:meta|state|base_manager|get_current_object)\b)\w+"
        r"|(?<!compat)\.(?:atomic_blocks|in_atomic_block|commit_on_exit|run_on_commit|savepoint_ids|query\.)"
    )
    files = [root / "_util/objects.py", *root.glob("*/django/**/*.py")]
    assert {file.name for file in files if private.search(file.read_text())} == {"compat.py"}


@pytest.mark.processes
def test_under_djangos_test_runner(database_url, tmp_path):
    assert "Ran 3 tests" in run(database_url, "django", "test", "store.tests")
    assert list(tmp_path.iterdir()) == []


MANAGE = """
import sys
from django.conf import settings
from django.core.management import execute_from_command_line

settings.configure(
    INSTALLED_APPS=["notify.integrations.django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}},
    SECRET_KEY="a key for these tests alone",
    NOTIFY=%s,
)
if __name__ == "__main__":
    execute_from_command_line(sys.argv)
"""


def manage(folder, *words, setting='{"sandbox": True}'):
    (folder / "manage.py").write_text(MANAGE % setting)
    done = subprocess.run(
        [sys.executable, "manage.py", *words], cwd=folder, capture_output=True, text=True, check=False
    )
    return done.stdout + done.stderr


@pytest.mark.processes
def test_migrate_makes_the_tables_with_no_other_app(tmp_path):
    manage(tmp_path, "migrate")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        assert database.execute("SELECT 1 FROM sqlite_master WHERE name LIKE 'notify%'").fetchall()


@pytest.mark.processes
def test_what_make_writes_is_found(tmp_path):
    manage(tmp_path, "notify", "make", "notification", "Hello")
    manage(tmp_path, "notify", "make", "listener", "hear", "--event", "NotificationSent")
    send = "import notify, notifications.hello as h; notify.Recipient(mail='ada@example.com').notify(h.Hello())"
    manage(tmp_path, "shell", "-c", send)
    assert "sent     Hello" in manage(tmp_path, "notify", "work", "--stop-when-empty")
    assert "listeners.hear" in manage(tmp_path, "notify", "events", "list")


@pytest.mark.processes
def test_mistakes_in_the_setting_are_named(tmp_path):
    assert "neither a name in DATABASES" in manage(tmp_path, "check", setting="{'DATABASE': 'defalt'}")
    assert "NOTIFY must be a dict" in manage(tmp_path, "check", setting="['sandbox']")
