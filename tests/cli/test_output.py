import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify import Fail, send_to_many
from notify.cli import output
from tests.support.shop import Customer, Note

ODD = "[bold]a[/nope] :smile: \x1b[2J\x1b]0;title\x07\x9b1m \u202eb\rforged\nline"
SPELT_OUT = r"[bold]a[/nope] :smile: \x1b[2J\x1b]0;title\x07\x9b1m \u202eb"
COLOURS = re.compile("\x1b\\[[0-9;]*m")


@pytest.fixture
def failed_id(app, push):
    push.script = [Fail(ODD)]
    send_to_many([Customer(name=ODD)], Note(ODD), tags=["[/nope]"])
    app.drain()
    return app.failed.list()[0].id


@pytest.mark.parametrize("screen", [False, True])
def test_stored_text_stays_text(notify, failed_id, screen):
    for command in (["failed", "list"], ["failed", "show", failed_id, "--reveal"], ["log"], ["log", failed_id]):
        shown = COLOURS.sub("", notify(*command, screen=screen).out)
        assert SPELT_OUT in " ".join(shown.split())
        assert shown.replace("\n", "").isprintable()
        assert not re.search("^(forged|line)", shown, re.MULTILINE)


def test_json_keeps_the_text_exactly_and_holds_no_raw_escape(notify, failed_id):
    ran = notify("failed", "list", "--json", screen=True)
    assert ran.json[0]["error"] == ODD
    assert ran.out.replace("\n", "").isprintable()


@pytest.mark.parametrize("columns", [20, 80])
def test_ids_are_never_cut_or_wrapped(notify, failed_id, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    for command in (["failed", "list"], ["failed", "show", failed_id], ["log"], ["log", failed_id]):
        assert failed_id in COLOURS.sub("", notify(*command, screen=True).out).split()


def test_listings_fit_80_columns(notify, app, push):
    push.script = [Fail("a long story " * 100)]
    send_to_many([Customer()], Note("hi", "push", "database"))
    app.drain()
    for command in (["failed", "list"], ["log"], ["status"]):
        lines = COLOURS.sub("", notify(*command, screen=True).out).splitlines()
        assert max(len(line) for line in lines if app.store.name not in line) <= 80
        assert len(lines) < (20 if command == ["status"] else 10)
    assert notify("failed", "list").out.count("a long story") == 100  # whole, for grep


def test_columns_line_up_under_wide_letters(capsys):
    output.table(("Name", "Count"), [("請求書", "7"), ("bill", "1,000")], numbers=["Count"])
    assert capsys.readouterr().out == "NAME    COUNT\n請求書      7\nbill    1,000\n"


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_one_line_that_can_be_printed(text):
    line = output.plain(text)
    assert len(f"{line}.".splitlines()) == 1
    assert not re.search(b"[\x00-\x1f\x7f]|\xc2[\x80-\x9f]", line.encode())


def test_other_scripts_are_left_alone():
    text = "Счёт می\u200cخواهم 👩\u200d💻 10\u00a0€"
    assert output.plain(text) == text
