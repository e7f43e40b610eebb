from datetime import UTC, date, datetime

import pytest

from notify import ConfigurationError, Fail, batch, chain
from tests.jobs.samples import Task, everything_stored, ran, rewrite, rows, script, seen
from tests.support.releases import deployed
from tests.support.shop import Customer, Invoice, Note

OLD, NEW = "the old secret key", "the new secret key"
CARD = "4111-1111"


@pytest.fixture
def app(make_app):
    return make_app(secret_key=OLD)


def test_it_is_unreadable_in_the_queue_the_failed_list_and_the_log(app, caplog):
    value = {"card": CARD, "pin": 73915528, "note": "first\nsecond"}
    script["task"] = [ValueError(f"refused {value}")] * 2
    id = Task(value=value).dispatch(encrypted=True, tries=2).id
    for _ in range(3):
        assert not any(text in everything_stored(app) + caplog.text for text in (CARD, "73915528", "second"))
        app.drain(advance=60)
    assert (seen["task"], app.failed.payload(id)) == (value, None)
    assert app.failed.get(id).error == "ValueError: refused {'***': '***', 'pin': ***, '***': '***'}"
    app.failed.retry(id)
    app.drain()
    assert len(ran) == 3


class Loud(Task, encrypted=True):
    def on_failure(self, error):
        raise error


@pytest.mark.parametrize(
    ("value", "quote", "left"),
    [
        ({CARD: 1}, repr, "{'***': 1}"),
        ({73915528: 1}, repr, "{***: 1}"),
        (b"pin \xff\n1234", repr, "b'***'"),
        (b"pin 1234", bytes.decode, "***"),
        (date(1984, 3, 2), repr, "***"),
        (datetime(1984, 3, 2, 5, tzinfo=UTC), str, "***"),
    ],
)
def test_keys_bytes_and_dates_are_blanked_but_not_the_names_of_fields(app, caplog, value, quote, left):
    script["task"] = [ValueError(f"bad value {quote(value)}")] * 2
    with pytest.raises(ValueError, match="bad value"):
        Loud(value=value).dispatch_now()
    assert caplog.messages == [f"Loud.on_failure raised: ValueError: bad value {left}"]
    id = Loud(value=value).dispatch(tries=1).id
    app.drain()
    assert app.failed.get(id).error == f"ValueError: bad value {left}"


def test_of_a_job_that_cannot_be_stored_a_hooks_error_is_only_named(app, caplog):
    script["task"] = [ValueError(CARD)]
    with pytest.raises(ValueError, match=CARD):
        Loud(value=[CARD, object()]).dispatch_now()
    assert caplog.messages == ["Loud.on_failure raised: ValueError"]


def test_it_covers_later_steps_callbacks_added_jobs_and_notifications(app, push):
    chain([Task("a", CARD), Task("b", CARD)], catch=Task("catch", CARD)).dispatch(encrypted=True)
    batch([Task("c", CARD)], then=Task("then", CARD)).dispatch(encrypted=True).add([Task("added", CARD)])
    Customer().notify(Note(CARD), encrypted=True)
    assert CARD not in everything_stored(app)
    app.drain()
    assert (seen, push.messages) == (dict.fromkeys(["a", "b", "c", "added", "then"], CARD), [CARD])


def test_old_keys_read_and_only_the_new_key_writes(app, make_app):
    Task("before").dispatch(encrypted=True)
    make_app(secret_key=NEW, old_secret_keys=[OLD]).drain()
    Task("after").dispatch(encrypted=True)
    make_app(secret_key=NEW).drain()
    assert ran == ["before", "after"]


def test_a_worker_without_the_key_leaves_the_job_its_tries(app, make_app):
    Task().dispatch(encrypted=True, tries=1)
    make_app(secret_key=NEW).drain()
    assert "old_secret_keys" in rows(app)[0].history
    app.drain(advance=60)
    assert ran == ["task"]


def test_an_altered_payload_does_not_run(app):
    Task().dispatch(encrypted=True)
    rewrite(app, '"gAAAA', '"gAAAB')
    assert (app.drain(), ran) == (1, [])


def test_without_a_key_the_call_is_refused(make_app):
    app = make_app()
    with pytest.raises(ConfigurationError, match="NOTIFY_SECRET_KEY"):
        Task().dispatch(encrypted=True)
    assert rows(app) == []


WORDS = ["mail", "this", "This", "process", "secret", "has been deleted", "module", "such jobs", "most recent"]


def test_our_own_wording_stays_readable(app, save, session):
    invoice = save(Invoice())
    id = Task(value=[invoice, *WORDS]).dispatch(encrypted=True).id
    session.delete(invoice), session.commit()
    app.drain()
    failed = app.failed.get(id)
    assert failed.error == "Invoice 1 has been deleted. To skip such jobs, set delete_when_missing=True."
    assert failed.error in failed.traceback
    assert "***" not in failed.traceback


def test_a_value_that_our_own_error_quotes_is_blanked_though_its_wording_has_that_word_too(app):
    with deployed("class Size(enum.Enum):\n member = 1") as code:
        Task(value=[code.Size.member, "member", "this", "alias"]).dispatch(encrypted=True)
    with deployed("class Size(enum.Enum):\n other = 1"):
        app.drain()
    assert "In this process billing:Size has no member ***. Add it, or an alias." in rows(app)[0].history


@pytest.mark.parametrize("kind", [Fail, ValueError])
def test_the_users_own_error_is_blanked_even_where_it_reads_like_ours(app, kind):
    script["task"] = [kind("Invoice 1 has been deleted. To skip such jobs, set delete_when_missing=True.")]
    id = Task(value="deleted").dispatch(encrypted=True, tries=1).id
    app.drain()
    assert "has been ***." in app.failed.get(id).error
    assert "deleted" not in everything_stored(app)
