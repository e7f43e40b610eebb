"""No key of any provider reaches an error, a log, the doctor, a page or a repr, though its service quotes it."""

import logging
import re
import traceback

import pytest

from notify import ConfigurationError, DeliveryError, Fail, Job, Recipient
from notify.monitoring.doctor import examine
from tests.support.http_stand_in import HttpStandIn, Reply
from tests.support.shop import Note
from tests.support.smtp_server import SmtpServer
from tests.web.dashboard_app.test_pages import crawl

KEY, OTHER = "Hunter2-First", "Hunter2-Second"
HTTP = f"endpoint={{http}}&webhook_secret={OTHER}"
URLS = {
    "mail": [
        f"smtp://shop:{KEY}@{{smtp}}?helo=shop",
        f"smtp://shop@{{smtp}}?oauth=google&client_id=a&client_secret={KEY}&refresh_token={OTHER}&endpoint={{http}}",
        f"postmark://{KEY}?{HTTP}",
        f"resend://{KEY}?endpoint={{http}}&webhook_secret=whsec_Hunter2Hunter2Hunter2Hunter2Hunt",
        f"sendgrid://{KEY}?endpoint={{http}}",
        f"mailgun://{KEY}@mg.example.com?{HTTP}",
        f"ses://AKIAEXAMPLE:{KEY}@eu-central-1?{HTTP}",
    ],
    "sms": [f"twilio://AC0123:{KEY}?{HTTP}"],
}
CASES = [pytest.param(channel, url, id=url.partition(":")[0]) for channel in URLS for url in URLS[channel]]


def keys_in(url):
    return re.findall(r"(?:whsec_)?Hunter2[\w-]*", url)


class Echo(HttpStandIn):
    def answer(self, request):
        said = f"Bad key {self.quote} {request.headers.get('Authorization', '').rpartition(' ')[2]}"
        names = ("message", "Message", "error_description")
        return Reply(401, {**dict.fromkeys(names, said), "errors": [{"message": said}]})


class Careless(Job):
    quote = ""

    def handle(self):
        raise Fail(f"My own client was refused: {self.quote}")


def test_every_scheme_is_listed_here(make_app):
    for channel, urls in URLS.items():
        with pytest.raises(ConfigurationError) as raised:
            make_app(**{f"{channel}_url": "none://"})
        listed = {url.partition(":")[0] for url in urls} | {"smtps", "vonage", "django"}  # the last two hold no key
        assert set(re.findall(r"(\w+)://", str(raised.value))) <= listed


@pytest.mark.parametrize(("channel", "url"), CASES)
def test_a_mistyped_url_is_refused_without_its_keys(make_app, channel, url):
    url = url.format(http="http://127.0.0.1:1", smtp="127.0.0.1:1")
    for wrong in (f"x{url}", url.replace("://", ":/", 1), f"{url}&{KEY}", f"{url}&{KEY}=1", f"{url}&endpoint={KEY}"):
        with pytest.raises(ConfigurationError) as raised:
            make_app(database="sqlite:///unused.db", **{f"{channel}_url": wrong})
        assert "hunter2" not in "".join(traceback.format_exception(raised.value)).lower()


@pytest.mark.parametrize(("channel", "url"), CASES)
def test_keys_that_a_service_quotes_are_shown_nowhere(make_app, operator, caplog, monkeypatch, channel, url):
    caplog.set_level(logging.DEBUG, "notify")
    with Echo() as http, SmtpServer() as smtp:
        http.quote = " ".join(keys_in(url))
        monkeypatch.setattr(Careless, "quote", http.quote)
        smtp.reply("AUTH", f"535 5.7.8 Bad key {http.quote}", times=None)
        given = {f"{channel}_url": url.format(http=f"http://127.0.0.1:{http.port}", smtp=f"127.0.0.1:{smtp.port}")}
        app = make_app(sandbox=False, mail_from="shop@example.com", sms_from="+14155550199", **given)
        ada = Recipient(mail="ada@example.com", sms="+14155550100")
        ada.notify(Note("Hello", channel), tries=1)
        Careless().dispatch()
        app.drain()
        with pytest.raises(DeliveryError) as raised:
            ada.notify_now(Note("Hello", channel))
        findings = [finding for finding in examine(app) if finding.check == channel]
    assert ([finding.level for finding in findings], app.failed.count()) == (["fail"], 2)
    providers = [state.provider for state in app.channels[channel]._providers]
    shown = [
        *(findings, caplog.text, crawl(operator), app, app.settings, providers),
        *traceback.format_exception(raised.value),
        *((row, row.errors) for row in app.deliveries()),
        *((failed, failed.traceback) for failed in app.failed.list()),
    ]
    logins = [request.headers.get("Authorization", "") for request in http.requests]
    secrets = ["Hunter2", *(login[6:] for login in logins if login.startswith("Basic "))]
    assert [(secret, text) for secret in secrets for text in map(str, shown) if secret in text] == []
