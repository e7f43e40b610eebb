import asyncio

import pytest

from notify import AttemptTimeout, Channel, DeliveryError, OptionError, Recipient, Retry, StoreError, Via, configure
from notify.context import current_app
from tests.support.shop import Customer, Note, User
from tests.support.smtp_server import SmtpServer


@pytest.mark.databases
def test_it_delivers_and_logs_with_no_queue(app, user, push):
    sent = user.notify_now(Note("hi", Via("push", delay=600), "database", "mail"))
    assert push.messages == ["hi"]
    assert [item.id for item in user.inbox.all()] == [sent.id]
    assert [row.state for row in app.deliveries(notification_id=sent.id)] == ["sent"] * 3
    assert (sent.queued, app.drain(advance=600)) == (0, 0)


def test_it_tries_every_channel_once_and_then_raises_what_failed(app, push):
    push.script = [busy := Retry("busy")]
    with pytest.raises(DeliveryError, match=r"push: busy; sms: .*country code") as raised:
        Recipient(push="phone", sms="555 0100", mail="a@example.com").notify_now(Note("hi", "push", "sms", "mail"))
    assert list(raised.value.errors) == ["push", "sms"]
    assert raised.value.errors["push"] is busy
    assert {row.channel: row.state for row in app.deliveries()} == {"push": "failed", "sms": "failed", "mail": "sent"}
    assert (push.calls, app.drain(advance=86400)) == (1, 0)


def test_it_works_while_the_callers_session_holds_sqlites_write_lock(app, session):
    session.add(user := User())
    session.flush()
    user.notify_now(Note("hi", "database"))
    assert user.inbox.unread_count() == 1


def test_real_mail_goes_from_sync_code_and_from_one_loop_after_another(make_app):
    with SmtpServer() as smtp:
        make_app(sandbox=False, mail_url=smtp.url, mail_from="shop@example.com")
        Customer().notify_now(Note("one", "mail"))
        asyncio.run(Customer().anotify_now(Note("two", "mail")))
        asyncio.run(Customer().anotify_now(Note("three", "mail")))
        assert [mail.parsed["Subject"] for mail in smtp.messages] == ["one", "two", "three"]
        assert smtp.open_connections == 1


def test_mail_goes_even_when_the_store_is_down(tmp_path, caplog):
    with SmtpServer() as smtp:
        configure(database=f"sqlite:///{tmp_path}/missing/a.db", mail_url=smtp.url, mail_from="shop@example.com")
        Customer().notify_now(Note("alert", "mail"))
        assert len(smtp.messages) == 1
    assert "could not be logged" in caplog.text


class Awaiting(Channel):
    async def send(self, route, message, delivery):
        self.loop = asyncio.get_running_loop()
        await asyncio.sleep(float(message))


def test_the_users_async_channel_runs_on_the_apps_loop_within_the_timeout(make_app):
    make_app(sandbox=False, channels={"push": (channel := Awaiting())})

    async def main():
        await Customer().anotify_now(Note("0"))
        assert channel.loop is current_app().user_loop.loop

    asyncio.run(main())
    with pytest.raises(DeliveryError) as raised:
        Customer().notify_now(Note("60"), timeout=0.05)
    assert isinstance(raised.value.errors["push"], AttemptTimeout)


def test_an_idempotency_key_is_kept_only_once_something_has_gone(app, push):
    push.script = [Retry("busy")]
    with pytest.raises(DeliveryError):
        Customer().notify_now(Note(), idempotency_key="k")
    Customer().notify_now(Note(), idempotency_key="k")
    Customer().notify_now(Note(), idempotency_key="k")
    assert (push.messages, Customer().notify(Note(), idempotency_key="k").queued) == (["hello"], 0)


def test_options_of_the_queue_are_refused(app, session, push):
    for options in ({"delay": 5}, {"tries": 2}, {"session": session}):
        with pytest.raises(OptionError, match="notify_now uses no queue"):
            Customer().notify_now(Note(), **options)
    assert push.calls == 0


def test_the_same_key_again_tries_only_the_channels_that_failed(app, push):
    push.script = [Retry("busy")]
    note = Note("hi", "database", "push")
    with pytest.raises(DeliveryError):
        Customer().notify_now(note, idempotency_key="k")
    Customer().notify_now(note, idempotency_key="k")
    Customer().notify_now(note, idempotency_key="k")
    assert (push.messages, len(Customer().inbox.all())) == (["hi"], 1)

    Customer().notify(note, idempotency_key="queued")
    Customer().notify_now(note, idempotency_key="queued")
    assert push.messages == ["hi"]


class Rethrows(Note):
    def on_failure(self, user, channel, error):
        raise error


def test_a_hooks_error_does_not_show_the_route(app, push, caplog):
    push.script = [RuntimeError("refused secretpart")]
    with pytest.raises(DeliveryError):
        Recipient(push="secretpart").notify_now(Rethrows())
    assert "on_failure raised: RuntimeError: refused ***" in caplog.text


def test_an_inbox_item_that_cannot_be_stored_is_a_failure(tmp_path):
    configure(database=f"sqlite:///{tmp_path}/missing/a.db")
    with pytest.raises(DeliveryError) as raised:
        Customer().notify_now(Note("hi", "database"))
    assert isinstance(raised.value.errors["database"], StoreError)
