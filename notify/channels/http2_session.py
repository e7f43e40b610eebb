"""This module makes HTTP/2 requests for `Http2Client`, on h2. After a GOAWAY it knows which of them were not taken."""

import asyncio
import ssl
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from hpack import NeverIndexedHeaderTuple

from notify.channels.http import IDLE_SECONDS, HttpReply, NoReply, Sending, cause_of

_CONNECT_SECONDS, _PING_SECONDS = 10.0, 2.0
_MOST_CONNECTIONS_TRIED = 4
_MOST_REQUESTS = 2**29
_LONGEST_REPLY = 64 * 1024
_FRAME_HEAD, _GOAWAY = 9, 7
_NOT_TAKEN = NoReply("it closes its connections", False)
# Our headers are lower case and valid already, so h2 need not spend time on them.
_CONFIGURATION = H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(slots=True)
class _Stream:
    reply: asyncio.Future[HttpReply | NoReply]
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.is_usable = True
        self._writer = writer
        self._h2 = H2Connection(_CONFIGURATION)
        self._streams: dict[int, _Stream] = {}
        self._changed = asyncio.Event()
        self._heard_at = 0.0
        self._is_pinging = False
        self._h2.initiate_connection()
        self._flush()
        self.reading = asyncio.create_task(self._read(reader))

    async def wait_for_sign_of_life(self) -> None:
        """A connection that was dropped unseen would make a request's outcome unknown, so an idle one is pinged."""
        if self._heard_at and time.monotonic() - self._heard_at < IDLE_SECONDS:
            return
        if self._heard_at and not self._is_pinging:
            self._is_pinging = True
            self._h2.ping(bytes(8))
            self._flush()
        heard_at = self._heard_at
        try:
            async with asyncio.timeout(_PING_SECONDS if heard_at else _CONNECT_SECONDS):
                while self.is_usable and self._heard_at == heard_at:
                    await self._change()
        except TimeoutError:
            self._retire()

    async def request(self, headers: list[Any], body: bytes, delivery: Sending | None) -> HttpReply | NoReply:
        """The body must fit in one frame."""
        h2 = self._h2
        while self.is_usable and (
            len(self._streams) >= h2.remote_settings.max_concurrent_streams
            or min(h2.outbound_flow_control_window, h2.remote_settings.initial_window_size) < len(body)
        ):
            await self._change()
        if not self.is_usable:
            return _NOT_TAKEN
        id = h2.get_next_available_stream_id()
        h2.send_headers(id, headers)
        h2.send_data(id, body, end_stream=True)
        stream = self._streams[id] = _Stream(asyncio.get_running_loop().create_future())
        if delivery is not None:
            delivery.may_have_sent = True
        self._flush()
        try:
            return await stream.reply
        finally:
            if self._streams.pop(id, None) or id > _MOST_REQUESTS:  # with a reply overdue, it may be dead
                self._retire()

    def close(self, cause: str = "the connection was closed") -> None:
        self.is_usable = False
        for id in list(self._streams):
            self._finish(id, NoReply(cause, True))
        self._changed.set()
        with suppress(RuntimeError):  # its loop is closed
            self._writer.transport.abort()

    def _retire(self) -> None:
        """Start no more requests, and close after the last reply."""
        self.is_usable = False
        self._changed.set()
        if not self._streams:
            self.close()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _flush(self) -> None:
        if (data := self._h2.data_to_send()) and not self._writer.is_closing():
            self._writer.write(data)

    def _finish(self, id: int, reply: HttpReply | NoReply) -> None:
        if (stream := self._streams.pop(id, None)) and not stream.reply.done():
            stream.reply.set_result(reply)

    async def _read(self, reader: asyncio.StreamReader) -> None:
        unread, cause = b"", "the connection was closed"
        try:
            while data := await reader.read(_LONGEST_REPLY):
                unread = self._take_frames(unread + data)
                self._heard_at, self._is_pinging = time.monotonic(), False
                self._flush()
                self._changed.set()
                if not self.is_usable:
                    self._retire()
        except (OSError, H2Error, ValueError, KeyError) as error:
            cause = cause_of(error)
        finally:
            self.close(cause)

    def _take_frames(self, data: bytes) -> bytes:
        """Return the start of an incomplete frame. h2 never sees a GOAWAY, or it would refuse the replies after it."""
        start = 0
        while (end := start + _FRAME_HEAD + int.from_bytes(data[start : start + 3])) <= len(data):
            frame, start = data[start:end], end
            if frame[3] == _GOAWAY:
                self.is_usable = False
                last = int.from_bytes(frame[_FRAME_HEAD : _FRAME_HEAD + 4]) & 0x7FFFFFFF
                for id in [id for id in self._streams if id > last]:
                    self._finish(id, _NOT_TAKEN)
            else:
                for event in self._h2.receive_data(frame):
                    self._take(event)
        return data[start:]

    def _take(self, event: events.Event) -> None:
        if isinstance(event, events.DataReceived):
            self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        if (stream := self._streams.get(id := getattr(event, "stream_id", 0))) is None:
            return
        if isinstance(event, events.ResponseReceived):
            stream.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in event.headers}
        elif isinstance(event, events.DataReceived):
            stream.body = (stream.body + event.data)[:_LONGEST_REPLY]
        elif isinstance(event, events.StreamEnded):
            headers = stream.headers
            self._finish(id, HttpReply(int(headers[":status"]), stream.body, headers.get("retry-after"), headers))
        elif isinstance(event, events.StreamReset):
            is_refused = event.error_code == ErrorCodes.REFUSED_STREAM
            self._finish(id, _NOT_TAKEN if is_refused else NoReply("its stream was reset", True))


