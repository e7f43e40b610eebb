"""A store that a release left full of unfinished work is migrated, and everyone gets what that release would have sent.

`filling.py` shows what is in it. These tests use only the public API, so that they outlast changes to the internals.
"""

import hashlib
import json
import re
import sqlite3
from base64 import b64decode
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import text
from standardwebhooks import Webhook

from notify import Recipient, Report, Topic, chain, context, send_to_many
from tests.store.released.application import (
    ATTACHED,
    DEVICES,
    HOUR,
    LARGE_FILE,
    MADE_AT,
    OTHER_SLACK_TOKEN,
    RECEIPT_SECRET,
    ROUTE_SECRET,
    SHOP_URL,
    WEBHOOK_SECRET,
    Answer,
    Comment,
    Guest,
    News,
    Offer,
    Say,
    Shop,
    TenantShop,
    UniqueWork,
    Work,
    define_tasks,
    guest,
    inside,
    library_values,
    listen_to_the_library,
    newer_values,
    ran,
    reindex,
    user_values,
)

pytestmark = pytest.mark.databases("sqlite", "postgres")
RELEASES = ["0.1.0", "0.2.0"]


def load(dump, url):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(dump)
    else:
        with psycopg.connect(url.replace("+psycopg", ""), client_encoding="utf8") as connection:
            connection.execute(dump)


def dump_of(release, database_url):
    kind = "sqlite" if database_url.startswith("sqlite") else "postgres"
    return Path(__file__).with_name(f"{release}-{kind}.sql").read_text("utf-8")


@contextmanager
def opened(shop, release):
    """The released store, migrated, five minutes after it was made."""
    with shop:
        dump = dump_of(release, shop.database_url)
        for placeholder, address in shop.addresses.items():
            dump = dump.replace(placeholder, address)
        load(dump, shop.database_url)
        with shop.engine.begin() as connection:  # or each drain would wait one lease for the held job's sender
            connection.execute(text("UPDATE notify_jobs SET leased_until = 0, token = NULL WHERE leased_until > 0"))
        shop.start(300)
        yield shop


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def shop(release, database_url):
    with opened(Shop(database_url), release) as shop:
        yield shop


@pytest.fixture(params=RELEASES[1:])
def tenant_shop(request, database_url):
    with opened(TenantShop(database_url), request.param) as shop:
        yield shop


def finish(shop, queue, advance=0):
    """Drains one queue, and returns all that the providers have by then."""
    shop.app.drain(queues=[queue], advance=advance)
    return shop.received()


def mail(name, subject):
    return ("mail", f"{name}@example.com", subject)


def reasons(shop, **filters):
    return sorted(row.reason for row in shop.app.deliveries(state="skipped", **filters))


def events_of(stream):
    lines = stream.iter_lines()
    for line in lines:
        if line.startswith("event:"):
            yield line.partition(":")[2].strip(), json.loads(next(lines).partition(":")[2])


def test_snapshots_go_as_they_were_rendered_and_routed(shop):
    cleo, paid = shop.member("cleo"), "Paid 12 €"
    with shop.browser(cleo) as browser, browser.stream("GET", "/notify/stream") as stream:
        events = events_of(stream)
        next(data for name, data in events if name == "inbox")
        received = finish(shop, "snapshots")
        assert [row.state for row in shop.app.deliveries(recipient=cleo, channel="broadcast")] == ["sent"]
        broadcast = next(data for name, data in events if name == "notification")
    assert received == [
        ("apprise", "/apprise", paid),
        ("mail", "cleo@example.com copy@example.com blind@example.com", paid),
        mail("moved", "not a snapshot"),
        ("push", "cleo", paid),
        *(("slack", channel, paid) for channel in ("#cleo", "C0123ABC", "U0123ABC", "webhook")),
        ("sms", "14155550102", paid),
        ("webhook", "/own-secret", paid),
        ("webhook", "/plain", paid),
    ]
    assert (broadcast["type"], broadcast["data"]) == ("Paid", {"text": paid})
    assert [(item.type, item.data) for item in cleo.inbox.unread()] == [("Paid", {"text": paid})]

    [letter] = [message.parsed for message in shop.smtp.messages if len(message.recipients) == 3]
    assert [letter[name] for name in ("From", "Cc", "Bcc", "Reply-To", "X-Order")] == [
        "Billing <billing@example.com>",
        "Zoë <copy@example.com>",
        None,
        "help@example.com",
        "7",
    ]
    assert all(paid in letter.get_body([kind]).get_content() for kind in ("html", "plain"))
    assert [(part.get_filename(), part.get_content()) for part in letter.iter_attachments()] == [
        ("receipt.bin", ATTACHED)
    ]
    assert {(post["thread_ts"], post["blocks"][0]["text"]["text"]) for post in shop.slack.messages} == {
        ("1700000000.000001", "Paid")
    }
    assert [(sms["from"], sms["client-ref"]) for sms in shop.vonage.messages] == [("14155550198", "order-7")]
    [note] = [json.loads(request.body) for request in shop.endpoint.messages if request.path == "/apprise"]
    assert (note["title"], note["type"]) == ("Paid", "success")
    assert_routes_kept_their_secrets(shop)


