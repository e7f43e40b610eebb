from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from notify import ConfigurationError, UsageError, configure, schedule
from notify._util.timezones import time_of_day
from notify.scheduler.timing import Timing

ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe"]


def ticks(timing, zone, start, end):
    zone, found = ZoneInfo(zone), []
    moment, last = (datetime.fromisoformat(each).replace(tzinfo=zone).timestamp() for each in (start, end))
    moment -= 1
    while (moment := timing.tick_after(moment, zone)) < last:
        found.append(datetime.fromtimestamp(moment, zone))
    return found


@pytest.mark.parametrize("zone", [*ZONES, "America/Santiago"])
@pytest.mark.parametrize("at", ["0:00", "1:00", "1:30", "1:45", "2:00", "2:15", "2:30", "3:00", "23:30"])
def test_a_daily_task_runs_once_on_each_day_of_a_year(zone, at):
    found = ticks(Timing().daily_at(at), zone, "2027-01-01", "2028-01-01")
    assert Counter(tick.date() for tick in found) == Counter(date(2027, 1, 1) + timedelta(n) for n in range(365))
    moved = [tick for tick in found if tick.time() != time_of_day(at)]
    assert len(moved) <= 1
    for tick in moved:  # it is the first moment after the jump
        assert (tick.astimezone(UTC) - timedelta(seconds=1)).astimezone(tick.tzinfo).utcoffset() < tick.utcoffset()
    assert not any(tick.fold for tick in found)


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("minutes", [[0], [45], [0, 15, 30, 45]])
def test_an_hourly_task_runs_whenever_the_clock_shows_its_minute(zone, minutes):
    timing, clock = Timing().cron(f"{','.join(map(str, minutes))} * * * *"), ZoneInfo(zone)
    for days in [("2027-03-12", "2027-04-06"), ("2027-10-01", "2027-11-09")]:  # each zone changes its clock in both
        start, end = (datetime.fromisoformat(day).replace(tzinfo=clock) for day in days)
        assert start.utcoffset() != end.utcoffset()
        quarters = range(int(start.timestamp()), int(end.timestamp()), 900)
        expected = [moment for moment in quarters if datetime.fromtimestamp(moment, clock).minute in minutes]
        assert [tick.timestamp() for tick in ticks(timing, zone, *days)] == expected


def test_an_hourly_task_runs_in_both_repeated_hours():
    found = ticks(Timing().hourly(), "Europe/Berlin", "2027-10-31 01:00", "2027-10-31 03:30")
    assert [f"{tick:%H %Z}" for tick in found] == ["01 CEST", "02 CEST", "02 CET", "03 CET"]


@pytest.mark.parametrize(
    ("timing", "first"),
    [
        (Timing().every_seconds(20), "Fri 01 12:00:20, Fri 01 12:00:40"),
        (Timing().every_minute(), "Fri 01 12:01:00, Fri 01 12:02:00"),
        (Timing().every_five_minutes(), "Fri 01 12:05:00, Fri 01 12:10:00"),
        (Timing().every_minutes(45), "Fri 01 12:45:00, Fri 01 13:30:00"),
        (Timing().hourly_at(7), "Fri 01 12:07:00, Fri 01 13:07:00"),
        (Timing().daily(), "Sat 02 00:00:00, Sun 03 00:00:00"),
        (Timing().daily_at("3pm").weekdays(), "Fri 01 15:00:00, Mon 04 15:00:00"),
        (Timing().weekends().every_seconds(1), "Sat 02 00:00:00, Sat 02 00:00:01"),
        (Timing().weekly(), "Sun 03 00:00:00, Sun 10 00:00:00"),
        (Timing().weekly_on(["Tuesday", "thurs"], "9:00"), "Tue 05 09:00:00, Thu 07 09:00:00"),
        (Timing().monthly(), "Mon 01 00:00:00, Mon 01 00:00:00"),
        (Timing().last_day_of_month("18:00"), "Sun 31 18:00:00, Sun 28 18:00:00"),
        (Timing().cron(" @DAILY "), "Sat 02 00:00:00, Sun 03 00:00:00"),
        (Timing().daily_at("09:00").timezone("asia/tokyo"), "Sat 02 00:00:00, Sun 03 00:00:00"),
    ],
)
def test_frequencies(timing, first):
    moments = [datetime(2027, 1, 1, 12, tzinfo=UTC).timestamp()]
    for _ in range(2):
        moments.append(timing.tick_after(moments[-1], ZoneInfo("UTC")))
    assert ", ".join(f"{datetime.fromtimestamp(moment, UTC):%a %d %T}" for moment in moments[1:]) == first


def test_between_includes_its_ends_and_spans_midnight():
    found = ticks(Timing().hourly().between("22:00", "1:00"), "Europe/Berlin", "2027-01-01 12:00", "2027-01-02 12:00")
    assert [tick.hour for tick in found] == [22, 23, 0, 1]


