"""These tests cover what users rely on, whichever driver they have."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from notify._util.clock import moment
from notify.jobs.batches.builders import batch, chain
from notify.jobs.envelope import read_envelope
from notify.notifications import topic_pages
from notify.notifications.send import send_to_many
from notify.notifications.topics import Topic
from notify.queues import turns
from notify.tenancy import Tenancy
from notify.testing.apps import temporary_app
from notify.testing.conformance.base import LEASE, Bench
from notify.testing.conformance.samples import Considerate, Notice, Reader, WritesAlone


class Features(Bench):
    def test_every_job_runs_once(self) -> None:
        lines = [f'{number} "quoted" \\ 🙂 \uffff \x00' for number in range(25)]
        for line in lines:
            self.job(line).dispatch(queue=self.queue)
        self.work_off()
        assert sorted(self.lines()) == sorted(lines)

    def test_a_payload_of_nearly_a_mebibyte(self) -> None:
        line = os.urandom(500_000).hex()
        self.job(line, failures=1).dispatch(queue=self.queue, backoff=0)
        self.work_until(lambda: len(self.lines()) == 2)
        self.work_off()
        assert (set(self.lines()) == {line}, len(self.lines()), self.stats()) == (True, 2, [])

    def test_deliveries_reach_the_log_and_the_inbox(self) -> None:
        sent = self.reader.notify(Notice(self.journal, ("mail", "database")), queue=self.queue)
        self.work_off()
        rows = self.app.deliveries(notification_id=sent.id)
        assert sorted((row.channel, row.state) for row in rows) == [("database", "sent"), ("mail", "sent")]
        assert (self.lines(), self.reader.inbox.unread_count()) == (["mail"], 1)

    def test_the_jobs_of_a_forgotten_tenant_do_not_run(self) -> None:
        self.skip_without_claims()
        self.app.tenants.tenancy = Tenancy()
        for tenant in (self.queue, f"{self.queue}x"):
            self.job(tenant).dispatch(queue=self.queue, tenant=tenant)
            self.reader.notify(Notice(self.journal), queue=self.queue, tenant=tenant)
        self.app.forget_tenant(self.queue)
        self.work_off()
        assert (sorted(self.lines()), self.app.deliveries(tenant=self.queue)) == (["mail", f"{self.queue}x"], [])

    def test_send_to_many(self) -> None:
        send_to_many([Reader(f"{self.queue}-{number}") for number in range(35)], Notice(self.journal), queue=self.queue)
        self.work_off()
        assert self.lines() == ["mail"] * 35

    def test_bulk_sends_take_turns_by_tenant(self, queue_settings: dict[str, Any], tmp_path: Path) -> None:
        self.skip_without_claims()
        with (
            temporary_app(tmp_path, **{**queue_settings, "tenancy": Tenancy()}) as self.app,
            patch.object(turns, "IN_COMMON", 2),
        ):
            for tenant, count in (("large", 30), ("small", 6)):
                readers = [Reader(f"{self.queue}-{number}") for number in range(count)]
                send_to_many(readers, Notice(self.journal), queue=self.queue, tenant=tenant)
            self.wait_for(lambda: (self.app.queue.heads(), sum(stats.due for stats in self.stats()) == 36)[1])
            own = {stats.line: stats.due for stats in self.stats() if stats.line.is_own}
            assert sorted(own.values()) == [4, 28]
            [small] = [partition for partition, due in own.items() if due == 4]
            overtaking, _ = self.app.queue.claim_from([small], 10, self.app.clock.now(), "turn", LEASE)
            assert [read_envelope(job.envelope).tenant for job in overtaking] == ["small"] * 4
            self.app.store.transact(lambda connection: self.app.queue.database.settle(connection, [], overtaking))
            self.work_off()
            assert self.lines() == ["mail"] * 36

    def test_a_job_goes_if_and_only_if_its_transaction_commits(self) -> None:
        engine = create_engine(self.app.store.url)
        with Session(engine) as session:
            for line, end in (("rolled back", session.rollback), ("committed", session.commit)):
                session.begin()
                self.job(line).dispatch(queue=self.queue, session=session)
                end()
        engine.dispose()
        self.work_off()
        assert self.lines() == ["committed"]

    def test_a_delay_of_days(self) -> None:
        self.job("later").dispatch(queue=self.queue, delay=20 * 86400)
        self.app.clock.advance(19 * 86400)
        self.work_off()
        assert (self.lines(), [(stats.due, stats.delayed) for stats in self.stats()]) == ([], [(0, 1)])
        self.app.clock.advance(86400)
        self.work_off()
        assert self.lines() == ["later"]

    def test_retries_end_in_the_failed_list_from_where_it_goes_again(self) -> None:
        id = self.job("flaky", failures=3).dispatch(queue=self.queue, tries=3, backoff=0).id
        self.work_until(lambda: self.app.failed.count(queue=self.queue))
        assert (self.app.failed.get(id).errors, len(self.lines())) == (["ValueError: not yet"] * 3, 3)
        self.app.failed.retry(id)
        self.work_off()
        assert (self.app.failed.count(queue=self.queue), len(self.lines())) == (0, 4)

    def test_a_unique_job_is_free_again_once_it_has_run(self) -> None:
        self.app.queues.pause(self.queue)
        assert [self.job("a").dispatch(queue=self.queue, unique=True).queued for _ in range(2)] == [1, 0]
        self.app.queues.resume(self.queue)
        self.work_off()
        assert (self.lines(), self.job("a").dispatch(queue=self.queue, unique=True).queued) == (["a"], 1)
        self.work_off()

    def test_an_idempotency_key_outlasts_its_delivery(self) -> None:
        for expected in (1, 0):
            assert self.reader.notify(Notice(self.journal), queue=self.queue, idempotency_key="k").queued == expected
            self.work_off()
        assert self.lines() == ["mail"]

    def test_a_chain_with_a_batch_in_it(self) -> None:
        middle = batch([self.job("b"), self.job("b")], then=self.job("c"))
        chain([self.job("a"), middle]).dispatch(queue=self.queue)
        self.work_until(lambda: "c" in self.lines())
        assert self.lines() == ["a", "b", "b", "c"]

    def test_a_batch_counts_each_job_once(self) -> None:
        jobs = [self.job(str(number), failures=number % 2) for number in range(12)]
        dispatched = batch(jobs, allow_failures=True).dispatch(queue=self.queue, tries=1)
        self.work_until(lambda: self.app.batch(dispatched.id).finished)
        ended = self.app.batch(dispatched.id)
        assert (ended.total, ended.pending, ended.failed) == (12, 0, 6)

    def test_jobs_without_overlapping_take_turns(self) -> None:
        for _ in range(3):
            WritesAlone(self.journal).dispatch(queue=self.queue)
        self.work_until(lambda: len(self.lines()) == 6)
        assert self.lines() == ["in", "out"] * 3

    def test_a_paused_queue_keeps_its_jobs_and_shows_them(self) -> None:
        self.app.queues.pause(self.queue)
        self.job("held").dispatch(queue=self.queue)
        self.job("free").dispatch(queue=f"{self.queue}x")
        self.wait_for(lambda: (self.app.drain(queues=[self.queue, f"{self.queue}x"]), self.lines())[1])
        self.wait_for(lambda: self.app.queues.status_of([self.queue])[0].waiting == 1)
        assert self.lines() == ["free"]
        self.app.queues.resume(self.queue)
        self.work_until(lambda: self.lines() == ["free", "held"])

    def test_clearing_ends_what_waits_and_what_is_delayed(self) -> None:
        self.skip_without_claims()
        for number in range(13):
            self.job(str(number)).dispatch(queue=self.queue, delay=600 * (number == 0))
        self.reader.notify(Notice(self.journal), queue=self.queue)
        assert self.app.queues.clear(self.queue) == 14
        self.work_off()
        assert (self.lines(), self.stats(), self.app.deliveries(recipient=self.reader)[0].reason) == ([], [], "cleared")

    def test_a_topic_reaches_each_subscriber_once(self, monkeypatch: pytest.MonkeyPatch) -> None:
        topic, readers = Topic(self.queue), [Reader(f"{self.queue}-{number}") for number in range(12)]
        topic.subscribe(readers)
        monkeypatch.setattr(topic_pages, "PAGE", 5)
        sent = topic.notify(Notice(self.journal), exclude=readers[0], queue=self.queue)
        self.work_until(lambda: len(self.app.deliveries(notification_id=sent.id, state="sent")) >= 11)
        self.work_off()
        assert [len(self.app.deliveries(recipient=reader)) for reader in readers] == [0, *[1] * 11]

    def test_cancelling_a_tag_stops_only_what_came_before(self) -> None:
        self.app.queues.pause(self.queue)
        for line in ("before", "after"):
            self.app.cancel(tag=self.queue)
            self.job(line).dispatch(queue=self.queue, tags=[self.queue])
            self.reader.notify(Notice(self.journal), queue=self.queue, tags=[self.queue])
            assert self.job("unique").dispatch(queue=self.queue, tags=[self.queue], unique=True).queued
        self.app.queues.resume(self.queue)
        self.work_until(lambda: len(self.app.deliveries(recipient=self.reader)) == 2 and len(self.lines()) >= 3)
        self.work_off()
        assert [row.reason for row in self.app.deliveries(recipient=self.reader)] == [None, "cancelled"]
        assert sorted(self.lines()) == ["after", "mail", "unique"]

    def test_a_fallback_and_a_cancel(self) -> None:
        self.app.queues.pause(self.queue)
        self.app.cancel(self.reader.notify(Notice(self.journal), queue=self.queue))
        self.reader.notify(Considerate(self.journal, policy="fallback"), queue=self.queue)
        self.app.queues.resume(self.queue)
        self.work_until(lambda: len(self.app.deliveries(recipient=self.reader)) == 3)
        assert {row.reason for row in self.app.deliveries(recipient=self.reader)} == {"cancelled", "no_route", None}
        assert self.lines() == ["mail"]

    def test_a_digest_and_a_mail_that_is_read_before_it_goes(self) -> None:
        *_, read = [
            self.reader.notify(Considerate(self.journal, policy=policy), queue=self.queue)
            for policy in ("digest", "digest", "unless_read")
        ]
        self.work_until(lambda: len(self.app.deliveries(recipient=self.reader)) == 3)
        self.reader.inbox.mark_read(read.id)
        self.app.clock.advance(601)
        self.work_until(
            lambda: [len(self.app.deliveries(recipient=self.reader, state=s)) for s in ("sent", "skipped")] == [3, 1]
        )
        assert self.lines() == ["2 items", "mail"]

    def test_a_cap(self) -> None:
        for _ in range(5):
            self.reader.notify(Considerate(self.journal, policy="cap"), queue=self.queue)
        self.work_until(
            lambda: [len(self.app.deliveries(recipient=self.reader, state=s)) for s in ("sent", "skipped")] == [2, 3]
        )
        assert {row.reason for row in self.app.deliveries(recipient=self.reader)} == {None, "capped"}

    def test_ending_quiet_hours_releases_what_they_held_and_nothing_else(self) -> None:
        preferences, now = self.reader.notification_preferences, moment(self.app.clock.now())
        preferences.quiet_hours(f"{now - timedelta(hours=1):%H:%M}", f"{now + timedelta(hours=5):%H:%M}", "UTC")
        for delay in (0, 3600):
            self.reader.notify(Notice(self.journal), queue=self.queue, category="news", delay=delay)
        self.work_until(lambda: self.app.deliveries(recipient=self.reader, state="retrying"))
        preferences.clear_quiet_hours()
        self.work_until(lambda: self.app.deliveries(recipient=self.reader, state="sent"))
        assert (self.lines(), [(stats.due, stats.delayed) for stats in self.stats()]) == (["mail"], [(0, 1)])
