"""An SMTP server that only counts: python -m benchmarks.speed.sink PORT SECONDS_BEFORE_ANSWER."""

import asyncio
import re
import sys
import time

import uvloop

from benchmarks.speed.arrivals import Arrivals

_USER = re.compile(rb"<user(\d+)@")
_END = b"\r\n.\r\n"
_SMALLEST_MAIL = 4000
_KEPT = 1 << 20
_OK = b"250 OK\r\n"
_REPLIES = {
    b"EHLO": b"250-sink\r\n250-PIPELINING\r\n250 8BITMIME\r\n",
    b"DATA": b"354 Go on\r\n",
    b"QUIT": b"221 Bye\r\n",
    **dict.fromkeys([b"MAIL", b"RCPT", b"RSET", b"NOOP"], _OK),
}


class Conversation(asyncio.Protocol):
    def __init__(self, arrivals, delay):
        self._arrivals = arrivals
        self._delay = delay
        self._unread = b""
        self._in_body = self._pausing = False
        self._user = None

    def connection_made(self, transport):
        self._transport = transport
        transport.write(b"220 sink\r\n")

    def data_received(self, data):
        if self._in_body and len(self._unread) > _KEPT:
            self._unread = self._unread[:_SMALLEST_MAIL] + self._unread[-len(_END) :]
        self._unread += data
        self._answer([])

    def _answer(self, replies):
        while not self._pausing:
            piece, ended, rest = self._unread.partition(_END if self._in_body else b"\r\n")
            if not ended:
                break
            self._unread = rest
            replies.append(self._body(piece) if self._in_body else self._command(piece))
        self._transport.write(b"".join(replies))

    def _command(self, line):
        verb = line[:4].upper()
        if verb == b"RCPT":
            self._user = _USER.search(line)[1]
        self._in_body = verb == b"DATA"
        return _REPLIES.get(verb, b"502 Unknown\r\n")

    def _body(self, body):
        self._in_body = False
        if len(body) < _SMALLEST_MAIL or b"user%b@" % self._user not in body[:1000]:
            return b"554 Not this user's mail\r\n"
        self._arrivals.note(int(self._user))
        if not self._delay:
            return _OK
        self._pausing = True
        self._resume_at(time.monotonic() + self._delay)
        return b""

    def _resume_at(self, moment):
        # uvloop's timers count whole milliseconds, and may fire early.
        if (left := moment - time.monotonic()) > 0:
            asyncio.get_running_loop().call_later(left, self._resume_at, moment)
        else:
            self._pausing = False
            self._answer([_OK])


async def serve(port, delay):
    arrivals = Arrivals.of_this_trial()
    server = await asyncio.get_running_loop().create_server(lambda: Conversation(arrivals, delay), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), float(sys.argv[2])))
