"""A real HTTP(S) server on loopback that plays a provider, and misbehaves on request."""

from collections import deque

from notify.testing.conformance.loopback import HttpRequest, HttpResponse, LoopbackServer

Request, Reply = HttpRequest, HttpResponse


class HttpStandIn(LoopbackServer):
    """`requests` holds all that arrived, `messages` what was accepted. Scripted steps apply in order, one a request."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.requests = []
        self.messages = []
        self._script = deque()

    def answer(self, request):
        """The provider's usual `Reply`. Adds to `messages` when it accepts one."""
        raise NotImplementedError

    def reply(self, status=200, body="", headers=None, *, times=1):
        """Answer with this, and accept nothing."""
        return self._then(lambda request: Reply(status, body, headers or {}), times)

    def accept(self, *, times=1):
        """Behave as usual, so that a later step meets a later request."""
        return self._then(self.answer, times)

    def hang_up(self, *, accepted=True, times=1):
        """Read the request, then close the connection without a reply."""
        return self.hang(0, accepted=accepted, times=times)

    def hang(self, seconds=None, *, accepted=True, times=1):
        """Read the request, then say nothing for that long (by default, until the server stops) and close."""

        def step(request):
            if accepted:
                self.answer(request)
            self._stopping.wait(seconds)

        return self._then(step, times)

    def wait_for(self, count, timeout=20):
        """Wait until `count` messages have been accepted, and return all there are."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.messages) >= count, timeout)
        assert arrived, f"{len(self.messages)} of {count} messages arrived"
        return self.messages

    def _keep(self, message):
        with self._changed:
            self.messages.append(message)
            self._changed.notify_all()
            return len(self.messages)

    def _then(self, step, times):
        self._script.extend([step] * times)
        return self

    def serve(self, request):
        with self._changed:
            self.requests.append(request)
            step = self._script.popleft() if self._script else self.answer
        return step(request)
