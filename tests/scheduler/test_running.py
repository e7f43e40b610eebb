import socket
import sys
import threading
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from notify import Job, StoreError, UsageError, schedule
from notify.scheduler import ticks
from notify.testing.conformance.samples import Writes, lines_of
from tests.support.shop import Customer, Note


class StoppedClock:
    """A Friday."""

    def __init__(self):
        self.set("2027-01-01 12:00:01")

    def set(self, text):
        self.at = datetime.fromisoformat(text if "-" in text else f"2027-01-01 {text}").replace(tzinfo=UTC).timestamp()


@pytest.fixture
def clock(app, monkeypatch):
    clock = StoppedClock()
    monkeypatch.setattr(app.clock, "now", lambda: clock.at)
    return clock


@pytest.fixture
def run_at(app, clock):
    """As a new `notify schedule run` would. Gives each run's time and state."""

    def run(at):
        clock.set(at)
        return [f"{run.due_at:%H:%M} {run.state}" for run in app.scheduler.run_due()]

    return run


def last(app):
    return app.scheduler.status()[0].last


@pytest.mark.databases
def test_a_tick_runs_once_however_many_ask(app, run_at):
    ran = []
    schedule.call(ran.append, 1).hourly()
    tickers = [app.scheduler.ticker(from_cron=True) for _ in range(4)]
    for ticker in tickers:
        ticker.start_due()
    for ticker in tickers:
        ticker.wait()
    assert (len(ran), run_at("12:00:30"), run_at("13:00:00"), len(ran)) == (1, [], ["13:00 done"], 2)


def test_after_downtime_only_the_latest_tick_runs_within_the_grace(run_at):
    schedule.call(print).every_five_minutes()
    schedule.call(print).name("daily").daily_at("14:00")
    schedule.call(print).name("patient").daily_at("14:01").grace(86400)
    assert run_at("12:01") == []
    assert run_at("12:47") == ["12:45 done"]
    assert sorted(run_at("15:02")) == ["14:01 done", "15:00 done"]


def test_a_new_task_or_timing_does_not_run_for_the_past(run_at):
    schedule.call(print).daily_at("11:30")
    assert run_at("12:00") == []
    schedule.clear()
    schedule.call(print).daily_at("12:10")
    assert (run_at("12:20"), run_at("2027-01-02 12:30")) == ([], ["12:10 done"])


def test_a_short_stall_misses_no_tick_and_an_outage_is_made_up_for(app, clock, monkeypatch):
    schedule.call(print).every_seconds(1)
    ticker = app.scheduler.ticker()
    ticker.start_due()

    def step(seconds):
        clock.at += seconds
        ticker.start_due()
        ticker.wait()
        return sorted(run.due_at.second for run in ticker.runs)

    assert step(3) == [2, 3, 4]
    with monkeypatch.context() as patch:
        patch.setattr(ticks, "claim", lambda *_: (_ for _ in ()).throw(StoreError("away")))
        assert step(1) == [2, 3, 4]
    assert (step(1), step(30)) == ([2, 3, 4, 5, 6], [2, 3, 4, 5, 6, 36])


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe"])
def test_a_year_of_running_has_no_missed_or_doubled_day(app, clock, zone):
    days = Counter()
    for at in ("1:45", "2:15"):
        task = schedule.call(print).name(at).daily_at(at).timezone(zone)
        task.on_success(lambda run: days.update([(run.name, run.due_at.astimezone(ZoneInfo(zone)).date())]))
    ticker, end = app.scheduler.ticker(), clock.at + 365 * 86400
    while clock.at < end:
        ticker.start_due()
        ticker.wait()
        clock.at = min(ticker.next_at, clock.at + 1800) if clock.at + 1800 * 8 > ticker.next_at else clock.at + 1800 * 7
    assert (len(days), set(days.values())) == (730, {1})


def test_conditions_are_asked_once_and_an_error_fails_the_tick(app, run_at):
    answers = [False, True]

    async def never():
        return False

    schedule.call(print).every_minute().when(lambda: answers.pop(0)).skip(never)
    assert [run_at(at) for at in ("12:00", "12:00:30", "12:01")] == [["12:00 skipped"], [], ["12:01 done"]]
    assert (run_at("12:02"), "IndexError" in last(app).reason) == (["12:02 failed"], True)


@pytest.mark.databases
def test_a_slow_task_holds_up_only_itself(app, clock, eventually):
    gate, quick = threading.Event(), []
    schedule.call(gate.wait).every_minute().without_overlapping()
    schedule.call(quick.append, 1).every_minute()
    ticker = app.scheduler.ticker(from_cron=True)
    ticker.start_due()
    eventually(lambda: last(app) and last(app).state == "running")
    clock.at += 60
    ticker.start_due()
    eventually(lambda: len(quick) == 2 and last(app).state == "skipped")
    gate.set()
    ticker.wait()
    clock.at += 60
    assert [run.state for run in app.scheduler.run_due()] == ["done", "done"]


def test_on_every_server(run_at, monkeypatch):
    schedule.call(print).hourly().on_every_server()
    schedule.call(print).name("one").hourly()
    assert len(run_at("12:00")) == 2
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    assert (len(run_at("12:00")), len(run_at("12:00"))) == (1, 0)


