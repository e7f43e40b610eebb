"""Between two sweeps a worker goes by the heads that it remembers. Here no sweep is due unless a test asks for one."""

import pytest
from msgspec.structs import replace
from sqlalchemy import create_engine, event, text

from notify._util.clock import new_id
from notify.queues import pace
from notify.queues.base import Partition
from notify.queues.database import DatabaseQueue
from tests.queues.sql_contract import LAPSED, MAIL, SMS, ids, job


class Queue:
    def __init__(self, store):
        self.store, self.driver, self.now = store, DatabaseQueue(store), store.clock.now()

    def push(self, *jobs):
        self.store.write_alone(lambda connection: self.driver.push(connection, jobs))

    def new(self, delay, partition=MAIL):
        self.push(pushed := job(new_id(self.store.clock.now()), self.now + delay, partition))
        return pushed.id

    def look(self):
        return {line: round(at - self.now, 3) for line, at in self.driver.heads(thorough=False).items()}

    def claim(self, limit=100, partitions=(MAIL,)):
        return self.driver.claim_from(partitions, limit, self.now, "w", 600)

    def settle(self, ended=(), again=()):
        self.store.write_alone(lambda connection: self.driver.settle(connection, ended, again))


@pytest.fixture
def queue(store, monkeypatch):
    monkeypatch.setattr(pace.Pace, "is_due", False)
    return Queue(store)


def test_a_new_job_is_seen_even_if_it_is_due_before_those_already_claimed(queue):
    queue.new(-5), queue.new(-4)
    assert queue.look() == {MAIL: -5}
    queue.claim(1)
    early, _ = queue.new(-3600), queue.new(3, SMS)
    assert queue.look() == {MAIL: -3600, SMS: 3}
    assert ids(queue.claim(1)[0]) == [early]


def test_an_emptied_partition_shows_its_delayed_job(queue):
    queue.push(job("00due", queue.now - 1), job("00soon", queue.now + 3), job("00sms", queue.now - 1, SMS))
    queue.driver.heads()
    assert queue.claim(partitions=[MAIL, SMS])[1] == 2
    assert queue.look() == {MAIL: 3}


def test_a_job_that_this_process_puts_back_is_seen_at_once_and_anothers_at_the_next_sweep(queue):
    queue.push(*(job(f"00{n}", queue.now - 9) for n in range(5)))
    queue.driver.heads()
    others, own, _ = queue.claim(3)[0]
    queue.settle(again=[others, own])
    queue.driver.expect(MAIL, own.due_at, own.id)
    queue.look()
    claimed = ids(queue.claim()[0])
    assert own.id in claimed
    queue.driver.heads()
    assert sorted(claimed + ids(queue.claim()[0])) == ["000", "001", "003", "004"]


def test_a_claim_under_way_does_not_hide_what_a_look_finds_meanwhile(queue, monkeypatch):
    queue.push(job("00a", queue.now - 5), job("00z", queue.now - 3))
    queue.driver.heads()
    end_claim = queue.driver._heads.end_claim

    def commit_late_first(*arguments):
        queue.push(job("00late", queue.now - 4))
        queue.driver.heads()
        end_claim(*arguments)

    monkeypatch.setattr(queue.driver._heads, "end_claim", commit_late_first)
    assert ids(queue.claim()[0]) == ["00a", "00z"]
    assert queue.look() == {MAIL: -4}


def test_one_claim_takes_from_several_partitions_in_their_order(queue):
    lines = [Partition(f"q{n}", "mail") for n in (3, 1, 2, 0)]
    queue.push(*(job(f"{line.queue}.{n}", n, line) for line in lines for n in (2, 1) if line.queue != "q1"))
    queue.driver.heads()
    jobs, emptied = queue.claim(3, lines)
    assert (ids(jobs), emptied) == (["q3.1", "q3.2", "q2.1"], 2)
    jobs, emptied = queue.claim(9, lines[2:])
    assert (ids(jobs), emptied) == (["q2.2", "q0.1", "q0.2"], 2)


def test_the_statements_of_a_look_do_not_grow_with_the_queues(queue):
    lines, statements = {Partition(f"q{n}", "mail"): queue.now + n for n in range(300)}, []
    queue.push(*(job(line.queue, at, line) for line, at in lines.items()))

    def note(_connection, _cursor, statement, *_):
        statements.append(statement)

    event.listen(queue.store.engine, "before_cursor_execute", note)
    assert queue.driver.heads() == queue.driver.heads(thorough=False) == lines
    assert ids(queue.driver.listed("delayed", queue.now, 2, None)) == ["q1", "q2"]
    event.remove(queue.store.engine, "before_cursor_execute", note)
    assert len(statements) < 15


def test_a_lapsed_lease_stays_listed_until_it_is_taken_back(queue):
    queue.push(job("a"), job("b", 1))
    queue.driver.claim(MAIL, 1, 1e9, "long dead", -3600)
    assert queue.driver.lapsed() == queue.driver.lapsed() == ["a"]
    queue.driver.reclaim(["a"])
    assert queue.driver.lapsed() == []
    queue.driver.claim(MAIL, 2, 1e9, "just dead", LAPSED)
    assert sorted(queue.driver.lapsed()) == ["a", "b"]


@pytest.mark.parametrize("module_store", ["postgres"], indirect=True)
def test_finished_jobs_that_cannot_be_vacuumed_are_not_read_again(queue):
    """They all have one due time, as a newsletter's do. Each pass over them would read their 700 pages or more."""
    engine, blocks = create_engine(queue.store.url, isolation_level="REPEATABLE READ"), []
    read = text("SELECT pg_stat_get_xact_blocks_fetched('notify_jobs'::regclass)")

    def note(connection, _cursor, statement, *_):
        if "notify_jobs" in statement and "pg_stat" not in statement:
            blocks.append(connection.scalar(read))

    queue.push(*(replace(job(f"00{n:05}", 1), envelope="x" * 400) for n in range(12_000)))
    with engine.connect() as long_transaction:
        long_transaction.execute(text("SELECT 1"))
        queue.driver.heads()
        queue.settle(queue.claim(11_990)[0])
        for moment in ("before_cursor_execute", "after_cursor_execute"):
            event.listen(queue.store.engine, moment, note)
        assert list(queue.look()) == [MAIL]
        assert len(queue.claim(5)[0]) == 5
        for moment in ("before_cursor_execute", "after_cursor_execute"):
            event.remove(queue.store.engine, moment, note)
    engine.dispose()
    assert 0 < sum(blocks[1::2]) - sum(blocks[::2]) < 100


def test_a_costly_read_is_spaced_out_but_one_stall_is_not_held_against_it(monkeypatch):
    now, reads = [0.0], pace.Pace(5)
    monkeypatch.setattr(pace, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    def pause_after(seconds):
        with reads.turn() as is_due:
            now[0] += seconds
        assert is_due
        began = now[0]
        while not reads.is_due:
            now[0] += 0.125
        return round(now[0] - began)

    assert [pause_after(took) for took in (0.001, 60, 0.022, 0.022, 1, 1, 1, 0.001)] == [0, 0, 0, 2, 2, 2, 5, 0]
