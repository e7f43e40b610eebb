"""The protocol writes SMTP commands and bodies, and reads their replies, once aiosmtplib has opened the connection."""

import asyncio
import re
import time
from collections.abc import Iterable, Iterator

from msgspec import Struct

from notify._util.aio import SharedTimer

_REPLY = re.compile(rb"(?:\d{3}-[^\n]*\n)*(\d{3})(?: [^\n]*|\r?)\n")
_START_OF_REPLY = re.compile(rb"(?:\d{3}-[^\n]*\n)*[^\n]*")
_MOST_BYTES = 1024 * 1024
_BYTES_A_TURN = 64 * 1024


class Reply(Struct):
    code: int
    raw: bytes

    @property
    def message(self) -> str:
        return b"\n".join(line[4:].strip() for line in self.raw.splitlines()).decode(errors="surrogateescape")


class SmtpProtocol(asyncio.Protocol):
    """Unlike aiosmtplib's own protocol, this one pipelines commands and streams a body."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.problem: OSError = ConnectionError("Connection lost")
        """The problem is why an exchange got too few replies."""
        self._loop = asyncio.get_running_loop()
        self._transport = transport
        self._timer = SharedTimer(self._time_out)
        self._deadline = 0.0
        self._unsent: Iterator[bytes] | None = None
        self._is_paused = False
        self._buffer = b""
        self._replies: list[Reply] = []
        self._count = 0
        self._ended: asyncio.Future[list[Reply]] | None = None
        self._replaced = transport.get_protocol()
        transport.set_protocol(self)

    def exchange(self, chunks: Iterable[bytes], count: int, deadline: float) -> "asyncio.Future[list[Reply]]":
        """Write the chunks and wait for `count` replies. There are fewer if the connection ends, as at the deadline."""
        ended = self._ended = self._loop.create_future()
        self._replies, self._count, self._deadline, self._unsent = [], count, deadline, iter(chunks)
        if self._transport.is_closing():
            self._end()
        else:
            self._timer.fire_by(deadline)
            # After the other mails of this turn are built, since writes in a row cost fewer context switches.
            self._loop.call_soon(self._write)
        return ended

    def _write(self) -> None:
        if self._unsent is None or self._is_paused or self._transport.is_closing():
            return
        for chunk in self._unsent:
            self._transport.write(chunk)
            if len(chunk) > _BYTES_A_TURN or self._is_paused or self._transport.is_closing():
                self._loop.call_soon(self._write)
                return
        self._unsent = None

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        self._write()

    def data_received(self, data: bytes) -> None:
        data, replies, start = self._buffer + data, self._replies, 0
        while len(replies) < self._count and (found := _REPLY.match(data, start)):
            replies.append(Reply(int(found[1]), found[0]))
            start = found.end()
        rest = self._buffer = data[start:]
        if len(replies) == self._count:
            is_early = self._unsent is not None and any(self._unsent)
            if is_early and replies[-1].code < 400:
                replies.pop()  # a server cannot have accepted what it has not got
            self._end()
            # What nobody asked for would be taken for the next command's reply.
            if rest or is_early:
                self._transport.abort()
        elif rest and (len(rest) > _MOST_BYTES or not _START_OF_REPLY.fullmatch(rest)):
            self.problem = ConnectionError(f"Malformed SMTP reply: {rest[:100].decode(errors='replace')}")
            self._transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._replaced.connection_lost(error)
        self._timer.cancel()
        self._end()

    def _end(self) -> None:
        ended, replies = self._ended, self._replies
        self._ended, self._replies, self._count, self._unsent = None, [], 0, None
        if ended is not None and not ended.done():
            ended.set_result(replies)

    def _time_out(self) -> None:
        if self._ended is None:
            return
        if time.monotonic() < self._deadline:
            self._timer.fire_by(self._deadline)
        else:
            self.problem = TimeoutError("Timed out waiting for a reply")
            self._transport.abort()
