"""One process sends and exits; `notify work` in another delivers, to real servers."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from notify import App
from notify.notifications.inbox import Inbox
from tests.support.databases import require_program
from tests.support.slack_server import SlackServer
from tests.support.smtp_server import SmtpServer
from tests.support.vonage_server import VonageServer

pytestmark = pytest.mark.processes

ROOT = Path(__file__).parents[1]


class Project:
    def __init__(self, database_url, smtp, slack, vonage):
        shutil.copy(ROOT / "tests" / "support" / "story.py", "shop.py")
        self.smtp, self.slack, self.vonage = smtp, slack, vonage
        self.app = App(database=database_url)
        self.bin = Path(sysconfig.get_path("scripts"))
        self.environment = {
            **os.environ,
            "DATABASE_URL": database_url,
            "NOTIFY_MAIL_URL": smtp.url,
            "NOTIFY_SLACK_TOKEN": slack.token,
            "NOTIFY_SLACK_API_URL": slack.api_url,
            "NOTIFY_VONAGE_KEY": vonage.key,
            "NOTIFY_VONAGE_SECRET": vonage.secret,
            "NOTIFY_VONAGE_HOST": vonage.host,
            "REQUESTS_CA_BUNDLE": str(vonage.ca_path),
        }

    def run(self, program, *arguments):
        return run(self.bin / program, *arguments, env=self.environment)

    def send(self):
        self.run("notify", "migrate", "--app", "shop")
        self.run("python", "shop.py")

    def arrivals(self):
        return {
            "mail": [mail.recipients for mail in self.smtp.messages],
            "database": [item.data for item in Inbox(self.app, "users:1").all()],
            "slack": [(post["channel"], post["text"]) for post in self.slack.messages],
            "sms": [(sms["to"], sms["text"]) for sms in self.vonage.messages],
        }

    def assert_all_arrived_once(self):
        assert self.arrivals() == EXPECTED
        html = self.smtp.messages[0].parsed.get_body(["html"]).get_content()
        assert "We received 12.00." in html
        assert "prefers-color-scheme" in html  # the theme


EXPECTED = {
    "mail": [["ada@example.com"]],
    "database": [{"total": "12.00"}],
    "slack": [("#billing", "Paid 12.00")],
    "sms": [("14155550100", "Paid 12.00")],
}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def project(database_url):
    with SmtpServer(tls="starttls", login=("shop", "s3cret")) as smtp, SlackServer() as slack, VonageServer() as vonage:
        project = Project(database_url, smtp, slack, vonage)
        yield project
        project.app.close()


@pytest.mark.databases
def test_a_worker_delivers_what_another_process_queued(project):
    project.send()
    assert not any(project.arrivals().values())
    output = project.run("notify", "work", "--app", "shop", "--stop-when-empty")
    project.assert_all_arrived_once()
    assert output.count(" sent ") == 4


@pytest.mark.databases("sqlite", "postgres")
def test_with_smtp_down_the_others_arrive_once_and_the_mail_once_it_is_back(project, eventually):
    project.smtp.stop()
    project.send()
    with subprocess.Popen([project.bin / "notify", "work", "--app", "shop"], env=project.environment) as worker:
        try:
            eventually(lambda: [row for row in project.app.deliveries(channel="mail") if row.attempts >= 2])
            eventually(lambda: len(project.app.deliveries(state="sent")) == 3)
            assert project.arrivals() == {**EXPECTED, "mail": []}
            project.smtp.start()
            eventually(lambda: len(project.app.deliveries(state="sent")) == 4)
        finally:
            worker.terminate()
    assert worker.returncode == 0
    project.assert_all_arrived_once()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_into_an_empty_environment_and_does_the_main_job(project, tmp_path, source):
    if source == "wheel":
        # Built from the source archive, so that both are checked.
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    else:
        require_program("git", "git")
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        requirement = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    project.bin = tmp_path / "venv" / "bin"
    install = [sys.executable, "-m", "pip", "--python", project.bin / "python", "install", "--no-compile"]
    # One gets the newest releases, as users do, so that a dependency's breaking change shows here first.
    run(*install, *(["--constraint", ROOT / "constraints.txt"] if source == "git" else []), requirement)

    package = Path(project.run("python", "-c", "import notify; print(notify.__path__[0])").strip())
    assert package.is_relative_to(tmp_path)
    assert (package / "py.typed").exists()
    project.send()
    project.run("notify", "work", "--app", "shop.py", "--stop-when-empty")
    project.assert_all_arrived_once()
