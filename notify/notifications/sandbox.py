"""The sandbox keeps outbound messages as files, so that nothing leaves."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from notify._util.clock import id_floor
from notify.channels.base import Channel, Delivery, Receipt
from notify.store.rows import PRUNE_STEP

_ID = re.compile(r"0[0-9a-f-]+\.[\w.-]+")
_BEST_FIRST = ("html", "txt", "json")


@dataclass(frozen=True, slots=True)
class KeptMessage:
    id: str
    """The id is the delivery's."""
    channel: str
    files: dict[str, Path]
    """The files are listed by suffix. A mail has `html`, `txt` and `eml`."""

    @property
    def path(self) -> Path:
        """This is the file to look at."""
        return self.files[next((suffix for suffix in _BEST_FIRST if suffix in self.files), min(self.files))]

    @property
    def text(self) -> str:
        return self.files.get("txt", self.path).read_text(encoding="utf-8")


class Sandbox:
    def __init__(self, folder: Path, *, enabled: bool) -> None:
        self.folder = folder
        self.enabled = enabled

    def keep(self, channel: Channel, route: Any, message: Any, delivery: Delivery) -> Receipt:
        self.folder.mkdir(parents=True, exist_ok=True)
        for suffix, content in channel.preview(route, message, delivery).items():
            (self.folder / f"{delivery.id}.{suffix}").write_bytes(content)
        return Receipt(provider_id="sandbox")

    def messages(self, channel: str | None = None, *, limit: int | None = None) -> list[KeptMessage]:
        """Return the kept messages, newest first."""
        return list(islice(self.older_than(None, channel), limit))

    def older_than(self, id: str | None, channel: str | None = None) -> Iterator[KeptMessage]:
        """Yield the messages that were kept before the one with this id, or all of them, newest first."""
        return self._matching(f"0*.{channel or '*'}.*", id)

    def message(self, id: str) -> KeptMessage | None:
        found = self._matching(f"{id}.*") if _ID.fullmatch(id) else ()
        return next((each for each in found if each.id == id), None)

    def _matching(self, pattern: str, before: str | None = None) -> Iterator[KeptMessage]:
        suffixes: defaultdict[str, list[str]] = defaultdict(list)
        for name in fnmatch.filter(os.listdir(self.folder) if self.folder.is_dir() else (), pattern):  # noqa: PTH208
            id, _, suffix = name.rpartition(".")
            suffixes[id].append(suffix)
        for id in sorted((id for id in suffixes if not before or id < before), reverse=True):
            yield KeptMessage(id, id.split(".")[1], {suffix: self.folder / f"{id}.{suffix}" for suffix in suffixes[id]})

    def prune(self, before: float) -> int:
        floor = id_floor(before)
        old = list(islice((path for path in self.folder.glob("0*.*.*") if path.name < floor), PRUNE_STEP))
        for path in old:
            path.unlink(missing_ok=True)
        return len(old)
