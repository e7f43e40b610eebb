import pytest

from notify import Fail, Recipient, Retry, Tenancy, send_to_many
from tests.support.shop import Customer, Note


@pytest.fixture
def sends(app):
    first = Customer(1).notify(Note("secret body", "mail", "database"), tags=["billing"])
    second = Customer(2, email=None).notify(Note("secret body", "mail"))
    app.drain()
    return first.id, second.id


def test_a_mail_is_found_by_its_message_id(notify, sends):
    assert notify("log", f"<{sends[0]}.mail@example.com>").out == notify("log", f"{sends[0]}.mail").out != ""


def test_it_lists_who_got_what_and_why_not(notify, sends):
    first, second = sends
    ran = notify("log")
    assert [row[:3] for row in ran.rows[1::2]] == [
        [f"{second}.mail", "skipped", "Note"],
        [f"{first}.mail", "sent", "Note"],
        [f"{first}.database", "sent", "Note"],
    ]
    assert ran.out.splitlines()[2::2] == [
        "  to Customer:2: no_route",
        "  to grace@example.com (Customer:1)",
        "  to Customer:1",
    ]


@pytest.mark.databases
def test_filters(notify, sends):
    first, second = sends

    def found(*filters):
        return [row["id"] for row in notify("log", "--json", *filters).json]

    assert found(first) == found("--tag", "billing") == [f"{first}.mail", f"{first}.database"]
    assert found("--recipient", "Customer:2") == found("--state", "skipped") == [f"{second}.mail"]
    assert found("--channel", "mail", "--state", "sent") == [f"{first}.mail"]
    assert found("--recipient", "Grace@example.com") == [f"{first}.mail"]
    assert found("--limit", 1) == [f"{second}.mail"]
    assert len(found("--limit", 0)) == 3


def test_a_list_that_is_cut_short_says_so(notify, sends):
    assert "newest 2" in notify("log", "-n", 2).err
    assert notify("log", "-n", 3).err == ""


def test_a_filter_that_cannot_match_says_why(notify, sends):
    assert "Did you mean 'sent'?" in notify("log", "--state", "snet").error
    assert "Did you mean 'mail'?" in notify("log", "--channel", "email").out
    assert "takes a key" in notify("log", "--recipient", "grace").out
    assert "has no delivery" in notify("log", f"{sends[0]}.sms").error


def test_one_deliverys_attempts(notify, app, push):
    push.script = [Retry("busy", after=60), Retry("still busy", after=60)]
    id = f"{send_to_many([Customer()], Note()).id}-00000000.push"
    for seconds in (0, 61, 61):
        app.drain(advance=seconds)

    rows, data = notify("log", id).rows, notify("log", id, "--json").json

    assert [" ".join(row[2:]) for row in rows[rows.index(["History"]) + 1 :]] == [
        "created",
        "busy",
        "still busy",
        "sent",
    ]
    assert ["Attempts", "3"] in rows
    assert ["Provider", "id", "push-1"] in rows
    assert (data["id"], data["state"], data["attempts"]) == (id, "sent", 3)
    assert [error["message"] for error in data["errors"]] == ["busy", "still busy"]


def test_it_shows_no_webhook_url(notify, app):
    sent = Recipient(slack="https://chat.example.com/hooks/hookSecret123").notify(Note("hello", "slack"))
    app.drain()
    for arguments in ([], ["--json"], [f"{sent.id}.slack"]):
        shown = notify("log", *arguments).out
        assert "webhook" in shown
        assert "hookSecret" not in shown


def test_the_log_and_the_failed_list_of_one_tenant(notify, make_app, push):
    app = make_app(tenancy=Tenancy())
    push.script += [Fail("no"), Fail("no")]
    for tenant in (7, "acme"):
        Customer().notify(Note(), tenant=tenant)
    app.drain()
    for command in (["log"], ["failed", "list"]):
        assert [row["tenant"] for row in notify(*command, "--json", "--tenant", "7").json] == ["7"]
    notify("failed", "flush", "--tenant", "7", "--yes")
    assert [job.tenant for job in app.failed.list()] == ["acme"]
