"""The link in a topic's mail, and the page that it leads to."""

import re
from email import message_from_bytes, policy

import pytest

from notify import MailMessage, Topic, Via
from tests.support.shop import Customer, Invoice, Note

watchers = Topic("issue:7")


class Mail(Note):
    def via(self, user):
        return ["mail"]


class Copied(Mail):
    def to_mail(self, user):
        return super().to_mail(user).cc("boss@example.com")


class Forwarded(Note):
    def via(self, user):
        return [Via("mail", route="boss@example.com")]


class Templated(Mail):
    def to_mail(self, user):
        return MailMessage().template(self.text)


class Digested(Note):
    def via(self, user):
        return [Via("mail", digest=60)]

    @classmethod
    def summarize(cls, items):
        return Note("several")


@pytest.fixture
def app(make_app, portal_url, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/placed.html").write_text('<body><a href="{{ unfollow_url }}">Mute</a></body>')
    (tmp_path / "templates/bare.html").write_text("<body>Hello</body>")
    app = make_app(portal_url=portal_url, secret_key="k" * 20, app_name="Shop", templates=tmp_path / "templates")
    watchers.subscribe(Customer())
    return app


def mail_of(app):
    app.drain()
    app.drain(advance=61)
    [path] = app.sandbox.folder.rglob("*.eml")
    mail = message_from_bytes(path.read_bytes(), policy=policy.default)
    path.unlink()
    return mail


def links_in(mail, kind="html"):
    return re.findall(r"http://[^\s\"]+/un(?:follow|subscribe)/[\w.-]+", mail.get_body((kind,)).get_content())


def test_the_link_ends_the_subscription_and_leaves_the_category(app, client):
    watchers.notify(Mail(), category="news")
    mail = mail_of(app)
    unfollow, unsubscribe = links_in(mail)
    assert ("/unfollow/" in unfollow, mail["List-Unsubscribe"]) == (True, f"<{unsubscribe}>")
    assert sorted(links_in(mail, "plain")) == [unfollow, unsubscribe]
    assert ("Stop following this" in client.get(unfollow).text, watchers.count()) == (True, 1)
    for wrong in (unfollow[:-2], unsubscribe.replace("/unsubscribe/", "/unfollow/")):
        assert client.post(wrong).status_code == 404
    for _ in range(2):
        assert "You no longer follow this" in client.post(unfollow).text
    assert (watchers.count(), Customer().notification_preferences.allows("news", "mail")) == (0, True)


@pytest.mark.parametrize("note", [Mail(), Templated("placed.html"), Templated("bare.html")])
def test_every_kind_of_mail_has_it_once(app, note):
    watchers.notify(note)
    mail = mail_of(app)
    assert [f"<{link}>" for link in (*links_in(mail), *links_in(mail, "plain"))] == [mail["List-Unsubscribe"]] * 2


@pytest.mark.parametrize("note", [Copied(), Forwarded()])
def test_a_mail_that_others_get_has_none(app, note):
    watchers.notify(note)
    mail = mail_of(app)
    assert (links_in(mail), links_in(mail, "plain"), mail["List-Unsubscribe"]) == ([], [], None)


@pytest.mark.parametrize(("second", "links"), [("issue:7", 1), ("issue:8", 0)])
def test_a_digest_has_it_if_all_its_items_are_of_one_topic(app, second, links):
    Topic(second).subscribe(Customer())
    watchers.notify(Digested())
    Topic(second).notify(Digested())
    assert len(links_in(mail_of(app))) == links


@pytest.mark.parametrize("deleted", ["recipient", "subject"])
def test_an_old_link_does_nothing_to_the_next_owner_of_an_id(app, client, user, session, save, deleted):
    invoice = save(Invoice())
    Topic(invoice).subscribe(user, session=False)
    Topic(invoice).notify(Mail(), session=False)
    [link] = links_in(mail_of(app))
    session.delete(gone := user if deleted == "recipient" else invoice)
    session.commit()
    new = save(type(gone)())
    topic, user = (Topic(invoice), new) if deleted == "recipient" else (Topic(new), user)
    topic.subscribe(user, session=False)
    assert (new.id, client.post(link).status_code, topic.has(user)) == (1, 404, True)


@pytest.mark.parametrize("waits_as", ["page", "delivery", "item"])
def test_the_link_stops_what_still_waits_for_its_reader_alone(app, client, waits_as):
    watchers.notify(Mail())
    [unfollow] = links_in(mail_of(app))
    watchers.subscribe(Customer(2))
    (other := Topic("issue:8")).subscribe(Customer())
    before = watchers.notify(Digested()) if waits_as == "item" else watchers.notify(Mail(), delay=60)
    elsewhere = other.notify(Mail(), delay=60)
    if waits_as != "page":
        app.drain()
    client.post(unfollow)
    watchers.subscribe(Customer())
    after = watchers.notify(Mail(), exclude=Customer(2))
    app.drain()
    app.drain(advance=61)
    assert [
        {
            row.recipient: row.reason if row.state == "skipped" else row.state
            for row in app.deliveries(notification_id=id)
        }
        for id in (before.id, elsewhere.id, after.id)
    ] == [{"Customer:1": "unfollowed", "Customer:2": "sent"}, {"Customer:1": "sent"}, {"Customer:1": "sent"}]
