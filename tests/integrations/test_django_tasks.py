"""Django's tasks. Under Django 5.2 these run on the backport."""

import os

import pytest

from tests.integrations.test_django import SITE, run_tests

TASKS_SITE = SITE.with_name("tasks_site")
VARIABLES = {"DJANGO_SETTINGS_MODULE": "tasks_settings", "PYTHONPATH": f"{TASKS_SITE}{os.pathsep}{SITE}"}


@pytest.mark.databases
@pytest.mark.processes
def test_the_scenarios(database_url):
    run_tests(database_url, TASKS_SITE / "task_scenarios.py", **VARIABLES)


@pytest.mark.processes
def test_a_worker_that_dies(database_url):
    run_tests(database_url, TASKS_SITE / "worker_scenarios.py", **VARIABLES)
