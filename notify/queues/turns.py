"""Bulk sends take turns by tenant. What a tenant sends beyond a first few goes to a partition of its own.

Those partitions have a priority above `BULK`, and rank with it. So their number follows the large sends that are under
way, and not the number of tenants. They stay in the store, since a broker would hand their jobs out in one order.
"""

import time
from collections.abc import Collection, Iterable
from zlib import crc32

from notify.queues.base import BULK, Partition

IN_COMMON = 500
"""Each process puts so many of a tenant's bulk jobs a minute in the partition that all share."""
_PARTITIONS = 32_000  # the failed list keeps a priority in 16 bits
_MINUTE = 60.0


class Placing:
    """The placing chooses each bulk job's partition. A count that threads lose to a race does no harm."""

    def __init__(self) -> None:
        self._counts: dict[tuple[object, Partition], int] = {}
        self._until = 0.0

    def partition_for(self, tenant: object, common: Partition) -> Partition:
        if (now := time.monotonic()) > self._until:
            self._counts, self._until = {}, now + _MINUTE
        count = self._counts[tenant, common] = self._counts.get((tenant, common), 0) + 1
        if count <= IN_COMMON:
            return common
        own = BULK + 1 + crc32(b"" if tenant is None else str(tenant).encode()) % _PARTITIONS
        return Partition(common.queue, common.lane, own, common.connection)


class Turns:
    """The turns say which bulk partition was served longest ago."""

    def __init__(self) -> None:
        self._served_at: dict[Partition, float] = {}

    def note(self, partitions: Iterable[Partition]) -> None:
        self._served_at.update(dict.fromkeys(partitions, time.monotonic()))

    def among(self, due: Collection[Partition]) -> dict[Partition, float]:
        """Return when each bulk partition was last served, or nothing if no tenant has one of its own."""
        bulk = [each for each in due if each.priority >= BULK]
        served = self._served_at
        self._served_at = {each: served.get(each, 0.0) for each in bulk} if any(e.is_own for e in bulk) else {}
        return self._served_at.copy()