def assert_routes_kept_their_secrets(shop):
    tokens = {post.get("channel"): post["token"] for post in shop.slack.messages}
    assert (tokens["U0123ABC"], tokens["C0123ABC"]) == (shop.slack.token, OTHER_SLACK_TOKEN)
    requests = {request.path: request for request in shop.endpoint.messages}
    for path, secret in (("/plain", WEBHOOK_SECRET), ("/own-secret", ROUTE_SECRET)):
        body = Webhook(secret).verify(requests[path].body, dict(requests[path].headers))
        assert body["timestamp"].startswith("2026-01-05T12:0")


def test_waiting_deliveries_go_once_each(shop):
    assert finish(shop, "deliveries") == [
        ("apprise", "/apprise", "routed"),
        mail("ada", "secret code"),
        *(mail(name, "to many") for name in ("ada", "eve", "guest")),
        ("slack", "#ada", "b" * 3000),  # the first of its two posts had gone
        *(("slack", channel, "routed") for channel in ("C0123ABC", "U0123ABC", "webhook")),
        ("webhook", "/own-secret", "routed"),
        ("webhook", "/plain", "routed"),
    ]
    assert_routes_kept_their_secrets(shop)
    before = shop.received()
    assert finish(shop, "deliveries", HOUR) == sorted([*before, mail("bob", "unread")])
    assert {"expired", "read", "suppressed"} <= set(reasons(shop))
    inbox = shop.member("bob").inbox.all()
    assert [(item.data["text"], item.read_at is None) for item in inbox] == [("unread", True), ("read", False)]
    assert sorted(row.state for row in shop.app.deliveries(tag="reminder")) == ["sent", "sent", "sent", "skipped"]


def test_an_open_digest_takes_new_items_and_a_failed_one_can_be_retried(shop):
    shop.member("ada").notify(Comment("four"), queue="digests")
    assert finish(shop, "digests") == []
    [failed] = shop.app.failed.list(queue="digests")
    shop.app.failed.retry(failed.id)
    assert finish(shop, "digests", HOUR) == [
        mail("ada", "one + two + three + four"),
        mail("bob", "other"),
        ("push", "bob", "x + y"),
    ]
    assert [row.state for row in shop.app.deliveries(limit=None) if row.notification == "Comment"] == ["sent"] * 7


def test_fallbacks_start_from_a_waiting_job_and_from_a_receipt(shop):
    with shop.browser() as browser:
        for name, status in (("ada", "failed"), ("ada", "failed"), ("bob", "delivered")):
            fields = {"messageId": shop.saved(f"sms to {name}"), "status": status}
            signed = "".join(f"&{key}={value}" for key, value in fields.items()) + RECEIPT_SECRET
            fields["sig"] = hashlib.md5(signed.encode()).hexdigest()
            assert browser.post("/notify/receipts/vonage", data=fields).is_success
    states = {row.route: row.state for row in shop.app.deliveries(channel="sms")}
    assert states == {"+14155550100": "failed", "+14155550101": "delivered"}
    at_once = [mail("ada", "code of ada"), ("push", "bob", "waiting"), ("slack", "#ada", "waiting")]
    assert finish(shop, "fallbacks") == at_once
    assert finish(shop, "fallbacks", HOUR) == [*at_once, ("sms", "14155550101", "started")]


