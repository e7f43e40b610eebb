"""The beanstalkd driver uses one tube for each partition."""

import math
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import greenstalk

from notify.errors import BrokerError, ConfigurationError
from notify.queues.base import Partition, PartitionStats
from notify.queues.broker import Broker, Message, Note, PartlyPushed, Received, turn_at
from notify.queues.urls import parse

_TIMEOUT = 3.0
_LISTEN_EVERY = 0.05
# In the last second of a reservation the server hands its owner nothing more.
_SAFETY_MARGIN = 2
_inherited: list[object] = []


class BeanstalkBroker(Broker):
    """This broker does all its work on one connection, since only the one that reserved a job can renew it."""

    most_claimed = 100

    def __init__(self, url: str) -> None:
        parsed = parse(url, ())
        if len(parsed.hosts) != 1 or parsed.path or parsed.user or parsed.password:
            raise ConfigurationError("beanstalkd has no login and no path: write beanstalk://host:11300.")
        [(host, port)] = parsed.hosts
        self.name = parsed.shown
        self.most_bytes = 65535
        self._address = host, port or 11300
        self._prefix = parsed.prefix
        self._client: greenstalk.Client[bytes] | None = None
        self._lock = threading.Lock()
        self._connections = 0

    def _connect(self) -> "greenstalk.Client[bytes]":
        connection = socket.create_connection(self._address, _TIMEOUT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return greenstalk.Client(connection, encoding=None)

    @contextmanager
    def _connected(self, patience: float = threading.TIMEOUT_MAX) -> "Iterator[greenstalk.Client[bytes]]":
        with turn_at(self._lock, patience):
            try:
                if self._client is None:
                    self._connections += 1
                    self._client, self._watched = self._connect(), greenstalk.DEFAULT_TUBE
                    self.most_bytes = self._client.stats()["max-job-size"]
                yield self._client
            except (BrokerError, greenstalk.BeanstalkdError):
                raise
            except BaseException:  # a reply may be half read
                self._disconnect()
                raise

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def after_fork(self) -> None:
        # Closing the child's copy says nothing to the server, while keeping it would outlast the parent's crash.
        if self._client is not None:
            _inherited.append(self._client)
            with suppress(OSError):
                socket.close(self._client._sock.detach())
        self._client, self._lock = None, threading.Lock()

    def _tube(self, partition: Partition) -> str:
        return f"{self._prefix}/{partition.queue}/{partition.lane}/{partition.priority}"

    def examine(self) -> list[Note]:
        with self._connected() as client:
            if client.stats()["binlog-current-index"]:
                return [("ok", f"{self.name} keeps a binlog.")]
        return [("warn", f"{self.name} keeps jobs in memory only, so a restart loses them. Start it with -b FOLDER.")]

    def push(self, messages: Sequence[Message], lease: float) -> None:
        with self._connected(_TIMEOUT) as client:
            used = None
            for place, message in enumerate(messages):
                if message.line != used:
                    client.use(self._tube(used := message.line))
                try:
                    client.put(message.body, ttr=math.ceil(lease) + _SAFETY_MARGIN)
                except greenstalk.BeanstalkdError as error:
                    raise PartlyPushed(f"it refused a job ({type(error).__name__})", messages[place:]) from None

    def _tubes(self, client: "greenstalk.Client[bytes]") -> Iterator[tuple[Partition, "greenstalk.StatsTube"]]:
        for tube in client.tubes():
            match tube.split("/"):
                case [self._prefix, queue, lane, priority]:
                    with suppress(greenstalk.NotFoundError):  # an empty tube vanishes
                        yield Partition(queue, lane, int(priority)), client.stats_tube(tube)

    def heads(self) -> dict[Partition, float | None]:
        with self._connected() as client:
            return {partition: None for partition, tube in self._tubes(client) if tube["current-jobs-ready"]}

    def stats(self) -> list[PartitionStats]:
        with self._connected() as client:
            counts = [
                (partition, t["current-jobs-ready"], t["current-jobs-reserved"]) for partition, t in self._tubes(client)
            ]
            return [
                PartitionStats(partition, due, 0, held, self._oldest(client, partition))
                for partition, due, held in counts
                if due + held
            ]

    def _oldest(self, client: "greenstalk.Client[bytes]", partition: Partition) -> float | None:
        client.use(self._tube(partition))
        with suppress(greenstalk.NotFoundError):
            return time.time() - client.stats_job(client.peek_ready())["age"]
        return None

    def listen(self, ring: Callable[[], object], stop: threading.Event) -> None:
        """Watch the count of puts, since the only command that blocks would take a job."""
        with self._connect() as client:
            puts = None
            while not stop.wait(_LISTEN_EVERY):
                if puts != (puts := client.stats()["cmd-put"]):
                    ring()

    def claim(self, line: Partition, limit: int, lease: float) -> list[Received]:
        received: list[Received] = []
        with self._connected() as client:
            if (tube := self._tube(line)) != self._watched:
                client.watch(tube)
                client.ignore(self._watched)
                self._watched = tube
            with suppress(greenstalk.TimedOutError, greenstalk.DeadlineSoonError):
                while len(received) < limit:
                    job = client.reserve(timeout=0)
                    received.append(
                        Received(job.body, (self._connections, job.id), client.stats_job(job)["reserves"] > 1)
                    )
        return received

    def renew(self, line: Partition, receipts: Sequence[Any], lease: float) -> Sequence[Any]:
        kept = []
        with self._connected() as client:
            for connection, id in receipts:
                if connection == self._connections:
                    with suppress(greenstalk.NotFoundError):
                        client.touch(greenstalk.Job(id, b""))
                        kept.append((connection, id))
        return kept

    def acknowledge(self, line: Partition, receipts: Sequence[Any]) -> None:
        with self._connected() as client:
            own = [id for connection, id in receipts if connection == self._connections]
            for id in own:
                with suppress(greenstalk.NotFoundError):
                    client.delete(id)
        # After a restart the same number may be another job's.
        if len(own) < len(receipts):
            raise BrokerError("the connection that reserved them was lost")
