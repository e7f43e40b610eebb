"""One process sends and exits; `notify work` in another delivers, to real servers. The tutorial works as written."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect
from uv import find_uv_bin

from notify import App
from notify.notifications.inbox import Inbox
from tests.support.databases import free_port, require_program
from tests.support.slack_server import SlackServer
from tests.support.smtp_server import SmtpServer
from tests.support.vonage_server import VonageServer
from tests.support.web import chromium, new_page
from tests.test_docs import ROOT, TUTORIAL

pytestmark = pytest.mark.processes

STEP = re.compile(r"^(?:<!-- ([^\n]+) -->\n)?```(\w+)\n(.*?)^```$|^Open <(\S+)>", re.MULTILINE | re.DOTALL)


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


@pytest.mark.databases("postgres", "mariadb")  # the tutorial and the next test use SQLite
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


class Terminals:
    """The reader's terminals, in an empty virtual environment. All of them print into one log."""

    def __init__(self, folder, pip, source):
        self.bin, self.log, self.running = folder / ".venv" / "bin", folder / "terminals.log", []
        run(sys.executable, "-m", "venv", "--without-pip", self.bin.parent)
        # Installing pip itself into each environment would take seconds.
        self.prelude = f'set -e; source .venv/bin/activate; pip() {{ {shlex.join(map(str, pip))} "$@"; }}\n'
        self.environment = {
            **os.environ,
            "SOURCE": str(source),
            "PIP_NO_COMPILE": "0",
        }  # pip reads 0 as "do not compile"

    def start(self, commands):
        with self.log.open("a") as log:
            script = ["bash", "-c", self.prelude + commands]
            return subprocess.Popen(script, env=self.environment, stdout=log, stderr=log, start_new_session=True)

    def output(self):
        return self.log.read_text("utf-8")

    def show(self, lines):
        """Whether each line has been printed. An ellipsis stands for any text, and spaces for any number of them."""
        assert all(process.poll() is None for process in self.running)
        patterns = (".*".join(map(re.escape, " ".join(line.split()).split("…"))) for line in lines.splitlines())
        output = re.sub(" +", " ", self.output())
        return all(re.search(f"^ ?{pattern}$", output, re.MULTILINE) for pattern in patterns)

    def close(self):
        while self.running:
            process = self.running.pop()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture(params=["wheel", "git"])
def terminals(request, tmp_path):
    """Between them, the two cases cover both sources, both installers, and both sets of versions."""
    python = tmp_path / ".venv" / "bin" / "python"
    if request.param == "wheel":
        # Built from the source archive, so that both are checked.
        run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", tmp_path / "dist", ROOT)
        [wheel] = (tmp_path / "dist").glob("*.whl")
        # It gets the newest releases, as users do, so that a dependency's breaking change shows here first.
        terminals = Terminals(tmp_path, [sys.executable, "-m", "pip", "--python", python], wheel)
    else:
        require_program("git", "git")
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        uv = ["env", f"UV_CONSTRAINT={ROOT / 'constraints.txt'}", find_uv_bin(), "pip"]
        terminals = Terminals(tmp_path, uv, f"git+{ROOT.as_uri()}")
    yield terminals
    terminals.close()
    print(terminals.output())  # pytest shows it after a failure


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def pay_and_read_the_bell(browser, url):
    with new_page(browser) as page:
        page.goto(url)
        expect(page.locator("notify-inbox .count")).to_have_text("1")
        page.get_by_role("button", name="Pay $30").click()
        expect(page.locator("notify-inbox .count")).to_have_text("2")
        page.locator("notify-inbox .bell").click()
        expect(page.get_by_text("We received")).to_have_text(["We received $30.", "We received $12."])


@pytest.mark.timeout(600)
def test_it_installs_into_an_empty_environment_and_completes_the_tutorial(terminals, browser, eventually, request):
    smtp_port, web_port = free_port(), free_port()
    ports = {"8025": str(smtp_port), "8000": str(web_port)}
    page = re.sub("|".join(ports), lambda port: ports[port[0]], TUTORIAL.read_text("utf-8"))
    for note, language, code, url in STEP.findall(page):
        if url:
            pay_and_read_the_bell(browser, url)
            eventually(lambda: terminals.show("We received $30."))
        elif language == "python":
            Path(note.removeprefix("file: ")).write_text(code, "utf-8")
        elif language == "text":
            eventually(lambda code=code: terminals.show(code))
        elif note == "keeps running":
            terminals.running.append(terminals.start(code))
            for port in (smtp_port, web_port):
                eventually(lambda code=code, port=port: str(port) not in code or is_listening(port))
        else:
            assert terminals.start(code).wait() == 0

    assert terminals.output().count("To: ada@example.com") == 2
    assert "prefers-color-scheme" in terminals.output()  # the theme
    assert terminals.show("1 passed in …")
    [package] = terminals.bin.parent.glob("lib/*/site-packages/notify")
    assert (package / "py.typed").exists()

    if terminals.environment["SOURCE"].endswith(
        ".whl"
    ):  # the tutorial leaves out Slack and SMS, whose libraries are new here too
        terminals.close()
        project = request.getfixturevalue("project")
        project.bin = terminals.bin
        project.run("python", "shop.py")
        project.run("notify", "work", "--app", "shop.py", "--stop-when-empty")
        project.assert_all_arrived_once()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
