"""Django's mail through the queue, and notifications through Django's backends. test_django_mail.py runs these."""

# ruff: noqa: E402

import asyncio
import logging
import random
import re
import sqlite3
import tempfile
import threading
from base64 import b64decode
from contextlib import ExitStack, closing
from email import message_from_bytes, policy
from email.message import MIMEPart
from email.mime.image import MIMEImage
from pathlib import Path

import django
import pytest
from django.conf import settings

OURS, SMTP = "notify.integrations.django.EmailBackend", "django.core.mail.backends.smtp.EmailBackend"
POSTMARK, CONSOLE = "anymail.backends.postmark.EmailBackend", "django.core.mail.backends.console.EmailBackend"
HAS_MAILERS = django.VERSION >= (6, 1)
FOLDER = tempfile.TemporaryDirectory()
DATABASE = Path(FOLDER.name, "site.db")
APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions", "django.contrib.messages"]
settings.configure(
    INSTALLED_APPS=[*APPS, "allauth", "allauth.account", "notify.integrations.django"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "allauth.account.middleware.AccountMiddleware",
    ],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": DATABASE}},
    ROOT_URLCONF="allauth.urls",
    ALLOWED_HOSTS=["testserver"],
    SECRET_KEY="a key for these tests alone",
    DEFAULT_FROM_EMAIL="Shop <shop@example.com>",
)
django.setup()

from anymail.message import AnymailMessage
from django.contrib.auth.models import User
from django.core import checks, mail
from django.core.mail import EmailMessage, EmailMultiAlternatives, send_mail
from django.core.mail.backends.base import BaseEmailBackend
from django.core.management import call_command
from django.db import IntegrityError, transaction
from django.test import Client, override_settings
from django.utils.log import AdminEmailHandler
from django.utils.translation import gettext_lazy

from notify import MailMessage, Notification, NotificationSending, Recipient, Tenancy, Tenant, listen
from notify.channels.mail.attachments import Attachment
from notify.context import current_app
from notify.errors import ConfigurationError, RenderError
from notify.events import bus
from notify.integrations.django import EmailBackend, config
from notify.integrations.django.mail import DjangoMail
from notify.store import tables
from notify.wiring import _tenants_mail
from tests.support.mailgun_server import MailgunServer
from tests.support.postmark_server import PostmarkServer
from tests.support.resend_server import ResendServer
from tests.support.sendgrid_server import SendGridServer
from tests.support.ses_server import SesServer
from tests.support.smtp_server import SmtpServer

call_command("migrate", verbosity=0)
ADA, BOB, EVE = "ada@example.com", "bob@example.com", "eve@example.com"
LINK = "https://shop.example/reset/MQ/c3k9-0a1b2c3d4e5f/"
with_mailers = pytest.mark.skipif(not HAS_MAILERS, reason="MAILERS came with Django 6.1")


def backend(path=OURS, **options):
    """Return the settings that make this the default backend, in this Django's way."""
    if HAS_MAILERS:
        return {"MAILERS": {"default": {"BACKEND": path, "OPTIONS": options}}}
    names = {"username": "host_user", "password": "host_password"}
    return {"EMAIL_BACKEND": path, **{f"EMAIL_{names.get(name, name).upper()}": v for name, v in options.items()}}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def site(stack):
    def set_up(django_settings=None, **own):
        stack.enter_context(override_settings(**(django_settings or backend()), NOTIFY=own))
        return current_app()

    yield set_up
    with closing(sqlite3.connect(DATABASE)) as database, database:
        for table in (tables.jobs, tables.failed_jobs, tables.deliveries, tables.suppressions, tables.blobs):
            database.execute(f"DELETE FROM {table.name}")


@pytest.fixture
def smtp(stack):
    return stack.enter_context(SmtpServer())


@pytest.fixture
def app(site, smtp):
    return site(backend(host="127.0.0.1", port=smtp.port))


