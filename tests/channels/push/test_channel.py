import asyncio
import json
import logging
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from notify import (
    ConfigurationError,
    Delivery,
    DeliveryError,
    DeviceGone,
    Notification,
    Provider,
    Recipient,
    RenderError,
)
from notify.channels.push.device import id_of
from notify.channels.push.message import ComposedPush
from notify.cli.preview.rendering import render
from tests.channels.push.alerts import ANDROID, IPHONE, TABLET, Account, Alert, Member, send
from tests.support.push_servers import fcm_error
from tests.support.workers import Workers


@pytest.fixture
def everywhere(ada, web):
    for device in (("fcm", ANDROID), ("apns", IPHONE), ("web", web.subscribe())):
        ada.devices.add(*device)
    return ada


@pytest.fixture
def counts(fcm, apns, web):
    return lambda: [len(server.messages) for server in (fcm, apns, web)]


@pytest.mark.processes
def test_a_worker_reaches_three_platforms_once_each_and_removes_the_device_that_is_gone(
    app, everywhere, fcm, web, counts, push_settings, database_url, tmp_path, eventually
):
    everywhere.devices.add("fcm", TABLET)
    fcm.gone.add(TABLET)
    web.reply(503)
    everywhere.notify(Alert(), backoff=0)
    (tmp_path / "push_app.py").write_text("import notify, tests.channels.push.alerts\napp = notify.configure()\n")
    settings = push_settings | {"push_url": " ".join(push_settings["push_url"])}
    with Workers(tmp_path, database=database_url, app="push_app", **settings) as workers:
        worker = workers.start()
        [row] = eventually(lambda: app.deliveries(state="sent"))
        assert worker.terminate().wait() == 0
    assert (counts(), row.attempts, len(fcm.requests)) == ([1, 1, 1], 2, 2)
    assert sorted(device.platform for device in everywhere.devices.all()) == ["apns", "fcm", "web"]
    assert not any(secret in worker.output + repr(row) for secret in (ANDROID, TABLET, IPHONE, "/send/", web.key))


def test_each_platform_gets_the_whole_message(app, everywhere, fcm, apns, web):
    links = {"url": "https://example.com/7", "image": "https://example.com/7.png"}
    extras = {**links, "badge": 0, "ttl": 60, "collapse": "invoice 7 ✓", "data": {"invoice": 7, "paid": True}}
    id = send(app, everywhere, Alert("Merci ✓", extras)).notification_id
    shown = {"title": "Invoice paid", "body": "Merci ✓"}
    assert web.messages == [{"id": id, **shown, **links, "badge": 0, "tag": "invoice 7 ✓", "data": extras["data"]}]
    [(token, headers, payload)], [message], sent = apns.messages, fcm.messages, web.requests[0].headers
    aps = {"alert": shown, "badge": 0, "sound": "default", "mutable-content": 1}
    assert (token, payload) == (IPHONE, {"aps": aps, **links, **extras["data"], "notification_id": id})
    assert (headers["apns-topic"], headers["apns-push-type"]) == ("com.example.app", "alert")
    assert 0 < int(headers["apns-expiration"]) - datetime.now(UTC).timestamp() <= 60
    assert message["notification"] == {**shown, "image": links["image"]}
    assert message["data"] == {"invoice": "7", "paid": "true", "url": links["url"], "notification_id": id}
    assert (message["android"]["ttl"], sent["TTL"], len(sent["Topic"])) == ("60s", "60", 32)
    assert message["android"]["collapse_key"] == headers["apns-collapse-id"] == sent["Topic"]


def test_a_retry_by_hand_repeats_no_device(app, everywhere, web, counts):
    web.reply(500, times=3)
    row = send(app, everywhere)
    assert (row.state, counts(), "2 of its devices got it" in row.reason) == ("failed", [1, 1, 0], True)
    app.failed.retry(row.id)
    app.drain()
    assert (app.deliveries()[0].state, counts()) == ("sent", [1, 1, 1])


