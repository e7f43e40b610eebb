"""An SMTP server that counts, and can withhold its "250", so that a mail is accepted but not yet recorded."""

import asyncio
import re
import threading
from collections import Counter, defaultdict

_HEADER = re.compile(rb"^(message-id|x-worker):\s*(\S+)", re.IGNORECASE | re.MULTILINE)
_REPLIES = {"EHLO": "250-counting\r\n250 PIPELINING", "DATA": "354 Go on", "QUIT": "221 Bye"}


class CountingSmtp:
    def __init__(self):
        self.message_ids = defaultdict(list)
        """By address, the Message-ID of each mail accepted for it."""
        self.by_worker = Counter()
        self.sessions = set()
        self.silent = False
        """New connections get no greeting."""
        self._allowed = None
        self._held = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        listening = self._loop.create_server(lambda: Session(self), "127.0.0.1", 0, backlog=500)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.url = f"smtp://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    def __exit__(self, *_):
        self._call(lambda: [self._server.close(), *(session.transport.abort() for session in list(self.sessions))])
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def total(self):
        return self._call(self.by_worker.total)

    def unanswered(self):
        """By worker pid, the mails that were accepted and whose sender still waits to hear so."""
        return self._call(lambda: Counter(pid for session, pid in self._held if session in self.sessions))

    def answer(self, count=None):
        """Answer those that wait and the next `count` mails, then withhold again. By default, answer all."""

        def release():
            self._allowed, held, self._held = count, self._held, []
            for session, _ in held:
                session.say("250 Queued")

        self._call(release)

    def _call(self, function):
        async def run():
            return function()

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def accept(self, session, address, content):
        headers = {name.lower(): value for name, value in _HEADER.findall(content.partition(b"\r\n\r\n")[0])}
        pid = int(headers[b"x-worker"])
        self.message_ids[address].append(headers[b"message-id"])
        self.by_worker[pid] += 1
        if self._allowed == 0:
            self._held.append((session, pid))
            return
        self._allowed = self._allowed and self._allowed - 1
        session.say("250 Queued")


class Session(asyncio.Protocol):
    """A session hands each mail to its server's `accept`, which has to answer it."""

    def __init__(self, server):
        self._server = server
        self._buffer = b""
        self._address = None
        self._in_body = False

    def connection_made(self, transport):
        self.transport = transport
        self._server.sessions.add(self)
        if not self._server.silent:
            self.say("220 counting")

    def connection_lost(self, error):
        self._server.sessions.discard(self)

    def say(self, reply):
        if not self.transport.is_closing():
            self.transport.write(f"{reply}\r\n".encode())

    def data_received(self, data):
        self._buffer += data
        replies = []
        while (end := b"\r\n.\r\n" if self._in_body else b"\r\n") in self._buffer:
            text, _, self._buffer = self._buffer.partition(end)
            if self._in_body:
                self._in_body = False
                self._server.accept(self, self._address, text)
            else:
                replies.append(self._obey(text.decode()))
        if replies:
            self.say("\r\n".join(replies))

    def _obey(self, command):
        verb = command[:4].upper()
        if verb == "RCPT":
            self._address = command.partition("<")[2].partition(">")[0]
        self._in_body = verb == "DATA"
        return _REPLIES.get(verb, "250 OK")
