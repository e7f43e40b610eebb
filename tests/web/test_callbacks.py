"""`/receipts/<name>` serves every provider, under each framework."""

import subprocess
import sys

import pytest
from flask import Flask, abort, request

from notify import Provider, ProviderDown, Recipient, Report, StoreError
from notify.integrations.flask import Notify
from notify.integrations.flask.blueprints import portal
from tests.support.forum import states
from tests.support.shop import Note
from tests.support.twilio_server import TwilioServer
from tests.support.workers import environment

NUMBER, SHOP = "+14155550100", "+14155550199"
PORTAL = "https://shop.example/notify"


class Acme(Provider):
    def __init__(self, password):
        self.password = password

    def send(self, message, delivery):
        raise ProviderDown

    def secrets(self):
        return [self.password]

    def reports(self, callback):
        callback.check_password(self.password)
        if (events := callback.json()) == "outage":
            raise ProviderDown(f"No certificate for {self.password}.")
        return [Report("", "failed", f"Gone, {self.password}", True, each["address"]) for each in events]


@pytest.fixture
def twilio():
    with TwilioServer() as server:
        yield server


@pytest.fixture
def app(make_app, twilio):
    mailers = {"default": [Acme("first"), "smtp://127.0.0.1:9"], "bulk": Acme("second")}
    sms = {"sms_url": [f"{twilio.url}&messaging_service={twilio.service}", Acme("third")], "sms_from": SHOP}
    return make_app(sandbox=False, mailers=mailers, portal_url=PORTAL, **sms)


def post(client, password, body, name="acme"):
    return client.post(f"/receipts/{name}", json=body, auth=("any", password))


def test_each_provider_of_a_name_is_asked_and_reports_for_its_own_channel(app, client):
    for password, address in (("first", "a@example.com"), ("second", "b@example.com"), ("third", NUMBER)):
        assert post(client, password, [{"address": address}]).status_code == 200
    found = sorted((each.channel, each.address, each.reason) for each in app.suppressions.list())
    assert found == [
        (c, a, "Gone, ***") for c, a in (("mail", "a@example.com"), ("mail", "b@example.com"), ("sms", NUMBER))
    ]


def test_refusals(app, client, caplog):
    wrong = post(client, "fourth", [{"address": "a@example.com"}])
    assert (wrong.status_code, wrong.headers["www-authenticate"].split()[0]) == (401, "Basic")
    assert client.post("/receipts/acme", content="{", auth=("any", "second")).status_code == 400
    assert [post(client, "first", [], name).status_code for name in ("smtp", "postmark")] == [404, 404]
    assert post(client, "first", "outage").status_code == 503
    assert ("No certificate for ***" in caplog.text, app.suppressions.list()) == (True, [])


def test_the_size_limit_fits_a_large_array(app, client):
    event = {"address": "a@example.com", "more": "x" * 1000}
    assert [post(client, "first", [event] * count).status_code for count in (1000, 4100)] == [200, 413]


def test_a_store_that_is_down_makes_the_provider_try_again(app, client, monkeypatch):
    def refuse(work):
        raise StoreError("db.internal is down")

    with monkeypatch.context() as patch:
        patch.setattr(app.store, "write_alone", refuse)
        reply = post(client, "first", [{"address": "a@example.com"}])
    assert (reply.status_code, "db.internal" in reply.text) == (503, False)
    assert post(client, "first", [{"address": "a@example.com"}]).is_success
    assert app.suppressions.has("a@example.com")


def test_twilio_signs_the_public_url_and_a_stop_binds_its_whole_service(app, client, twilio):
    def call(**fields):
        reply = client.post("/receipts/twilio", **twilio.signed(f"{PORTAL}/receipts/twilio", fields))
        assert (reply.status_code, reply.text) == (200, "<Response/>")

    def send():
        sent = Recipient(sms=NUMBER).notify(Note("a", "sms"))
        app.drain()
        return states(app, notification_id=sent.id)["sms"][0]

    send()
    for status in ("delivered", "sent"):
        call(MessageSid="SM1", MessageStatus=status, To=NUMBER)
    assert states(app)["sms"][0] == "delivered"
    inbound = {"SmsStatus": "received", "From": NUMBER, "To": "+14155550177", "MessagingServiceSid": twilio.service}
    outcomes = []
    for sid, word in (("SM7", "STOP"), ("SM8", "hello"), ("SM9", "START"), ("SM7", "STOP")):
        call(MessageSid=sid, Body=word, **inbound)
        outcomes.append(send())
    assert (outcomes, app.suppressions.list()) == (["skipped", "skipped", "sent", "sent"], [])