@pytest.mark.parametrize(("at_most_once", "repeats"), [(False, 2), (True, 1)])
def test_a_lost_reply_is_repeated_once_for_its_device_alone(app, everywhere, fcm, web, counts, at_most_once, repeats):
    web.hang_up(times=5)
    fcm.reply(503, times=3)
    row = send(app, everywhere, tries=5, at_most_once=at_most_once)
    assert (row.state, counts(), "outcome is unknown" in row.reason) == ("sent", [1, 1, repeats], True)


@pytest.mark.parametrize("snapshot", [False, True])
def test_a_device_that_has_left_gets_no_queued_or_retried_push(app, everywhere, fcm, web, counts, snapshot):
    fcm.reply(503)
    web.reply(503)
    everywhere.notify(Alert(options={"fallback": "database"}), backoff=60, snapshot=snapshot)
    app.drain()
    everywhere.notify(Alert(), snapshot=snapshot)
    Member(2).devices.add("fcm", ANDROID)
    everywhere.devices.clear()
    app.drain(advance=100)
    assert (counts(), everywhere.inbox.all()) == ([0, 1, 0], [])
    assert [(row.state, row.reason) for row in app.deliveries()] == [("skipped", "no_route"), ("sent", None)]


class Slow(Alert):
    def to_push(self, user):
        Member(2).devices.add("fcm", ANDROID)
        return "Secret"


def test_devices_are_read_again_after_a_slow_renderer(app, everywhere, counts, monkeypatch):
    monkeypatch.setattr("notify.notifications.devices._FRESH_FOR", 0)
    assert (send(app, everywhere, Slow()).state, counts()) == ("sent", [0, 1, 1])


def test_the_fallback_goes_only_if_no_device_has_it(app, ada, fcm):
    alert = Alert(options={"fallback": "database"})
    ada.devices.add("fcm", ANDROID)
    assert (send(app, ada, alert).state, ada.inbox.unread_count()) == ("sent", 0)
    fcm.gone.add(ANDROID)
    assert [send(app, ada, alert).reason for _ in range(2)] == ["no_route"] * 2
    assert (ada.inbox.unread_count(), len(fcm.requests), app.failed.count()) == (2, 2, 0)


def test_opt_outs_quiet_hours_caps_and_digests_hold(app, ada, fcm):
    ada.devices.add("fcm", ANDROID)
    ada.notification_preferences.disable("offers", "push")
    assert send(app, ada, category="offers").state == "skipped"
    assert [send(app, ada, Alert("capped", options={"cap": "1/hour"})).reason for _ in range(2)] == [None, "capped"]
    now = datetime.now(UTC)
    ada.notification_preferences.quiet_hours(*(f"{now + timedelta(hours=n):%H:%M}" for n in (-1, 1)), timezone="UTC")
    send(app, ada, Alert("held"), category="news")
    for _ in range(2):
        send(app, ada, Alert(options={"digest": 9000}))
    assert len(fcm.messages) == 1
    app.drain(advance=4000)
    app.drain(advance=6000)
    assert [message["notification"]["body"] for message in fcm.messages] == ["capped", "held", "2 invoices"]


@pytest.mark.parametrize("letter", ["a", "界", "😀", '"', "\x01", "\ud800"])
def test_a_long_body_is_shortened_visibly(app, everywhere, web, counts, letter):
    everywhere.notify_now(Alert(letter * 5000, {"data": {"order": ["x"] * 100}}))
    assert (counts(), app.deliveries()[0].reason) == ([1, 1, 1], "The body was shortened to fit.")
    assert (web.messages[0]["body"][-1], len(web.requests[0].body) > 3200) == ("…", True)


