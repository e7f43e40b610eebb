"""Each example app passes its own tests, and works with a real server and a real worker."""

import email
import email.policy
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.databases import free_port
from tests.support.slack_server import SlackServer
from tests.support.smtp_server import SmtpServer
from tests.support.web import browser_page
from tests.support.workers import ROOT, WorkCommand, environment, wait_until

pytestmark = [pytest.mark.processes, pytest.mark.timeout(300)]  # each starts some ten programs
DJANGO_SETUP = """
from django.contrib.auth.models import User
from django.core.management import call_command

call_command("migrate")
for name in ("ada", "bob"):
    User.objects.create_superuser(name, f"{name}@example.com", "sesame")
"""


class Command(WorkCommand):
    program = ()


@pytest.fixture
def folder(request, tmp_path):
    leftovers = shutil.ignore_patterns("*.db*", ".notify", "instance")
    return shutil.copytree(ROOT / "examples" / request.param, tmp_path / request.param, ignore=leftovers)


def run(folder, *words):
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment(), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(folder, server, worker, **settings):
    """Yields the site, with a browser that is a phone in dark mode."""
    port = free_port()
    url, variables, commands = f"http://127.0.0.1:{port}", {"SERVER_NAME": f"127.0.0.1:{port}"}, {}

    def is_up():
        assert commands[server].process.poll() is None, commands[server].output
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    def start(words):
        commands[words] = Command(words.format(port=port).split(), folder, settings, variables)
        wait_until(is_up, "the server")

    def stop(words):
        commands[words].terminate().wait()
        print(commands[words].output)

    with ExitStack() as stack:
        for words in (server, worker):
            stack.callback(stop, words)
            start(words)
        phone = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "color_scheme": "dark"}
        page = stack.enter_context(browser_page(**phone))
        expect.set_options(timeout=40_000)
        yield SimpleNamespace(url=url, page=page, folder=folder, restart=lambda: (stop(server), start(server)))


def submit(page, button, **fields):
    for name, value in fields.items():
        page.locator(f"[name={name}]").fill(value)
    with page.expect_navigation():  # or the next step could cut the request short, or fill in the old page
        page.get_by_role("button", name=button).click()


def check_look(site, name):
    """The page is dark and fits the phone. SCREENSHOTS names a folder for screenshots."""
    look = "[innerWidth, document.documentElement.scrollWidth, getComputedStyle(document.documentElement).colorScheme]"
    assert site.page.evaluate(look) == [390, 390, "light dark"]
    if shots := os.environ.get("SCREENSHOTS"):
        site.page.screenshot(path=f"{shots}/{site.folder.name}-{name}.png", full_page=name != "bell")


def ring_and_read(site, title, unread=1):
    """What was not rolled back is in the bell, and links to its place on the site."""
    page = site.page
    page.goto(site.url)
    expect(page.locator("notify-inbox")).to_have_attribute("unread", str(unread))
    page.get_by_role("button", name="Notifications").click()
    link = page.locator("notify-inbox").get_by_role("link", name=title)
    expect(link).to_be_in_viewport(ratio=1)
    expect(page.locator(f"#{link.get_attribute('href').partition('#')[2]}")).to_have_count(1)
    check_look(site, "bell")
    page.get_by_role("button", name=re.compile("Mark all")).click()
    expect(page.locator("notify-inbox")).to_have_attribute("unread", "0")


def operate(site, mail):
    page, url = site.page, site.url
    page.goto(f"{url}/ops/sandbox")
    page.locator("td.lead a").first.click(timeout=40_000)
    expect(page.frame_locator(".desktop iframe").get_by_text(mail)).to_be_attached()
    page.goto(f"{url}/ops/")
    page.get_by_role("button", name="Pause default").click()
    expect(page.get_by_role("button", name="Resume default")).to_be_visible()
    assert httpx.get(f"{url}/ops/", trust_env=False).status_code in (302, 403)


def restart_unsubscribe_and_change_user(site, mail, box, sign_in):
    """Ada is signed in, and has had `mail`. Her session and her link outlive the server, and Bob gets neither."""
    page = site.page
    page.goto("about:blank")
    site.restart()
    page.goto(mail["List-Unsubscribe"].strip("<> "))
    expect(page.get_by_text(f"This link was sent to {mail['To'].addresses[0].addr_spec}.")).to_be_visible()
    check_look(site, "unsubscribe")
    submit(page, "Unsubscribe")
    expect(page.get_by_role("heading")).to_have_text("You are unsubscribed")
    check_look(site, "unsubscribed")
    page.get_by_role("link", name="Notification preferences").click()
    expect(page.get_by_label(box)).not_to_be_checked()
    page.wait_for_load_state()
    check_look(site, "preferences")
    for name in ("bob", "ada"):
        page.goto(site.url)
        submit(page, "Sign out")
        sign_in(name)
        page.get_by_role("button", name="Notifications").click()
        bell = page.locator("notify-inbox")
        expect(bell.get_by_text("Nothing here yet.") if name == "bob" else bell.locator("li").first).to_be_visible()
        page.goto(f"{site.url}/notify/preferences")
        expect(page.get_by_label(box)).to_be_checked(checked=name == "bob")


def joining(site):
    return lambda name: submit(site.page, "Join", email=f"{name}@example.com")


def a_mail(folder):
    path = wait_until(lambda: next(folder.glob(".notify/sandbox/**/*.eml"), None), "a mail")
    return email.message_from_bytes(path.read_bytes(), policy=email.policy.default)


def mails(folder):
    return len(list(folder.glob(".notify/sandbox/**/*.eml")))