def as_read(raw):
    """Return all that a mail program learns of a mail, whatever its encodings and boundaries."""

    def tree(part):
        left_out = ("content-type", "content-transfer-encoding", "mime-version", "date")
        headers = sorted(
            (name.lower(), str(value).strip()) for name, value in part.items() if name.lower() not in left_out
        )
        params = {name: value for name, value in part.get_params([]) if name not in ("boundary", "charset")}
        if part.is_multipart():
            return headers, params, [*map(tree, part.get_payload())]
        content = part.get_content()
        return headers, params, content.replace("\r\n", "\n").rstrip("\n") if isinstance(content, str) else content

    return tree(message_from_bytes(raw, policy=policy.default))


def image():
    if django.VERSION < (6,):
        part = MIMEImage(b"\x89PNG\r\n", "png")
        part["Content-ID"] = "<logo+1@shop>"
    else:
        part = MIMEPart()
        part.set_content(b"\x89PNG\r\n", "image", "png", disposition="inline", cid="<logo+1@shop>")
    return part


def plain(body="Hello\n.\n..dots", to=(ADA,), headers=(), kind=EmailMultiAlternatives, subject="Hi", **fields):
    return kind(subject, body, to=to, headers={"Message-ID": "<own@shop.example>", **dict(headers)}, **fields)


def changed(message, **attributes):
    vars(message).update(attributes)
    return message


def full():
    return plain(
        subject="Grüße, " + "a long subject " * 9 + "ends",
        body="Danke, Zoë",
        to=['"Lovelace, Ada" <ada@example.com>', "=?utf-8?b?Wm/Dqw==?= <zoe@example.com>"],
        cc=["Böb <bob@example.com>"],
        bcc=[EVE],
        reply_to=["Help <help@example.com>"],
        headers={
            "X-Campaign": "Frühling",
            "List-Unsubscribe": f"<{LINK}>",
            "References": "<a@b.example> <c@d.example>",
        },
        alternatives=[("<p>Danke <img src='cid:logo+1@shop'></p>", "text/html")],
        attachments=[("Übersicht.pdf", bytes(range(256)), "application/pdf"), ("a.csv", "a,ö\n", "text/csv"), image()],
    )


def invitation():
    return plain(alternatives=[("<p>Hi</p>", "text/html"), ("BEGIN:VCALENDAR\r\nEND:VCALENDAR\r\n", "text/calendar")])


class Signed(EmailMessage):
    def message(self, **options):
        message = super().message(**options)
        message.set_type("multipart/signed")
        message.set_param("protocol", "application/pgp-signature")
        return message


class Archived(EmailMessage):
    def recipients(self):
        return [*self.cc, EVE]


class Readdressed(EmailMessage):
    def message(self, **options):
        message = super().message(**options)
        message.replace_header("From", "List <list@example.com>")
        message["Reply-To"] = BOB
        return message


MESSAGES = {
    "its own recipients": lambda: plain(kind=Archived, cc=[BOB]),
    "its own headers": lambda: plain(kind=Readdressed, to=["Zoë <zoe@example.com>"]),
    "long and encoded headers": lambda: plain(subject="word " * 1601, headers={"Sender": "Zoë <zoe@example.com>"}),
    "plain": plain,
    "full": full,
    "invitation": invitation,
    "lazy and empty": lambda: plain("", subject=gettext_lazy("Password reset")),
    "html alone": lambda: changed(plain("<p>" + "long " * 400 + "</p>"), content_subtype="html"),
    "latin-1": lambda: changed(plain("Grüße", subject="Grüße"), encoding="iso-8859-1"),
    "bcc alone": lambda: plain(to=[], bcc=[ADA, BOB]),
    "cc alone": lambda: plain(to=[], cc=[ADA]),
    "file alone": lambda: plain("", attachments=[("notes.txt", "a\nb\n", "text/plain")]),
    "forwarded": lambda: plain(attachments=[("old.eml", b"Subject: Old\n\n.Old text\n", "message/rfc822")]),
    "signed": lambda: plain(kind=Signed, attachments=[("signature.asc", b"abc", "application/pgp-signature")]),
    "a list's": lambda: plain(
        from_email="bounces@example.com",
        headers={"From": "List <list@example.com>", "To": "all@example.com", "Resent-From": BOB, "Reply-To": EVE},
    ),
}


