"""A write is what a call stores, as data, so that it can be held until its transaction has ended."""

import base64
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import msgspec
from sqlalchemy import Connection

from notify._util.objects import subclasses_of
from notify.errors import UnknownClass
from notify.jobs import blobs
from notify.jobs.blobs import Blob
from notify.jobs.envelope import NewJob

if TYPE_CHECKING:
    from notify.jobs.enqueue import Enqueuer

_by_tag: dict[object, type["Write"]] = {}


class Write(msgspec.Struct, tag_field="write", omit_defaults=True):
    """A write is stored under its subclass's tag, so tags stay as they are and fields may only be added."""

    def apply(self, connection: Connection, enqueuer: "Enqueuer", now: float) -> Sequence[NewJob]:
        """The write is made, and the jobs that it has queued are returned."""
        raise NotImplementedError

    def all_jobs(self) -> Sequence[NewJob]:
        return ()

    def batch_id(self) -> str | None:
        return None

    def own_keys(self) -> Sequence[str]:
        """The write takes the keys with these names, beside those of its jobs."""
        return ()

    def split(self) -> Sequence[Self]:
        """An operator can retry or forget these parts one by one."""
        return [self]


class Enqueue(Write, tag="enqueue", kw_only=True):
    jobs: Sequence[NewJob]
    blobs: Sequence[Blob] = ()

    def apply(self, connection: Connection, enqueuer: "Enqueuer", now: float) -> Sequence[NewJob]:
        queued = self.enqueue(connection, enqueuer, now)
        blobs.add(connection, blobs.named_by(queued, self.blobs), now)
        return queued

    def enqueue(self, connection: Connection, enqueuer: "Enqueuer", now: float) -> Sequence[NewJob]:
        return enqueuer.enqueue(connection, self.jobs)

    def all_jobs(self) -> Sequence[NewJob]:
        return self.jobs

    def split(self) -> Sequence[Self]:
        return [msgspec.structs.replace(self, jobs=[job]) for job in self.jobs]


def pack(write: Write) -> str:
    packer = zlib.compressobj(1, memLevel=3)  # setting up the usual memory takes longer than packing one send
    return base64.b64encode(packer.compress(msgspec.json.encode(write)) + packer.flush()).decode()


def unpack(text: str) -> Write:
    fields = msgspec.json.decode(zlib.decompress(base64.b64decode(text)))
    if fields["write"] not in _by_tag:
        _by_tag.update((cls.__struct_config__.tag, cls) for cls in subclasses_of(Write))
    if (cls := _by_tag.get(fields["write"])) is None:
        raise UnknownClass(f"This release cannot make the write {fields['write']!r}. Upgrade notify-via here.")
    return msgspec.convert(fields, cls)
