"""Attachments are read from paths, file objects and functions, and given their content types."""

import mimetypes
import re
import stat
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeGuard
from weakref import WeakValueDictionary

from notify._util.objects import resolved
from notify.errors import RenderError, UsageError

# Python's own table lacks some of these, and Windows calls a .csv an Excel file.
_TYPES = {".csv": "text/csv", ".ics": "text/calendar", ".vcf": "text/vcard", ".webp": "image/webp"}
_METHOD = re.compile(rb"^METHOD(?:;[^:\r\n]*)?:([A-Z-]{1,30})[ \t]*\r?$", re.IGNORECASE | re.MULTILINE)
MAX_ATTACHMENT_BYTES = 25 * 1024 * 1024
"""The limit is for all the files of one mail together, before encoding."""
_file_locks = WeakValueDictionary[int, Any]()
_file_locks_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class AttachedFile:
    content: Path | bytes | Callable[[], object] = field(repr=False)
    filename: str
    content_type: str
    content_id: str | None = None


@dataclass(frozen=True, slots=True)
class Attachment:
    filename: str
    content_type: str
    data: bytes = field(repr=False)
    content_id: str | None = None
    """This is set, without angle brackets, for an image that the HTML shows as `cid:<content_id>`."""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | str: ...


Data = bytes | Readable | Callable[[], bytes | str | Readable]


def content_type_of(filename: str) -> str:
    if known := _TYPES.get(Path(filename).suffix.lower()):
        return known
    content_type, compression = mimetypes.guess_type(f"/{filename}")
    # For report.csv.gz the guess describes what is inside.
    if compression:
        return "application/gzip" if compression == "gzip" else "application/octet-stream"
    return content_type or "application/octet-stream"


def is_file_object(value: object) -> TypeGuard[Readable]:
    # The class comes first, since Django opens a file to look at its `read`.
    return hasattr(type(value), "read") or hasattr(value, "read")


def bytes_of(data: object) -> bytes:
    """Return bytes as they are, text in UTF-8, and all of a file object."""
    data = resolved(data)
    if isinstance(data, str):
        return data.encode(errors="replace")
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if not is_file_object(data):
        raise UsageError(
            f"An attachment is bytes, a file object or a sync function that returns one, not a {type(data).__name__}."
        )
    # The threads of several deliveries may share one file object, and so its position.
    with _file_locks_lock:
        lock = _file_locks.setdefault(id(data), threading.RLock())
    with lock:
        return _all_of(data)


def _all_of(file: Any) -> bytes:
    if getattr(file, "closed", False):
        if not hasattr(file, "open"):
            raise UsageError("The attached file is closed. Attach it inside its `with` block, or give its path.")
        with file.open("rb") as opened:  # as a model's file is in Django
            return bytes_of(opened.read(MAX_ATTACHMENT_BYTES + 1))
    if can_rewind := getattr(file, "seekable", lambda: hasattr(file, "seek"))():
        file.seek(0)
        file = getattr(file, "buffer", file)  # text mode would change the line ends
    content = bytearray()
    while len(content) <= MAX_ATTACHMENT_BYTES and (chunk := file.read(MAX_ATTACHMENT_BYTES + 1 - len(content))):
        content += bytes_of(chunk)
    if not (content or can_rewind):
        raise UsageError("The attached stream has been read already. Open one for each mail, or attach its bytes.")
    return bytes(content)


def read_files(files: Sequence[AttachedFile]) -> list[Attachment]:
    # A function's own error is left as it is, so that the delivery is retried.
    contents = [bytes_of(file.content()) if callable(file.content) else file.content for file in files]
    return [
        Attachment(file.filename, _with_parameters(file.content_type, data), data, file.content_id)
        for file, data in zip(files, _read_all(contents), strict=True)
    ]


def _with_parameters(content_type: str, data: bytes) -> str:
    """Without these, mail programs garble UTF-8 and show an invitation as a plain file."""
    given = content_type.lower().replace(" ", "")
    if not given.startswith("text/"):
        return content_type
    if given.startswith("text/calendar") and ";method=" not in given and (method := _METHOD.search(data)):
        content_type += f"; method={method[1].decode().upper()}"
    if ";charset=" in given or data.isascii():
        return content_type
    try:
        data.decode()
    except UnicodeDecodeError:
        return content_type
    return f"{content_type}; charset=utf-8"


def check_size(total: int) -> None:
    if total > MAX_ATTACHMENT_BYTES:
        raise RenderError(
            f"The attachments come to {total:,} bytes, over the limit of {MAX_ATTACHMENT_BYTES >> 20} MiB "
            "for one mail; send a link in their place."
        )


def _read_all(contents: list[Path | bytes]) -> list[bytes]:
    try:
        check_size(sum(map(_size, contents)))
        return [content if isinstance(content, bytes) else content.read_bytes() for content in contents]
    except FileNotFoundError as error:
        raise RenderError(
            f"The attachment {Path(error.filename).absolute()} does not exist. It is read when the mail is rendered, "
            "so it must still be there for the worker; or pass its bytes to attach_data()."
        ) from None
    except OSError as error:
        raise RenderError(f"The attachment {error.filename} cannot be read: {error.strerror}.") from None


def _size(content: Path | bytes) -> int:
    if isinstance(content, bytes):
        return len(content)
    status = content.stat()
    if not stat.S_ISREG(status.st_mode):
        raise RenderError(f"The attachment {content} is not a regular file.")
    return status.st_size