@pytest.mark.parametrize("route", ["our client", "django://"])
def test_each_mail_arrives_as_djangos_own_backend_sends_it(site, smtp, route):
    server = {"host": "127.0.0.1", "port": smtp.port}
    through_django = {"mail_url": "django://" if HAS_MAILERS else f"django://{SMTP}"}
    with override_settings(**backend(SMTP, **server)):
        assert [make().send() for make in MESSAGES.values()] == [1] * len(MESSAGES)
    app = site(backend(**server), **(through_django if route == "django://" else {}))
    for (name, make), direct in zip(MESSAGES.items(), [*smtp.messages], strict=True):
        smtp.messages.clear()
        assert (make().send(), smtp.messages) == (1, [])
        app.drain()
        [queued] = smtp.messages
        assert (queued.sender, queued.recipients) == (direct.sender, direct.recipients), name
        assert as_read(queued.raw) == as_read(direct.raw), name
    assert {(row.notification, row.state) for row in app.deliveries()} == {("DjangoMail", "sent")}


def test_a_retry_keeps_the_date_and_the_message_id(app, smtp):
    smtp.hang_up("body")
    EmailMessage("Hi", "Hello", to=[ADA], headers={"Date": "Fri, 01 Jan 2021 10:00:00 +0100"}).send()
    app.drain()
    app.drain(advance=600)
    first, second = smtp.messages
    assert first.raw == second.raw
    assert first.parsed.get_all("Date") == ["Fri, 01 Jan 2021 10:00:00 +0100"]


def test_files_up_to_the_limit_arrive_and_more_is_refused(app, smtp):
    data = random.Random(1).randbytes(2_200_000)
    plain(attachments=[("big.bin", data, "application/octet-stream")]).send()
    app.drain()
    assert [part.get_content() for part in smtp.messages[0].parsed.iter_attachments()] == [data]
    with pytest.raises(RenderError, match="25 MiB"):
        plain(attachments=[("big.bin", bytes((25 << 20) + 1), "application/octet-stream")]).send()


def test_it_follows_the_transaction(app, smtp):
    with transaction.atomic():
        send_mail("Kept", "Hello", None, [ADA])
        with transaction.atomic():
            send_mail("Dropped", "Hello", None, [ADA])
            transaction.set_rollback(True)
    app.drain()
    assert [each.parsed["Subject"] for each in smtp.messages] == ["Kept"]


def test_allauth_mail_admins_and_async_code(app, smtp):
    async def view():
        send_mail("Async", "Hello", None, [EVE])

    User.objects.create_user("ada", ADA)
    assert Client().post("/password/reset/", {"email": ADA}).status_code == 302
    with override_settings(ADMINS=[BOB] if django.VERSION >= (6,) else [("Bob", BOB)]):
        mail.mail_admins("Disk", "It is full.")
    asyncio.run(view())
    assert smtp.messages == []
    app.drain()
    got = {each.recipients[0]: each for each in smtp.messages}
    assert "http://testserver/password/reset/key/" in got[ADA].parsed.get_content()
    assert (got[BOB].sender, got[BOB].parsed["Subject"]) == ("root@localhost", "[Django] Disk")
    assert got[EVE].parsed["Subject"] == "Async"


def test_a_blind_copy_is_in_no_header(app, smtp):
    names = ["Resent-Bcc"] if HAS_MAILERS else ["Resent-Bcc", "Bcc"]  # Django 6.1 refuses a Bcc header
    plain(bcc=[EVE], headers=dict.fromkeys(names, EVE)).send()
    app.drain()
    assert [(each.recipients, b"eve" in each.raw) for each in smtp.messages] == [([ADA, EVE], False)]


@pytest.fixture
def reports(stack):
    """Errors are mailed to the admins, notify's own too. The result waits for the threads that send them."""
    stack.enter_context(override_settings(ADMINS=[BOB] if django.VERSION >= (6,) else [("Bob", BOB)]))
    logging.root.addHandler(handler := AdminEmailHandler())
    handler.setLevel(logging.ERROR)
    stack.callback(logging.root.removeHandler, handler)
    return lambda: [each.join() for each in threading.enumerate() if each.name == "notify-admin-mail"]