class Session:
    """A session keeps one connection to one server, and belongs to the event loop that it was made on."""

    def __init__(self, tls: ssl.SSLContext | None, *_: object) -> None:
        self._tls = tls
        self._connection: _Connection | None = None
        self._open: set[_Connection] = set()
        self._connecting = asyncio.Lock()

    async def request(
        self,
        method: str,
        url: str,
        deadline: float,
        delivery: Sending | None,
        *,
        data: bytes,
        headers: Mapping[str, str],
        proxy: str | None,
    ) -> HttpReply | NoReply:
        """A request that the server says it has not taken is made again."""
        scheme, _, authority, path = url.split("/", 3)
        target = [(":method", method), (":scheme", scheme[:-1]), (":authority", authority)]
        fields = [*target, NeverIndexedHeaderTuple(":path", f"/{path}"), *headers.items()]
        try:
            async with asyncio.timeout_at(deadline):
                for _try in range(_MOST_CONNECTIONS_TRIED):
                    if not (self._connection and self._connection.is_usable):
                        await self._connect(urlsplit(url), proxy)
                    connection = self._connection
                    assert connection is not None
                    await connection.wait_for_sign_of_life()
                    if (reply := await connection.request(fields, data, delivery)) is not _NOT_TAKEN:
                        return reply
                    if delivery is not None:
                        delivery.may_have_sent = False
        except (OSError, EOFError, H2Error, ValueError, asyncio.LimitOverrunError) as error:
            cause = str(error) if isinstance(error, _Unsuitable) else cause_of(error)
            return NoReply(cause, delivery is None or delivery.may_have_sent)
        return _NOT_TAKEN

    async def _connect(self, url: SplitResult, proxy: str | None) -> None:
        async with self._connecting, asyncio.timeout(_CONNECT_SECONDS):
            if self._connection and self._connection.is_usable:
                return
            host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
            reader, writer = await (_tunnel(proxy, host, port) if proxy else asyncio.open_connection(host, port))
            try:
                if url.scheme == "https":
                    self._tls = self._tls or await asyncio.to_thread(ssl.create_default_context)
                    self._tls.set_alpn_protocols(["h2"])
                    await writer.start_tls(self._tls, server_hostname=host)
                    if writer.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
                        raise _Unsuitable("it does not speak HTTP/2")
            except BaseException:
                writer.transport.abort()
                raise
            self._connection = connection = _Connection(reader, writer)
            self._open.add(connection)
            connection.reading.add_done_callback(lambda _: self._open.discard(connection))

    async def close(self) -> None:
        reading = [each.reading for each in self._open if each.reading.get_loop() is asyncio.get_running_loop()]
        for connection in list(self._open):
            connection.close()
        await asyncio.gather(*reading)


class _Unsuitable(OSError):
    """The server or the proxy cannot carry HTTP/2."""


async def _tunnel(proxy: str, host: str, port: int) -> _Streams:
    via = urlsplit(proxy)
    is_tls = via.scheme == "https"
    reader, writer = await asyncio.open_connection(via.hostname, via.port or (443 if is_tls else 80), ssl=is_tls)
    lines = [f"CONNECT {host}:{port} HTTP/1.1", f"Host: {host}:{port}"]
    if via.username:
        login = unquote(f"{via.username}:{via.password or ''}")
        lines.append(f"Proxy-Authorization: Basic {b64encode(login.encode()).decode()}")
    try:
        writer.write("\r\n".join([*lines, "", ""]).encode())
        if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
            raise _Unsuitable("the proxy refused the connection")
    except BaseException:
        writer.transport.abort()
        raise
    return reader, writer
