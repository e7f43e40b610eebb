"""A blob is a large part of a payload, which is stored once beside the jobs that name it.

It is either a part that many jobs share, or a piece of one job's overflow: the long values, such as attachments, that
do not fit its envelope.

A blob is written in the same transaction as its jobs, and its id starts with their owner: the prefix of their ids.
Nothing counts its jobs, so their endings cost no more. Pruning looks for them instead, wherever the store keeps an
envelope. A job that names a blob therefore never leaves the store, and a broker gets only a pointer to it.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, bindparam, exists, or_, select, update

from notify.errors import PayloadError
from notify.jobs.envelope import Blob as Blob
from notify.jobs.envelope import BlobRef, Envelope, NewJob
from notify.payload.codec import MAX_BYTES
from notify.payload.encryption import Cipher
from notify.store import tables
from notify.store.database import Store
from notify.store.dialects import by_primary_key
from notify.store.rows import PRUNE_STEP, delete_listed, upsert
from notify.store.tables import blobs as table

_CHECK_EVERY = 300.0
_PIECE = "overflow:"
_PIECE_BYTES = 2 << 20
"""MySQL refuses a statement that is over its max_allowed_packet, which may be as low as 4 MiB."""


def id_of(owner: str, number: int) -> str:
    return f"{owner}/{number}"


def owner_in(envelope: Envelope) -> str | None:
    return next((_owner_of(ref.id) for ref in (envelope.blobs or {}).values()), None)


def _owner_of(id: str) -> str:
    return id.partition("/")[0]


def pieces_of(job_id: str, overflow: bytes, cipher: Cipher | None) -> dict[str, Blob]:
    """Cut a delivery's overflow into blobs, by their names in its envelope. Their owner covers its fallbacks too."""
    owner, _, channel = job_id.partition(".")
    pieces = {}
    for number, start in enumerate(range(0, len(overflow), _PIECE_BYTES)):
        piece = overflow[start : start + _PIECE_BYTES]
        data = cipher.encrypt(piece) if cipher else b64encode(piece).decode()
        pieces[f"{_PIECE}{number:02}"] = Blob(f"{owner}/{channel}.{number:02}", data)
    return pieces


def check_fit_one_row(store: Store, jobs: Sequence[NewJob]) -> None:
    """A held job is one row with all its overflow, and MySQL drops the connection that sends too long a row."""
    size = sum(len(blob.data) for job in jobs for blob in job.blobs)
    if size > _PIECE_BYTES and store.url.get_backend_name() in ("mysql", "mariadb"):
        limit = store.query(lambda connection: connection.exec_driver_sql("SELECT @@max_allowed_packet").scalar_one())
        if size + MAX_BYTES > limit:
            raise PayloadError(
                f"This send waits for another transaction as one row of {size:,} bytes, but the store takes {limit:,}. "
                "Raise its max_allowed_packet, or send after the commit."
            )


def read_overflow(store: Store, cipher: Cipher, envelope: Envelope) -> bytes:
    decode = cipher.decrypt if envelope.policy.encrypted else b64decode
    refs = (ref for name, ref in sorted((envelope.blobs or {}).items()) if name.startswith(_PIECE))
    return b"".join(decode(store.read_alone(partial(read, id=ref.id))) for ref in refs)


def shared_parts(envelope: Envelope) -> list[tuple[str, BlobRef]]:
    """Return the blobs that stand for a whole part of the body, each with that part's name."""
    return [(name, ref) for name, ref in (envelope.blobs or {}).items() if not name.startswith(_PIECE)]


def named_by(jobs: Sequence[NewJob], blobs: Sequence[Blob]) -> list[Blob]:
    """Return the blobs that the jobs or their fallbacks name."""
    return [blob for blob in blobs if any(blob.id in job.envelope for job in jobs)]


def add(connection: Connection, blobs: Sequence[Blob], now: float) -> None:
    """A blob that is stored already is updated, since its row's lock keeps pruning away until the new jobs commit."""
    for blob in blobs:
        upsert(connection, table, [{"id": blob.id, "check_at": now + _CHECK_EVERY, "data": blob.data}], ["check_at"])


def read(connection: Connection, id: str) -> str:
    data: str | None = connection.scalar(select(table.c.data).where(table.c.id == id))
    if data is None:
        raise PayloadError(f"The stored job is damaged: {table.name} lacks the part {id} of its payload.")
    return data


def _names_blob(id: Any, text: Any) -> Any:
    return exists().where(id >= bindparam("owner"), id < bindparam("past_owner"), text.contains(bindparam("blob")))


# One statement, and so one snapshot, since a job may move from any of these tables to another.
_IS_NEEDED = select(
    or_(
        _names_blob(tables.jobs.c.id, tables.jobs.c.envelope),
        _names_blob(tables.failed_jobs.c.id, tables.failed_jobs.c.envelope),
        _names_blob(tables.digest_items.c.blob_owner, tables.digest_items.c.envelope),
        _names_blob(tables.parts.c.delivery_id, tables.parts.c.context),
    )
)


def prune(connection: Connection, now: float) -> int:
    """Check some blobs whose turn has come, and delete those that no envelope names."""
    due = select(table.c.id).where(table.c.check_at <= now)
    if not (ids := connection.scalars(due.limit(PRUNE_STEP // 10)).all()):
        return 0
    unlocked = by_primary_key(due, table).where(table.c.id.in_(ids)).with_for_update(skip_locked=True)
    ids = connection.scalars(unlocked).all()
    for id in ids:
        owner = _owner_of(id)
        if connection.scalar(_IS_NEEDED, {"blob": id, "owner": owner, "past_owner": owner + "~"}):
            connection.execute(update(table).where(table.c.id == id).values(check_at=now + _CHECK_EVERY))
        else:
            delete_listed(connection, table, [id])
    return len(ids)
