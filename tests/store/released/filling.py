"""Leaves unfinished work of every kind in a store. Each subject has a queue of its own, which its test drains."""

from contextlib import contextmanager
from unittest.mock import patch

from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from notify import (
    Alerts,
    Fail,
    Recipient,
    Release,
    Report,
    Retry,
    SlackRoute,
    Topic,
    WebhookRoute,
    batch,
    chain,
    send_to_many,
    unlisten,
)
from notify.channels.slack.routes import Conversation, Webhook
from notify.notifications import topic_pages
from notify.queues import turns
from tests.store.released.application import (
    DEVICES,
    HOUR,
    LONG_TEXT,
    OTHER_SLACK_TOKEN,
    ROUTE_SECRET,
    Answer,
    Base,
    Comment,
    Contract,
    Guest,
    LongComment,
    Member,
    Mentioned,
    Morning,
    NameTenant,
    News,
    Offer,
    Order,
    Paid,
    Ping,
    PlainWork,
    Poll,
    Reminder,
    Saved,
    Say,
    Security,
    Ship,
    Shop,
    SlackOrLaterSms,
    TenantShop,
    UniqueWork,
    Watched,
    WatchedWork,
    Work,
    collect,
    copy,
    define_tasks,
    errors,
    guest,
    inside,
    library_values,
    listen_to_the_library,
    newer_values,
    reindex,
    report_failure,
    user_values,
)


@contextmanager
def filled(database_url):
    """Yields the addresses of the stand-ins, which some routes hold. Dump the store inside, while a job is held."""
    addresses = fill(database_url)
    with TenantShop(database_url) as shop:
        shop.start(120)
        subjects = (tenants, categories, devices, inbox, topics, caps, tags, attachments, provider_events, values)
        for subject in subjects:
            subject(shop)
        with Session(create_engine("sqlite://")) as elsewhere, elsewhere.begin():
            Work("in doubt").dispatch(queue="held", session=elsewhere)
            yield addresses


def fill(database_url):
    limits = {"wait": {"scheduled": 60}, "depth": {"scheduled": 1}, "failures": None, "no_worker": False}
    with Shop(database_url, alerts=Alerts(to={"mail": "ops@example.com"}, **limits)) as shop:
        Base.metadata.create_all(shop.engine)
        shop.start(0)
        ada = add_member(shop, "ada", phone="+14155550100", slack="#ada")
        bob = add_member(shop, "bob", phone="+14155550101")
        define_tasks()
        shop.app.scheduler.run_due()
        for subject in (events, snapshots, deliveries, digests, fallbacks, flows, payloads, shared, keys, cancelled):
            subject(shop, ada, bob)
        for subject in (unsubscribing, preferences, removed):
            subject(shop)
        return shop.addresses


def add(shop, model):
    with shop.session.begin():
        shop.session.add(model)
    return model


def delete(shop, model):
    with shop.session.begin():
        shop.session.delete(model)


def add_member(shop, name, **columns):
    return add(shop, Member(name=name, email=f"{name}@example.com", **columns))


def save_link(shop, name, recipient):
    recipient.notify(News("with a link"), queue="links")
    shop.app.drain(queues=["links"])
    add(shop, Saved(name=name, value=shop.smtp.messages[-1].parsed["List-Unsubscribe"].strip("<> ")))


def events(shop, ada, bob):
    other = add(shop, Order(item="ink"))
    listener = listen_to_the_library()
    errors["refused"] = Fail("No.")
    for text in ("accepted", "refused"):
        ada.notify(Watched(text, "push"), queue="events")
        WatchedWork(text).dispatch(queue="events", tags=[text])
    shop.app.drain(advance=90, queues=["events"])
    shop.app.alerts.check()
    order = add(shop, Order(item="pen"))
    with shop.session.begin():
        order.item = "pencil"
    delete(shop, other)
    unlisten(listener)


def snapshots(shop, ada, bob):
    member = add_member(shop, "cleo", phone="+14155550102", slack="#cleo")
    with shop.browser(member) as browser, browser.stream("GET", "/notify/stream"):
        pass  # a recipient has a feed once a tab has been open
    for channel in ("mail", "database", "broadcast", "slack", "sms", "push"):
        member.notify(Paid("Paid 12 €", channel), queue="snapshots")
    for channel, route in routes(shop):
        member.notify(Paid("Paid 12 €", channel, {"route": route}), queue="snapshots")
    with shop.session.begin():
        member.email, member.phone, member.slack = "moved@example.com", "+14155550103", "#moved"
    member.notify(Say("not a snapshot"), queue="snapshots")


