"""What the store's own queue must do, operation by operation."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from notify.queues.base import BULK, Partition, PartitionStats, QueuedJob

MAIL, SMS = Partition("default", "mail"), Partition("default", "sms")
LONG, LAPSED = 600, -1


def job(id, due_at=0.0, partition=MAIL, **fields):
    return QueuedJob(str(id), partition, due_at, f'{{"id": "{id} 🙂"}}', **fields)


def ids(jobs):
    return [job.id for job in jobs]


class SqlContract:
    @pytest.fixture(autouse=True)
    def _parts(self, store, driver):
        self.store, self.driver = store, driver

    def push(self, *jobs):
        self.store.write_alone(lambda connection: self.driver.push(connection, jobs))

    def claim(self, limit=100, token="w1", lease=LONG, partition=MAIL, due_by=100.0):
        return self.driver.claim(partition, limit, due_by, token, lease)

    def settle(self, ended=(), again=()):
        with self.store.write() as connection:
            return set(self.driver.settle(connection, ended, again))

    def holds(self, job):
        with self.store.read() as connection:
            return self.driver.holds(connection, job.id, job.token)

    def test_an_empty_queue_and_empty_lists(self):
        self.push()
        driver = self.driver
        assert (driver.heads(), self.claim(), driver.lapsed(), driver.stats(0), driver.held_by("w")) == ({}, *[[]] * 4)
        assert not (self.settle() or driver.renew([], LONG) or driver.reclaim([]))

    def test_a_job_comes_back_as_it_was_pushed(self):
        pushed = job("a", 1893456000.123456, history="{}", crashes=2)
        self.push(pushed)
        assert self.claim(due_by=pushed.due_at) == [replace(pushed, token="w1")]

    def test_claims_go_by_due_time_and_leave_what_is_not_due(self):
        self.push(job("c", 3), job("later", 101), job("a", 2), job("z", 1), job("just", 100))
        assert [ids(self.claim(2)) for _ in range(3)] == [["z", "a"], ["c", "just"], []]

    def test_partitions_are_apart_and_each_has_a_head(self):
        partitions = [
            MAIL,
            SMS,
            MAIL._replace(priority=BULK),
            Partition("Default", "mail"),
            Partition("default-2", "mail"),
        ]
        self.push(
            *(job(f"{n}.{later}", n + later, partition) for n, partition in enumerate(partitions) for later in (500, 0))
        )
        assert self.driver.heads() == {partition: n for n, partition in enumerate(partitions)}
        assert [ids(self.claim(partition=partition)) for partition in partitions] == [[f"{n}.0"] for n in range(5)]
        assert self.driver.heads() == {partition: n + 500 for n, partition in enumerate(partitions)}

    def test_a_push_and_a_settle_are_undone_with_their_transaction(self):
        self.push(job("a"))
        claimed = self.claim()
        with pytest.raises(KeyError), self.store.write() as connection:
            self.driver.push(connection, [job("b")])
            self.driver.settle(connection, claimed, [])
            raise KeyError
        assert (self.claim(), self.driver.held_by("w1")) == ([], claimed)

    def test_settling_removes_or_puts_back_as_given(self):
        self.push(job("done", 1), job("again", 2))
        done, again = self.claim()
        changed = replace(again, partition=SMS, due_at=50, history="tried", crashes=1)
        assert self.settle([done], [changed]) == {"done", "again"}
        assert self.settle([done], [again]) == set(), "a repeated write changes nothing"
        assert self.driver.heads() == {SMS: 50}
        assert self.claim(partition=SMS, token="w2") == [replace(changed, token="w2")]

    def test_only_lapsed_leases_are_taken_back_and_each_counts_a_crash(self):
        self.push(*(job(id, due) for due, id in enumerate(["dead", "slow", "alive", "waiting"])))
        _, slow = self.claim(2, lease=LAPSED)
        self.claim(1)
        assert sorted(self.driver.lapsed()) == ["dead", "slow"]
        assert self.driver.renew([slow], LONG) == {"slow": "w1"}
        assert self.driver.reclaim(["dead", "slow", "alive", "waiting", "unknown"]) == 1
        assert self.driver.lapsed() == []
        assert [(job.id, job.crashes) for job in self.claim()] == [("dead", 1), ("waiting", 0)]

    def test_a_lost_claims_token_changes_nothing(self):
        self.push(job("a"))
        [stale] = self.claim(lease=LAPSED)
        self.driver.reclaim(["a"])
        assert not (self.settle([stale]) or self.driver.renew([stale], LONG))
        [fresh] = self.claim(token="w2")
        assert not (self.settle([stale]) or self.settle([], [stale]) or self.driver.renew([stale], LAPSED))
        assert (self.holds(stale), self.holds(fresh), self.driver.lapsed()) == (False, True, [])

    def test_not_even_when_it_is_settled_beside_its_successor(self):
        self.push(job("a"))
        [stale] = self.claim(lease=LAPSED)
        self.driver.reclaim(["a"])
        [fresh] = self.claim(token="w1.second")
        self.settle([stale], [replace(fresh, due_at=7), replace(stale, due_at=9)])
        assert self.driver.heads() == {MAIL: 7}

    def test_held_by_lists_one_workers_claims(self):
        self.push(*(job(n, n) for n in range(4)))
        own = self.claim(1, "w_1.a") + self.claim(1, "w_1.b")
        self.claim(1, "wx1.a")
        assert sorted(self.driver.held_by("w_1"), key=lambda job: job.id) == own

    def test_stats(self):
        self.push(job("running", 1), job("due", 2), job("due too", 10), job("delayed", 11), job("sms", 50, SMS))
        self.claim(1)
        assert set(self.driver.stats(10)) == {PartitionStats(MAIL, 2, 1, 1, 2), PartitionStats(SMS, 0, 1, 0, None)}

    def test_many_jobs_at_once(self):
        self.push(*(job(n) for n in range(1200)))
        claimed = self.claim(5000)
        assert len(self.driver.renew(claimed, LAPSED)) == self.driver.reclaim(self.driver.lapsed()) == 1200
        assert len(self.settle(self.claim(5000))) == 1200
        assert self.driver.stats(0) == []

    def test_concurrent_workers_never_share_a_job_or_deadlock(self):
        pushed_all = threading.Event()

        def produce():
            try:
                for round in range(40):
                    with self.store.write() as connection:
                        self.driver.push(connection, [job(f"{n}.{round}", n) for n in range(10)])
            finally:
                pushed_all.set()

        def work(name):
            seen = []
            with ThreadPoolExecutor(1) as heartbeat:
                while not (pushed_all.is_set() and not self.driver.heads()):
                    claimed = self.claim(7, f"{name}.{len(seen)}")
                    renewal = heartbeat.submit(self.driver.renew, claimed[::-1], LONG)
                    again = [replace(job, history="once") for job in claimed if not job.history]
                    assert self.settle([job for job in claimed if job.history], again) == set(ids(claimed))
                    renewal.result()
                    seen += ids(claimed)
            return seen

        with ThreadPoolExecutor(5) as pool:
            producer = pool.submit(produce)
            claims = Counter(id for seen in pool.map(work, "abcd") for id in seen)
            producer.result()
        assert (len(claims), set(claims.values())) == (400, {2})
