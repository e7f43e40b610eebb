"""HTTP for channels: the network guard, a POST that knows whether its request left, and what a reply means."""

import asyncio
import errno
import json
import os
import socket
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from notify.channels.base import Delivery
from notify.errors import Retry, UnknownOutcome
from notify.jobs.current import running
from notify.jobs.envelope import read_envelope

if TYPE_CHECKING:
    import aiohttp

Network = IPv4Network | IPv6Network
REFUSED = "not a public address"
NOT_ALLOWED = f"{REFUSED}. If it is yours, list its network in webhook_allow."
MALFORMED = "neither a valid host name nor an IP address in its usual form"
# Each carries an IPv4 address in its last four bytes: compatible, mapped, translated and NAT64.
_WRAPPERS = [IPv6Network(net) for net in ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")]
_PUBLIC_V6 = IPv6Network("2000::/3")
# Older Pythons take the first for public; the second is a cloud's own endpoint.
_ALSO_PRIVATE = [IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32")]


def is_address(host: str) -> bool:
    try:
        ip_address(host.partition("%")[0])
    except ValueError:  # such as 0x7f.1, which the system would read as an address
        return False
    return True


def is_permitted(host: str, allowed: Sequence[Network]) -> bool:
    if not is_address(host):
        return False
    address = ip_address(host.partition("%")[0])
    return any(address in network for network in allowed) or _is_public(address)


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in net for net in _ALSO_PRIVATE)
    if any(address in wrapper for wrapper in _WRAPPERS):
        return _is_public(IPv4Address(address.packed[-4:]))
    return address in _PUBLIC_V6 and address.is_global and (address.sixtofour is None or _is_public(address.sixtofour))


def guarded_socket(allowed: Sequence[Network], address_info: Any) -> socket.socket:
    """Checks the very address that is about to be connected to, so that no second lookup can change it."""
    family, kind, protocol, _, address = address_info
    if not is_permitted(address[0], allowed):
        raise OSError(errno.EACCES, REFUSED)
    return socket.socket(family, kind, protocol)


MAYBE_ACCEPTED = (500, 502, 504)
"""The provider broke part-way, or a gateway lost its answer."""
IDLE_SECONDS = 5.0
"""A connection dropped unseen looks like a lost reply, so one is not kept long enough for that to be likely."""
CONNECT_SECONDS = 10.0
_LONGEST_WAIT = 86_400.0


@dataclass(frozen=True, slots=True)
class HttpReply:
    status: int
    body: bytes = field(repr=False)
    retry_after: str | None = None

    def json(self) -> dict[str, Any]:
        """The body's object; empty if it is anything else."""
        try:
            data = json.loads(self.body)
        except (ValueError, RecursionError):
            return {}
        return data if isinstance(data, dict) else {}

    def wait(self, default: float) -> float:
        """Retry-After in seconds. Never under one, since waiting uses no try and could spin."""
        try:
            seconds = float(self.retry_after or "")
        except ValueError:
            return default
        return min(max(1.0, seconds), _LONGEST_WAIT)


@dataclass(frozen=True, slots=True)
class NoReply:
    cause: str
    request_left: bool
    """Whether any of the request was written, so that the provider may have it."""


def temporary_failure(text: str, reply: HttpReply) -> Retry | UnknownOutcome:
    """The error for a status that is worth a retry. Of the server errors, only 503 says that nothing was done."""
    after = reply.wait(0) or None
    return unconfirmed(text, after) if reply.status >= 500 and reply.status != 503 else Retry(text, after=after)


def unconfirmed(text: str, after: float | None = None) -> Retry | UnknownOutcome:
    """The error for a failure after which the provider may have acted: it has all its tries, unless `at_most_once`."""
    job = running.get()
    if job and job.claim and read_envelope(job.claim.envelope).policy.at_most_once:
        return UnknownOutcome(text)
    return Retry(text, after=after)


def time_allowed(timeout: float) -> float:
    """A little under an attempt's timeout, so that the channel itself can say how the attempt ended."""
    return timeout - min(timeout / 10, 2.0)


def cause_of(error: BaseException) -> str:
    """Why a request failed, in words of our own: HTTP libraries' messages carry URLs and headers."""
    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    for link in reversed(chain):
        if isinstance(link, OSError) and REFUSED in (link.strerror or ""):
            return REFUSED
        if isinstance(link, ssl.SSLCertVerificationError):
            return "its TLS certificate is not trusted"
        if isinstance(link, ssl.SSLError):
            return "TLS failed"
        if isinstance(link, socket.gaierror):
            return "its host name was not found"
        if isinstance(link, TimeoutError):
            return "timed out"
        if isinstance(link, OSError) and isinstance(link.errno, int):
            return os.strerror(link.errno).lower()
    return type(chain[-1]).__name__


class Transport:
    """Belongs to the event loop that it was made on."""

    def __init__(self, allowed: Sequence[Network], resolver: Any) -> None:
        import aiohttp  # slow to import, and most apps send no webhook

        tracing = aiohttp.TraceConfig()
        tracing.on_request_headers_sent.append(_on_write)
        guard = partial(guarded_socket, allowed)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=IDLE_SECONDS, resolver=resolver, socket_factory=guard
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
            trace_configs=[tracing],
            auto_decompress=False,
        )

    async def post(
        self, url: str, body: bytes, headers: Mapping[str, str], seconds: float, delivery: Delivery
    ) -> HttpReply | NoReply:
        """The reply's body is not read: it is a stranger's, and the status says all."""
        import aiohttp

        try:
            request = self._session.post(
                url, data=body, headers=headers, allow_redirects=False, trace_request_ctx=delivery
            )
            async with asyncio.timeout(seconds), request as response:
                return HttpReply(response.status, b"", response.headers.get("Retry-After"))
        except aiohttp.ClientConnectorError as error:
            return NoReply(cause_of(error), False)
        except aiohttp.InvalidURL:
            return NoReply(MALFORMED, False)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return NoReply(cause_of(error), delivery.may_have_sent)

    async def close(self) -> None:
        await self._session.close()


async def _on_write(session: "aiohttp.ClientSession", context: SimpleNamespace, sent: object) -> None:
    context.trace_request_ctx.may_have_sent = True