def routes(shop):
    endpoint = shop.addresses["<endpoint>"]
    return [
        ("slack", "U0123ABC"),
        ("slack", SlackRoute("C0123ABC", OTHER_SLACK_TOKEN)),
        ("slack", shop.slack.webhook_url),
        ("webhook", f"http://{endpoint}/plain"),
        ("webhook", WebhookRoute(f"http://{endpoint}/own-secret", ROUTE_SECRET)),
        ("apprise", f"json://{endpoint}/apprise"),
    ]


def deliveries(shop, ada, bob):
    shop.slack.accept().reply(503)
    ada.notify(Say(LONG_TEXT, "slack"), queue="deliveries")
    for text in ("read", "unread"):
        sent = bob.notify(Reminder(text), queue="deliveries", tags=["reminder"])
        add(shop, Saved(name=text, value=sent.id))
    shop.app.drain(queues=["deliveries"])
    bob.inbox.mark_read(shop.saved("read"))
    for channel, route in routes(shop):
        ada.notify(Say("routed", channel, {"route": route}), queue="deliveries")
    shop.app.suppressions.add("gone@example.com", reason="complained")
    shop.app.suppressions.add("+14155550109", sender="Shop", reason="sent STOP")
    everyone = [
        ada,
        Guest(7, "guest@example.com"),
        *(Recipient(mail=f"{name}@example.com") for name in ("eve", "gone")),
    ]
    send_to_many(everyone, Say("to many"), queue="deliveries")
    ada.notify(Say("secret code"), queue="deliveries", encrypted=True)
    ada.notify(Say("too late"), queue="deliveries", expires=60)


def digests(shop, ada, bob):
    errors["x + y"] = Fail("No.")
    for text in "xy":
        bob.notify(Comment(text, "push"), queue="digests")
    shop.app.drain(queues=["digests"])
    shop.app.drain(advance=HOUR, queues=["digests"])
    shop.app.clock.advance(-HOUR)
    for member, text in ((ada, "one"), (bob, "other"), (ada, "two")):
        member.notify(Comment(text), queue="digests")
    shop.app.drain(queues=["digests"])
    ada.notify(Comment("three"), queue="digests")


def fallbacks(shop, ada, bob):
    for member in (ada, bob):
        sent = member.notify(Say(f"code of {member.name}", "sms", {"fallback": "mail"}), queue="fallbacks")
        shop.app.drain(queues=["fallbacks"])
        add(
            shop, Saved(name=f"sms to {member.name}", value=shop.app.deliveries(notification_id=sent.id)[0].provider_id)
        )
    bob.notify(SlackOrLaterSms("started"), queue="fallbacks")
    shop.app.drain(queues=["fallbacks"])
    for member in (ada, bob):
        member.notify(Say("waiting", "slack", {"fallback": "push"}), queue="fallbacks")


def flows(shop, ada, bob):
    errors["report"] = Retry("Busy.", after=60)
    errors.update({"step 2": Retry("Busy.", after=60), "part 2": Retry("Busy.", after=60), "broken": Fail("No.")})
    chain([Work("step 1"), Work("step 2"), batch([Work("step 3")]), Work("step 4")]).dispatch(queue="chain")
    parts = [Work("part 1"), [Work("part 2"), Work("part 3")]]
    running = batch(parts, then=Work("then"), catch=Work("catch"), finally_=Work("finally"), name="Import")
    add(shop, Saved(name="batch", value=running.dispatch(queue="batch").id))
    chain([Work("before"), Work("broken"), Work("after")], catch=report_failure.job()).dispatch(queue="broken")
    shop.app.drain(queues=["chain", "batch", "broken"])


def payloads(shop, ada, bob):
    errors["poll"] = Retry("Not ready.", after=60)
    Poll().dispatch(queue="calls")
    shop.app.drain(queues=["calls"])
    for call in (
        copy.job("a", "b"),
        copy.job("c", "d", "slow"),
        copy.job(target="f", source="e"),
        copy.job("g", target="h", verify=True),
        collect.job(1, 2, 3, first=4, last=5),
        PlainWork("plain", size=4),
    ):
        call.dispatch(queue="calls")
    Work("card 4242").dispatch(queue="calls", encrypted=True)
    Work(user_values()).dispatch(queue="user-values")
    Work(library_values()).dispatch(queue="library-values")
    Work([Conversation("#ops", "token"), Webhook("https://example.com/hook")]).dispatch(queue="slack-targets")


