"""Vonage's SMS API: sending, its replies and its delivery reports."""

import hashlib
import hmac
import logging
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Literal

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from urllib3 import Timeout
from vonage_account import Account  # type: ignore[import-untyped]
from vonage_http_client import Auth, HttpClient  # type: ignore[import-untyped]
from vonage_sms import Sms, SmsMessage  # type: ignore[import-untyped]

from notify.channels.base import Receipt, Report
from notify.channels.http import (
    CONNECT_SECONDS,
    IDLE_SECONDS,
    MAYBE_ACCEPTED,
    HttpReply,
    NoReply,
    cause_of,
    temporary_failure,
)
from notify.errors import Fail, InvalidRoute, NotifyError, ProviderDown, Release, Retry, UnknownOutcome

# Vonage's limits are per second.
_THROTTLE_WAIT = 1.0
_CREDENTIALS = "Check vonage_key and vonage_secret."
_SIGNATURES = "The account demands signed requests; have Vonage allow vonage_key and vonage_secret alone."
_STATUSES: dict[str, tuple[type[NotifyError], str]] = {
    "1": (Release, "Too many messages a second."),
    "2": (Fail, "A parameter is missing."),
    "3": (Fail, "A parameter is invalid."),
    "4": (ProviderDown, _CREDENTIALS),
    "5": (Retry, "It had an internal error."),
    "6": (Fail, "It cannot process or route this message."),
    "7": (InvalidRoute, "The number is barred; stop sending to it."),
    "8": (ProviderDown, "The account of vonage_key is barred; ask Vonage's support."),
    "9": (ProviderDown, "The account of vonage_key has no credit; top it up."),
    "10": (Retry, "Too many connections are open."),
    "11": (ProviderDown, "The account of vonage_key is not enabled for the SMS API; ask Vonage's support."),
    "12": (Fail, "The message is too long."),
    "14": (ProviderDown, _SIGNATURES),
    # 15 and 29 need the operator too, but depend on the destination, so other deliveries may still go.
    "15": (Retry, "The sender is not allowed there. Check sms_from or from_(); North America needs a Vonage number."),
    "22": (Fail, "The network code is invalid."),
    "23": (Fail, "The account's callback URL is invalid."),
    "29": (Retry, "A trial account sends only to its test numbers; add this one, or top the account up."),
    "32": (ProviderDown, _SIGNATURES),
    "33": (InvalidRoute, "The number is deactivated; stop sending to it."),
}
_GRAVEST_FIRST = (InvalidRoute, Fail, ProviderDown, Retry, Release)


def outcome_of(reply: HttpReply | NoReply) -> Receipt | NotifyError:
    if isinstance(reply, NoReply) or not 200 <= reply.status < 300:
        return http_failure(reply)
    parts = reply.json().get("messages")
    if not (isinstance(parts, list) and parts and all(map(_has_status, parts))):
        return UnknownOutcome("Vonage's reply cannot be read, so the SMS may have been sent.")
    ids = [str(part.get("message-id") or "") for part in parts if str(part["status"]) == "0"]
    refused = [str(part["status"]) for part in parts if str(part["status"]) != "0"]
    if not refused:
        return Receipt(ids[0] or None, parts=tuple(filter(None, ids)))

    status = min(refused, key=lambda status: _GRAVEST_FIRST.index(_meaning(status)[0]))
    kind, advice = _meaning(status)
    if ids:
        # A part cannot be sent by itself, and the whole again would repeat those that were accepted.
        return Fail(
            f"Vonage accepted {len(ids)} of the SMS's {len(parts)} parts ({', '.join(ids)}) and refused the rest "
            f"with status {status}. {advice} It was not sent again, since that would repeat the accepted parts."
        )
    text = f"Vonage refused the SMS with status {status}. {advice}"
    if status in ("2", "3", "6") or status not in _STATUSES:
        said = next(part.get("error-text") for part in parts if str(part["status"]) == status)
        text += f" It said: {said!r:.200}" if said else ""
    return Release(text, after=_THROTTLE_WAIT) if kind is Release else kind(text)


def http_failure(reply: HttpReply | NoReply) -> NotifyError:
    if isinstance(reply, NoReply):
        if reply.request_left:
            return UnknownOutcome(f"Vonage's reply was lost ({reply.cause}), so the SMS may have been sent.")
        return ProviderDown(f"Cannot connect to Vonage: {reply.cause}. Check the network and vonage_host.")
    status = reply.status
    if status == 429:
        return Release("Vonage's rate limit was reached.", after=reply.wait(_THROTTLE_WAIT))
    if status in MAYBE_ACCEPTED:
        return UnknownOutcome(f"Vonage's reply (HTTP {status}) does not say whether the SMS was sent.")
    if status >= 500 or status == 408:
        return temporary_failure(f"Vonage cannot take the SMS now (HTTP {status}).", reply)
    if status in (401, 403):
        return ProviderDown(f"Vonage refused the login (HTTP {status}). {_CREDENTIALS}")
    if status == 402:
        return ProviderDown(f"Vonage answered HTTP 402. {_STATUSES['9'][1]}")
    if status in (400, 413, 414, 422):
        return Fail(f"Vonage refused the SMS (HTTP {status}).")
    return ProviderDown(f"The reply (HTTP {status}) is not from Vonage's API. Check vonage_host and any proxy.")


def _has_status(part: object) -> bool:
    return isinstance(part, dict) and str(part.get("status")).isdecimal()


def _meaning(status: str) -> tuple[type[NotifyError], str]:
    return _STATUSES.get(status, (Fail, "See Vonage's list of SMS errors."))


SignatureMethod = Literal["md5hash", "md5", "sha1", "sha256", "sha512"]
"""`md5hash` is an account's default. The others are HMACs."""
_FAILED = ("expired", "failed", "rejected")
_DEAD = {"3": "the number is no longer in use", "4": "its owner has barred messages", "9": "its owner has opted out"}
_SAFE = str.maketrans("&=", "__")


def is_signed(fields: Mapping[str, str], secret: str, method: SignatureMethod) -> bool:
    """The SDK's own check knows only the HMACs."""
    text = "".join(f"&{name}={fields[name].translate(_SAFE)}" for name in sorted(fields) if name != "sig")
    data, key = text.encode(errors="replace"), secret.encode()
    expected = hashlib.md5(data + key) if method == "md5hash" else hmac.new(key, data, method)
    return hmac.compare_digest(expected.hexdigest().encode(), fields.get("sig", "").lower().encode(errors="replace"))


def report_in(fields: Mapping[str, str]) -> Report | None:
    """None for a status that is not final."""
    part, status, code = (fields.get(name, "") for name in ("messageId", "status", "err-code"))
    if not (part.isprintable() and 0 < len(part) <= 200):
        return None
    if status == "delivered":
        return Report(part, "delivered")
    if status not in _FAILED:
        return None
    why = _DEAD.get(code) or f"error code {code if code.isdecimal() else 'unknown'}"
    return Report(part, "failed", f"Vonage reports the SMS as {status}: {why}.", address_is_dead=code in _DEAD)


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
    """Keeps a request within its deadline, and notes how far it got."""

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
        """The one hook that is handed the connection pool, with or without a proxy."""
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
