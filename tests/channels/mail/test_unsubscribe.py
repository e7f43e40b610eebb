"""No one receives another person's unsubscribe link."""

import email
import email.policy

import pytest

from notify import MailMessage, Notification, Recipient, Via
from notify.channels.mail.outgoing import Mailbox
from notify.notifications.unsubscribe_links import Subscription
from tests.channels.mail.sending import ADA, BOB, a_delivery, a_message, channel_for, run
from tests.support import smtp_server

LINKS = {"url": "https://shop.example", "secret_key": "k" * 20, "mail_from": "shop@example.com"}
PAGE = "https://shop.example/notify/preferences"


class Offer(Notification, category="offers"):
    def __init__(self, copy=None, address=BOB, template=None, snapshot=False):
        self.copy, self.address, self.template, self.snapshot = copy, address, template, snapshot

    def via(self, recipient):
        return [Via("mail", snapshot=self.snapshot)]

    def to_mail(self, recipient):
        message = MailMessage().template(self.template) if self.template else MailMessage().line("Half price.")
        if self.copy == "to":
            message.to(ADA)
        return getattr(message, self.copy)(self.address) if self.copy else message


@pytest.fixture
def app(make_app, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates" / "own.html").write_text('<a href="{{ unsubscribe_url }}">Leave</a>')
    (tmp_path / "templates" / "wrapped.txt").write_text("{{ unsubscribe_url|wordwrap(60) }}")
    return make_app(**LINKS)


def links_in(raw):
    """Whether there is a personal link or header, and whether every body leads to the preference page."""
    mail = email.message_from_bytes(raw, policy=email.policy.default)
    bodies = [part.get_content() for part in mail.walk() if part.get_content_maintype() == "text"]
    headers = [name for name in mail if name.startswith("List-Unsubscribe")]
    return bool(headers) or any("/unsubscribe/" in body for body in bodies), all(PAGE in body for body in bodies)


def kept(app):
    app.drain()
    [message] = app.sandbox.messages()
    return message.files["eml"].read_bytes()


@pytest.mark.parametrize("copy", ["cc", "bcc", "to"])
@pytest.mark.parametrize("more", [{}, {"snapshot": True}, {"template": "own.html"}, {"template": "wrapped.txt"}])
def test_a_shared_mail_links_to_the_preference_page(app, copy, more):
    Recipient(mail=ADA).notify(Offer(copy, **more))
    assert links_in(kept(app)) == (False, True)


def test_so_does_a_mail_to_a_list(app):
    Recipient(mail=[ADA, BOB]).notify(Offer())
    assert links_in(kept(app)) == (False, True)


def test_a_copy_to_the_same_address_keeps_the_link(app):
    Recipient(mail=ADA).notify(Offer("cc", ADA.upper()))
    assert links_in(kept(app)) == (True, False)


@pytest.mark.parametrize("chooser", ["users:1", "address:" + "0" * 64], ids=["plain", "compressed"])
def test_a_stored_snapshot_loses_the_link_as_it_is_sent(app, chooser):
    url = app.unsubscribe_links.url_for(Subscription(chooser, "offers", "mail", 1.0, "en"))
    with smtp_server.SmtpServer() as server:
        channel = channel_for(server.url)
        stored = channel.compose(ADA, a_message(), a_delivery(unsubscribe_url=url))
        stored.cc = [Mailbox(BOB)]
        assert links_in(channel.preview(ADA, stored, a_delivery())["eml"]) == (False, True)
        run(channel, channel.send(ADA, stored, a_delivery()))
    [mail] = server.messages
    assert (mail.recipients, links_in(mail.raw)) == ([ADA, BOB], (False, True))


def test_the_apps_own_link_and_header_stay():
    url = "https://shop.example/unsubscribe/eyJhbGciOiJIUzI1NiJ9." + "a" * 43
    message = a_message().cc(BOB).action("Leave", url).header("List-Unsubscribe", f"<{url}>")
    channel = channel_for()
    files = channel.preview(ADA, channel.compose(ADA, message, a_delivery()), a_delivery())
    assert (url.encode() in files["txt"], f"<{url}>".encode() in files["eml"]) == (True, True)


class Redirected(Offer):
    def via(self, recipient):
        return [Via("mail", snapshot=self.snapshot, **({"route": self.address} if self.copy == "via" else {}))]

    def to_mail(self, recipient):
        return a_message().to(self.address) if self.copy == "to" else a_message()


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize("how", ["to", "via"])
@pytest.mark.parametrize(("address", "links"), [(BOB, (False, True)), (f"Ada <{ADA.upper()}>", (True, False))])
def test_a_named_route_has_the_link_only_if_it_is_the_recipients_own(app, snapshot, how, address, links):
    Recipient(mail=ADA).notify(Redirected(how, address, snapshot=snapshot))
    assert links_in(kept(app)) == links
