import asyncio
import socket
import threading

from notify.worker.event_loop import EventLoop


def test_names_that_are_slow_to_look_up_hold_up_no_other(monkeypatch):
    together = threading.Barrier(40)

    def look_up(host, port, **_):
        together.wait(10)
        return [port]

    async def look_up_all():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.getaddrinfo("localhost", n, type=socket.SOCK_STREAM) for n in range(40)))

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with asyncio.Runner(loop_factory=EventLoop) as runner:
        assert runner.run(look_up_all()) == [[n] for n in range(40)]
