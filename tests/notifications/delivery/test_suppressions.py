import asyncio
import re
from contextlib import nullcontext

import pytest
from sqlalchemy import event

from notify import MailMessage, Notification, Recipient, SmsMessage, UsageError, Via, send_to_many
from tests.cli.conftest import notify  # noqa: F401
from tests.support.forum import News, states
from tests.support.shop import Customer, Note
from tests.support.smtp_server import SmtpServer
from tests.support.vonage_server import VonageServer


class WithCopy(Note):
    def to_mail(self, user):
        return MailMessage().line("a").cc("gone@example.com")


@pytest.fixture
def smtp():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def app(make_app, smtp):
    return make_app(sandbox=False, mail_url=smtp.url, mail_from="shop@example.com")


@pytest.mark.databases
def test_a_mailbox_that_does_not_exist_is_suppressed_until_a_retry_gets_through(app, user, smtp):
    smtp.reply("RCPT", "550 5.1.1 <ada@example.com>: User unknown")
    user.notify(Note("first", "mail"))
    app.drain()
    [found] = app.suppressions.list()
    assert (found.address, found.channel, "5.1.1" in found.reason) == ("ada@example.com", "mail", True)
    later = [
        Recipient(mail="ADA@example.com").notify(Note("b", Via("mail", snapshot=snapshot)))
        for snapshot in (False, True)
    ]
    app.drain()
    assert [states(app, notification_id=sent.id)["mail"] for sent in later] == [("skipped", "suppressed")] * 2
    app.failed.retry_all()
    app.drain()
    assert (len(smtp.messages), app.suppressions.list()) == (1, [])


@pytest.mark.parametrize(
    ("stage", "reply"),
    [
        ("RCPT", "550 5.7.1 Blocked by policy"),
        ("RCPT", "550 No such user"),
        ("RCPT", "450 4.1.1 Try later"),
        ("RCPT", "552 5.2.2 Mailbox full"),
        ("RCPT", "550 5.1.1 <shop@example.com>: Sender address rejected: User unknown"),
        ("MAIL", "550 5.1.1 Unknown sender"),
        ("RCPT", "535 5.7.8 Bad login"),
    ],
)
def test_no_other_refusal_suppresses(app, user, smtp, stage, reply):
    smtp.reply(stage, reply, times=None)
    user.notify(Note("a", "mail"))
    app.drain()
    assert (app.suppressions.list(), smtp.messages) == ([], [])


def test_a_suppressed_copy_is_left_out(app, user, smtp):
    app.suppressions.add("Gone@example.com")
    user.notify(WithCopy("a", "mail"))
    app.drain()
    assert smtp.messages[0].recipients == ["ada@example.com"]
    assert "gone@example.com is suppressed" in states(app)["mail"][1]


def test_a_claim_is_looked_up_at_once(app, smtp):
    statements = []
    event.listen(app.store.engine, "before_cursor_execute", lambda _c, _k, text, *_: statements.append(text))
    send_to_many([Customer(n, email=f"c{n}@example.com") for n in range(16)], Note("a", "mail"), category="news")
    app.drain()
    reads = [sum(f"FROM notify_{name}" in text for text in statements) for name in ("suppressions", "preferences")]
    assert reads == [1, 2]  # the recipients' own preferences, and once they are loaded those of their addresses


@pytest.mark.databases
@pytest.mark.parametrize(("others", "reads"), [(0, 1), (47, 1), (48, 17)])
def test_a_short_list_is_read_whole_for_routes_that_only_code_knows(app, smtp, monkeypatch, others, reads):
    names = ["~ada", "zoë", "c3", *(f"c{n}x" for n in range(13))]
    monkeypatch.setattr(Customer, "route_for_mail", lambda self, _: f"{names[self.id]}@example.com", raising=False)
    for name in [*names[:3], *(f"other{n}" for n in range(others))]:
        app.suppressions.add(f"{name}@example.com")
    app.suppressions.add("+1 415 555 0100")
    send_to_many([Customer(n, email=None) for n in range(16)], Note("a", "mail"))
    statements = []
    event.listen(app.store.engine, "before_cursor_execute", lambda _c, _k, text, *_: statements.append(text))
    app.drain()
    assert sorted(mail.recipients[0] for mail in smtp.messages) == sorted(f"{name}@example.com" for name in names[3:])
    assert sum("FROM notify_suppressions" in text for text in statements) == reads


