"""Each example app passes its own tests, and works with a real server and a real worker."""

import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.smtp_server import SmtpServer
from tests.support.web import browser_page
from tests.support.workers import ROOT, WorkCommand, environment, wait_until

pytestmark = pytest.mark.processes


class Command(WorkCommand):
    program = ()


@pytest.fixture
def folder(request, tmp_path):
    leftovers = shutil.ignore_patterns("*.db*", ".notify", "instance")
    return shutil.copytree(ROOT / "examples" / request.param, tmp_path / "app", ignore=leftovers)


def run(folder, *words):
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment(), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(folder, server, worker):
    """Yields the site's URL and a browser."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, variables = f"http://127.0.0.1:{port}", {"SERVER_NAME": f"127.0.0.1:{port}"}

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False)

    with ExitStack() as stack:
        for words in (server, worker):
            command = Command(words.format(port=port).split(), folder, {}, variables)
            stack.callback(lambda command=command: (command.terminate().wait(), print(command.output)))
            wait_until(is_up, "the server")
        yield url, stack.enter_context(browser_page())


def submit(page, button, **fields):
    for name, value in fields.items():
        page.locator(f"[name={name}]").fill(value)
    page.get_by_role("button", name=button).click()


def ring_and_read(page, url, title, mail):
    """The one notification that was not rolled back is in the bell, and its mail in the dashboard."""
    page.goto(url)
    expect(page.locator("notify-inbox")).to_have_attribute("unread", re.compile("[13]"), timeout=40_000)
    page.get_by_role("button", name="Notifications").click()
    expect(page.get_by_text(title)).to_be_visible()
    page.get_by_role("button", name=re.compile("Mark all")).click()
    expect(page.locator("notify-inbox")).to_have_attribute("unread", "0")
    page.goto(f"{url}/ops/sandbox")
    page.locator("td.lead a").first.click(timeout=40_000)
    expect(page.frame_locator(".desktop iframe").get_by_text(mail)).to_be_visible()
    page.goto(f"{url}/ops/")
    page.get_by_role("button", name="Pause default").click()
    expect(page.get_by_role("button", name="Resume default")).to_be_visible()
    assert httpx.get(f"{url}/ops/", trust_env=False).status_code in (302, 403)


def mails(folder):
    return len(list(folder.glob(".notify/sandbox/**/*.eml")))


@pytest.mark.parametrize("folder", ["fastapi_shop"], indirect=True)
def test_fastapi(folder):
    run(folder, "-m", "pytest")
    with running(folder, "uvicorn shop:site --port {port} --timeout-graceful-shutdown 1", "notify work --app shop") as (
        url,
        page,
    ):
        page.goto(url)
        submit(page, "Join", email="ada@example.com")
        assert page.request.post(f"{url}/orders", form={"tea": "Silver Needle"}).status == 409
        submit(page, "Order", tea="Assam")
        ring_and_read(page, url, "Order 1 is placed", "Your Assam is on its way.")
    assert mails(folder) == 1


@pytest.mark.parametrize("folder", ["flask_forum"], indirect=True)
def test_flask_on_a_forking_server(folder):
    run(folder, "-m", "pytest")
    server = "gunicorn --preload --workers 2 --bind 127.0.0.1:{port} forum:create_app()"
    with running(folder, server, "flask --app forum notify work") as (url, page):
        page.goto(url)
        submit(page, "Join", email="ada@example.com")
        with httpx.Client(base_url=url, trust_env=False) as grace:
            grace.post("/join", data={"email": "grace@example.com"})
            assert [grace.post("/posts", data={"text": text}).status_code for text in ("casino", "Tea?")] == [422, 302]
        ring_and_read(page, url, "Tea?", "grace@example.com wrote post 1")
    assert mails(folder) == 1


@pytest.mark.parametrize("folder", ["django_library"], indirect=True)
@pytest.mark.parametrize(
    "server",
    ["manage runserver --noreload {port}", "uvicorn --factory django.core.asgi:get_asgi_application --port {port}"],
    ids=["wsgi", "asgi"],
)
def test_django(folder, server, monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "config.settings")
    monkeypatch.setenv("DJANGO_SUPERUSER_PASSWORD", "sesame")
    run(folder, "manage.py", "test")
    run(folder, "manage.py", "migrate")
    run(folder, "manage.py", "createsuperuser", "--noinput", "--username=ada", "--email=ada@example.com")
    with running(folder, server, "manage notify work") as (url, page):
        page.goto(url)
        submit(page, "Sign in", username="ada", password="sesame")
        for title in ("Emma", "Dune", "Ulysses", "Refused"):
            submit(page, "Borrow", title=title)
        wait_until(lambda: page.request.get(f"{url}/notify/stream").text().count('"unread":3') and mails(folder) == 3)
        ring_and_read(page, url, "Dune", "Ulysses is yours for a month.")
        assert "link" in httpx.get(f"{url}/notify/unsubscribe/x", trust_env=False).text
    assert mails(folder) == 3


@pytest.mark.databases("postgres")
@pytest.mark.parametrize("folder", ["tenant_tracker"], indirect=True)
def test_two_tenants(folder, database_url, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", database_url)
    run(folder, "-m", "pytest")
    with SmtpServer() as ours, SmtpServer() as theirs:
        monkeypatch.setenv("MAIL_URL", ours.url)
        monkeypatch.setenv("GLOBEX_MAIL_URL", theirs.url)
        run(folder, "tour.py", "setup")
        worker = WorkCommand(["--app", "tracker"], folder, {"webhook_allow": "127.0.0.1/32"})
        try:
            output = run(folder, "tour.py")
        finally:
            worker.terminate().wait()
            print(worker.output)
        assert "has 0 rows in the log" in output
        # A comment, three builds and a page; at Acme also an offer.
        for server, org, count in ((ours, "acme", 6), (theirs, "globex", 5)):
            mails = [mail for mail in server.wait_for(count) if "Assigned" not in mail.parsed["Subject"]]
            assert [mail.sender for mail in mails] == [f"issues@{org}.example"] * count