def test_an_error_report_outlives_a_rollback(app, smtp, reports):
    with pytest.raises(IntegrityError), transaction.atomic():
        logging.error("Before")
        try:
            User.objects.create(username=None)
        finally:
            logging.exception("After")
    reports()
    app.drain()
    assert sorted(each.parsed["Subject"][16:] for each in smtp.messages) == ["After", "Before"]


def test_an_error_report_goes_once_while_the_database_is_down(site, smtp, reports, tmp_path):
    (file := tmp_path / "broken.db").write_text("This is no database. " * 100)
    site(backend(host="127.0.0.1", port=smtp.port), database=f"sqlite:///{file}")
    logging.error("Down")
    reports()
    assert [(each.recipients, each.parsed["Subject"]) for each in smtp.messages] == [([BOB], "[Django] ERROR: Down")]


def test_a_report_that_fails_is_not_reported(app, smtp, reports, caplog):
    smtp.reply("body", "554 Spam", times=3)
    logging.error("Broken")
    app.drain()
    assert "DjangoAdminMail (mail, " in caplog.text
    assert len(app.failed.list()) == 1


def test_forgetting_a_tenants_user_erases_these_mails_too(site, smtp):
    app = site(mail_url=smtp.url, tenancy=Tenancy(current=lambda: "acme"))
    smtp.reply("body", "554 Spam")
    for address in (ADA, ADA.title(), BOB):
        send_mail("Reset", LINK, None, [address])
        app.drain()
    Recipient(mail=ADA).notify(Hello(), tenant=None)
    app.drain()
    send_mail("Waiting", LINK, None, [ADA])
    app.forget(User.objects.create(username="leaver", email=ADA))
    app.drain()
    assert [(row.notification, row.route) for row in app.deliveries() if row.route] == [
        ("Hello", ADA),
        ("DjangoMail", BOB),
    ]
    assert (app.failed.list(), len(smtp.messages)) == ([], 3)


def test_queued_mail_waits_for_the_key_that_it_was_encrypted_under(site, app, smtp):
    send_mail("Reset", LINK, None, [ADA])
    old = settings.SECRET_KEY
    site({"SECRET_KEY": "another key for these tests"}).drain()
    assert smtp.messages == []
    site({"SECRET_KEY_FALLBACKS": [old]}).drain(advance=60)
    assert LINK in smtp.messages[0].parsed.get_content()


@pytest.mark.parametrize("size", [0, 300_000])
def test_a_link_is_never_readable_in_the_store(app, smtp, size):
    def everything():
        with closing(sqlite3.connect(DATABASE)) as database:
            return "\n".join(database.iterdump())

    smtp.reply("body", f"554 5.7.1 The link {LINK} is listed")
    plain(f"Go to {LINK}. " + "Thanks. " * 70, attachments=[("a.bin", bytes(size), "application/pdf")]).send()
    waiting = everything()
    app.drain()
    [job] = app.failed.list()
    assert "is listed" in job.error
    assert app.failed.payload(job.id) is None
    # The whole token: a megabyte of ciphertext spells four given letters in one run of forty.
    assert "c3k9-0a1b2c3d4e5f" not in waiting + everything()
    app.failed.retry(job.id)
    app.drain()
    assert LINK in smtp.messages[-1].parsed.get_body().get_content()


def test_only_a_dead_address_holds_it_back(app, smtp):
    Recipient(mail=ADA).notification_preferences.disable(channel="mail")
    smtp.reply("RCPT", "550 5.1.1 No such user", address=BOB)
    for address in (ADA, BOB, BOB):
        send_mail("Reset", "Hello", None, [address])
        app.drain()
    assert [(row.route, row.state) for row in app.deliveries()] == [(BOB, "skipped"), (BOB, "failed"), (ADA, "sent")]


def test_the_staging_guard_redirects_it(site, smtp):
    app = site(backend(host="127.0.0.1", port=smtp.port), redirect_mail_to="qa@example.com")
    full().send()
    app.drain()
    assert [(each.recipients, each.parsed["To"]) for each in smtp.messages] == [(["qa@example.com"], "qa@example.com")]