@pytest.mark.parametrize(
    ("extras", "cause"),
    [
        ({"data": {"text": "x" * 3500}}, "limit with its body is 3,500"),
        ({"data": {"google.x": 1}}, "reserved"),
        ({"url": "javascript:alert(1)"}, "scheme"),
        ({"url": "//example.com"}, "whole address"),
        ({"ttl": -1}, "28 days"),
    ],
)
def test_a_message_that_cannot_go_fails_at_once_with_the_cause(app, everywhere, counts, extras, cause):
    row = send(app, everywhere, Alert(extras=extras))
    assert (row.state, row.attempts, cause in row.reason, counts()) == ("failed", 1, True, [0, 0, 0])


@dataclass
class OnlyApple(Member):
    def route_for_push(self, notification):
        return [device for device in self.devices.all() if device.platform == "apns"]


@pytest.mark.parametrize("snapshot", [False, True])
def test_a_route_replaces_the_stored_devices(app, web, fcm, counts, snapshot):
    for device in (("fcm", ANDROID), ("apns", IPHONE)):
        OnlyApple(1).devices.add(*device)
    send(app, OnlyApple(1), snapshot=snapshot)
    send(app, Recipient(push=[("web", web.subscribe()), ("fcm", TABLET), ("fcm", TABLET)]), snapshot=snapshot)
    assert counts() == [1, 1, 1]
    fcm.gone.add(TABLET)
    rows = [send(app, Recipient(push=route), snapshot=snapshot) for route in (("fcm", TABLET), TABLET)]
    assert [(row.state, TABLET in repr(row)) for row in rows] == [("failed", False)] * 2


@pytest.mark.parametrize("way", ["via", "snapshot", "recipient"])
def test_a_stored_device_in_a_route_gets_nothing_once_it_has_changed_owner(app, apns, way):
    user, other = OnlyApple(1), "cd" * 32
    moved, kept = (user.devices.add("apns", token) for token in (IPHONE, other))

    def queue():
        route = user.devices.all()
        to = Recipient(push=route) if way == "recipient" else user
        to.notify(Alert(options={"route": route} if way == "via" else {}), snapshot=way == "snapshot")

    queue()
    Member(2).devices.add("apns", moved)
    user.devices.add("apns", kept)
    app.drain()
    queue()
    user.devices.clear()
    app.drain()
    assert [token for token, _, _ in apns.messages] == [other]
    assert [(row.state, row.reason) for row in app.deliveries()] == [("skipped", "no_route"), ("sent", None)]


def test_a_retry_by_hand_asks_a_refused_device_again_and_shows_no_token(app, everywhere, fcm, apns, web, counts):
    fcm.reply(*fcm_error(400, message=f"Not {ANDROID}"), times=2)
    apns.script.append((400, {"reason": "BadDeviceToken"}))
    web.reply(503, times=2)
    everywhere.notify(Alert(), tries=2, backoff=60)
    app.drain()
    app.drain(advance=100)
    [row] = app.deliveries()
    assert (row.state, counts(), len(apns.tokens)) == ("failed", [0, 0, 0], 1)
    app.failed.retry(row.id)
    web.reply(503)
    app.drain()
    everywhere.devices.remove(ANDROID)
    app.drain(advance=200)
    [row] = app.deliveries()
    assert (row.state, counts(), "Not ***" in row.reason) == ("sent", [0, 1, 1], True)


def test_a_stop_waits_for_a_providers_thread_and_notes_what_it_sent(make_app):
    began, stopped = threading.Event(), threading.Event()

    class InThread(Provider):
        platform = "fcm"

        def send(self, push, delivery):
            began.set()
            stopped.wait(60)

    class Silent(Provider):
        platform = "apns"

        async def send(self, push, delivery):
            await asyncio.Event().wait()

    async def stop():
        route = [("fcm", ANDROID), ("apns", IPHONE)]
        sending = asyncio.create_task(channel.send(route, ComposedPush("n", "Title"), delivery))
        await asyncio.to_thread(began.wait, 60)
        sending.cancel()
        for _ in range(20):
            await asyncio.sleep(0)
        stopped.set()
        with pytest.raises(asyncio.CancelledError):
            await sending
        return delivery.progress.get("accepted")

    channel = make_app(push_url=[InThread(), Silent()]).channels["push"]
    delivery = Delivery("n.push", "n", "Alert", "push")
    assert asyncio.run(stop()) == [id_of(ANDROID)]