def test_chains_and_batches_go_on_from_where_they_were(shop, release):
    finish(shop, "chain")
    assert ran == ["step 2", "step 3", "step 4"]

    ran.clear()
    running = shop.app.batch(shop.saved("batch"))
    assert (running.status().name, running.total, running.pending, running.finished) == ("Import", 3, 2, False)
    finish(shop, "batch")
    assert (ran[:2], sorted(ran[2:])) == (["part 2", "part 3"], ["finally", "then"])
    assert (running.progress, running.finished, running.failed) == (100, True, 0)

    ran.clear()
    finish(shop, "broken")
    [caught] = ran
    assert caught.startswith("caught") and "No." in caught
    assert shop.app.failed.retry_all(queue="broken") == 1
    finish(shop, "broken")
    assert ran == [caught, "broken", *([] if release == "0.1.0" else ["after"])]  # 0.1.0 erased the later steps


def test_scheduled_work_runs_once_and_ends_its_ticks(shop):
    define_tasks()
    assert [(run.name, run.state) for run in shop.app.scheduler.run_due()] == [("cleanup", "skipped")]  # it overlaps
    assert finish(shop, "scheduled") == [mail("ada", "daily"), mail("bob", "daily")]
    assert ran == ["cleanup", ("cleanup", MADE_AT, "done")]
    last = {task.name: task.last.state for task in shop.app.scheduler.status()}
    assert last == {"daily": "done", "cleanup": "skipped", "backup": "failed"}
    assert finish(shop, "default", 300)[2:] == [mail("ops", "Scheduled task failed: backup")]
    assert "The disk is full." in shop.smtp.messages[-1].parsed.get_body(["plain"]).get_content()
    assert [(run.name, run.state) for run in shop.app.scheduler.run_due()] == [("cleanup", "queued")]


def test_queued_listeners_get_the_events_of_the_library(shop):
    listen_to_the_library()
    finish(shop, "listeners")
    assert sorted(ran, key=str) == [
        ("JobFailed", ["refused"], 1, "No."),
        ("JobFinished", ["accepted"], 1, None),
        ("JobStarted", ["accepted"], 1, None),
        ("JobStarted", ["refused"], 1, None),
        ("LongWait", "scheduled", True),
        ("ModelCreated", "pencil"),
        ("ModelDeleted", None, "ink"),
        ("ModelUpdated", "pencil", "pen", "pencil"),
        ("NotificationFailed", "refused", "ada", "push", "No."),
        ("NotificationSending", "accepted", "ada", "push", None),
        ("NotificationSending", "refused", "ada", "push", None),
        ("NotificationSent", "accepted", "ada", "push", "id of accepted"),
        ("NotificationSent", "depth", "scheduled"),
        ("NotificationSent", "wait", "scheduled"),
        ("QueueBusy", "scheduled", 2),
    ]


def test_payloads_come_back_as_they_were_given(shop):
    finish(shop, "calls")
    assert sorted(ran, key=str) == [
        ("collect", 1, (2, 3), {"first": 4, "last": 5}),
        ("copy", "a", "b", "fast", False),
        ("copy", "c", "d", "slow", False),
        ("copy", "e", "f", "fast", False),
        ("copy", "g", "h", "fast", True),
        ("plain", 16),
        ("poll", 2, 2),
        "card 4242",
    ]
    for queue, values in (("user-values", user_values()), ("library-values", library_values())):
        ran.clear()
        finish(shop, queue)
        assert ran == [values]
        assert repr(ran) == repr([values])  # equality overlooks a named tuple's class and a datetime's zone
    ran.clear()
    finish(shop, "slack-targets")
    assert [asdict(target) for target in ran[0]] == [
        {"channel": "#ops", "token": "token"},
        {"url": "https://example.com/hook"},
    ]