STOP = {"MessageSid": "SM1", "SmsStatus": "received", "From": NUMBER, "To": SHOP, "Body": "STOP", "Empty": ""}


@pytest.mark.parametrize("portal_url", [None, PORTAL])
def test_under_flask(portal_url):
    site, twilio = Flask("club"), TwilioServer()
    site.config.update(NOTIFY={"portal_url": portal_url, "sms_url": twilio.url, "mail_url": Acme("first")})
    Notify(site)
    site.register_blueprint(portal(authenticate=lambda request: abort(401)), url_prefix="/notify")
    site.before_request(lambda: request.form.get("language"))
    client, path = site.test_client(), "/receipts/twilio?from=a/b:c"
    assert client.post(
        f"/notify{path}", **twilio.signed((portal_url or "http://localhost/notify") + path, STOP)
    ).text == ("<Response/>")
    events = [{"address": "a@example.com", "more": "x" * 900_000}]
    assert client.post("/notify/receipts/acme", json=events, auth=("any", "first")).status_code == 200
    assert client.post("/notify/receipts/acme", json=events).www_authenticate.type == "basic"
    assert client.post("/notify/receipts/acme", json=events * 5, auth=("any", "first")).status_code == 413
    assert {each.address for each in site.extensions["notify"].suppressions.list()} == {NUMBER, "a@example.com"}


DJANGO = f"""
from urllib.parse import urlencode
import django
from django.conf import settings
from tests.support.postmark_server import PostmarkServer
from tests.support.resend_server import ResendServer
from tests.support.twilio_server import TwilioServer

def reads_the_form(get_response):
    return lambda request: [request.POST.get("language"), get_response(request)][1]

twilio, postmark, resend = TwilioServer(), PostmarkServer(), ResendServer()
settings.configure(
    ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="k" * 30,
    DATABASES={{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db", "ATOMIC_REQUESTS": True}}}},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "notify.integrations.django"],
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    MIDDLEWARE=[
        "__main__.reads_the_form",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ],
    NOTIFY={{"portal_url": {PORTAL!r}, "sms_url": twilio.url, "mail_url": [postmark.url, resend.url]}},
)
django.setup()
from django.test import Client
from django.urls import path
from notify.context import current_app
from notify.integrations.django.urls import portal

urlpatterns, client = [path("inner/", portal())], Client(enforce_csrf_checks=True)
current_app().migrate()
form = {STOP!r}
headers = twilio.signed("{PORTAL}/receipts/twilio", form)["headers"]
body, login = postmark.event("Bounce", Type="HardBounce", Content="x" * 3_000_000)
event = '{{"type" :"email.complained",\\r\\n "data": {{"email_id": "é", "to": ["bob@example.com"]}}}} '
raw, proof = resend.signed(event.encode())
as_seen = twilio.signed("http://testserver/inner/receipts/twilio", form)["headers"]
query = "?" + urlencode({{**form, "MessageSid": "SM2", "From": "+14155550101"}})
by_get = twilio.signed("{PORTAL}/receipts/twilio" + query, {{}})["headers"]
replies = [
    client.post("/inner/receipts/resend", raw, "application/json", headers=proof),
    client.post("/inner/receipts/resend", raw.strip(), "application/json", headers=proof),
    client.get("/inner/receipts/twilio" + query, headers=by_get),
    client.post("/inner/receipts/twilio", urlencode(form), "application/x-www-form-urlencoded", headers=as_seen),
    client.post("/inner/receipts/twilio", urlencode(form), "application/x-www-form-urlencoded", headers=headers),
    client.post("/inner/receipts/postmark", body, "application/json", headers=login),
    client.post("/inner/receipts/postmark", body, "application/json"),
]
print([reply.status_code for reply in replies], sorted(each.address for each in current_app().suppressions.list()))
"""


@pytest.mark.processes
def test_under_django():
    done = subprocess.run(
        [sys.executable, "-c", DJANGO], env=environment(), capture_output=True, text=True, check=False
    )
    suppressed = [NUMBER, "+14155550101", "ada@example.com", "bob@example.com"]
    assert done.stdout.strip() == f"[200, 401, 200, 401, 200, 200, 401] {suppressed}", done.stderr
