import pytest

from notify import (
    DeliveryError,
    Event,
    Fail,
    JobEvent,
    JobFinished,
    LongWait,
    NotificationFailed,
    NotificationSending,
    NotificationSent,
    QueueBusy,
    listen,
)
from notify.testing.conformance.samples import Writes
from tests.cli.conftest import notify  # noqa: F401
from tests.events.samples import keep
from tests.support.shop import Note


def kinds(events):
    return [type(event).__name__ for event in events]


def test_a_delivery_from_start_to_end(app, user, heard):
    listen(Event)(keep)
    sent = user.notify(Note("hi"))
    app.drain()
    assert kinds(heard) == ["JobStarted", "NotificationSending", "NotificationSent", "JobFinished"]
    done = heard[2]
    assert (done.id, done.notification.text, done.recipient.id, done.receipt.provider_id) == (
        f"{sent.id}.push",
        "hi",
        1,
        "push-1",
    )
    assert (heard[3].lane, heard[3].name, heard[3].attempt) == ("push", "Note", 1)


def test_only_the_last_failure_is_an_event(app, user, push, heard):
    listen(Event)(keep)
    push.script = [ValueError("again"), Fail("never")]
    user.notify(Note(), backoff=0)
    app.drain()
    assert kinds(heard) == [*["JobStarted", "NotificationSending"] * 2, "NotificationFailed", "JobFailed"]
    assert [event.error for event in heard[-2:]] == ["never"] * 2


@pytest.mark.parametrize("how", ["notify", "notify_now"])
def test_a_veto_is_logged_with_the_listeners_name(app, user, push, how):
    @listen
    async def no_push(event: NotificationSending):
        return event.channel != "push"

    getattr(user, how)(Note("hi", "push", "database"))
    app.drain()
    [row] = app.deliveries(channel="push")
    assert (row.state, row.reason.endswith("no_push"), push.calls, user.inbox.unread_count()) == ("skipped", True, 0, 1)


def test_the_notification_fake_shows_a_veto(user, notify_fake):
    listen(NotificationSending)(lambda event: False)
    user.notify(Note())
    assert notify_fake.skipped[0].reason.startswith("vetoed by")


@pytest.mark.parametrize("how", ["notify", "notify_now"])
def test_a_listener_that_raises_after_a_send_causes_no_second_one(app, user, push, heard, caplog, how):
    listen(NotificationSent, JobFinished)(lambda event: 1 / 0)
    listen(NotificationSent)(keep)
    getattr(user, how)(Note())
    app.drain(), app.drain(advance=86400)
    assert (push.calls, app.deliveries()[0].state, len(heard)) == (1, "sent", 1)
    assert "ZeroDivisionError" in caplog.text


def test_notify_now_tells_of_its_failure(app, user, push, heard):
    listen(NotificationFailed)(keep)
    push.script = [Fail("never")]
    with pytest.raises(DeliveryError):
        user.notify_now(Note())
    assert [event.error for event in heard] == ["never"]


def test_a_queued_listener_of_an_encrypted_notification_is_encrypted(make_app, user, heard):
    app = make_app(secret_key="k" * 20)
    listen(NotificationSent, queued=True, delay=60)(keep)
    user.notify(Note("the code is 4711"), encrypted=True)
    app.drain()
    [line] = app.queue.heads()
    [job] = app.queue.claim(line, 1, 1e18, "look", 30)
    assert "is 4711" not in job.envelope
    app.store.write_alone(lambda connection: app.queue.database.settle(connection, [], [job]))
    app.drain(advance=60)
    assert heard[0].notification.text == "the code is 4711"


def test_a_queued_listener_of_job_events_does_not_set_itself_off(app, heard):
    listen(JobEvent, queued=True)(keep)
    for number in range(150):
        Writes("journal", str(number)).dispatch()
    assert (app.drain(), sorted(set(kinds(heard))), len(heard)) == (450, ["JobFinished", "JobStarted"], 300)


def test_the_monitor_command_dispatches(app, notify, heard):  # noqa: F811
    listen(QueueBusy, LongWait)(keep)
    Writes("journal", "a").dispatch()
    app.clock.advance(100)
    assert notify("queue", "monitor", "--max", 0, "--max-wait", 90).code == 1
    assert (heard[0], heard[1].queue, round(heard[1].seconds, -2)) == (QueueBusy("default", 1), "default", 100)