def test_idempotency_and_unique_keys_still_block(shop):
    ada, bob = shop.member("ada"), shop.member("bob")

    def repeat_unique_jobs():
        jobs = (UniqueWork(user_values()), reindex.job(1), reindex.job(product=2, depth=3))
        return [job.dispatch(queue="keys").queued for job in jobs]

    assert ada.notify(Say("sent"), queue="keys", idempotency_key="sent").queued == 0
    for recipient in (ada, Guest(7, "guest@example.com"), Recipient(mail="eve@example.com")):
        assert recipient.notify(Say("waiting"), queue="keys", idempotency_key=7).queued == 0
    assert send_to_many([ada, bob], Say("launch"), queue="keys", idempotency_key="launch").queued == 1
    assert Work("once").dispatch(queue="keys", idempotency_key="once").queued == 0
    chain([Work("chained")]).dispatch(queue="keys", idempotency_key="chain")
    assert repeat_unique_jobs() == [0, 0, 0]
    assert finish(shop, "keys") == [
        mail("ada", "launch"),
        mail("ada", "waiting"),
        mail("bob", "launch"),
        mail("eve", "waiting"),
        mail("guest", "waiting"),
    ]
    assert sorted(ran, key=str) == [("reindex", 1, 1), ("reindex", 2, 3), user_values(), "chained", "once"]
    assert repeat_unique_jobs() == [1, 1, 1]


def test_cancelled_sends_never_go(shop):
    shop.app.cancel(shop.saved("to cancel"))
    assert finish(shop, "cancelled") == []
    assert finish(shop, "cancelled", HOUR) == [mail("ada", "kept")]
    assert reasons(shop).count("cancelled") == 6


def unsubscribe(shop, link):
    with shop.browser() as browser:
        path = shop.saved(link).removeprefix(SHOP_URL)
        return browser.post(path, data={"List-Unsubscribe": "One-Click"}).status_code


def test_links_in_old_mail_still_unsubscribe(shop):
    assert unsubscribe(shop, "member's link") == unsubscribe(shop, "address's link") == 200
    for notification in (News("news"), News("news", "push"), Offer("offer")):
        everyone = [shop.member("dan"), shop.member("ada"), Recipient(mail="reader@example.com")]
        send_to_many(everyone, notification, queue="links")
    assert finish(shop, "links") == [
        mail("ada", "news"),
        *(mail(name, "offer") for name in ("ada", "dan", "reader")),
        ("push", "ada", "news"),
        ("push", "dan", "news"),
    ]


def test_preferences_and_quiet_hours_mean_the_same(shop, release):
    allowed = [
        *(mail(name, "news") for name in ("address", "only-news", "mail-again")),
        *(mail(name, "offer") for name in ("no-news", "no-news-mail")),
        *([mail("mail-again", "offer")] if release == "0.1.0" else []),  # its enable(channel=) lifted any opt-out
        *(
            ("push", name, "news")
            for name in ("address", "no-mail", "no-news-mail", "only-news", "mail-again", "asleep")
        ),
        *(("push", name, "offer") for name in ("no-news", "no-mail", "no-news-mail", "asleep")),
    ]
    assert finish(shop, "preferences") == sorted(allowed)
    assert finish(shop, "preferences", 9 * HOUR) == sorted(allowed)  # 06:05 in Tokyo
    held = [mail("asleep", subject) for subject in ("held", "news", "offer")]
    assert finish(shop, "preferences", HOUR) == sorted([*allowed, *held])


