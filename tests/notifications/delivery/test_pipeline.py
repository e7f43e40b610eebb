import asyncio
import threading
from contextlib import contextmanager

import pytest

from notify import Channel, Fail, MailMessage, Receipt, Release, Retry, UnknownOutcome, Via, current_job, current_locale
from tests.support.shop import Customer, Note
from tests.support.slack_server import SlackServer
from tests.support.smtp_server import SmtpServer

calls = []


@pytest.fixture(autouse=True)
def no_calls_yet():
    calls.clear()


class Hooked(Note):
    def to_push(self, user):
        self.rendered_as = f"{self.text}!"
        return self.rendered_as

    def after_sending(self, user, channel, receipt):
        calls.append((channel, receipt.provider_id, self.rendered_as, current_locale()))
        user.name = "Told"
        if self.text == "raise":
            raise RuntimeError("the hook broke")

    def on_failure(self, user, channel, error):
        calls.append((user.name, channel, error))


def test_after_sending_gets_the_receipt_and_its_changes_are_committed(app, user, session):
    user.notify(Hooked("hi"), locale="ru")
    app.drain()
    assert calls == [("push", "push-1", "hi!", "ru")]
    session.expire_all()
    assert user.name == "Told"


def test_a_hook_that_raises_causes_no_second_send(app, user, session, push, caplog):
    user.notify(Hooked("raise"))
    app.drain()
    app.drain(advance=86400)
    session.expire_all()
    assert (len(push.sent), app.deliveries()[0].state, user.name) == (1, "sent", "Ada")
    assert "the hook broke" in caplog.text


def test_on_failure_is_called_once_after_the_last_try(app, user, push):
    push.script = [Retry("first"), last := Retry("second")]
    user.notify(Hooked("hi"), tries=2, backoff=0)
    app.drain()
    assert calls == [("Ada", "push", last)]
    assert app.failed.list()[0].errors == ["first", "second"]


class AsyncHooked(Note):
    async def after_sending(self, user, channel, receipt):
        await asyncio.sleep(0)
        calls.append(user.name)


def test_hooks_may_be_async_queued_or_not(app, user):
    user.notify(AsyncHooked())
    app.drain()
    user.notify_now(AsyncHooked())
    assert calls == ["Ada", "Ada"]


class Threads(Note):
    def should_send(self, user, channel):
        calls.append(threading.current_thread().name)
        return True


def test_sync_user_code_stays_off_the_event_loops(app, push):
    push.script = [lambda delivery: calls.append(threading.current_thread().name)]
    Customer().notify(Threads())
    app.drain()
    assert calls == ["notify-thread"] * 2


class Async(Channel):
    needs_route = False

    async def send(self, route, message, delivery):
        calls.append((route, message, delivery.id, delivery.attempt, dict(delivery.progress)))
        delivery.progress["part"] = len(calls)
        if len(calls) == 1:
            raise Release(after=5)
        if len(calls) == 2:
            raise Retry(after=5)
        return Receipt("id-9", "partly")


def test_an_async_channel_keeps_its_id_and_progress_and_a_release_uses_no_try(make_app):
    app = make_app(sandbox=False, channels={"push": Async()})
    sent = Customer().notify(Note("hi"), tries=2)
    for _ in range(3):
        assert app.drain(advance=5) == 1
    id = f"{sent.id}.push"
    assert calls == [
        ("device-1", "hi", id, 1, {}),
        ("device-1", "hi", id, 1, {"part": 1}),
        ("device-1", "hi", id, 2, {"part": 2}),
    ]
    [row] = app.deliveries()
    assert (row.state, row.attempts, row.provider_id, row.reason) == ("sent", 2, "id-9", "partly")


def test_the_sandbox_keeps_a_users_channel_in_too_even_for_a_worker_without_it(make_app):
    make_app(channels={"push": Async()})
    Customer().notify(Note("hi"))
    live = make_app(sandbox=False, channels={"push": Async()})
    live.drain()
    assert calls == []
    assert [(kept.channel, kept.text) for kept in live.sandbox.messages()] == [("push", '"hi"')]


