"""The Amazon SQS driver uses one SQS queue for each partition."""

import hashlib
import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from notify._util.threads import side_by_side
from notify.errors import BrokerError, ConfigurationError, OptionError
from notify.queues.base import BULK, SINGLE, Partition, PartitionStats
from notify.queues.broker import Broker, Message, Note, PartlyPushed, Received
from notify.queues.urls import parse
from notify.store.dialects import chunks

_PRIORITIES = {SINGLE: "single", BULK: "bulk"}
_LONGEST_NAME = 80
_LIST_EVERY = 10.0
# A visibility timeout is given with each claim. With 0 as the default, a look at a queue never hides a message.
_ATTRIBUTES = {"MessageRetentionPeriod": str(14 * 86400), "VisibilityTimeout": "0", "MaximumMessageSize": str(2**20)}


class Queues:
    """This directory maps partitions to the URLs of their SQS queues."""

    def __init__(self, client: Callable[[], Any], prefix: str, *, fifo: bool) -> None:
        self._client = client
        self._start, self._end = f"{prefix}--", ".fifo" if fifo else ""
        self._pattern = re.compile(rf".*/{re.escape(self._start)}([\w-]+)-(\w+)-(single|bulk){re.escape(self._end)}")
        self._urls: dict[Partition, str] = {}
        self._listed_at = float("-inf")

    def name_of(self, partition: Partition) -> str:
        name = f"{self._start}{partition.queue}-{partition.lane}-{_PRIORITIES[partition.priority]}{self._end}"
        # The name must also fit the quarantine lane, `_alone`, where any job may be moved.
        if "." in partition.queue or len(name) + max(len("_alone") - len(partition.lane), 0) > _LONGEST_NAME:
            raise OptionError(
                f"queue={partition.queue!r} would make the SQS queue {name}, "
                f"but those have up to {_LONGEST_NAME} letters, digits, '-' and '_'. Choose another name."
            )
        return name

    def all(self, *, fresh: bool = False) -> dict[Partition, str]:
        if fresh or time.monotonic() - self._listed_at > _LIST_EVERY:
            pages = self._client().get_paginator("list_queues").paginate(QueueNamePrefix=self._start, MaxResults=1000)
            found = (self._pattern.fullmatch(url) for page in pages for url in page.get("QueueUrls", ()))
            # A new queue may be missing from the list for a minute, so those known already stay.
            self._urls |= {Partition(m[1], m[2], BULK if m[3] == "bulk" else SINGLE): m[0] for m in found if m}
            self._listed_at = time.monotonic()
        return dict(self._urls)

    def url_of(self, partition: Partition) -> str:
        """Return the URL of the partition's queue, which is created if there is none."""
        if partition not in self._urls:
            client, name = self._client(), self.name_of(partition)
            try:
                self._urls[partition] = client.get_queue_url(QueueName=name)["QueueUrl"]
            except client.exceptions.QueueDoesNotExist:
                attributes = _ATTRIBUTES | ({"FifoQueue": "true"} if self._end else {})
                self._urls[partition] = client.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
        return self._urls[partition]

    def forget(self, partition: Partition) -> None:
        """Forget a queue that has been deleted."""
        self._urls.pop(partition, None)


_BATCH = 10
_CALLS_AT_ONCE = 10
_BATCH_BYTES = 2**20
_LONGEST_POLL = 20
_LONGEST_LEASE = 12 * 3600
_RETENTION = 14 * 86400
_NOT_XML = re.compile("[\ufffe\uffff]")
_GONE = "ReceiptHandleIsInvalid"


