import json
from pathlib import Path

import pytest
from sqlalchemy import func, select

from notify import configure
from tests.cli import previews
from tests.support.shop import Invoice, User
from tests.support.smtp_server import SmtpServer

HERE = previews.__name__


def written(name):
    return Path(".notify/preview", name).read_text(encoding="utf-8")


def test_a_class_with_no_fields_needs_only_its_name_and_nothing_is_sent_or_stored(notify, push, tmp_path):
    with SmtpServer() as server:
        configure(mail_url=server.url, mail_from="shop@example.com", channels={"push": push})
        ran = notify("preview", "Greeting")

    suffixes = ["mail.html", "mail.txt", "mail.eml", "database.json", "slack.json", "sms.txt", "push.json"]
    assert [row[-1] for row in ran.rows] == [f".notify/preview/Greeting.{suffix}" for suffix in suffixes]
    for suffix in ("mail.html", "mail.txt", "slack.json", "sms.txt", "push.json"):
        assert "Hello Ada Lovelace in en" in written(f"Greeting.{suffix}")
    assert json.loads(written("Greeting.database.json")) == {"to": "Ada Lovelace"}
    assert (ran.code, server.connections, push.calls) == (0, 0, 0)
    assert [path.name for path in tmp_path.iterdir()] == [".notify"]


@pytest.mark.parametrize("target", [f"{HERE}:Leaflet", f"{HERE}.Leaflet", f"{previews.__file__}:Leaflet"])
def test_a_path_names_it_too(notify, target):
    assert notify("preview", target).code == 0
    assert "Spring is here." in written("Leaflet.mail.txt")


@pytest.mark.databases
def test_models_and_the_recipient_are_named_by_key(notify, app, save):
    user, invoice = save(User(name="Grace"), Invoice(total="73.00"))
    for to in (f"users:{user.id}", f"User:{user.id}"):
        assert notify("preview", "tests.support.shop:InvoicePaid", f"invoice={invoice.id}", "--to", to).code == 0
        assert "Grace paid 73.00" in written("InvoicePaid.slack.json")
    assert (app.deliveries(), user.inbox.all(), app.queue.heads(), app.sandbox.messages()) == ([], [], {}, [])


def test_the_locale_is_the_recipients_unless_given(notify, app, save):
    to = f"users:{save(User(locale='ru')).id}"
    notify("preview", "Greeting", "--to", to)
    notify("preview", "Greeting", "--to", to, "--locale", "ar-eg")
    assert "in ru" in written("Greeting.sms.txt")
    assert "in ar_EG" in written("Greeting.ar_EG.sms.txt")
    assert 'lang="ar-EG"' in written("Greeting.ar_EG.mail.html")


def test_values_are_read_by_their_type_hints(notify, app, save):
    save(Invoice(id=1, total="1.00"), Invoice(id=2, total="2.00"))
    fields = ["count=3", "price=1.50", "code=007=x", 'days=["2026-01-31"]', "plan=free", "urgent=yes", "invoices=2,1"]
    assert notify("preview", "Typed", *fields).code == 0
    assert (
        "(3, Decimal('1.50'), '007=x', [datetime.date(2026, 1, 31)], <Plan.FREE: 'free'>, True, ['2.00', '1.00'])"
        in written("Typed.sms.txt")
    )


def test_a_function_may_give_unsaved_models(notify):
    ran = notify("preview", f"{HERE}:unsaved")
    assert "We received 99.00." in written("InvoicePaid.mail.txt")
    assert ["sms", "skipped", "(no_route)"] in ran.rows
    assert ran.code == 0


def test_a_function_may_be_async_and_take_arguments(notify):
    notify("preview", f"{HERE}:awaited", "text=given")
    assert "given" in written("Note.sms.txt")


def test_a_functions_session_is_rolled_back(notify, app, session):
    notify("preview", f"{HERE}:flushed")
    assert "We received 5.00." in written("InvoicePaid.mail.txt")
    assert session.scalar(select(func.count()).select_from(Invoice)) == 0


def test_a_function_that_sends_is_stopped(notify, app):
    assert "A preview sends nothing" in notify("preview", f"{HERE}:sending").error
    assert not app.queue.heads()


def test_one_channels_error_leaves_the_others_and_names_its_line(notify):
    ran = notify("preview", "Uneven", "--json")
    mail, sms, database, slack, webhook = ran.json
    assert ran.code == 1
    assert mail["error"].startswith("The sample recipient has no 'company'. Name a stored one")
    assert sms["error"].startswith("ZeroDivisionError")
    assert f"{previews.__file__}, line" in sms["error"]
    assert database["skipped"] == "should_send"
    assert "#general" in Path(slack["files"]["json"]).read_text()
    assert "hookSecret" not in Path(webhook["files"]["json"]).read_text()
    assert "ZeroDivisionError" in notify("preview", "Uneven").out


def test_one_channel_into_a_chosen_folder_as_pure_json(notify, app, tmp_path):
    [mail] = notify("preview", "Greeting", "--channel", "mail", "--out", "look", "--json").json
    assert set(mail["files"].values()) == {str(path) for path in (tmp_path / "look").iterdir()}
    assert list(mail["files"]) == ["html", "txt", "eml"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("Greting", "Did you mean 'Greeting'?"),
        (f"{HERE}:unsavd", "Did you mean 'unsaved'?"),
        ("previews.py", "as in previews.py:Welcome"),
        (f"{HERE}:Plan", "is not a Notification"),
        (f"{HERE}:nothing", "must give a notification"),
        (f"{HERE}:InvoicePaid", "needs invoice=KEY"),
        (f"{HERE}:InvoicePaid 7", "as FIELD=VALUE, such as invoice=7"),
        (f"{HERE}:InvoicePaid invoice=7", "There is no Invoice with the key '7'"),
        (f"{HERE}:InvoicePaid invoice=seven", "is not a key of Invoice"),
        (f"{HERE}:InvoicePaid invoice={10**30}", "is not a key of Invoice"),
        ("Typed cuont=1", "Did you mean 'count'?"),
        ("Typed count=many", "'many' will not do for count"),
        ("Typed count=1 days=2026-01-31", "as JSON"),
        ("Typed count=1 share=1/2", "does not import at run time"),
        ("Greeting --to ada@example.com", "such as users:42"),
        ("Greeting --to users:9", "There is no User"),
        ("Greeting --locale ../x", "is not a locale"),
        ("Leaflet --channel sms", "does not go by 'sms'"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_fix(notify, app, engine, words, message):
    assert message in notify("preview", *words.split()).error


def test_models_that_are_in_another_database(notify, app):
    assert "set session_factory" in notify("preview", "Greeting", "--to", "users:1").error