@pytest.mark.databases
def test_a_job_and_its_tick_are_one_write(app, run_at, monkeypatch):
    schedule.job(Writes("journal", "a")).hourly()
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(app.queue.database, "push", lambda *_: (_ for _ in ()).throw(StoreError("away")))
        run_at("12:00")
    assert (last(app), run_at("12:01"), app.drain(), last(app).state) == (None, ["12:00 queued"], 1, "done")


def test_a_jobs_hooks_lock_and_mail_follow_its_real_ending(app, run_at, clock):
    told = []
    task = schedule.job(Writes("journal", "a", failures=2), tries=2, backoff=90).every_minute().without_overlapping()
    task.on_success(lambda: told.append("ok")).on_failure(lambda run: told.append(run.reason))
    task.email_output_on_failure("ops@example.com")
    assert (run_at("12:00"), app.drain(), run_at("12:01"), told) == (["12:00 queued"], 1, ["12:01 skipped"], [])
    clock.set("12:01:40")
    app.drain()
    assert told == ["ValueError: not yet"]
    assert ", in handle" in app.sandbox.messages()[0].text  # the mail shows the end of the traceback
    assert (run_at("12:02"), app.drain(), told[1:], len(lines_of("journal"))) == (["12:02 queued"], 1, ["ok"], 3)


def test_a_scheduled_send_that_is_cut_short_reaches_everyone_once(app, run_at, push, clock):
    calls = []

    def customers():
        calls.append(1)
        yield from (Customer(id) for id in range(600))
        if len(calls) == 1:
            raise ValueError("cut short")

    schedule.notify(customers, Note()).hourly()
    run_at("12:00"), app.drain()
    clock.at += 60
    app.drain()
    assert (len(push.sent), len(set(push.sent)), last(app).state) == (600, 600, "done")
    run_at("13:00"), app.drain()
    assert len(push.sent) == 1200


@pytest.mark.processes
def test_a_commands_arguments_stay_text_and_its_output_is_mailed(app, run_at):
    code = "import os, sys; print('x' * 99999, sys.argv[1], os.environ['PGPASSWORD'], sep='\\n'); sys.exit(3)"
    task = schedule.command([sys.executable, "-c", code, "$(touch a); **b**"], env={"PGPASSWORD": "hunter22"}).name(
        "dump"
    )
    task.hourly().on_failure(lambda: 1 / 0).email_output_on_failure("ops@example.com")
    assert (run_at("12:00"), last(app).reason) == (["12:00 failed"], "It ended with exit code 3.")
    app.drain()
    [mail] = app.sandbox.messages()
    assert "$(touch a); **b**" in mail.text
    assert "hunter22" not in mail.text


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda: schedule.command(["no-such-program"]), "no-such-program could not be started"),
        (lambda: schedule.command(["sleep", "60"], timeout=0.1), "timeout of 0.1 s"),
        (lambda: schedule.command(["echo", "a\0b"]), "could not be started"),
        (lambda: schedule.call(sys.exit, 2), "SystemExit(2)"),
    ],
)
@pytest.mark.processes
def test_failures(app, run_at, define, words):
    define().hourly()
    assert (run_at("12:00"), words in last(app).reason) == (["12:00 failed"], True)


def test_a_task_prunes_its_own_history(app, run_at):
    schedule.call(print).hourly()
    for day in (1, 2, 5):
        run_at(f"2027-01-0{day} 12:00")
    assert len(app.store.query(lambda connection: connection.execute(ticks.table.select()).all())) == 1


@pytest.mark.databases
def test_a_scheduler_that_takes_over_within_seconds_misses_no_tick(app, clock):
    schedule.call(print).every_seconds(1)

    def start_at(at):
        clock.set(at)
        return sorted(run.due_at.second for run in app.scheduler.run_due())

    assert (start_at("12:00:00"), start_at("12:00:59"), start_at("12:01:02")) == ([0], [59], [0, 1, 2])


def test_a_timing_that_is_taken_back_does_not_run_a_second_time(run_at):
    def deploy(daily_at):
        schedule.clear()
        schedule.call(print).daily_at(daily_at)

    deploy("12:10")
    assert run_at("12:01") == []
    deploy("12:20")
    assert (run_at("12:02"), run_at("12:20")) == ([], ["12:20 done"])
    deploy("12:10")
    assert run_at("12:30") == []


def test_the_job_fake_sees_a_scheduled_job(app, run_at):
    schedule.job(Writes("journal", "a")).hourly()
    with Job.fake() as fake:
        assert (run_at("12:00"), run_at("12:01")) == (["12:00 queued"], [])
    fake.assert_dispatched(Writes, times=1)
    assert app.drain() == 0


def test_what_could_never_run_is_refused():
    with pytest.raises(UsageError, match="'PGPORT' is int"):
        schedule.command(["pg_dump"], env={"PGPORT": 5432})
    with pytest.raises(UsageError, match=r"schedule\.job"):
        schedule.call(Writes, "journal", "a")


@pytest.mark.processes
def test_a_password_among_a_commands_arguments_is_not_shown(app):
    code = "import sys; print(sys.argv[1:]); sys.exit(1)"
    words = ["--password", "hunter22", "--api-key=hunter33", "hunter44", "--no-password", "shop"]
    task = schedule.command([sys.executable, "-c", code, *words], env={"DB_PASS": "hunter44"}).daily()
    dump = schedule.command(["/usr/bin/mysqldump", "-phunter55", "shop"]).daily()
    run = app.scheduler.test(task.label)
    assert "hunter" not in run.name + run.output + dump.label
    assert (run.name.endswith("--no-password shop"), "shop" in run.output) == (True, True)