@pytest.mark.parametrize("folder", ["fastapi_shop"], indirect=True)
def test_fastapi(folder):
    run(folder, "-m", "pytest")
    with running(
        folder, "uvicorn shop:site --port {port} --timeout-graceful-shutdown 1", "notify work --app shop"
    ) as site:
        url, page = site.url, site.page
        page.goto(url)
        submit(page, "Join", email="ada@example.com")
        assert page.request.post(f"{url}/orders", form={"tea": "Silver Needle"}).status == 409
        submit(page, "Order", tea="Assam")
        ring_and_read(site, "Order 1 is placed")
        operate(site, "Your Assam is on its way.")
        restart_unsubscribe_and_change_user(site, a_mail(folder), "Order updates: Email", joining(site))
    assert mails(folder) == 1


@pytest.mark.parametrize("folder", ["flask_forum"], indirect=True)
def test_flask_on_a_forking_server(folder):
    run(folder, "-m", "pytest")
    server = "gunicorn --preload --workers 2 --bind 127.0.0.1:{port} forum:create_app()"
    with running(folder, server, "flask --app forum notify work") as site:
        url, page = site.url, site.page
        page.goto(url)
        submit(page, "Join", email="ada@example.com")
        with httpx.Client(base_url=url, trust_env=False) as grace:
            grace.post("/join", data={"email": "grace@example.com"})
            assert [grace.post("/posts", data={"text": text}).status_code for text in ("casino", "Tea?")] == [422, 302]
        ring_and_read(site, "A new post")
        operate(site, "grace@example.com wrote post 1")
        restart_unsubscribe_and_change_user(site, a_mail(folder), "New posts: Email", joining(site))
    assert mails(folder) == 1


@pytest.mark.parametrize("folder", ["django_library"], indirect=True)
@pytest.mark.parametrize(
    "server",
    ["manage runserver --noreload {port}", "uvicorn --factory django.core.asgi:get_asgi_application --port {port}"],
    ids=["wsgi", "asgi"],
)
def test_django(folder, server, monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "config.settings")
    with (folder / "config/settings.py").open("a") as settings:  # the default hasher is slow on purpose
        settings.write('PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]\n')
    is_first = "runserver" in server  # what does not depend on the server is checked once
    if is_first:
        run(folder, "manage.py", "test")
    run(folder, "manage.py", "shell", "--command", DJANGO_SETUP)
    with running(folder, server, "manage notify work") as site:
        url, page = site.url, site.page
        page.goto(url)
        submit(page, "Sign in", username="ada", password="sesame")
        for title in ("Emma", "Dune", "Ulysses", "Refused"):
            submit(page, "Borrow", title=title)
        wait_until(lambda: page.request.get(f"{url}/notify/stream").text().count('"unread":3') and mails(folder) == 3)
        ring_and_read(site, "Dune", unread=3)
        operate(site, "Ulysses is yours for a month.")
        if is_first:
            restart_unsubscribe_and_change_user(
                site,
                a_mail(folder),
                "Loans: Email",
                lambda name: submit(page, "Sign in", username=name, password="sesame"),
            )
        assert "link" in httpx.get(f"{url}/notify/unsubscribe/x", trust_env=False).text
    assert mails(folder) == 3


@pytest.mark.databases("postgres")
@pytest.mark.parametrize("folder", ["tenant_tracker"], indirect=True)
def test_two_tenants(folder, database_url, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", database_url)
    run(folder, "-m", "pytest")
    with SmtpServer() as ours, SmtpServer() as theirs, SlackServer() as slack:
        slack.tokens = {"xoxb-acme", "xoxb-globex"}
        monkeypatch.setenv("ACME_SLACK_TOKEN", "xoxb-acme")
        monkeypatch.setenv("GLOBEX_SLACK_TOKEN", "xoxb-globex")
        monkeypatch.setenv("MAIL_URL", ours.url)
        monkeypatch.setenv("GLOBEX_MAIL_URL", theirs.url)
        run(folder, "tour.py", "setup")
        server = "uvicorn web:site --port {port} --timeout-graceful-shutdown 1"
        settings = {"webhook_allow": "127.0.0.1/32", "slack_api_url": slack.api_url}
        with running(folder, server, "notify work --app tracker", **settings) as site:
            assert "has 0 rows in the log" in run(folder, "tour.py")
            # A comment, three builds, two newsletters and a page; at Acme also an offer.
            for smtp, org, count in ((ours, "acme", 8), (theirs, "globex", 7)):
                mails = [mail for mail in smtp.wait_for(count) if "Assigned" not in mail.parsed["Subject"]]
                assert [mail.sender for mail in mails] == [f"issues@{org}.example"] * count
            assert [post["token"] for post in slack.messages] == ["xoxb-acme", "xoxb-globex"]

            theirs.stop()
            rows = [line.split()[:4] for line in run(folder, "tour.py").splitlines()]
            assert ["globex", "Paged", "mail", "retrying"] in rows
            assert rows.count(["acme", "Paged", "mail", "sent"]) == 2

            def join(name):
                site.page.get_by_label("Organization").select_option("globex" if name == "bob" else "acme")
                joining(site)(name)

            site.page.goto(site.url)
            join("ada")
            with httpx.Client(base_url=site.url, trust_env=False) as grace:
                grace.post("/join", data={"org": "acme", "email": "grace@example.com"})
                assert grace.post("/issues/1/comments", data={"text": "It is back."}).status_code == 303
            ring_and_read(site, "The login is down")
            [mail] = wait_until(lambda: [each for each in ours.messages if each.recipients == ["ada@example.com"]])
            restart_unsubscribe_and_change_user(site, mail.parsed, "Comments: Email", join)
