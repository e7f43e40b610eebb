"""A worker's options say which jobs it runs, and when it ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the supervisor imports this, and stays small
    from notify.queues.base import Partition

GRACE = 25  # under the 30 s that Kubernetes and Heroku allow
_PRIORITIES = {"high": 0, "low": 2}


@dataclass(frozen=True, slots=True)
class WorkerOptions:
    queues: Sequence[str] = ()
    """The queues to serve, in order of priority. Empty means every queue, `high` first and `low` last."""
    concurrency: int | None = None
    """The number of slots in each lane."""
    stop_when_empty: bool = False
    max_jobs: int | None = None
    memory: int | None = None
    """The megabytes over which the process is replaced."""
    connection: str | None = None
    """The connection to serve. None means all."""
    pool: str | None = None
    quarantine: bool = False
    """Whether it runs only poison jobs, one at a time."""
    supervised: bool = False
    """This is False inside the user's own process, for `drain()` and the `sync` connection."""

    def in_order(self, heads: Mapping["Partition", float], preferred: str | None = None) -> list["Partition"]:
        """Return the partitions that are served, best first.

        Single sends come before bulk ones in any queue, so a newsletter never delays a password reset.
        """
        places = {queue: place for place, queue in enumerate(dict.fromkeys(self.queues))} or _PRIORITIES
        served = [each for each in heads if each.queue in places] if self.queues else list(heads)
        served.sort(key=heads.__getitem__)
        served.sort(key=lambda each: (each.rank, each.queue != preferred, places.get(each.queue, 1)))
        return served