def test_a_tenants_own_server_never_sees_it(site, stack, smtp):
    theirs = stack.enter_context(SmtpServer())
    tenancy = Tenancy(current=lambda: "acme", profile=lambda _: Tenant(mail_url=theirs.url, mail_from=EVE))
    app = site(mail_url=smtp.url, tenancy=tenancy, webhook_allow=["127.0.0.1"])
    send_mail("Reset", LINK, None, [ADA])
    Recipient(mail=BOB).notify(Hello())
    app.drain()
    assert [[each.recipients for each in server.messages] for server in (smtp, theirs)] == [[[ADA]], [[BOB]]]


def test_a_file_that_a_listener_adds_arrives(app, smtp, stack):
    before = bus.all_listeners()
    stack.callback(bus.unregister, lambda listener: listener not in before)

    @listen
    def add_terms(event: NotificationSending):
        event.message.attachments.append(Attachment("terms.pdf", "application/pdf", b"%PDF"))

    invitation().send()
    app.drain()
    assert [part.get_content() for part in smtp.messages[0].parsed.iter_attachments()] == [b"%PDF"]


def test_the_fake_records_it(app):
    with Notification.fake() as fake:
        full().send()
    fake.assert_sent_to(BOB, DjangoMail, where=lambda sent: sent.mail.text.strip() == "Danke, Zoë")
    assert app.drain() == 0


def test_mistakes_are_raised_at_the_call(app, caplog):
    with pytest.raises(ValueError, match="not a valid mail address"):
        EmailBackend().send_messages([plain(), plain(to=["nobody"])])
    with pytest.raises(ValueError, match="500 recipients"):
        plain(bcc=[f"user{number}@example.com" for number in range(500)]).send()
    with pytest.raises(ValueError, match=r"newlines|linefeed"):
        send_mail(f"Hi\nBcc: {EVE}", "Hello", None, [ADA])
    with pytest.raises(ConfigurationError, match="cannot take username"):
        EmailBackend(username="other", password=None)
    assert EmailBackend(fail_silently=True).send_messages([plain(to=["nobody"]), plain(to=[])]) == 0
    assert "A mail was not queued" in caplog.text
    assert app.drain() == 0


@pytest.mark.parametrize("kind", [SesServer, MailgunServer])
def test_the_apis_that_take_mime_carry_everything(site, stack, smtp, kind):
    server = stack.enter_context(kind())
    for url in (smtp.url, server.url()):
        app = site(mail_url=url)
        for make in (full, invitation):
            make().send()
            app.drain()
    raws = [b64decode(m["Content"]["Raw"]["Data"]) if kind is SesServer else m["message"][0] for m in server.messages]
    assert [*map(as_read, raws)] == [as_read(each.raw) for each in smtp.messages]
    assert server.recipients_of(server.messages[0]) == [ADA, "zoe@example.com", BOB, EVE]


@pytest.mark.parametrize("kind", [PostmarkServer, ResendServer, SendGridServer])
def test_the_json_apis_carry_what_they_can_and_name_the_rest(site, stack, smtp, kind):
    server = stack.enter_context(kind())
    url = server.url() if kind is SendGridServer else server.url
    app = site(mail_url=url)
    changed(message := full(), extra_headers={**message.extra_headers, "Resent-From": BOB}).send()
    invitation().send()
    app.drain()
    [sent], (refused, accepted) = server.messages, app.deliveries()
    for text in ("<own@shop.example>", "Frühling", "Danke, Zoë", "<p>Danke", "logo+1@shop", "a.csv", EVE, "AAECAwQF"):
        assert text in str(sent)
    assert "no place for the header Resent-From" in accepted.reason
    assert (refused.state, "cannot carry an alternative besides" in refused.reason) == ("failed", True)
    app = site(mail_url=[url, smtp.url])
    app.failed.retry(refused.id)
    app.drain()
    assert (len(server.messages), len(smtp.messages)) == (1, 1)


class Hello(Notification):
    def via(self, user):
        return ["mail"]

    def to_mail(self, user):
        return MailMessage().line("Grüße").cc(BOB).tag("hello").attach_data(b"\0\1", "a.bin").embed(b"PNG", "logo.png")


