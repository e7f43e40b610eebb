from datetime import UTC, datetime, timedelta

import pytest

from notify import Retry
from tests.cli.conftest import Terminal
from tests.cli.jobs import Broken, Other, Single, fail, waiting
from tests.support.shop import Customer, Note

DAY = 86400


def ids(app):
    return {job.id for job in app.failed.list()}


@pytest.fixture
def three(app):
    """Failed 40 days ago on `low`, 3 hours ago as Other, and just now."""
    old = fail(app, queue="low")
    app.clock.advance(40 * DAY - 3 * 3600)
    other = fail(app, Other(), tags=["billing"])
    app.clock.advance(3 * 3600)
    return old, other, fail(app)


def test_list_gives_each_job_with_its_error_newest_first(notify, three):
    old, other, new = three
    rows = notify("failed", "list").rows
    assert rows[0] == ["ID", "CLASS", "QUEUE", "FAILED"]
    assert rows[1][:3] == [new, "Broken", "default"]
    assert rows[3::2] == [[other, "Other", "default", "3h", "ago"], [old, "Broken", "low", "40d", "ago"]]
    assert rows[2::2] == [["no", "luck"]] * 3


@pytest.mark.databases
def test_list_as_json_and_its_filters(notify, app, three):
    old, other, new = three

    def found(*filters):
        return [job["id"] for job in notify("failed", "list", "--json", *filters).json]

    assert found() == [new, other, old]
    assert found("--queue", "low") == [old]
    assert found("--class", "Other") == found("--class", "tests.cli.jobs.Other") == [other]
    assert found("--since", "2h") == [new]
    assert found("--since", "1w", "--until", "1h") == [other]
    assert found("--until", app.failed.get(old).failed_at.astimezone().date()) == [old]
    [job] = notify("failed", "list", "--json", "--queue", "low").json
    assert (job["name"], job["error"], job["attempts"]) == ("Broken", "no luck", 1)
    assert datetime.fromisoformat(job["failed_at"]) == app.failed.get(old).failed_at


def test_a_list_that_is_cut_short_says_so_apart_from_the_json(notify, three):
    cut = notify("failed", "list", "--json", "--limit", 2)
    assert len(cut.json) == 2
    assert "newest 2 of 3" in cut.err
    for limit in (0, 3):
        whole = notify("failed", "list", "--json", "--limit", limit)
        assert (len(whole.json), whole.err) == (3, "")


def test_an_empty_list(notify, app):
    assert notify("failed", "list").out == "There are no failed jobs.\n"
    assert notify("failed", "list", "--json").json == []


def test_show_gives_every_attempts_error_and_masks_the_payload(notify, app, push):
    push.script = [Retry("first trouble", after=0), ValueError("second trouble")]
    Customer().notify(Note("the code is 4711"), tries=2)
    app.drain()
    [job] = app.failed.list()

    masked, revealed = notify("failed", "show", job.id).out, notify("failed", "show", job.id, "--reveal").out

    for text in (job.id, "Customer:1", "- first trouble", "- ValueError: second trouble", "Traceback", '"text": "***"'):
        assert text in masked
    assert "is 4711" not in masked + notify("failed", "show", job.id, "--json").out
    assert '"text": "the code is 4711"' in revealed
    data = notify("failed", "show", job.id, "--json", "--reveal").json
    assert data["payload"]["notification"] == {"$class": "Note", "text": "the code is 4711"}
    assert data["errors"] == ["first trouble", "ValueError: second trouble"]


def test_show_never_opens_an_encrypted_payload(notify, make_app, push):
    app = make_app(secret_key="k" * 32)
    push.script = [ValueError()]
    Customer().notify(Note("the code is 4711"), tries=1, encrypted=True)
    app.drain()
    [job] = app.failed.list()
    shown = notify("failed", "show", job.id, "--reveal").out
    assert "Encrypted" in shown
    assert "the code" not in shown
    assert notify("failed", "show", job.id, "--reveal", "--json").json["payload"] is None


@pytest.mark.parametrize("command", ["show", "retry", "forget"])
def test_an_unknown_id(notify, app, command):
    assert "No failed job has the id 'nope'" in notify("failed", command, "nope").error


