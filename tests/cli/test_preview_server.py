import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.support.web import browser_page

SHOP = """
from dataclasses import dataclass

from sqlalchemy import create_engine, text

from notify import MailMessage, Notification, PushMessage, Recipient, SmsMessage, configure, gettext

configure(app_name="Shop")
engine = create_engine("sqlite:///shop.db")
with engine.begin() as connection:
    connection.execute(text("create table tokens (id int)"))


class Base(Notification):
    def via(self, recipient):
        return ["mail", "sms", "push"]


@dataclass
class Shipped(Base):
    count: int

    def to_mail(self, recipient):
        with engine.begin() as connection:
            connection.execute(text("insert into tokens values (1)"))
        return MailMessage().template("shipped.md", count=self.count)

    def to_sms(self, recipient):
        return SmsMessage(gettext("Shipped"))

    def to_push(self, recipient):
        return PushMessage("On its way")


class Broken(Base):
    def to_mail(self, recipient):
        return 1 / 0

    to_push = to_mail

    def to_sms(self, recipient):
        Recipient(mail="ada@example.com").notify(Shipped(1))


def stored_tokens():
    with engine.connect() as connection:
        return Shipped(connection.scalar(text("select count(*) from tokens")))
"""
CATALOG = "translations/de/LC_MESSAGES/messages.po"


@pytest.fixture
def address(write_file, tmp_path, starts_processes):
    write_file("shop.py", SHOP)
    write_file("templates/shipped.md", "We sent {{ count }} parcels.")
    write_file("templates/shipped.pt-BR.md", "Enviamos {{ count }} pacotes.")
    write_file(CATALOG, 'msgid "Shipped"\nmsgstr "Versandt"')
    command = [
        Path(sys.executable).with_name("notify"),
        "preview",
        "--serve",
        "shop.py",
        "--port",
        "0",
        "--app",
        "shop",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.fullmatch(r"Previews: (http://127\.0\.0\.1:\S+)\n", process.stdout.readline())[1]
        finally:
            process.kill()


def test_a_browser_shows_each_channel_and_locale_and_follows_the_files(address, write_file, tmp_path):
    base = address.partition("/?")[0]
    assert httpx.get(base, trust_env=False, timeout=60).status_code == 403
    with browser_page() as page:

        def follow(name):
            page.get_by_role("link", name=name).click()

        def shows(text, where=page):
            where.get_by_text(text).first.wait_for()

        page.goto(address)
        assert page.locator(".lead").all_inner_texts() == ["stored_tokens", "Broken", "Shipped"]
        follow("Shipped")
        shows("It needs count.")
        for typed, expected in (("<b>", "'<b>' will not do for count"), ("3", "We sent 3 parcels.")):
            page.get_by_label("count").fill(typed)
            page.get_by_role("button", name="Show").click()
            shows(expected)
        frame = page.frame_locator(".desktop iframe")
        shows("We sent 3 parcels.", frame)
        assert page.get_by_label("Locale").get_by_role("link").all_inner_texts() == ["de", "en", "pt_BR"]

        write_file("templates/shipped.md", "{% if %}")
        shows("shipped.md")
        write_file("templates/shipped.md", "Here come {{ count }} parcels.")
        shows("Here come 3 parcels.", frame)
        follow("pt_BR")
        shows("Enviamos 3 pacotes.", frame)
        page.get_by_role("link", name="de", exact=True).click()
        shows("Here come 3 parcels.")
        follow("sms")
        shows("Versandt")
        write_file(CATALOG, 'msgid "Shipped"\nmsgstr "Unterwegs"')
        shows("Unterwegs")
        follow("push")
        shows("On its way", page.locator(".push"))

        page.goto(f"{base}/preview/shop:stored_tokens")
        shows("Here come 0 parcels.")
        page.goto(f"{base}/preview/shop:Broken")
        shows(re.compile(r"ZeroDivisionError.*shop\.py, line \d+"))
        follow("sms")
        shows("A preview sends nothing.")
        assert page.goto(f"{base}/preview/os:getcwd").status == 404
    assert not (tmp_path / ".notify").exists()


def test_the_command_says_what_it_lacks_or_cannot_use(notify):
    assert "--serve" in notify("preview").error
    assert "on the page" in notify("preview", "--serve", "--locale", "de").error


def test_what_a_preview_writes_through_django_is_rolled_back(write_file, tmp_path, notify_program):
    write_file(
        "shop.py",
        """
        from django.conf import settings
        from django.db import connection

        from notify import MailMessage, Notification

        settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}})
        connection.cursor().execute("create table tokens (id int)")

        class Reset(Notification):
            def via(self, recipient):
                return ["mail"]

            def to_mail(self, recipient):
                connection.cursor().execute("insert into tokens values (1)")
                return MailMessage().line("Here is your token.")
        """,
    )
    assert notify_program("preview", "shop:Reset", cwd=tmp_path).code == 0
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        assert database.execute("select count(*) from tokens").fetchall() == [(0,)]
