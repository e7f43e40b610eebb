"""These tests cover leases, crashes and repeated messages."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from notify.errors import Retry
from notify.queues.base import Partition, QueuedJob
from notify.queues.broker_client import pack
from notify.queues.database import RELAY_TOKEN
from notify.testing.conformance.base import LEASE, Bench
from notify.testing.conformance.samples import Notice


class Faults(Bench):
    def claim(self, lane: str = "jobs", limit: int = 10) -> list[QueuedJob]:
        """Claim as another worker would, which then does nothing more."""
        self.skip_without_claims()
        return self.app.queue.claim(
            Partition(self.queue, lane), limit, self.app.clock.now(), os.urandom(8).hex(), LEASE
        )

    def take_from_outbox(self) -> QueuedJob:
        """Take a delivery from the outbox, as a relay holds it before the push."""
        if self.broker is None:
            pytest.skip("it has no outbox")
        self.reader.notify(Notice(self.journal), queue=self.queue, delay=600)
        [job] = self.app.queue.database.claim(Partition(self.queue, "mail"), 1, 1e18, RELAY_TOKEN, 3600)
        job.due_at = self.app.clock.now()
        return job

    def push(self, job: QueuedJob) -> None:
        assert self.broker is not None
        self.broker.push([pack(job)], LEASE)

    def test_a_renewed_claim_is_nobody_elses(self) -> None:
        self.job("held").dispatch(queue=self.queue)
        [job] = self.wait_for(self.claim)
        with ThreadPoolExecutor(1) as rival:
            ends = time.monotonic() + 2 * LEASE + 1
            claims = rival.submit(self.wait_for, lambda: self.claim() or time.monotonic() > ends)
            while not claims.done():
                assert self.app.queue.renew([job], LEASE) == {job.id: job.token}
                time.sleep(LEASE / 8)
        assert claims.result() is True
        assert [(stats.due, stats.running) for stats in self.stats()] == [(0, 1)]

    def test_the_jobs_of_a_dead_worker_run_again_and_its_late_word_changes_nothing(self) -> None:
        self.job("job").dispatch(queue=self.queue)
        self.reader.notify(Notice(self.journal), queue=self.queue)
        lost = [*self.wait_for(self.claim), *self.wait_for(lambda: self.claim("mail"))]
        self.work_until(lambda: len(self.lines()) == 2)
        runner = self.app.runner()
        held, _ = runner.settle([runner.conclude(runner.open(job), Retry(after=0)) for job in lost])
        self.work_off()
        assert (held, sorted(self.lines()), self.stats()) == ({}, ["job", "mail"], [])
        assert [row.state for row in self.app.deliveries(recipient=self.reader)] == ["sent"]

    def test_concurrent_workers_never_share_a_job(self) -> None:
        self.skip_without_claims()
        ids = [self.job(str(number)).dispatch(queue=self.queue).id for number in range(60)]
        runner, claims = self.app.runner(), list[str]()

        def work(_: int) -> None:
            while len(set(claims)) < len(ids):
                jobs = self.claim(limit=7)
                claims.extend(job.id for job in jobs)
                runner.settle([runner.conclude(runner.open(job), None) for job in jobs])

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        assert Counter(claims) == Counter(ids)

    def test_copies_of_a_message_are_one_delivery(self) -> None:
        job = self.take_from_outbox()
        for copies in (2, 1):  # side by side, and then after it is done
            for _ in range(copies):
                self.push(job)
            self.work_until(lambda: self.app.deliveries(recipient=self.reader))
            self.work_off()
        assert self.lines() == ["mail"]

    def test_a_relay_that_dies_between_push_and_delete_repeats_no_delivery(self) -> None:
        job = self.take_from_outbox()
        self.push(job)
        self.app.store.write_alone(lambda connection: self.app.queue.database.settle(connection, [], [job]))
        self.work_until(lambda: self.app.deliveries(recipient=self.reader))
        self.work_off()
        assert (self.lines(), self.stats()) == (["mail"], [])

    def test_a_foreign_message_is_kept_in_the_failed_list(self) -> None:
        if self.broker is None:
            pytest.skip("it has no messages")
        before = self.app.failed.count()
        self.broker.push([pack(QueuedJob("x", Partition(self.queue, "jobs"), 1, ""))._replace(body=b"[1]")], LEASE)
        self.job("next").dispatch(queue=self.queue)
        self.work_until(lambda: self.app.failed.count() > before and self.lines())
        assert "damaged" in self.app.failed.list(limit=1)[0].error
