"""The transport calls Vonage's SDK within a deadline, and knows whether the request left."""

import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from urllib3 import Timeout
from vonage_account import Account  # type: ignore[import-untyped]
from vonage_http_client import Auth, HttpClient  # type: ignore[import-untyped]
from vonage_sms import Sms, SmsMessage  # type: ignore[import-untyped]

from notify.channels.http import CONNECT_SECONDS, IDLE_SECONDS, HttpReply, NoReply, cause_of

# The SDK logs the text and the Authorization header. The app's own use of the SDK is left as it is.
_in_our_call = ContextVar("notify_vonage_call", default=False)
logging.getLogger("vonage").addFilter(lambda record: not _in_our_call.get())


class Transport:
    def __init__(self, key: str, secret: str, host: str) -> None:
        # The SDK repeats a POST after a hang-up, up to pool_maxsize times in all.
        self._client = HttpClient(Auth(key, secret), {"rest_host": host, "pool_maxsize": 1, "max_retries": 0})
        self._adapter = _Adapter()
        self._last_used = time.monotonic()
        # The SDK has no settings for these.
        session = self._client._session
        session.mount("https://", self._adapter)
        session.max_redirects = 0
        session.auth = lambda request: request  # or a ~/.netrc would replace the credentials

    def send(self, fields: dict[str, str], deadline: float, on_write: Callable[[], None]) -> HttpReply | NoReply:
        message = SmsMessage(**fields)
        return self._run(lambda: Sms(self._client).send(message), deadline, on_write)

    def balance(self, deadline: float) -> HttpReply | NoReply:
        return self._run(Account(self._client).get_balance, deadline, lambda: None)

    def close(self) -> None:
        self._adapter.close()

    def _run(self, call: Callable[[], object], deadline: float, on_write: Callable[[], None]) -> HttpReply | NoReply:
        if time.monotonic() - self._last_used > IDLE_SECONDS:
            self.close()
        adapter = self._adapter
        adapter.begin(deadline, on_write)
        cause = "no reply"
        silence = _in_our_call.set(True)
        try:
            call()
        except Exception as error:
            # The SDK raises all sorts over a reply that it dislikes, and drops the statuses; the reply itself is kept.
            cause = cause_of(error)
        finally:
            _in_our_call.reset(silence)
            self._last_used = time.monotonic()
        return adapter.reply or NoReply(cause, adapter.written)


class _Adapter(HTTPAdapter):
    """The adapter keeps a request within its deadline, and notes how far it got."""

    def __init__(self) -> None:
        super().__init__(pool_connections=1, pool_maxsize=1, max_retries=0)
        self.begin(0, lambda: None)

    def begin(self, deadline: float, on_write: Callable[[], None]) -> None:
        self.reply: HttpReply | None = None
        self.written = False
        self._deadline = deadline
        self._on_write = on_write

    def send(self, request: PreparedRequest, *args: Any, **options: Any) -> Response:
        seconds = self._time_left()
        options["timeout"] = Timeout(total=seconds, connect=min(seconds, CONNECT_SECONDS))
        response = super().send(request, *args, **options)
        self.reply = HttpReply(response.status_code, response.content, response.headers.get("Retry-After"))
        return response

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """This is the one hook that is handed the connection pool, with or without a proxy."""
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        if "ConnectionCls" in vars(conn):
            return
        base = conn.ConnectionCls

        # Called once TLS is up. Exceptions alone cannot tell a failed handshake from a lost reply.
        def request(connection: object, *args: Any, **options: Any) -> None:
            # A thread cannot be cancelled, so one that connected too late must hold back by itself.
            self._time_left()
            self.written = True
            self._on_write()
            base.request(connection, *args, **options)

        conn.ConnectionCls = type(base.__name__, (base,), {"request": request})

    def _time_left(self) -> float:
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        return seconds
