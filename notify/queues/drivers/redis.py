"""This is the Redis driver. `redis_scripts` describes its keys."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from threading import Event
from typing import Any, TypeVar

from notify.errors import BrokerError
from notify.queues.base import Partition, PartitionStats, line_of, partition_of
from notify.queues.broker import Broker, Message, Note, Received
from notify.queues.drivers import redis_clients, redis_scripts
from notify.queues.pace import Pace
from notify.store.dialects import chunks

T = TypeVar("T")
_RECHECK_POLICY = 60.0
_RECHECK_ROLE = 4.0
_RESUBSCRIBE_EVERY = 30.0
_TRUST_SILENCE = 5.0
_PRUNE_EVERY = 600.0
_IDLE_KEPT = 3600.0
_ANY = ""


class RedisBroker(Broker):
    most_claimed = redis_scripts.MOST_AT_ONCE

    def __init__(self, url: str) -> None:
        self._url = redis_clients.checked_url(url)
        self._prefix = self._url.prefix
        self._wakeup_channel, self._partitions, self._idle = (
            f"{self._prefix}:{key}" for key in ("bell", "lines", "idle")
        )
        self.name = self._url.shown
        self.secrets = [secret for secret in (self._url.password, self._url.options.get("sentinel_password")) if secret]
        self.after_fork()

    def after_fork(self) -> None:
        self.__dict__.pop("_client", None)
        self._scripts: dict[str, Any] = {}
        self._policy_checked_at = self._role_checked_at = self._swept_at = self._pruned_at = float("-inf")
        self._is_listening = False
        self._sweeps = Pace(_RESUBSCRIBE_EVERY)
        self._heads: dict[Partition, float | None] = {}
        self._changed: set[str] = set()
        """These partitions were pushed to or claimed from since the last look. `_ANY` stands for all."""
        self._holds_jobs = False

    @cached_property
    def _client(self) -> Any:
        return redis_clients.connect(self._url)

    def close(self) -> None:
        if "_client" in self.__dict__:
            self._client.close()

    def _on_primary(self, command: Callable[[Any], T]) -> T:
        """Run the command, and again on new connections if a replica refuses it: a failover leaves ours behind."""
        client = self._client
        try:
            return command(client)
        except Exception as error:
            if not redis_clients.is_from_replica(error):
                raise
        if self.__dict__.get("_client") is client:
            self.__dict__.pop("_client", None)
            self._scripts, self._policy_checked_at = {}, float("-inf")
            redis_clients.close_idle(client)
        return command(self._client)

    def _run(self, script: str, partition: Partition, arguments: Sequence[Any] = ()) -> Any:
        return self._script(script, self._keys(line_of(partition)), arguments)

    def _keys(self, line: str) -> list[str]:
        return [f"{self._prefix}:{{{line}}}:{key}" for key in redis_scripts.KEYS]

    def _script(self, script: str, keys: Sequence[str], arguments: Sequence[Any]) -> Any:
        registered = self._registered(script)
        return self._on_primary(lambda client: registered(keys, arguments, client))

    def _registered(self, script: str) -> Any:
        if (registered := self._scripts.get(script)) is None:
            registered = self._scripts[script] = self._client.register_script(script)
        return registered

    def examine(self) -> list[Note]:
        nodes = redis_clients.server_info(self._client)
        if problem := self._eviction_problem(nodes):
            return [("fail", f"{self.name}: {problem}")]
        if not all(node.get("aof_enabled") for node in nodes):
            advice = "so a restart loses the jobs since its last snapshot. Set appendonly yes."
            return [("warn", f"{self.name} has no append-only file, {advice}")]
        return [("ok", f"{self.name} evicts no jobs and has an append-only file. {self._sync_note()}")]

    def _sync_note(self) -> str:
        from redis import RedisError

        try:
            policy = self._client.config_get("appendfsync").get("appendfsync")
        except RedisError:
            policy = None
        if policy == "always":
            return "Every write is synced."
        return f"appendfsync is {policy or 'hidden'}; unless it is always, a crash can lose the newest jobs."

    def _eviction_problem(self, nodes: Sequence[dict[str, Any]]) -> str | None:
        # The volatile policies evict only keys that expire, and ours do not.
        for policy in (str(node.get("maxmemory_policy")) for node in nodes):
            if policy.startswith("allkeys"):
                return f"maxmemory-policy is {policy}, which can drop jobs. Set it to noeviction."
        return None

    def push(self, messages: Sequence[Message], lease: float) -> None:
        if time.monotonic() - self._policy_checked_at > _RECHECK_POLICY:
            if problem := self._eviction_problem(redis_clients.server_info(self._client)):
                raise BrokerError(problem)
            self._policy_checked_at = time.monotonic()
        by_partition: defaultdict[Partition, list[Message]] = defaultdict(list)
        for message in messages:
            by_partition[message.line].append(message)
        # First, and each time: a partition that is not listed would never be looked at.
        self._on_primary(lambda client: client.sadd(self._partitions, *map(line_of, by_partition)))
        for partition, own in by_partition.items():
            for chunk in chunks(own, redis_scripts.MOST_AT_ONCE):
                entries = (part for message in chunk for part in (message.ticket, max(message.due_at, 1), message.body))
                self._run(redis_scripts.PUSH, partition, [self._wakeup_channel, line_of(partition), *entries])

    def _survey(self, lines: Collection[str]) -> list[tuple[PartitionStats, int]]:
        """Return those of the partitions that hold jobs, each with how many of its leases have lapsed."""
        script, keys = self._registered(redis_scripts.SURVEY), [self._keys(line)[:2] for line in lines]

        def ask(client: Any) -> Any:
            if len(keys) < 3 or redis_clients.is_cluster(client):  # whose pipelines take no scripts
                return [script(own, (), client) for own in keys]
            with client.pipeline(transaction=False) as pipeline:
                for own in keys:
                    script(own, (), pipeline)
                return pipeline.execute()

        return [
            (PartitionStats(partition_of(line), waiting, 0, leased, float(first[0]) if first else None), lapsed)
            for line, (waiting, leased, lapsed, *first) in zip(lines, self._on_primary(ask), strict=True)
            if waiting or leased
        ]

    def _survey_all(self, *, prune: bool = False) -> list[tuple[PartitionStats, int]]:
        # In this order, since a partition moves from the first to the second.
        listed = {name.decode() for name in self._client.smembers(self._partitions)}
        idle = {name.decode() for name in self._client.zrange(self._idle, 0, -1)}
        found = self._survey(listed | idle)
        if prune:
            in_use = {line_of(stats.line) for stats, _ in found}
            self._prune(listed - in_use, idle - listed - in_use)
        return found

    def _prune(self, listed: set[str], idle: set[str]) -> None:
        """Forget an empty partition in two steps, far apart: a sender lists it and then pushes, not atomically."""
        from redis import ResponseError

        with suppress(ResponseError):  # a full server must still be drained
            for lines in chunks(idle):
                self._script(redis_scripts.FORGET_IDLE, [self._idle], [_IDLE_KEPT, *lines])
            for lines in chunks(listed):
                self._script(redis_scripts.NOTE_IDLE, [self._idle], lines)
                self._client.srem(self._partitions, *lines)

    def heads(self) -> dict[Partition, float | None]:
        """While it listens, it asks only about the partitions that have changed, and now and then about all."""
        changed = self._changed.copy()
        self._changed -= changed
        # A lease lapses without a message, and a message can be lost.
        doubts = self._holds_jobs or time.monotonic() - self._swept_at > _TRUST_SILENCE
        sweeps = not self._is_listening or _ANY in changed or (doubts and self._sweeps.is_due)
        if sweeps or changed:
            try:
                self._look(None if sweeps else changed)
            except Exception:
                self._changed.add(_ANY)
                raise
        return self._heads.copy()

    def _look(self, lines: set[str] | None) -> None:
        if time.monotonic() - self._role_checked_at > _RECHECK_ROLE:
            # A former primary that is cut off answers reads, and would show an empty queue for ever.
            self._on_primary(redis_clients.refuse_replica)
            self._role_checked_at = time.monotonic()
        if lines is None:
            if prune := time.monotonic() - self._pruned_at >= _PRUNE_EVERY:
                self._pruned_at = time.monotonic()
            with self._sweeps.turn(forced=True):
                surveyed, heads = self._survey_all(prune=prune), {}
            self._swept_at, self._holds_jobs = time.monotonic(), bool(surveyed)
        else:
            surveyed, heads = self._survey(lines), self._heads.copy()
            for line in lines:
                heads.pop(partition_of(line), None)
            self._holds_jobs |= bool(surveyed)
        self._heads = heads | {stats.line: stats.oldest_due_at for stats, lapsed in surveyed if stats.due or lapsed}

    def stats(self) -> list[PartitionStats]:
        return [stats for stats, _ in self._survey_all()]

    def peek(self, line: Partition, limit: int, *, running: bool) -> list[bytes]:
        return [body for body in self._run(redis_scripts.PEEK, line, [1 + running, limit]) if body]

    def listen(self, ring: Callable[[], object], stop: Event) -> None:
        """Subscribe, and return now and then to be called again: a subscription cannot tell that its server is gone."""
        client, began = self._client, time.monotonic()
        subscription = client.pubsub()
        try:
            subscription.subscribe(self._wakeup_channel)
            while not stop.is_set() and client is self._client and time.monotonic() - began < _RESUBSCRIBE_EVERY:
                # The subscription's own confirmation is a wakeup too, for what came while nobody listened.
                if (message := subscription.get_message(timeout=2)) is not None:
                    self._changed.add(message["data"].decode() if message["type"] == "message" else _ANY)
                    self._is_listening = True
                    ring()
        finally:
            self._is_listening = False
            subscription.close()

    def claim(self, line: Partition, limit: int, lease: float) -> list[Received]:
        reply = self._run(redis_scripts.CLAIM, line, [limit, lease])
        self._changed.add(line_of(line))
        if not reply:
            return []
        dedup_ids, bodies, again = reply[0].split(b"\n"), reply[1].split(b"\n"), reply[2].decode()
        return [
            Received(body, dedup_id, flag == "1") for dedup_id, body, flag in zip(dedup_ids, bodies, again, strict=True)
        ]

    def renew(self, line: Partition, receipts: Sequence[Any], lease: float) -> Sequence[Any]:
        parts = chunks(receipts, redis_scripts.MOST_AT_ONCE)
        return [dedup_id for chunk in parts for dedup_id in self._run(redis_scripts.RENEW, line, [lease, *chunk])]

    def acknowledge(self, line: Partition, receipts: Sequence[Any]) -> None:
        for chunk in chunks(receipts, redis_scripts.MOST_AT_ONCE):
            self._run(redis_scripts.ACKNOWLEDGE, line, chunk)