@pytest.fixture
def postmark(stack):
    server = stack.enter_context(PostmarkServer())
    anymail = {"POSTMARK_SERVER_TOKEN": server.key, "POSTMARK_API_URL": server.endpoint}
    stack.enter_context(override_settings(ANYMAIL=anymail))
    return server


def test_a_notification_goes_through_anymail(site, postmark):
    app = site(backend(POSTMARK), mail_url="django://")
    postmark.inactive.add(BOB)
    Recipient(mail=ADA).notify(Hello())
    app.drain()
    [sent], [row] = postmark.messages, app.deliveries()
    assert (sent["To"], sent["Cc"], sent["Tag"], "Grüße" in sent["HtmlBody"]) == (ADA, BOB, "hello", True)
    files = {(file["Name"], b64decode(file["Content"]), file.get("ContentID")) for file in sent["Attachments"]}
    assert files == {("a.bin", b"\0\1", None), ("logo.png", b"PNG", "cid:logo.png")}
    assert (row.state, row.provider, row.provider_id) == ("sent", "django", "pm-1")
    assert f"{BOB} as rejected" in row.reason


def test_anymails_attributes_reach_its_backend_and_no_other(site, smtp, postmark):
    app = site(mail_url=smtp.url)
    AnymailMessage("Hi", "Hello", to=[ADA], metadata={"order": 7}, esp_extra={"MessageStream": "bulk"}).send()
    app.drain()
    [job] = app.failed.list()
    assert ("esp extra" in job.error, smtp.messages) == (True, [])
    app = site(mail_url=f"django://{POSTMARK}")
    app.failed.retry(job.id)
    app.drain()
    assert [(sent["Metadata"], sent["MessageStream"]) for sent in postmark.messages] == [({"order": 7}, "bulk")]


def test_the_staging_guard_stops_an_address_in_esp_extra(site, postmark):
    app = site(mail_url=f"django://{POSTMARK}", redirect_mail_to="qa@example.com")
    for extra in ({"Bcc": f"Eve <{EVE}>"}, {"MessageStream": "bulk"}):
        AnymailMessage("Hi", "Hello", to=[ADA], esp_extra=extra).send()
    app.drain()
    assert [(sent["To"], sent.get("Bcc")) for sent in postmark.messages] == [("qa@example.com", None)]


@pytest.mark.parametrize(
    ("status", "state", "asks_next"),
    [
        (401, "retrying", True),
        (503, "retrying", True),
        (413, "failed", True),
        (500, "unknown", False),
        (0, "unknown", False),
    ],
)
def test_anymails_errors_are_sorted(site, smtp, postmark, status, state, asks_next):
    postmark.reply(status, {"Message": f"No, {postmark.key}"}, times=2) if status else postmark.hang_up(times=2)
    app = site(mail_url=f"django://{POSTMARK}")
    Recipient(mail=ADA).notify(Hello(), backoff=900)
    app.drain()
    [row] = app.deliveries()
    assert ("unknown" if re.search("may have gone|does not say whether", row.reason) else row.state) == state
    assert postmark.key not in row.reason
    app = site(mail_url=[f"django://{POSTMARK}", smtp.url])
    Recipient(mail=ADA).notify(Hello(), backoff=900)
    app.drain()
    assert len(smtp.messages) == asks_next


def test_a_service_that_cannot_be_reached_leaves_it_to_the_next(site, stack, smtp, postmark):
    stopped = SmtpServer()  # it holds a port on which nothing listens
    stack.enter_context(
        override_settings(ANYMAIL={**settings.ANYMAIL, "POSTMARK_API_URL": f"http://127.0.0.1:{stopped.port}"})
    )
    app = site(mail_url=[f"django://{POSTMARK}", smtp.url])
    Recipient(mail=ADA).notify(Hello())
    app.drain()
    assert len(smtp.messages) == 1


