from datetime import UTC, datetime

import pytest

from notify import UsageError
from notify._util.text import span
from notify.cli.times import local, parse_moment, parse_seconds

NOW = datetime(2026, 7, 10, 12, tzinfo=UTC).timestamp()
pytestmark = pytest.mark.usefixtures("in_berlin")


@pytest.mark.parametrize(
    ("typed", "utc"),
    [
        ("2h", "2026-07-10 10:00"),
        (" 2H ", "2026-07-10 10:00"),
        ("90m", "2026-07-10 10:30"),
        ("1h30m", "2026-07-10 10:30"),
        ("1.5 hours ago", "2026-07-10 10:30"),
        ("1w 2d", "2026-07-01 12:00"),
        ("today", "2026-07-09 22:00"),
        ("Yesterday", "2026-07-08 22:00"),
        ("2026-01-31", "2026-01-30 23:00"),
        ("2026/1/5", "2026-01-04 23:00"),
        ("20260131", "2026-01-30 23:00"),
        ("9:30", "2026-07-10 07:30"),
        ("09:05:07", "2026-07-10 07:05:07"),
        ("2026-01-31 9:30", "2026-01-31 08:30"),
        ("2026-01-31T14:30:00", "2026-01-31 13:30"),
        ("2026-01-31t14:30z", "2026-01-31 14:30"),
        ("2026-01-31 14:30 UTC", "2026-01-31 14:30"),
        ("2026-01-31T14:30:00.5-05:00", "2026-01-31 19:30:00.5"),
    ],
)
def test_a_moment(typed, utc):
    assert parse_moment(typed, "--since", NOW) == datetime.fromisoformat(f"{utc}Z")


def test_the_end_of_a_day_is_only_for_a_bare_day():
    def until(typed):
        return parse_moment(typed, "--until", NOW, end_of_day=True)

    assert until("2026-01-31") == datetime.fromisoformat("2026-01-31 22:59:59.999999Z")
    assert until("2026-01-31 00:00") == datetime.fromisoformat("2026-01-30 23:00Z")


@pytest.mark.parametrize(
    "typed", ["", "2", "6M", "3 months", "-2h", "2h x", "1,5h", "01/02/2026", "2026-02-30", "25:00", "999999999w"]
)
def test_what_is_unclear_is_refused(typed):
    with pytest.raises(UsageError, match=r"--since .* is not a time\. Write"):
        parse_moment(typed, "--since", NOW)


def test_a_printed_time_is_local_and_can_be_typed_back():
    when = datetime.fromtimestamp(NOW, UTC)
    assert local(when) == "2026-07-10 14:00:00+02:00"
    assert parse_moment(local(when), "--since", 0) == when


def test_lengths_of_time():
    assert [parse_seconds(text, "--max-wait") for text in ("90", "0.5", "5m", "1h 30min")] == [90, 0.5, 300, 5400]
    assert [span(n) for n in (-1, 0.4, 59, 60, 3661, 86405)] == ["0s", "0s", "59s", "1m", "1h 1m", "1d"]
    with pytest.raises(UsageError, match="--max-wait 'nan'"):
        parse_seconds("nan", "--max-wait")