def test_notify_now_removes_what_is_gone_and_raises_without_tokens(app, everywhere, fcm, counts, caplog):
    caplog.set_level(logging.DEBUG, "notify")
    fcm.gone.add(ANDROID)
    asyncio.run(everywhere.anotify_now(Alert()))
    assert (counts(), len(everywhere.devices.all())) == ([0, 1, 1], 2)
    Member(2).devices.add("fcm", TABLET)
    fcm.reply(*fcm_error(400, message=f"Not {TABLET} with access-token-1"))
    with pytest.raises(DeliveryError, match=r"Not \*\*\* with \*\*\*"):
        Member(2).notify_now(Alert())
    assert TABLET not in caplog.text + repr(app.deliveries())


def test_the_sandbox_and_a_preview_show_it_without_tokens(make_app, counts):
    app = make_app(sandbox=True, push_url=None)
    [preview] = render(app, Member(1), Alert(), None, ())
    device = Member(1).devices.add("fcm", ANDROID)
    assert send(app, Member(1)).route == device.label
    kept = json.loads(app.sandbox.messages("push")[0].text)
    assert (kept["to"], kept["body"], counts()) == ([device.label], json.loads(preview.files["json"])["body"], [0] * 3)


@pytest.mark.parametrize(
    ("allowed", "reached"), [("*@example.com", [0, 0, 0]), ("apns:*", [0, 1, 0]), ("Member:1", [1, 1, 1])]
)
def test_the_staging_guard_takes_labels_and_keys(make_app, everywhere, counts, allowed, reached):
    row = send(make_app(allow_only=allowed), everywhere)
    assert (counts(), "not_allowed" in (row.reason or "")) == (reached, 0 in reached)


def test_the_fake_keeps_devices_in_memory(app, counts):
    with Notification.fake() as fake:
        unsaved = Account()
        unsaved.devices.add("fcm", ANDROID)
        for user in (unsaved, Member(2)):
            user.notify(Alert())
        fake.assert_sent_to(unsaved, Alert, channels=["push"])
        fake.assert_not_sent_to(Member(2), Alert)
        assert fake.sent(Alert)[0].push.title == "Invoice paid"
        with pytest.raises(RenderError, match="reserved"):
            unsaved.notify(Alert(extras={"data": {"from": 1}}))
    assert counts() == [0, 0, 0]


def test_a_platform_without_a_provider_is_named_and_can_be_retried(make_app, everywhere, counts):
    row = send(make_app(push_url=None), everywhere)
    assert (row.state, "Add webpush://" in row.reason) == ("failed", True)
    app = make_app()
    app.failed.retry(row.id)
    app.drain()
    assert counts() == [1, 1, 1]


class Relay(Provider):
    platform = "fcm"

    def send(self, push, delivery):
        if push.device.token == TABLET:
            raise DeviceGone
        return push.message.title


def test_a_provider_of_ones_own_serves_its_platform(make_app):
    app = make_app(push_url=Relay())
    for token in (ANDROID, TABLET):
        Member(1).devices.add("fcm", token)
    row = send(app, Member(1))
    assert (row.provider, row.provider_id, len(Member(1).devices.all())) == ("relay", "Invoice paid", 1)


def test_a_wrong_url_is_refused_at_the_start_without_being_repeated(make_app, web):
    wrong = ["webpush://s3cret", "fcm://", "apns://s3cret?key=k", "apns://A:B@c?key=k&environment=s3cret", "expo://"]
    for url in [*wrong, f"{web.url}?contact=s3cret", [web.url, web.url]]:
        with pytest.raises(ConfigurationError, match="push_url") as raised:
            make_app(push_url=url)
        assert "s3cret" not in str(raised.value)