def shared(shop, ada, bob):
    """Large notifications, each stored once: waiting, encrypted, in open digests, and as a fallback."""
    text = "shared " * 1000
    send_to_many([ada, bob], LongComment(text, "push"), queue="shared")
    shop.app.drain(queues=["shared"])
    send_to_many([ada, bob], Say(f"plain {text}", "push"), queue="shared")
    send_to_many([ada, bob], Say(f"secret {text}", "push"), queue="shared", encrypted=True)
    send_to_many([ada, bob], Say(f"fallback {text}", "slack", {"fallback": "push"}), queue="shared")


def keys(shop, ada, bob):
    ada.notify(Say("sent"), queue="keys", idempotency_key="sent")
    shop.app.drain(queues=["keys"])
    for recipient in (ada, Guest(7, "guest@example.com"), Recipient(mail="eve@example.com")):
        recipient.notify(Say("waiting"), queue="keys", idempotency_key=7)
    send_to_many([ada], Say("launch"), queue="keys", idempotency_key="launch")
    Work("once").dispatch(queue="keys", idempotency_key="once")
    chain([Work("chained")]).dispatch(queue="keys", idempotency_key="chain")
    UniqueWork(user_values()).dispatch(queue="keys")
    reindex.job(1).dispatch(queue="keys")
    reindex.job(product=2, depth=3).dispatch(queue="keys")


def cancelled(shop, ada, bob):
    shop.app.cancel(ada.notify(Say("cancelled"), queue="cancelled", delay=HOUR).id)
    shop.app.cancel(send_to_many([ada, bob], Say("all cancelled"), queue="cancelled").id)
    send_to_many([ada, bob], Say("batch cancelled"), queue="cancelled", batch=True).cancel()
    add(shop, Saved(name="to cancel", value=ada.notify(Say("cancelled later"), queue="cancelled").id))
    ada.notify(Say("kept"), queue="cancelled", delay=HOUR)


def unsubscribing(shop):
    save_link(shop, "member's link", add_member(shop, "dan"))
    save_link(shop, "address's link", Recipient(mail="reader@example.com"))


def preferences(shop):
    names = ("no-news", "no-mail", "no-news-mail", "only-news", "mail-again", "asleep")
    members = [add_member(shop, name) for name in names]
    no_news, no_mail, no_news_mail, only_news, mail_again, asleep = (m.notification_preferences for m in members)
    no_news.disable(category="news")
    no_mail.disable(channel="mail")
    no_news_mail.disable(category="news", channel="mail")
    only_news.disable()
    only_news.enable(category="news")
    mail_again.disable(category="offers")
    mail_again.enable(channel="mail")
    asleep.quiet_hours("20:00", "07:00", timezone="Asia/Tokyo")
    members[-1].notify(News("held"), queue="preferences")
    shop.app.drain(queues=["preferences"])
    address = Recipient(mail="address@example.com", push="address")
    address.notification_preferences.disable(category="offers")
    for notification in (News("news"), News("news", "push"), Offer("offer"), Offer("offer", "push")):
        send_to_many([*members, address], notification, queue="preferences")


def removed(shop):
    forgotten, deleted, replaced = (add_member(shop, name) for name in ("forgotten", "deleted", "replaced"))
    for member in (forgotten, deleted, replaced):
        save_link(shop, f"{member.name} link", member)
        member.notify(Say("private"), queue="removed")
        member.notify(Say("private", "database"), queue="removed")
        member.notify(Say("goodbye"), queue="removed", snapshot=True)
    shop.app.forget(forgotten)
    forgotten.notify(Say("welcome back"), queue="removed")
    delete(shop, deleted)
    delete(shop, replaced)
    add_member(shop, "successor", id=replaced.id).notify(Say("welcome"), queue="removed")

    old = add(shop, Order(item="old"))
    Ship(old).dispatch(queue="reused")
    delete(shop, old)
    new = add(shop, Order(item="new"))
    assert (new.id == old.id) == (shop.engine.name == "sqlite")
    Ship(new).dispatch(queue="reused")


def tenants(shop):
    ada = shop.member("ada")
    errors["failed"] = Fail("No.")
    for name in ("acme", 7):
        with inside(name):
            ada.notify(Say(f"in {name}", "database"), queue="tenants", idempotency_key="welcome")
            Work("failed").dispatch(queue="tenants")
    shop.app.drain(queues=["tenants"])
    for name in ("acme", 7, "closed"):
        with inside(name):
            ada.notify(Say(f"from {name}"), queue="tenants")
            NameTenant().dispatch(queue="tenants")
    shop.app.forget_tenant("closed")
    with inside(7), patch.object(turns, "IN_COMMON", 1):  # the others wait in the tenant's own partition
        send_to_many([guest(name) for name in ("one", "two", "three")], Say("in turn"), queue="tenants")