def test_nothing_meant_for_a_removed_row_reaches_the_next_one(shop):
    assert finish(shop, "removed") == [
        mail("deleted", "goodbye"),
        mail("forgotten", "welcome back"),
        mail("replaced", "goodbye"),
        mail("successor", "welcome"),
    ]
    assert shop.app.failed.list(queue="removed") == []
    assert [reasons(shop).count(reason) for reason in ("forgotten", "recipient_deleted")] == [3, 4]
    assert [unsubscribe(shop, f"{name} link") for name in ("forgotten", "deleted", "replaced")] == [404] * 3
    assert shop.member("successor").notification_preferences.allows("news", "mail")
    assert shop.member("successor").inbox.all() == shop.member("forgotten").inbox.all() == []

    finish(shop, "reused")
    assert ran == ["shipped new"]
    assert [job.name.rpartition(":")[2] for job in shop.app.failed.list(queue="reused")] == ["Ship"]


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_notification_that_was_stored_once_reaches_everyone(shop):
    text = "shared " * 1000
    texts = (f"fallback {text}", f"plain {text}", f"secret {text}", text)
    finish(shop, "shared", HOUR)
    assert sorted(shop.push.messages) == [*(("ada", each) for each in texts[1:]), *(("bob", each) for each in texts)]
    assert "".join(post["text"] for post in shop.slack.messages).split() == texts[0].split()


def test_each_tenant_keeps_its_own(tenant_shop):
    shop, ada = tenant_shop, tenant_shop.member("ada")
    for name in ("acme", 7):
        with inside(name):
            assert [item.data["text"] for item in ada.inbox.all()] == [f"in {name}"]
            assert ada.notify(Say("again"), queue="tenants", idempotency_key="welcome").queued == 0
    assert ada.inbox.all() == []
    assert shop.app.failed.retry_all(tenant="acme") == 1
    assert finish(shop, "tenants") == [
        ("acme's mail", "ada@example.com", "from acme"),
        mail("ada", "from 7"),
        *(mail(name, "in turn") for name in ("one", "three", "two")),
    ]
    assert sorted(ran, key=str) == [7, "acme", "failed"]
    assert [job.tenant for job in shop.app.failed.list(queue="tenants")] == ["7"]


def test_categories_frequencies_caps_and_cancelled_tags_still_decide(tenant_shop):
    shop = tenant_shop
    shop.app.drain(queues=["categories", "caps", "tags", "mornings"])
    at_once = [
        mail("ada", "sale"),
        mail("bob", "resolved"),
        mail("capped", "second"),
        mail("keen", "news"),
        mail("keen", "offer"),
        mail("off", "new sign-in"),
    ]
    assert shop.received() == at_once
    assert reasons(shop, tenant="globex") == ["category_default", "tenant_default", "tenant_lock", "tenant_lock"]
    assert reasons(shop, recipient=guest("capped")) == ["capped"]
    assert reasons(shop, tag="incident") + reasons(shop, tag="sale") == ["cancelled"] * 3

    guest("daily").notify(Answer("c"), queue="mornings")
    assert finish(shop, "mornings", 11 * HOUR) == at_once  # 08:05 in Tokyo
    assert finish(shop, "mornings", HOUR) == [*at_once, mail("tokyo", "a + b")]
    assert finish(shop, "mornings", 9 * HOUR) == sorted([*at_once, mail("tokyo", "a + b"), mail("daily", "a + b + c")])


def test_devices_get_their_pushes_and_the_inbox_keeps_its_states(tenant_shop):
    shop, inbox = tenant_shop, guest("reader").inbox
    assert finish(shop, "devices") == [
        ("push", kind, text) for kind in sorted(DEVICES) for text in ("snapshot", "waiting")
    ]
    web = DEVICES["web"]
    assert {(push.device.token, push.device.p256dh, push.device.auth) for push in shop.pushes} == {
        (DEVICES["fcm"], "", ""),
        (DEVICES["apns"], "", ""),
        (web["endpoint"], web["keys"]["p256dh"], web["keys"]["auth"]),
    }
    for message in (push.message for push in shop.pushes):
        assert (message.url, message.badge, message.ttl, message.data) == (
            "https://example.com/7",
            3,
            HOUR,
            {"order": 7},
        )
    assert guest("owner").devices.remove(web)

    finish(shop, "inbox")
    assert [item.data["text"] for item in inbox.all(type="mention")] == ["new", "old"]
    assert [item.type for item in inbox.all(archived=True, category="news")] == ["News"]
    assert (inbox.unread_count(), inbox.unseen_count()) == (3, 2)


