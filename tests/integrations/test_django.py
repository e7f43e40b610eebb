"""Django can be set up only once in a process, so each of these starts its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SITE = Path(__file__).with_name("django_site")


def run(database_url, *arguments):
    own = {"SITE_DATABASE": database_url, "DJANGO_SETTINGS_MODULE": "site_settings", "PYTHONPATH": str(SITE)}
    done = subprocess.run(
        [sys.executable, "-m", *arguments], env=os.environ | own, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.databases
def test_the_scenarios(database_url):
    run(
        database_url,
        "pytest",
        "-q",
        "--tb=short",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        "--import-mode=importlib",
        SITE / "scenarios.py",
    )


def test_under_djangos_test_runner(database_url, tmp_path):
    assert "Ran 3 tests" in run(database_url, "django", "test", "store.tests")
    assert list(tmp_path.iterdir()) == []