class SqsBroker(Broker):
    # Half a batch, which leaves room for the characters that have to be escaped.
    most_bytes = _BATCH_BYTES // 2
    most_claimed = _BATCH * _CALLS_AT_ONCE
    # The long poll that wakes a worker leaves the message visible, but counts as a receive.
    redelivery_is_crash = False

    def __init__(self, url: str) -> None:
        parsed = parse(url, ("fifo", "endpoint", "queues"))
        if parsed.user or parsed.password:
            raise ConfigurationError("Keys do not go in the URL. They come from AWS's usual variables, files or role.")
        if len(parsed.hosts) > 1 or parsed.path or any("." in host or port for host, port in parsed.hosts):
            raise ConfigurationError("Write sqs://REGION, such as sqs://eu-central-1?prefix=shop.")
        if parsed.options.get("fifo", "false") not in ("true", "false"):
            raise ConfigurationError("fifo is true or false.")
        self.name = parsed.shown
        self._url = parsed
        self._fifo = parsed.options.get("fifo") == "true"
        self.after_fork()

    def after_fork(self) -> None:
        self._clients: dict[bool, Any] = {}
        self._lock = threading.Lock()
        self._queues = Queues(self._client, self._url.prefix, fifo=self._fifo)
        self._watched: dict[Partition, threading.Event] = {}
        """An event is set while its partition is thought to be empty, and so is being polled."""
        self._expected: set[Partition] = set()

    def _client(self, *, patient: bool = False) -> Any:
        with self._lock:
            if patient not in self._clients:
                import boto3
                from botocore.config import Config

                config = Config(
                    connect_timeout=3,
                    read_timeout=_LONGEST_POLL + 10 if patient else 5,
                    retries={"mode": "standard", "total_max_attempts": 2},
                    max_pool_connections=200,
                )
                session = boto3.Session(region_name=self._url.hosts[0][0] if self._url.hosts else None)
                self._clients[patient] = session.client(
                    "sqs", endpoint_url=self._url.options.get("endpoint"), config=config
                )
            return self._clients[patient]

    def _call(self, operation: str, partition: Partition, *, patient: bool = False, **arguments: Any) -> Any:
        client = self._client(patient=patient)
        try:
            return getattr(client, operation)(QueueUrl=self._queues.url_of(partition), **arguments)
        except client.exceptions.QueueDoesNotExist:
            self._queues.forget(partition)
            raise

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()

    def check_line(self, line: Partition) -> None:
        self._queues.name_of(line)

    def prepare(self, lines: Sequence[Partition]) -> None:
        names = filter(None, self._url.options.get("queues", "").split(","))
        for line in {*lines, *(line._replace(queue=name) for name in names for line in lines)}:
            self._queues.url_of(line)

    def examine(self) -> list[Note]:
        if not (partitions := self._queues.all(fresh=True)):
            return [("warn", f"{self.name} has no queues for the prefix {self._url.prefix}. Run `notify migrate`.")]
        notes: list[Note] = []
        for partition, facts in zip(partitions, self._attributes(partitions), strict=True):
            name = self._queues.name_of(partition)
            if int(facts["MessageRetentionPeriod"]) < _RETENTION:
                notes.append(("warn", f"{name} drops jobs early. Set its MessageRetentionPeriod to {_RETENTION}."))
            if int(facts["MaximumMessageSize"]) < self.most_bytes:
                notes.append(("warn", f"{name} refuses large jobs. Set its MaximumMessageSize to {_BATCH_BYTES}."))
            if facts.get("RedrivePolicy"):
                notes.append(("warn", f"{name} can move jobs to where no worker looks. Remove its RedrivePolicy."))
        return notes or [("ok", f"{self.name} has {len(partitions)} queues, which keep a job for 14 days.")]

    def _attributes(self, partitions: Iterable[Partition]) -> list[dict[str, str]]:
        read = partial(self._call, "get_queue_attributes", AttributeNames=["All"])
        return [reply["Attributes"] for reply in side_by_side(read, list(partitions), _CALLS_AT_ONCE)]

    def push(self, messages: Sequence[Message], lease: float) -> None:
        batches = list(_batches(messages))
        for partition in {batch[0].line for batch in batches}:
            self._queues.url_of(partition)
        failures = [failure for found in side_by_side(self._send, batches, _CALLS_AT_ONCE) for failure in found]
        self._expected.update(batch[0].line for batch in batches if not self._watched)
        if failures:
            raise PartlyPushed(f"it refused some jobs ({failures[0][1]})", [message for message, _ in failures])

    def _send(self, batch: list[Message]) -> list[tuple[Message, str]]:
        entries = []
        for place, message in enumerate(batch):
            body = _NOT_XML.sub(lambda found: f"\\u{ord(found[0]):x}", message.body.decode())
            entries.append({"Id": str(place), "MessageBody": body})
            if self._fifo:  # a group each, or one slow job would hold up its whole queue
                id = hashlib.sha256(message.ticket.encode()).hexdigest()
                entries[-1] |= {"MessageDeduplicationId": id, "MessageGroupId": id}
        reply = self._call("send_message_batch", batch[0].line, Entries=entries)
        return [(batch[int(failure["Id"])], failure["Code"]) for failure in reply.get("Failed", ())]

    def heads(self) -> dict[Partition, float | None]:
        watched = dict(self._watched)
        counted = [partition for partition in self._queues.all(fresh=not watched) if partition not in watched]
        facts = zip(counted, self._attributes(counted), strict=True)
        partitions = [partition for partition, found in facts if int(found["ApproximateNumberOfMessages"])]
        return dict.fromkeys(
            [*partitions, *self._expected.copy(), *(n for n, empty in watched.items() if not empty.is_set())]
        )

    def stats(self) -> list[PartitionStats]:
        partitions, stats = self._queues.all(fresh=True), []
        for partition, facts in zip(partitions, self._attributes(partitions), strict=True):
            due, held = int(facts["ApproximateNumberOfMessages"]), int(facts["ApproximateNumberOfMessagesNotVisible"])
            if due or held:
                sent = [int(m["Attributes"]["SentTimestamp"]) / 1000 for m in (self._peek(partition, 0) if due else ())]
                stats.append(PartitionStats(partition, due, 0, held, min(sent, default=None)))
        return stats

    def _peek(self, partition: Partition, wait: int) -> list[Any]:
        arguments = {"VisibilityTimeout": 0, "WaitTimeSeconds": wait, "MessageSystemAttributeNames": ["SentTimestamp"]}
        return list(self._call("receive_message", partition, patient=wait > 0, **arguments).get("Messages", ()))

    def listen(self, ring: Callable[[], object], stop: threading.Event) -> None:
        while not stop.is_set():
            for partition in self._queues.all().keys() - self._watched.keys():
                self._watched[partition] = threading.Event()
                self._watched[partition].set()
                threading.Thread(
                    target=self._watch, args=(partition, ring, stop), name="notify-sqs", daemon=True
                ).start()
            stop.wait(1)

    def _watch(self, partition: Partition, wake: Callable[[], object], stop: threading.Event) -> None:
        """Poll without taking a job: the lane may be full, and the queue may be paused or another worker's."""
        is_empty = self._watched[partition]
        with suppress(Exception):  # `heads` then counts the partition, and reports the outage
            while not stop.is_set():
                if is_empty.wait(1) and self._peek(partition, _LONGEST_POLL):
                    self._expected.add(partition)
                    is_empty.clear()
                    wake()
        del self._watched[partition]

    def claim(self, line: Partition, limit: int, lease: float) -> list[Received]:
        def receive(most: int, wait: int = 0) -> list[Received]:
            reply = self._call(
                "receive_message",
                line,
                MaxNumberOfMessages=most,
                VisibilityTimeout=_seconds(lease),
                WaitTimeSeconds=wait,
                MessageSystemAttributeNames=["ApproximateReceiveCount"],
            )
            return [
                Received(m["Body"].encode(), m["ReceiptHandle"], m["Attributes"]["ApproximateReceiveCount"] != "1")
                for m in reply.get("Messages", ())
            ]

        # A short poll asks only some of the servers, and may miss the one message that is known to be there.
        is_expected = line in self._expected or line not in self._watched
        self._expected.discard(line)
        received = receive(min(limit, _BATCH), int(is_expected))
        if len(received) == _BATCH:
            sizes = [len(part) for part in chunks(range(_BATCH, limit), _BATCH)]
            received += [each for more in side_by_side(receive, sizes, _CALLS_AT_ONCE) for each in more]
        elif not received and (is_empty := self._watched.get(line)):
            is_empty.set()
        return received

    def renew(self, line: Partition, receipts: Sequence[Any], lease: float) -> Sequence[Any]:
        failed = self._for_receipts(
            "change_message_visibility_batch", line, receipts, VisibilityTimeout=_seconds(lease)
        )
        return [receipt for receipt in receipts if receipt not in failed]

    def acknowledge(self, line: Partition, receipts: Sequence[Any]) -> None:
        if codes := set(self._for_receipts("delete_message_batch", line, receipts).values()) - {_GONE}:
            raise BrokerError(f"some messages were not deleted ({', '.join(sorted(codes))})")

    def _for_receipts(
        self, operation: str, partition: Partition, receipts: Sequence[Any], **more: Any
    ) -> dict[Any, str]:
        """Run a batch operation. Return the error code of each entry that failed, which SQS reports under HTTP 200."""

        def call(batch: list[Any]) -> dict[Any, str]:
            entries = [{"Id": str(place), "ReceiptHandle": receipt, **more} for place, receipt in enumerate(batch)]
            return {
                batch[int(f["Id"])]: f["Code"]
                for f in self._call(operation, partition, Entries=entries).get("Failed", ())
            }

        results = side_by_side(call, list(chunks(receipts, _BATCH)), _CALLS_AT_ONCE)
        return {receipt: code for failed in results for receipt, code in failed.items()}


def _seconds(lease: float) -> int:
    return min(math.ceil(lease), _LONGEST_LEASE)


def _batches(messages: Sequence[Message]) -> Iterator[list[Message]]:
    open_batches: defaultdict[Partition, list[Message]] = defaultdict(list)
    for message in messages:
        batch = open_batches[message.line]
        if len(batch) == _BATCH or sum(len(each.body) for each in (*batch, message)) > SqsBroker.most_bytes:
            yield open_batches.pop(message.line)
        open_batches[message.line].append(message)
    yield from open_batches.values()
