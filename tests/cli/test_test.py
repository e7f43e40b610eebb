"""`notify test`."""

import pytest

from notify import Fail, Provider
from tests.support.smtp_server import SmtpServer

ADA = "ada@example.com"


class Texts(Provider):
    def send(self, sms, delivery):
        if sms.to.endswith("99"):
            raise Fail("The key Hunter2-key may not send there.")
        return f"SM{sms.to}"

    def secrets(self):
        return ["Hunter2-key"]


@pytest.fixture
def servers():
    with SmtpServer() as first, SmtpServer() as second:
        yield first, second


@pytest.fixture
def live(make_app, servers):
    first, second = servers
    settings = {"mail_url": [first.url, second.url], "mailers": {"bulk": second.url}, "mail_from": "shop@example.com"}
    return lambda **more: make_app(**{"sandbox": False, "sms_url": Texts(), **settings, **more})


def counts(servers):
    return [len(server.messages) for server in servers]


def test_it_sends_one_mail_and_prints_the_reply(notify, live, servers):
    live(app_name="Shop")
    servers[0].reply("body", "250 2.0.0 Ok: queued as 4Xy12Z")
    ran = notify("test", "mail", ADA)
    assert (ran.code, ran.rows[:3]) == (0, [["State", "sent"], ["To", ADA], ["Provider", "smtp"]])
    assert ("4Xy12Z" in ran.out, counts(servers)) == (True, [1, 0])
    assert servers[0].messages[0].parsed["Subject"] == "Test message from Shop"


def test_it_fails_over_and_says_so(notify, live, servers):
    live()
    servers[0].stop()
    ran = notify("test", "mail", ADA)
    assert (ran.code, f"No connection to 127.0.0.1:{servers[0].port}" in ran.out, counts(servers)) == (0, True, [0, 1])
    assert (notify("test", "mail", ADA, "--provider", 1).code, counts(servers)) == (1, [0, 1])


@pytest.mark.parametrize("options", [["--mailer", "bulk"], ["--provider", 2], ["--mailer", "bulk", "--provider", 1]])
def test_a_mailer_or_a_provider_is_chosen(notify, live, servers, options):
    live()
    assert (notify("test", "mail", ADA, *options).code, counts(servers)) == (0, [0, 1])


def test_an_sms(notify, live):
    live()
    assert notify("test", "sms", "+1 415 555 0100", "--json").json["provider_id"] == "SM+14155550100"
    ran = notify("test", "sms", "+14155550199")
    assert (ran.code, "The key *** may not send there." in ran.out, "Hunter2" in ran.out + ran.err) == (1, True, False)


@pytest.mark.parametrize(
    ("settings", "arguments", "words"),
    [
        ({"sandbox": True}, ["mail", ADA], "The sandbox is on"),
        ({"allow_only": "*@staff.example"}, ["mail", ADA], "allow_only does not match"),
        ({"mail_url": None}, ["mail", ADA], "Set mail_url"),
        ({}, ["mail", "ada"], "not a valid mail address"),
        ({}, ["mail", " "], "blank"),
        ({}, ["mail", ADA, "--mailer", "blk"], "Did you mean 'bulk'"),
        ({}, ["mail", ADA, "--provider", 3], "that list has 2"),
        ({}, ["sms", "+14155550100", "--mailer", "bulk"], "for mail alone"),
    ],
)
def test_it_exits_with_1_when_nothing_has_left(notify, live, servers, settings, arguments, words):
    live(**settings)
    ran = notify("test", *arguments)
    assert (ran.code, words in ran.out + ran.err, counts(servers)) == (1, True, [0, 0])


def test_a_redirect_is_shown(notify, live, servers):
    live(redirect_mail_to="qa@example.com")
    assert ["To", "qa@example.com"] in notify("test", "mail", ADA).rows
    assert servers[0].messages[0].recipients == ["qa@example.com"]