def test_retry_by_ids_goes_on_past_a_wrong_one(notify, app, three):
    old, other, new = three
    ran = notify("failed", "retry", old, "nope", new, old)
    assert (ran.code, ran.out) == (1, f"Queued {old} again.\nQueued {new} again.\n")
    assert ran.err.count("Error") == 1
    assert (ids(app), waiting(app)) == ({other}, {"default": 1, "low": 1})


@pytest.mark.parametrize(
    ("filters", "retried"),
    [
        (["--all"], [0, 1, 2]),
        (["--queue", "low"], [0]),
        (["--class", "Broken"], [0, 2]),
        (["--since", "4h"], [1, 2]),
        (["--until", "2 hours ago", "--class", "Other"], [1]),
        (["--tag", "billing"], [1]),
        (["--all", "--queue", "low"], [0]),
        (["--queue", ""], []),
    ],
)
def test_retry_by_filter(notify, app, three, filters, retried):
    assert notify("failed", "retry", *filters).code == 0
    assert ids(app) == {id for place, id in enumerate(three) if place not in retried}
    assert sum(waiting(app).values()) == len(retried)


def test_a_retried_delivery_is_sent(notify, app, push):
    push.script = [ValueError()]
    Customer().notify(Note("again"), tries=1)
    app.drain()
    assert notify("failed", "retry", "--all").out == "Queued 1 job again.\n"
    app.drain()
    assert push.messages == ["again"]


def test_retry_says_which_unique_jobs_stayed(notify, app):
    fail(app, Single())
    fail(app, Single())
    assert "Queued 1 job again.\n1 job stayed" in notify("failed", "retry", "--all").out


def test_retry_takes_ids_or_filters_and_one_of_them(notify, app, three):
    for arguments in ([], [three[0], "--all"], [three[0], "--queue", "low"]):
        assert "Say which jobs" in notify("failed", "retry", *arguments).error
    assert "Swap them" in notify("failed", "retry", "--since", "1h", "--until", "2h").error
    assert ids(app) == set(three)


@pytest.mark.parametrize(("command", "left"), [("forget", 2), ("flush", 0), ("prune", 2)])
def test_deleting_asks_first(notify, app, three, command, left):
    arguments = ["failed", command, *([three[0]] if command == "forget" else [])]
    assert "add --yes" in notify(*arguments).error  # though "y" is piped in
    for answer in ("n\n", "\n", ""):
        assert notify(*arguments, typed=answer).code == 1
    assert ids(app) == set(three)

    ran = notify(*arguments, typed="y\n")

    assert (ran.code, "for good?" in ran.err, len(ids(app))) == (0, True, left)
    assert three[0] not in ids(app)


def test_forget_deletes_nothing_if_one_id_is_wrong(notify, app, three):
    assert "nope" in notify("failed", "forget", three[0], "nope", "--yes").error
    assert ids(app) == set(three)


def test_flush_takes_filters_and_an_empty_one_matches_nothing(notify, app, three):
    assert notify("failed", "flush", "--queue", "", "--yes").out == "No failed job matches.\n"
    assert "is not a time" in notify("failed", "flush", "--until", "", "--yes").error
    assert notify("failed", "flush", "--class", "Broken", "--yes").out == "Deleted 2 failed jobs.\n"
    assert ids(app) == {three[1]}


def test_flush_spares_what_fails_while_the_question_is_open(notify, app):
    fail(app)

    class SlowUser(Terminal):
        def readline(self, *_):
            app.clock.advance(5)
            fail(app, Broken("late"))
            return "y\n"

    assert notify("failed", "flush", typed=SlowUser()).code == 0
    assert [job.error for job in app.failed.list()] == ["late"]


def test_prune_takes_an_age_or_a_day(notify, app, three):
    day = datetime.now(UTC).date() + timedelta(20)
    assert "Deleted 1 failed job from before" in notify("failed", "prune", "--older-than", day, "-y").out
    assert notify("failed", "prune", "--older-than", "2h", "-y").code == 0
    assert ids(app) == {three[2]}