@pytest.mark.parametrize(
    ("stage", "reply", "state"),
    [
        ("greeting", "421 Busy", "retrying"),
        ("MAIL", "451 Later", "retrying"),
        ("RCPT", "450 4.2.0 Greylisted", "retrying"),
        ("RCPT", "550 5.1.1 No such user", "failed"),
        ("body", "554 Spam", "failed"),
        ("body", None, "unknown"),
    ],
)
def test_the_errors_of_djangos_smtp_backend_are_sorted(site, smtp, stage, reply, state):
    smtp.reply(stage, reply, times=2) if reply else smtp.hang_up(stage)
    app = site(backend(SMTP, host="127.0.0.1", port=smtp.port), mail_url="django://")
    Recipient(mail=ADA).notify(Hello(), backoff=900)
    app.drain()
    [row] = app.deliveries()
    assert ("unknown" if "may have gone" in row.reason else row.state) == state


class Subclass(EmailBackend):
    pass


class Wrapper(BaseEmailBackend):
    def send_messages(self, messages):
        return EmailBackend().send_messages(messages)


def test_a_backend_that_points_back_is_refused(site):
    for path in (OURS, f"{__name__}.Subclass"):
        with override_settings(**backend(path), NOTIFY={"mail_url": "django://"}):
            assert "would queue each mail again" in checks.run_checks()[0].msg
            with pytest.raises(ConfigurationError, match="would queue each mail again"):
                current_app()
    app = site(mail_url=f"django://{__name__}.Wrapper")
    send_mail("Hi", "Hello", None, [ADA])
    assert app.drain() == 1
    assert "back to notify" in app.failed.list()[0].error


def test_a_tenant_cannot_name_a_backend(app):
    with pytest.raises(ConfigurationError, match="must start with smtp://"):
        _tenants_mail(app.settings, "acme", [f"django://{CONSOLE}"], None, None)


@pytest.mark.parametrize("path", [SMTP, OURS])
@pytest.mark.parametrize(
    ("options", "url"),
    [
        ({"port": 2525}, "smtp://127.0.0.1:2525?tls=off"),
        ({"port": 465, "use_ssl": True, "username": "a@b", "password": "p/"}, "smtps://a%40b:p%2F@127.0.0.1:465"),
        ({"port": 587, "use_tls": True, "username": "a"}, "smtp://127.0.0.1:587?tls=required"),
    ],
)
def test_the_server_is_read_from_djangos_settings(path, options, url):
    with override_settings(**backend(path, host="127.0.0.1", **options)):
        assert config.read_settings().mail_url == [url]


def test_the_console_is_implied_only_in_development():
    for path, url in ((CONSOLE, "django://default"), (OURS, f"django://{CONSOLE}")):
        with override_settings(**backend(path), DEBUG=True):
            assert config.read_settings().mail_url == [url]
    with override_settings(**backend(CONSOLE)):
        assert config.read_settings().mail_url == []
    with override_settings(**backend()):
        assert config.read_settings().mail_url == ([] if HAS_MAILERS else ["smtp://localhost:25?tls=off"])
        assert [each.id for each in checks.run_checks()] == ["notify.W001"] * HAS_MAILERS
    with override_settings(**backend(), ADMINS=[ADA], SERVER_EMAIL="django@web01"):
        assert [each.id for each in checks.run_checks()] == ["notify.E003"]
    with override_settings(**backend(), SECRET_KEY="short"):
        assert [each.id for each in checks.run_checks()] == ["notify.E002"]


@with_mailers
def test_each_mailer_sends_through_its_own_options(site, smtp, stack):
    postmark = stack.enter_context(PostmarkServer())
    anymail = {"backend": POSTMARK, "server_token": postmark.key, "api_url": postmark.endpoint}
    mailers = {
        "default": {"OPTIONS": {"host": "127.0.0.1", "port": smtp.port}},
        "queued": {"BACKEND": OURS},
        "news": {"BACKEND": OURS, "OPTIONS": anymail},
    }
    app = site({"MAILERS": mailers})
    send_mail("Queued", "Hello", None, [ADA], using="queued")
    send_mail("News", "Hello", None, [ADA], using="news")
    assert app.drain() == 2
    assert [each.parsed["Subject"] for each in smtp.messages] == ["Queued"]
    assert [each["Subject"] for each in postmark.messages] == ["News"]
    with override_settings(**backend(server_token="key")):
        assert "add its path" in checks.run_checks()[0].msg