def test_topics_reach_those_who_were_subscribed_at_the_call(tenant_shop):
    shop, watchers = tenant_shop, ("ada", "bob", "fan", "leaver")
    expected = [
        *(mail(name, "begun") for name in (*watchers, "author")),
        *(mail(name, "not begun") for name in watchers),
    ]
    assert finish(shop, "topics") == sorted(expected)
    assert (Topic("issue:7").has(guest("late")), Topic("issue:7").has(guest("leaver"))) == (True, False)
    assert unsubscribe(shop, "topic's link") == 200
    Topic("orders:70").notify(Say("shipped"), queue="topics")
    assert finish(shop, "topics") == sorted([*expected, mail("follower", "shipped")])


def test_large_attachments_and_newer_values_come_back_whole(tenant_shop):
    assert finish(tenant_shop, "attachments") == [("acme's mail", "client@example.com", "contract")]
    [letter] = tenant_shop.postmark.messages
    assert [(file["Name"], b64decode(file["Content"])) for file in letter["Attachments"]] == [
        ("contract.bin", LARGE_FILE)
    ]
    assert (letter["From"], letter["Tag"], letter["Metadata"]["number"]) == ("hello@acme.example", "contracts", "7")
    finish(tenant_shop, "newer-values")
    assert repr(ran) == repr([newer_values()])


def test_provider_events_find_what_was_sent_and_suppressions_keep_their_scope(tenant_shop):
    shop = tenant_shop
    shop.post_event("Bounce", "pm-1", "bouncing@example.com", Type="HardBounce")
    with inside("acme"):
        for name in ("bouncing", "complaining"):
            for notification in (News("news"), Say("receipt")):
                guest(name).notify(notification, queue="provider-events")
        assert finish(shop, "provider-events") == [("acme's mail", "complaining@example.com", "receipt")]
        assert [item.data["text"] for item in guest("bouncing").inbox.all()] == ["bouncing"]
        [copied] = shop.app.deliveries(recipient="second@example.com")
        assert (copied.provider, copied.provider_id) == ("postmark", "pm-3")
    assert not shop.app.suppressions.has("complaining@example.com")
    for at, is_stopped in ((1.0, True), (3.0, False)):  # the STOP came at 2
        shop.app.report("sms", Report("", "started", address="+14155550108", sender="+14155550199", id=f"{at}", at=at))
        assert shop.app.suppressions.has("+14155550108", sender="+14155550199") == is_stopped


def test_a_held_job_of_a_vanished_sender_waits_in_the_failed_list(tenant_shop):
    finish(tenant_shop, "held")
    [failed] = tenant_shop.app.failed.list(queue="held")
    assert "the outcome of its commit is unknown" in failed.error and ran == []
    tenant_shop.app.failed.retry(failed.id)
    finish(tenant_shop, "held")
    assert ran == ["in doubt"]


def test_no_job_is_left_behind(shop, release):
    failed_before = {job.id for job in shop.app.failed.list()}
    if release != "0.1.0":
        with TenantShop(shop.database_url) as other:
            other.start(300)
            other.app.drain(queues=["tenants", "categories", "devices", "attachments"])
        context.set_default(shop.app)
    define_tasks()
    listen_to_the_library()
    for hours in (0, 10, 12):  # to the end of the quiet hours, and then to the last daily digest
        shop.app.drain(advance=hours * HOUR)
    with shop.engine.connect() as connection:
        assert connection.execute(text("SELECT envelope FROM notify_jobs")).all() == []
    failed = {job.queue for job in shop.app.failed.list() if job.id not in failed_before}
    assert failed == ({"reused"} if release == "0.1.0" else {"reused", "held"})
    assert shop.app.deliveries(state="retrying") == []


def library_classes_in(dump):
    return set(re.findall(r"\bnotify(?:\.\w+)+:\w+", dump))


def test_a_store_made_today_names_the_same_classes(database_url):
    from tests.store.released.making import make

    today = library_classes_in(make(database_url))
    for release in RELEASES:
        assert today >= library_classes_in(dump_of(release, database_url)) > set()
