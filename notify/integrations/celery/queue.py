"""`CeleryQueue`: a Celery fleet runs the deliveries and jobs.

A Celery message only carries a due job to a worker. Its task first moves the job into the store, which turns away
every later copy. Delays, retries and recovery from a crash then come from the outbox, and never from Celery.
"""

import logging
import os
import random
import threading
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from notify._util.clock import time_of
from notify._util.project import require
from notify._util.text import report_outage
from notify.context import current_app
from notify.errors import ConfigurationError, StoreError
from notify.integrations.celery.maintenance import CeleryMaintenance
from notify.jobs.execution.outcome import describe
from notify.queues.base import Partition, PartitionStats, QueuedJob
from notify.queues.broker import Broker, Message, Note, turn_at
from notify.queues.broker_client import unpack
from notify.worker import controls, embedded

if TYPE_CHECKING:
    from notify.app import App

TASK = "notify.run"
LANE = "celery"
"""Stands for everything in a Celery queue, which cannot be told apart from outside."""
log = logging.getLogger("notify")
_LONGEST_RATE_WAIT = 300.0
_TIMEOUT = 3.0
_inherited: list[object] = []


class CeleryQueue(Broker):
    runs_jobs = True

    def __init__(self, celery: Any, *, queues: Mapping[str, str] | None = None) -> None:
        """`queues` maps our queue names to Celery's. Any other goes where Celery routes the task `notify.run`."""
        require("celery", "celery", "CeleryQueue")
        if not hasattr(celery, "send_task"):
            raise ConfigurationError("CeleryQueue takes your Celery app, as in CeleryQueue(Celery(broker=...)).")
        self._celery = celery
        self._queues = dict(queues or {})
        self.after_fork()
        from celery.signals import worker_init

        worker_init.connect(self._build_app)

    def _build_app(self, sender: Any, **_: object) -> None:
        """Django's app is built on first use, and until then a worker would discard our messages as unknown."""
        if sender.app is self._celery and not hasattr(self, "_app"):
            current_app()

    def after_fork(self) -> None:
        _inherited.append(self.__dict__.pop("_connection", None))
        self._lock = threading.Lock()

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"Celery on {self._celery.connection_for_write().as_uri()}"

    def attach(self, app: "App") -> None:
        from celery import bootsteps

        self._app = app
        [self._connection_name] = [client.name for client in app.queue.clients if client.broker is self]
        self._task_name = TASK if self._connection_name == "default" else f"{TASK}.{self._connection_name}"
        # Acknowledged late, so that a process that dies before the job is in the store gives the message back.
        options = {"acks_late": True, "reject_on_worker_lost": True, "acks_on_failure_or_timeout": False}
        options |= {"acks_on_timeout": False, "retry_on_worker_lost": False}  # or the app's settings would decide

        def run(body: str) -> None:
            self._run(body)

        self._celery.task(name=self._task_name, ignore_result=True, shared=False, **options)(run)
        maintenance = CeleryMaintenance(app, self._connection_name)

        class Relay(bootsteps.StartStopStep):
            name = f"{self._task_name}.relay"

            def create(self, worker: Any) -> Any:
                return maintenance

        steps = self._celery.steps["worker"]
        steps -= {step for step in steps if getattr(step, "name", None) == Relay.name}
        steps.add(Relay)

    @cached_property
    def _connection(self) -> Any:
        # Without confirms, RabbitMQ may drop a message whose publish has returned.
        options = {"confirm_publish": True, "socket_timeout": _TIMEOUT}
        # One try for each of the app's failover URLs.
        options["max_retries"] = max(len(self._celery.connection_for_write().alt) - 1, 0)
        options |= dict.fromkeys(("socket_connect_timeout", "read_timeout", "write_timeout"), _TIMEOUT)
        return self._celery.connection_for_write(transport_options=options, connect_timeout=_TIMEOUT, heartbeat=0)

    def close(self) -> None:
        if (connection := self.__dict__.pop("_connection", None)) is not None:
            connection.collect()

    def push(self, messages: Sequence[Message], lease: float) -> None:
        with turn_at(self._lock, _TIMEOUT):
            try:
                producer = self._celery.amqp.Producer(self._connection.default_channel, auto_declare=False)
                for message in messages:
                    self._celery.send_task(
                        self._task_name,
                        [message.body.decode()],
                        argsrepr=message.ticket,  # Celery logs it, and shows it to monitors
                        serializer="json",
                        ignore_result=True,
                        producer=producer,
                        retry=False,
                        mandatory=True,  # or a queue that has been deleted would swallow it
                        confirm_timeout=_TIMEOUT,
                        **self._routing(message.line.queue),
                    )
            except BaseException:
                self.close()
                raise

    def _routing(self, queue: str) -> dict[str, str]:
        return {"queue": self._queues[queue]} if queue in self._queues else {}

    def stats(self) -> list[PartitionStats]:
        routed = {
            self._celery.amqp.router.route(self._routing(queue), self._task_name)["queue"].name: queue
            for queue in (*self._queues, "default")
        }
        with self._lock:
            try:
                depths = {queue: self._depth(name) for name, queue in routed.items()}
            except BaseException:
                self.close()
                raise
        return [PartitionStats(Partition(queue, LANE), depth, 0, 0, None) for queue, depth in depths.items() if depth]

    def _depth(self, name: str) -> int:
        with self._connection.channel() as channel:
            try:
                return int(channel.queue_declare(name, passive=True).message_count)
            except self._connection.channel_errors as error:
                if "NOT_FOUND" not in str(error):
                    raise
                return 0

    def examine(self) -> list[Note]:
        self.stats()
        conf = self._celery.conf
        if conf.task_default_delivery_mode in (1, "transient"):
            return [("warn", f"{self.name}: task_default_delivery_mode is transient, so a restart loses jobs.")]
        if not {"json", "application/json"} & set(conf.accept_content):
            return [("fail", f"{self.name}: its workers would discard our messages. Add 'json' to accept_content.")]
        return [("ok", f"{self.name} answers.")]

    def _run(self, body: str) -> None:
        from celery.exceptions import Reject

        app = self._app
        job = unpack(body.encode(), Partition("default", "jobs", connection=self._connection_name), os.urandom(8).hex())
        try:
            adopted, told = app.store.write_alone(lambda c: (app.queue.adopt(c, [job]), controls.read(c)))
        except Exception as error:  # a soft time limit too: Celery discards the message of a task that raises
            reason = describe(error, app.secrets)
            report_outage("A job could not be taken over from Celery", reason)
            time.sleep(1)
            raise Reject(reason, requeue=True) from None
        app.tally.keep_writing()
        try:
            for job in adopted:
                if job.partition.queue in told.paused:
                    self._put_back(job, 1.0)
                elif not embedded.run_claimed(app.runner(), app.loop, job):
                    # Rate limited. The longer a backlog has stood, the less often it goes round.
                    age = app.clock.now() - time_of(job.id)
                    self._put_back(job, min(2 + age / 4, _LONGEST_RATE_WAIT) * random.uniform(0.5, 1))
        except StoreError as error:
            log.warning("%s The job %s will be taken back when its lease ends.", error, job.id)

    def _put_back(self, job: QueuedJob, wait: float) -> None:
        later = replace(job, due_at=self._app.clock.now() + wait)
        self._app.store.write_alone(lambda connection: self._app.queue.database.settle(connection, [], [later]))