def categories(shop):
    with inside("globex"):
        rules = shop.app.tenant_preferences("globex")
        rules.disable(category="news", channel="mail")
        rules.disable(category="offers", channel="database", locked=True)
        keen, silent = guest("keen"), guest("silent")
        keen.notification_preferences.enable("news")
        keen.notification_preferences.enable("offers")
        for notification in (News("news"), Offer("offer"), Offer("offer", "database")):
            send_to_many([keen, silent], notification, queue="categories")
    (off := guest("off")).notification_preferences.disable()
    off.notify(Security("new sign-in"), queue="categories")
    (daily := guest("daily")).notification_preferences.frequency("daily", category="news")
    for text in ("a", "b"):
        daily.notify(Answer(text), queue="mornings")
        Recipient(mail="tokyo@example.com", timezone="Asia/Tokyo").notify(Morning(text), queue="mornings")
    shop.app.drain(queues=["mornings"])


def devices(shop):
    owner = guest("owner")
    for platform, token in DEVICES.items():
        owner.devices.add(platform, token)
    owner.notify(Ping("waiting", "push"), queue="devices")
    owner.notify(Ping("snapshot", "push"), queue="devices", snapshot=True)


def inbox(shop):
    reader = guest("reader")
    seen, archived, _ = (reader.notify(kind("old", "database"), queue="inbox") for kind in (Say, News, Mentioned))
    shop.app.drain(queues=["inbox"])
    reader.inbox.mark_seen(seen.id)
    reader.inbox.archive(archived.id)
    reader.notify(Mentioned("new", "database"), queue="inbox")


def topics(shop):
    """One send has queued its first page, and another has not begun."""
    watchers = Topic("issue:7")
    watchers.subscribe([shop.member("ada"), shop.member("bob"), *map(guest, ("fan", "author", "leaver"))])
    (followers := Topic(add(shop, Order(id=70, item="watched")))).subscribe([guest("follower"), guest("quitter")])
    followers.notify(Say("with a link"), queue="topics", exclude=guest("follower"))
    shop.app.drain(queues=["topics"])
    add(shop, Saved(name="topic's link", value=shop.smtp.messages[-1].parsed["List-Unsubscribe"].strip("<> ")))
    plan = topic_pages.TopicHandler._plan

    def plan_first_page(handler, attempt):
        if attempt.envelope.details["after"]:
            raise Release(after=60)
        return plan(handler, attempt)

    watchers.notify(Say("begun"), queue="topics", delay=60)
    with patch.object(topic_pages, "PAGE", 2), patch.object(topic_pages.TopicHandler, "_plan", plan_first_page):
        shop.app.drain(queues=["topics"])
    watchers.notify(Say("not begun"), queue="topics", exclude=guest("author"))
    watchers.unsubscribe(guest("leaver"))
    watchers.subscribe(guest("late"))


def caps(shop):
    for text in ("first", "second", "third"):
        guest("capped").notify(Say(text, "mail", {"cap": "2/hour"}), queue="caps")
        if text == "first":
            shop.app.drain(queues=["caps"])


def tags(shop):
    ada, bob = shop.member("ada"), shop.member("bob")
    for tag in ("incident", "sale"):
        send_to_many([ada, bob], Say(tag), queue="tags", tags=[tag])
    shop.app.cancel(tag="incident")
    shop.app.cancel(tag="sale", recipient=bob)
    bob.notify(Say("resolved"), queue="tags", tags=["incident"])


def attachments(shop):
    guest("client").notify(Contract("contract"), queue="attachments", tenant="acme")


def provider_events(shop):
    """Acme's provider has taken three mails, and has reported on the second."""
    with inside("acme"):
        for name in ("bouncing", "complaining"):
            guest(name).notify(Say(name, "mail", {"fallback": "database"}), queue="provider-events")
            shop.app.drain(queues=["provider-events"])
        shop.post_event("SpamComplaint", "pm-2", "complaining@example.com")
        guest("first").notify(
            Say("copied", "mail", {"route": ["first@example.com", "second@example.com"]}), queue="provider-events"
        )
        shop.app.drain(queues=["provider-events"])
    shop.app.report("sms", Report("", "stopped", address="+14155550108", sender="+14155550199", id="SM1", at=2.0))


def values(shop):
    Work(newer_values()).dispatch(queue="newer-values")
