import asyncio
import email
import email.policy
import json
from datetime import datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from tracker import (
    Assigned,
    BuildFailed,
    Issue,
    Newsletter,
    Offer,
    User,
    acknowledge,
    add,
    app,
    close_account,
    close_org,
    comment,
    create_orgs,
    escalate,
    send_newsletter,
    sessions,
    use_org,
)

from notify import Recipient


def team(session, org):
    with use_org(org):
        ada, grace = (add(session, User(email=f"{name}@{org}.example")) for name in ("ada", "grace"))
        return SimpleNamespace(ada=ada, grace=grace, issue=add(session, Issue(title="Login")))


@pytest.fixture
def session():
    create_orgs()
    with sessions() as session:
        yield session
    for org in ("acme", "globex"):
        close_org(org)


@pytest.fixture
def acme(session):
    with use_org("acme"):
        yield team(session, "acme")


@pytest.fixture
def globex(session):
    return team(session, "globex")


@pytest.fixture
def deliver(session):
    """Commits, works off what is due, and gives the mail that is new."""
    seen = {mail.id for mail in app.sandbox.messages()}

    def deliver(**later):
        session.commit()
        app.drain()
        app.drain(advance=timedelta(**later))
        new = [mail for mail in app.sandbox.messages() if mail.id not in seen]
        seen.update(mail.id for mail in new)
        return [email.message_from_bytes(mail.files["eml"].read_bytes(), policy=email.policy.default) for mail in new]

    return deliver


def skipped(org):
    return sorted(row.reason for row in app.deliveries(tenant=org, state="skipped"))


def test_watchers_get_mail_in_their_tenants_brand(acme, globex, deliver):
    for org, own, color in (("acme", acme, "#7a1fa2"), ("globex", globex, "#00695c")):
        with use_org(org):
            comment(own.issue, own.ada, "It is down.")
            comment(own.issue, own.grace, "Fixed.")
            [mail] = deliver()
            assert [item.type for item in own.ada.inbox.all()] == ["comment"]
        assert color in mail.get_body(["html"]).get_content()
        assert ("https://acme.example/logo.png" in mail.get_body(["html"]).get_content()) == (org == "acme")
        assert mail["From"] == f"{org.title()} <issues@{org}.example>"
        assert "Stop following this" in mail.get_body(["plain"]).get_content()


def test_offers_are_opt_in_and_globex_locks_them_off(session, acme, globex, deliver):
    session.commit()
    for org, own in (("acme", acme), ("globex", globex)):
        with use_org(org):
            own.ada.notification_preferences.enable("offers")
            own.ada.notify(Offer())
            own.grace.notify(Offer())
    assert len(deliver()) == 1
    assert [row.route for row in app.deliveries(state="sent")] == ["ada@acme.example"]


def test_who_unsubscribed_before_signing_up_gets_no_newsletter(session, acme, globex, deliver):
    session.commit()
    Recipient(mail="linus@example.com").notification_preferences.disable("news")
    add(session, User(email="linus@example.com"))
    send_newsletter(session)
    assert (len(deliver()), skipped("acme")) == (2, ["opted_out"])


def test_a_large_newsletter_does_not_hold_up_the_other_tenants(session, acme, globex):
    session.add_all(User(org="acme", email=f"reader{number}@acme.example") for number in range(1500))
    for org in ("acme", "globex"):
        with use_org(org):
            send_newsletter(session)
    session.commit()
    app.drain()
    sent = sorted(app.deliveries(state="sent", limit=2000), key=lambda row: row.updated_at)
    assert len(sent) == 1504
    assert {row.tenant for row in sent[-100:]} == {"acme"}


def test_ending_quiet_hours_releases_what_they_held(session, acme, deliver):
    session.commit()
    now = datetime.fromtimestamp(app.clock.now(), ZoneInfo("UTC"))
    acme.ada.notification_preferences.quiet_hours(*(f"{now + timedelta(hours=by):%H:%M}" for by in (-1, 5)))
    acme.ada.notify(BuildFailed())
    assert deliver() == []
    acme.ada.notification_preferences.clear_quiet_hours()
    assert len(deliver(minutes=1)) == 1


def test_only_three_failed_builds_an_hour_are_mailed(acme, deliver):
    for _ in range(5):
        acme.ada.notify(BuildFailed())
    assert (len(deliver()), skipped("acme")) == (3, ["capped"] * 2)


def test_assignments_come_at_nine_local_time(session, acme, deliver):
    acme.ada.timezone = "Asia/Tokyo"
    now = datetime.fromtimestamp(app.clock.now(), ZoneInfo("Asia/Tokyo"))
    app.drain(advance=now.replace(hour=7, minute=0) + timedelta(days=1) - now)
    for title in ("Search", "Export"):
        acme.ada.notify(Assigned([add(session, Issue(title=title))]))
    assert deliver(minutes=110) == []
    assert [mail["Subject"] for mail in deliver(minutes=11)] == ["Assigned to you: 2"]


def test_a_user_chooses_daily_comments(session, acme, deliver):
    session.commit()
    acme.ada.notification_preferences.frequency("daily", category="comments", channel="mail")
    for author in (acme.ada, acme.grace, acme.grace):
        comment(acme.issue, author, "Any news?")
    assert [mail["Subject"] for mail in deliver(hours=25)] == ["Login: 2 new comments"]


def test_a_page_cannot_be_turned_off_and_acknowledging_ends_the_escalation(session, acme, deliver):
    session.commit()
    acme.ada.notification_preferences.disable()
    escalate(acme.issue, [acme.ada, acme.grace])
    assert [mail["Subject"] for mail in deliver()] == ["Incident: Login"]
    acknowledge(session, acme.issue)
    assert (deliver(minutes=5), skipped("acme")) == ([], ["cancelled"])


def test_a_user_is_exported(acme, deliver):
    comment(acme.issue, acme.ada, "It is down.")
    comment(acme.issue, acme.grace, "Fixed.")
    deliver()
    data = json.loads(json.dumps(app.export(acme.ada)))
    assert [item["data"]["body"] for item in data["inbox"]] == ["Fixed."]
    assert [topic["name"] for topic in data["topics"]] == [f"issues:{acme.issue.id}"]


def test_closing_an_account_also_erases_what_went_to_its_address(session, acme, deliver):
    Recipient(mail=acme.ada.email).notify(Newsletter())
    send_newsletter(session)
    assert len(deliver()) == 3
    close_account(session, acme.ada)
    session.commit()
    assert [row.route for row in asyncio.run(app.adeliveries(tenant="acme"))] == ["grace@acme.example"]


def test_closing_a_tenant_leaves_the_other_alone(acme, globex, deliver):
    for org, own in (("acme", acme), ("globex", globex)):
        with use_org(org):
            escalate(own.issue, [own.ada, own.grace])
    deliver()
    close_org("globex")
    assert len(deliver(minutes=5)) == 1
    assert [row.tenant for row in app.deliveries()] == ["acme"] * 2
