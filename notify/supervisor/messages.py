"""A supervisor and its children exchange these messages, as JSON with the format's version under "v".

After an upgrade and `notify restart` the two sides run different releases. So a reader ignores the fields and kinds
that it does not know, a new field needs a default, and a field's name, meaning and default never change. A change that
cannot keep to this raises `VERSION`.
"""

import json
import signal
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from notify.errors import ConfigurationError, NotifyError
from notify.supervisor.pools import Pool

VERSION = 1
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

Role = Literal["work", "quarantine", "recovery", "schedule"]
"""A `quarantine` child runs poison jobs one at a time. A `recovery` child settles the jobs that a dead child held."""


class Arguments(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The arguments are the options of `notify work` that every child is started with."""

    app: str | None = None
    queues: list[str] = []
    connection: str | None = None
    concurrency: int | None = None
    memory: int | None = None
    stop_when_empty: bool = False
    grace: float = 25.0
    tries: int | None = None
    timeout: float | None = None
    as_json: bool = False
    quiet: bool = False
    with_schedule: bool = False
    pools: list[str] | None = None
    """These configured pools are run. An empty list means all of them, and None means none."""


class Command(Struct, frozen=True, omit_defaults=True):
    """A command goes from the supervisor to a child. Its kind is `start`, `stop` or `prefer`."""

    kind: str = "start"
    role: Role = "work"
    worker_id: str = ""
    """A recovery child gets the dead child's id."""
    arguments: Arguments = Arguments()
    max_jobs: int | None = None
    announces: bool = False
    pool: str | None = None
    """The first child gets None, reads the pools, and joins the first of them."""
    quarantine_pool: str | None = None
    """A quarantine child serves this pool's queues."""
    outcomes: dict[str, str] = {}
    """A recovery child gets the dead child's pending outcomes, by `claim_key`. The supervisor does not read them."""
    grace: float | None = None
    """With `stop`, running jobs get this many seconds. None means no limit."""
    queue: str | None = None
    """With `prefer`, the child serves this queue first."""


class Status(Struct, frozen=True, omit_defaults=True):
    """A status goes from a child to the supervisor.

    Its kind is `ready` (with `lease`), `alive` (`handled`), `waits` (`waits`), `pools` (`pool`, `pools`), `outcomes`
    (`outcomes`), `ending` (`ending`, `handled`, `needs_recovery`), `retiring` or `poison_jobs`.
    """

    kind: str = ""
    lease: float | None = None
    """With None, the child is never killed for being silent."""
    handled: int = 0
    waits: dict[str, float] = {}
    pool: str | None = None
    pools: dict[str, Pool] = {}
    outcomes: dict[str, str] = {}
    ending: str = "replace"
    needs_recovery: bool = False


M = TypeVar("M", Command, Status)


class UnreadableMessage(NotifyError):
    """This error says that the other side runs a release whose messages this one cannot read."""


def claim_key(job_id: str, token: str) -> str:
    return f"{job_id} {token}"


def encode(message: Command | Status) -> bytes:
    # A Pool's queues may be any sequence, of any subclass of str.
    fields = msgspec.to_builtins(message, enc_hook=lambda value: str(value) if isinstance(value, str) else list(value))
    return json.dumps({"v": VERSION, **fields}).encode()


def decode(data: bytes, kind: type[M]) -> M:
    try:
        fields = msgspec.convert(json.loads(data), dict[str, object])
        if (version := fields.get("v", 1)) == VERSION:
            return msgspec.convert(fields, kind)
        cause = f"it has version {version}, and this side reads version {VERSION}"
    except (ValueError, msgspec.ValidationError, ConfigurationError) as error:
        cause = str(error).rstrip(".")
    raise UnreadableMessage(
        f"A message between the supervisor and a worker cannot be read: {cause}. `notify restart` is not enough for "
        "this change of release. Stop the workers and start them again."
    )
