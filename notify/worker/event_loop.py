"""A worker process's event loop is uvloop's, which importing this module brings in."""

import socket
from functools import partial
from typing import Any

import uvloop

from notify._util.threads import ThreadPool

_threads = ThreadPool()


class EventLoop(uvloop.Loop):
    async def getaddrinfo(self, *args: Any, **options: Any) -> Any:
        """uvloop looks up only two names at once, so two webhooks with a slow name server would hold up every lane."""
        return await _threads.run(partial(socket.getaddrinfo, *args, **options))