def test_a_lost_reply_is_repeated_once_with_the_same_message_id_and_then_fails(make_app):
    with SmtpServer() as smtp:
        app = make_app(sandbox=False, mail_url=smtp.url, mail_from="shop@example.com")
        smtp.hang_up("body", times=5)
        Customer().notify(Note("hi", "mail"), backoff=0)
        app.drain()
    assert len(smtp.messages) == 2
    assert len({mail.parsed["Message-ID"] for mail in smtp.messages}) == 1
    assert "unknown for the second time" in app.failed.list()[0].error


@pytest.mark.parametrize(
    ("error", "calls_made"), [(UnknownOutcome("lost"), 1), (OSError("reset"), 1), (Retry("busy"), 2)]
)
def test_at_most_once_repeats_only_what_is_known_not_to_have_gone(app, push, error, calls_made):
    push.script = [error]
    Customer().notify(Note(), at_most_once=True, backoff=0)
    app.drain()
    assert push.calls == calls_made
    assert app.deliveries()[0].state == ("failed" if calls_made == 1 else "sent")


@pytest.mark.parametrize(("stage", "state"), [("MAIL", "retrying"), ("body", "failed")])
def test_a_timeout_is_unknown_only_once_the_message_has_been_handed_over(make_app, stage, state):
    with SmtpServer() as smtp:
        app = make_app(sandbox=False, mail_url=smtp.url, mail_from="shop@example.com")
        Customer().notify_now(Note("warm up", "mail"))
        smtp.hang(stage, times=5)
        Customer().notify(Note("hi", "mail"), at_most_once=True, timeout=1.5)
        app.drain()
    assert app.deliveries()[0].state == state


def test_slacks_retry_after_uses_no_try(make_app):
    with SlackServer() as slack:
        app = make_app(sandbox=False, slack_token=slack.token, slack_api_url=slack.api_url)
        slack.rate_limit(30, times=2)
        Team().notify(Note("hi", "slack"), tries=1)
        assert [app.drain(advance=seconds) for seconds in (0, 20, 10, 30)] == [1, 0, 1, 1]
    assert [message["text"] for message in slack.messages] == ["hi"]
    assert (app.deliveries()[0].state, app.deliveries()[0].attempts) == ("sent", 1)


class Team(Customer):
    def route_for_slack(self, notification):
        return f"#team-{self.id}"


def test_slack_keeps_to_its_rate_for_each_channel_unasked(make_app):
    with SlackServer() as slack:
        app = make_app(sandbox=False, slack_token=slack.token, slack_api_url=slack.api_url)
        for number in range(12):
            Team(1).notify(Note(str(number), "slack"), tries=1)
        Team(2).notify(Note("other", "slack"))
        arrived = []
        for seconds in (0, 5, 5):
            app.drain(advance=seconds)
            arrived.append(len(slack.messages))
    assert arrived == [6, 11, 13]


class Misbuilt(Note):
    def to_mail(self, user):
        return MailMessage().action("Open", "javascript:alert(1)") if self.text == "link" else 1 / 0


def test_a_message_that_can_never_go_fails_at_once_but_a_renderers_own_error_is_retried(app):
    Customer().notify(Misbuilt("link", "mail"))
    Customer().notify(Note("x" * 3201, Via("sms", route="+14155550100")))
    Customer().notify(Misbuilt("bug", "mail"))
    app.drain()
    assert [(row.state, row.attempts) for row in app.deliveries()] == [("retrying", 1), ("failed", 1), ("failed", 1)]


@contextmanager
def layer(text):
    calls.append(f"enter {current_job().attempt}")
    try:
        yield
    except Fail:
        if text != "swallow":
            raise
    if text == "raise":
        raise RuntimeError("after the send")


class Layered(Note):
    def middleware(self, user, channel):
        calls.append(channel)
        return [layer(self.text)]


@pytest.mark.parametrize("send", [Customer.notify, Customer.notify_now])
def test_middleware_wraps_a_delivery_but_cannot_repeat_or_fake_one(app, push, send):
    send(Customer(), Layered("raise"))
    app.drain(advance=86400)
    app.drain(advance=86400)
    assert (calls, push.messages, app.deliveries()[0].state) == (["push", "enter 1"], ["raise"], "sent")

    push.script = [Fail("no")]
    send(Customer(), Layered("swallow"))
    app.drain()
    assert (app.deliveries()[0].state, app.deliveries()[0].reason) == ("skipped", "middleware")
