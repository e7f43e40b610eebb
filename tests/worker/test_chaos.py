"""The short form of `python -m benchmarks.chaos`. It asserts counts, and never times."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.brokers import RabbitMq, Redis
from tests.support.databases import Postgres
from tests.support.workers import ROOT, environment


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("scenario", "setup"),
    [
        ("sigkill", "sqlite"),
        ("sigkill", "postgres"),
        ("sigterm", "postgres"),
        ("restart", "sqlite"),
        ("sender-crash", "sqlite"),
        ("freeze", "postgres"),
        ("write-lock", "sqlite"),
        ("database-restart", "postgres"),
        pytest.param("full-disk", "sqlite", marks=pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")),
        ("fork", "sqlite"),
        ("fork", "redis"),
        ("sigkill", "redis"),
        ("broker-restart", "redis"),
        ("sigkill", "celery"),
    ],
)
@pytest.mark.processes
def test_the_promises_hold(scenario, setup):
    for server in {"postgres": [Postgres], "redis": [Postgres, Redis], "celery": [Postgres, RabbitMq]}.get(setup, ()):
        shutil.rmtree(server().folder)  # building one skips the test if it is not installed
    options = ["--size", "short", "--seed", "1", "--scenario", scenario, "--on", setup, "--no-mount", "--json"]
    command = [sys.executable, "-m", "benchmarks.chaos", *options]
    run = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    figures = {figure["name"]: figure["value"] for figure in json.loads(run.stdout)[scenario][setup]}
    assert figures["notifications"] > 0
    assert (figures["mails lost"], figures["failed"], figures["inbox items missing or doubled"]) == (0, 0, 0)
