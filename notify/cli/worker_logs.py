"""The worker's output: a line a job to read, or JSON to collect."""

import io
import json
import logging
import os
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any, TextIO

from notify._util.text import redact

_COLOURS = {"sent": 32, "done": 32, "skipped": 90, "released": 36, "retrying": 33, "failed": 31}
_LEVEL_COLOURS = {logging.WARNING: 33, logging.ERROR: 31}
_WHOLE_WRITE = 3500
_secrets: list[str] = []


class LineFormatter(logging.Formatter):
    def __init__(self, *, colour: bool) -> None:
        super().__init__()
        self._colour = colour
        self._label = cache(lambda state: self._paint(f"{state:<8}", _COLOURS.get(state)))

    def format(self, record: logging.LogRecord) -> str:
        if job := getattr(record, "job", None):
            return self.format_jobs([job], record.created)[0]
        message = _one_line(redact(record.getMessage(), _secrets))
        line = f"{self._when(record.created)} {self._paint(message, _LEVEL_COLOURS.get(record.levelno))}"
        return f"{line}\n{_traceback(self, record)}" if record.exc_info else line

    def format_jobs(self, jobs: Sequence[dict[str, Any]], moment: float) -> list[str]:
        when = self._when(moment)
        return [f"{when} {self._job(job)}" for job in jobs]

    def _when(self, moment: float) -> str:
        return self._paint(time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)), 90)

    def _job(self, job: dict[str, Any]) -> str:
        state, key = self._label(job["state"]), job["recipient"]
        to = f" to {key[:40]}" if key and not key.startswith("recipient:") else ""
        what = job["name"] if job["lane"] == "jobs" else f"{job['name']} by {job['lane']}{to}"
        why = f": {job['reason']}" if job["reason"] else ""
        again = "" if job["again_in"] is None else f" (again in {job['again_in']:g} s)"
        details = self._paint(f"{job['ms']} ms  {job['id']}", 90)
        return f"{state} {_one_line(what + why)}{again}  {details}"

    def _paint(self, text: str, colour: int | None) -> str:
        return f"\x1b[{colour}m{text}\x1b[0m" if self._colour and colour else text


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = _json_head(record.created, record.levelname.lower())
        if job := getattr(record, "job", None):
            entry.update(event="job", **job)
        else:
            entry.update(event="worker", message=redact(record.getMessage(), _secrets))
        if record.exc_info:
            entry["traceback"] = _traceback(self, record)
        return json.dumps(entry)

    def format_jobs(self, jobs: Sequence[dict[str, Any]], moment: float) -> list[str]:
        head = {**_json_head(moment, "info"), "event": "job"}
        return [json.dumps({**head, **job}) for job in jobs]


def _json_head(moment: float, level: str) -> dict[str, Any]:
    return {"time": datetime.fromtimestamp(moment, UTC).isoformat(), "level": level, "pid": os.getpid()}


class _Handler(logging.StreamHandler[TextIO]):
    formatter: LineFormatter | JsonFormatter

    @property
    def takes_bulk(self) -> bool:
        """Not once the user has given it a formatter or filter of their own."""
        return isinstance(self.formatter, LineFormatter | JsonFormatter) and not self.filters and not self.level

    def emit_jobs(self, jobs: Sequence[dict[str, Any]]) -> None:
        lines = self.formatter.format_jobs(jobs, time.time())
        # A pipe keeps a write whole up to 4 KB, so that several processes' lines do not mix.
        at_once = max(_WHOLE_WRITE // (max(map(len, lines)) + 1), 1)
        with self.lock or nullcontext(), suppress(OSError, ValueError):
            for start in range(0, len(lines), at_once):
                self.stream.write("\n".join(lines[start : start + at_once]) + "\n")
                self.stream.flush()


def _traceback(formatter: logging.Formatter, record: logging.LogRecord) -> str:
    assert record.exc_info
    return redact(formatter.formatException(record.exc_info), _secrets, limit=20_000)


def _one_line(text: str) -> str:
    """A provider's reply or a user's text must not forge lines or move the cursor."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def start_logging(*, as_json: bool, quiet: bool, level: str = "INFO") -> None:
    # Each with a buffer of its own, written line by line, so that a job's print() never lands inside a log line.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, write_through=False)
    handler = _Handler(os.fdopen(sys.stdout.fileno(), "w", errors="backslashreplace", closefd=False))
    handler.setFormatter(
        JsonFormatter() if as_json else LineFormatter(colour=sys.stdout.isatty() and "NO_COLOR" not in os.environ)
    )
    logger = logging.getLogger("notify")
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False
    logging.getLogger("notify.jobs").setLevel(logging.WARNING if quiet else logging.INFO)


def keep_logging(secrets: Iterable[str] = ()) -> None:
    """Call once the user's module is imported: a `dictConfig` there disables the loggers that exist already."""
    _secrets.extend(secrets)
    for name in ("notify", "notify.jobs"):
        logging.getLogger(name).disabled = False