@pytest.mark.parametrize(("status", "suppressed"), [(7, True), (33, True), (4, False), (6, False)])
def test_a_barred_number(make_app, user, monkeypatch, status, suppressed):
    with VonageServer() as vonage:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", vonage.ca_path)
        app = make_app(
            sandbox=False, vonage_key=vonage.key, vonage_secret=vonage.secret, vonage_host=vonage.host, sms_from="Shop"
        )
        vonage.refuse(status)
        user.notify(Note("a", "sms"))
        app.drain()
    assert app.suppressions.has("+1 415 555 0100") == suppressed


def test_the_commands(app, notify):  # noqa: F811
    assert notify("suppressions", "add", "Ada@example.com", "+1 (415) 555-0100", "--reason", "asked").code == 0
    listed = notify("suppressions", "list", "--json").json
    assert [(row["address"], row["reason"]) for row in listed] == [
        ("+14155550100", "asked"),
        ("ada@example.com", "asked"),
    ]
    assert "ada@" not in notify("suppressions", "list", "--channel", "sms").out
    assert notify("suppressions", "remove", "ada@example.com").code == 0
    assert "Not suppressed" in notify("suppressions", "remove", "ada@example.com").error
    with pytest.raises(UsageError):
        app.suppressions.add("not an address")


class FromCodes(Note):
    def to_sms(self, user):
        return SmsMessage(self.text).from_("Codes")


@pytest.mark.parametrize("how", ["worker", "notify_now", "fake"])
@pytest.mark.parametrize(
    ("scope", "blocked"),
    [
        ({}, [True, True, True]),
        ({"scope": "categories"}, [False, True, False]),
        ({"sender": "My Shop"}, [True, True, False]),
        ({"sender": "+1 415 555 0199"}, [False, False, False]),
    ],
)
def test_a_scope_blocks_the_same_on_every_path(make_app, how, scope, blocked):
    app, ada, found = make_app(sms_from="My Shop"), Recipient(sms="+14155550100"), []
    with Notification.fake() if how == "fake" else nullcontext() as fake:
        app.suppressions.add("+1 (415) 555-0100", **scope)
        for kind in (Note, News, FromCodes):
            (ada.notify_now if how == "notify_now" else ada.notify)(kind("a", "sms"))
            if fake:
                found.append(not [sent for sent in fake.sent(kind) if type(sent.notification) is kind])
            else:
                app.drain()
                found.append(app.deliveries()[0].reason == "suppressed")
    assert found == blocked


@pytest.mark.databases
def test_the_scopes_of_an_address_are_listed_and_removed_apart(app):
    async def use(suppressions, number="+14155550100"):
        for scope in ({}, {"scope": "categories"}, {"sender": "Shop"}, {"sender": "+14155550199"}):
            await suppressions.aadd(number, **scope)
        await suppressions.aadd("+14155550101")
        assert [each.sender for each in await suppressions.alist(scope="sender", limit=1)] == ["14155550199"]
        assert await suppressions.aremove(number, scope="all") and await suppressions.aremove(number, sender="Shop")
        asked = ({}, {"scope": "all"}, {"scope": "categories"}, {"sender": "Shop"}, {"sender": "14155550199"})
        assert [await suppressions.ahas(number, **scope) for scope in asked] == [True, False, True, False, True]
        assert await suppressions.aremove(number)
        assert [(each.address, each.scope) for each in await suppressions.alist()] == [("+14155550101", "all")]

    asyncio.run(use(app.suppressions))
    for wrong in ({"scope": "category"}, {"scope": "sender"}, {"scope": "all", "sender": "Shop"}, {"sender": " "}):
        with pytest.raises(UsageError):
            app.suppressions.add("+14155550100", **wrong)
    with pytest.raises(UsageError, match="no senders"):
        app.suppressions.add("ada@example.com", sender="Shop")


def test_the_commands_take_a_scope(app, notify):  # noqa: F811
    for option in (("--scope", "categories"), ("--sender", "Shop")):
        assert notify("suppressions", "add", "+14155550100", *option).code == 0
    assert "from Shop" in notify("suppressions", "list").out
    assert notify("suppressions", "remove", "+14155550100", "--sender", "Shop").code == 0
    assert [row["scope"] for row in notify("suppressions", "list", "--json").json] == ["categories"]
    assert "Did you mean 'categories'" in notify("suppressions", "list", "--scope", "category").error


def test_the_log_names_the_provider(app, user, notify):  # noqa: F811
    user.notify_now(Note("a", "mail"))
    [row] = notify("log", "--json").json
    assert (row["provider"], "through smtp" in notify("log").out) == ("smtp", True)
    assert re.search(r"Provider:? +smtp", notify("log", row["id"]).out)
