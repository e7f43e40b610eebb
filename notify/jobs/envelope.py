"""An envelope is the stored form of a job. Later releases must go on reading what this one writes."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct, UnsetType

from notify.errors import PayloadError, UnknownClass
from notify.queues.base import Partition, QueuedJob
from notify.tenancy import StoredTenant

VERSION = 1
WITH_TENANT = 2
"""This is the format of a job that has a tenant. A worker that would run it outside that tenant refuses it."""
WITH_BLOBS = 3
"""This is the format of a job that names a blob, or whose fallback does. It may have a tenant too."""
UNREADABLE = "unreadable"
"""This name is shown for a job whose envelope cannot be read."""
NO_BODY = msgspec.Raw(b"null")


class Policy(Struct, omit_defaults=True):
    """A policy holds the options that matter once a job is queued. The worker's defaults fill in what is not set."""

    tries: int | UnsetType | None = UNSET
    backoff: list[float] = []
    max_exceptions: int | None = None
    retry_for: float | None = None
    retry_by: float | None = None
    expires_at: float | None = None
    timeout: float | None = None
    delete_when_missing: bool = False
    at_most_once: bool = False
    encrypted: bool = False
    tags: list[str] = []
    tagged_at: float | None = None
    """This is the exact time of the call, by which a cancelled tag tells earlier jobs from later ones."""


class BlobRef(NamedTuple):
    id: str
    size: int


class Blob(Struct):
    id: str
    data: str
    """A shared part has the form of an envelope's body. A piece of a job's overflow is base64, or a cipher's token."""

    @property
    def ref(self) -> BlobRef:
        return BlobRef(self.id, len(self.data))


class Envelope(Struct, omit_defaults=True):
    """An envelope holds a job's payload and all else about it that never changes."""

    v: int
    kind: str
    name: str
    """The name is the stored path of the job's class."""
    created_at: float
    policy: Policy
    body: msgspec.Raw
    """The body is the payload, or a JSON string if that is encrypted."""
    recipient: str | None = None
    details: dict[str, Any] = {}
    """The details belong to the job's handler, and can be read without the payload."""
    unique: str | None = None
    """This is the name of the unique key that the job holds until it ends."""
    groups: list[str] = []
    """The groups are the chains and batches that count the job, outermost first."""
    batch: str | None = None
    trace: dict[str, str] = {}
    """The trace is the W3C trace context of the call that queued the job."""
    unique_aliases: list[str] = []
    """These are the `aliases` of the key that `unique` names."""
    tenant: StoredTenant | None = None
    blobs: dict[str, BlobRef] | None = None
    """These parts of the payload are stored beside the job: shared ones, which are null in its body, and overflow."""


class ErrorNote(Struct):
    """An error note records when and why one attempt failed."""

    at: float
    message: str


class History(Struct, omit_defaults=True):
    """A history holds what has happened to a job so far. It is rewritten whenever the job is requeued."""

    attempts: int = 0
    exceptions: int = 0
    unknowns: int = 0
    false_starts: int = 0
    """A false start is a claim in which the worker could not load the job."""
    errors: list[ErrorNote] = []
    progress: dict[str, Any] = {}
    first_due: float | None = None
    retried: bool = False
    """A retried job came back from the failed list, and its chain or batch has counted it already."""
    cause: str | None = None
    """The cause is the failure that started a `catch` callback."""
    awaits_duplicate: bool = msgspec.field(default=False, name="awaits_twin")
    """A unique step of a chain is queued without its key while a duplicate holds it, and runs once it gets it."""
    lane: str | None = None
    """This is a poison job's original lane, while the job is in quarantine."""
    in_doubt: bool = False
    """A held job is in doubt once its transaction has written. Only its sender knows whether that committed."""


class Key(Struct, omit_defaults=True):
    """A key is a name that one owner holds for `lifetime` seconds."""

    name: str
    owner: str
    lifetime: float
    aliases: Sequence[str] = ()
    """The aliases are the key's names under a class's former paths. It is taken under all its names or none."""


class NewJob(Struct, tag="job", omit_defaults=True):
    """A new job is ready to queue, now or when its chain gets to it."""

    id: str
    partition: Partition = msgspec.field(name="line")
    envelope: str
    wait: float = 0.0
    not_before: float = 0.0
    not_after: float | None = None
    keys: list[Key] = []
    """The job is queued only if it gets all these keys."""
    connection: str = "database"
    history: str | None = None
    hop: int = msgspec.field(default=0, name="leg")
    blobs: list[Blob] = []
    """These hold the overflow of the job and its fallbacks, and are written with it."""

    def queued(self, due_at: float) -> QueuedJob:
        return QueuedJob(self.id, self.partition, due_at, self.envelope, self.history, hop=self.hop)

    def due_at(self, now: float) -> float:
        due = (now if now > self.not_before else self.not_before) + self.wait
        return due if self.not_after is None else min(due, self.not_after)


class _Version(Struct):
    v: int


_PLAIN_START = tuple(f'{{"v":{version},"kind":"job",' for version in (VERSION, WITH_TENANT))
_BLOBS_START = f'{{"v":{WITH_BLOBS},'
# A timeout of hours, since SQS ends a lease after twelve.
_NOT_PLAIN = re.compile(r'"(?:unique":|groups":|at_most_once":|timeout":\d{5})')
_envelopes = msgspec.json.Decoder(Envelope)
_histories = msgspec.json.Decoder(History)


def dump(record: object) -> str:
    return msgspec.json.encode(record).decode()


def read_envelope(text: str) -> Envelope:
    try:
        try:
            envelope = _envelopes.decode(text)
        except msgspec.ValidationError:
            _refuse_newer(msgspec.json.decode(text, type=_Version).v)
            raise
    except msgspec.DecodeError as error:
        raise PayloadError(f"The stored job is damaged: {error}.") from None
    _refuse_newer(envelope.v)
    return envelope


def is_plain(text: str) -> bool:
    """Return whether the job needs nothing of the store if it succeeds. A wrong no only costs a write."""
    return text.startswith(_PLAIN_START) and not _NOT_PLAIN.search(text)


def has_blobs(text: str) -> bool:
    return text.startswith(_BLOBS_START)


def _refuse_newer(version: int) -> None:
    if version > WITH_BLOBS:
        raise UnknownClass(f"A newer release queued this job (format {version}). Upgrade notify-via here.")


def read_history(text: str | None) -> History:
    try:
        return _histories.decode(text) if text else History()
    except msgspec.DecodeError:
        return History()  # the job itself can still run


def policy_of(options: Mapping[str, Any], now: float) -> Policy:
    policy = Policy(**{name: options[name] for name in options if name in Policy.__struct_fields__})
    if (until := options.get("retry_until")) is not None:
        if isinstance(until, datetime):
            policy.retry_by = until.timestamp()
        else:
            policy.retry_for = until
        if policy.tries is UNSET:
            policy.tries = None
    if (expires := options.get("expires")) is not None:
        policy.expires_at = expires.timestamp() if isinstance(expires, datetime) else now + expires
    return policy