@pytest.mark.parametrize(
    ("timing", "zone", "expected"),
    [
        (Timing().daily_at("2:30").between("1:00", "2:45"), "Europe/Berlin", ["Sat 02:30", "Sun 03:00"]),
        (Timing().cron("30 2,4 * * *").between("3:00", "5:00"), "Europe/Berlin", ["Sat 04:30", "Sun 04:30"]),
        (Timing().cron("0 2,3 * * *").between("3:00", "5:00"), "Europe/Berlin", ["Sat 03:00", "Sun 03:00"]),
        (Timing().daily_at("23:30").between("22:00", "23:45"), "America/Nuuk", ["Sun 00:00", "Sun 23:30"]),
    ],
)
def test_filters_go_by_the_time_that_a_moved_tick_was_meant_for(timing, zone, expected):
    assert [f"{tick:%a %H:%M}" for tick in ticks(timing, zone, "2027-03-27", "2027-03-29")] == expected


def test_filters_that_leave_no_tick():
    assert Timing().weekly().weekdays().tick_after(0, ZoneInfo("UTC")) is None


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("3:00", "03:00"),
        (" 03:00 ", "03:00"),
        ("3.30", "03:30"),
        ("12am", "00:00"),
        ("12:15 PM", "12:15"),
        ("24:00", "00:00"),
    ],
)
def test_times_as_people_type_them(typed, meant):
    assert time_of_day(typed) == time.fromisoformat(meant)


@pytest.mark.parametrize(
    ("define", "words"),
    [
        *(
            (lambda t, at=at: t.daily_at(at), "not a time of day")
            for at in ("25:00", "3:60", "3", "13pm", "", 3, "3:00:30")
        ),
        (lambda task: task.between("9:00", "noon"), "not a time of day"),
        (lambda task: task.timezone("Berlin"), "Europe/Berlin"),
        (lambda task: task.timezone("../etc/passwd"), "not a time zone"),
        (lambda task: task.timezone("Europe"), "not a time zone"),
        (lambda task: task.cron("* * * *"), "five fields"),
        (lambda task: task.cron("61 * * * *"), "minute"),
        (lambda task: task.cron("0 0 30 2 *"), "not a cron expression"),
        (lambda task: task.weekly_on(1), "Write its name"),
        (lambda task: task.monthly_on(31), "last_day_of_month"),
        (lambda task: task.every_seconds(0), "1 or more"),
        (lambda task: task.daily().hourly(), "already"),
        (lambda task: task.when(True), "takes a function"),
        (lambda task: task.email_output_on_failure("ops"), "email_output_on_failure"),
        (lambda _: schedule.command("pg_dump app"), "no shell"),
        (lambda _: schedule.call(None), r"not call\(f\(1\)\)"),
        (lambda _: schedule.call(divmod, 1), "these arguments"),
        (lambda _: schedule.job(print), "schedule.call"),
        (lambda _: schedule.notify(iter([]), None), "every tick"),
        (lambda _: schedule.tasks(), "no frequency"),
        (lambda task: (task.daily(), schedule.call(print).hourly(), schedule.tasks()), r"\.name"),
    ],
)
def test_mistakes_raise_where_they_are_made(define, words):
    with pytest.raises(UsageError, match=words):
        define(schedule.call(print))


def test_a_bad_default_zone():
    with pytest.raises(ConfigurationError, match="Europe/Berlin"):
        configure(timezone="Europe/Berln")


@pytest.mark.parametrize(
    ("written", "days"),
    [
        ("SAT-SUN", "Sat Sun"),
        ("6-0", "Sat Sun"),
        ("6-7", "Sat Sun"),
        ("wed,fri-mon", "Mon Wed Fri Sat Sun"),
        ("MON-SUN", "Mon Tue Wed Thu Fri Sat Sun"),
        ("0-7", "Mon Tue Wed Thu Fri Sat Sun"),
        ("7-2", "Mon Tue Sun"),
        ("FRI-TUE/2", "Tue Fri Sun"),
    ],
)
def test_a_range_of_weekdays_may_pass_the_end_of_the_week(written, days):
    timing = Timing().cron(f"0 9 * * {written}")
    assert [f"{tick:%a}" for tick in ticks(timing, "UTC", "2027-01-04", "2027-01-11")] == days.split()
    assert str(timing.frequency) == f"0 9 * * {written}"


@pytest.mark.parametrize("written", ["NOV-FEB", "11-2"])
def test_a_range_of_months_may_pass_the_end_of_the_year(written):
    found = ticks(Timing().cron(f"0 9 1 {written} *"), "UTC", "2027-01-01", "2028-01-01")
    assert [tick.month for tick in found] == [1, 2, 11, 12]
