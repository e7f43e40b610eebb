"""HTTP for channels: the network guard, the one client that they all use, and what a reply means."""

import asyncio
import errno
import json
import os
import socket
import ssl
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib import import_module
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

from notify.errors import Retry, UnknownOutcome
from notify.jobs.current import running
from notify.jobs.envelope import read_envelope

if TYPE_CHECKING:
    from notify.channels.http_session import Session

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


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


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


async def guarded_connection(allowed: Sequence[Network], host: str, port: int) -> socket.socket:
    """Return a socket that is connected to the first of the host's addresses that is permitted and answers."""
    loop, problem = asyncio.get_running_loop(), OSError(errno.EACCES, REFUSED)
    for found in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        if is_permitted(str(found[4][0]), allowed):
            try:
                with ExitStack() as unless_connected:
                    own = unless_connected.enter_context(guarded_socket(allowed, found))
                    own.setblocking(False)
                    await loop.sock_connect(own, found[4])
                    unless_connected.pop_all()
                    return own
            except OSError as error:
                problem = error
    raise problem


MAYBE_ACCEPTED = (500, 502, 504)
"""The provider broke part-way, or a gateway lost its answer."""
IDLE_SECONDS = 5.0
"""A connection dropped unseen looks like a lost reply, so one is not kept long enough for that to be likely."""
_LONGEST_WAIT = 86_400.0


@dataclass(frozen=True, slots=True)
class HttpReply:
    status: int
    body: bytes = field(repr=False)
    retry_after: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Their names match in any letter case."""

    def json(self) -> dict[str, Any]:
        """The body's object; empty if it is anything else."""
        try:
            data = json.loads(self.body)
        except (ValueError, RecursionError):
            return {}
        return data if isinstance(data, dict) else {}

    @property
    def may_have_acted(self) -> bool:
        """This is true of a server error, except 503, which says that nothing was done."""
        return self.status >= 500 and self.status != 503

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


class Sending(Protocol):
    """A request is made for a `Delivery`, or for a batch of them."""

    may_have_sent: bool
    timeout: float


def temporary_failure(text: str, reply: HttpReply) -> Retry | UnknownOutcome:
    """The error for a status that is worth a retry."""
    after = reply.wait(0) or None
    return unconfirmed(text, after) if reply.may_have_acted else Retry(text, after=after)


def unconfirmed(text: str, after: float | None = None) -> Retry | UnknownOutcome:
    """The error for a failure after which the provider may have acted: it has all its tries, unless `at_most_once`."""
    return UnknownOutcome(text) if is_at_most_once() else Retry(text, after=after)


def is_at_most_once() -> bool:
    job = running.get()
    return bool(job and job.claim and read_envelope(job.claim.envelope).policy.at_most_once)


def time_allowed(timeout: float) -> float:
    """A little under an attempt's timeout, so that the channel itself can say how the attempt ended."""
    return timeout - min(timeout / 10, 2.0)


def deadline_in(seconds: float) -> float:
    return asyncio.get_running_loop().time() + seconds


async def imported(name: str) -> Any:
    """The module is imported in a thread, since loading an SDK would hold up every other delivery on the loop."""
    return await asyncio.to_thread(import_module, name)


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


class HttpClient:
    """The client makes each request once, follows no redirect, keeps no cookie, and knows whether the request left."""

    _session_module = "notify.channels.http_session"

    def __init__(
        self,
        *,
        allowed: Sequence[Network] | None = None,
        proxies: Sequence[str] = ("https", "all"),
        authorities: Callable[[], str] | None = None,
        reads_bodies: bool = True,
        resolver: Any = None,
    ) -> None:
        """`allowed` turns the network guard on, and proxies off. Otherwise the first `<name>_proxy` that is set counts.

        `authorities` gives the file or folder of certificates to trust, in place of the system's.
        """
        self._socket_factory = None if allowed is None else partial(guarded_socket, allowed)
        self._proxy_at = lru_cache(maxsize=256)(partial(_proxy_at, proxies)) if allowed is None else None
        self._authorities = authorities
        self._reads_bodies = reads_bodies
        self._resolver = resolver
        self._sessions: dict[asyncio.AbstractEventLoop, Session] = {}

    def post(
        self, url: str, body: bytes, headers: Mapping[str, str], deadline: float, delivery: Sending | None
    ) -> Coroutine[Any, Any, HttpReply | NoReply]:
        """`deadline` is on the loop's clock. The delivery's `may_have_sent` is set just before the first byte goes."""
        return self._request("POST", url, body, headers, deadline, delivery)

    async def get(self, url: str, headers: Mapping[str, str], deadline: float) -> HttpReply | NoReply:
        return await self._request("GET", url, None, headers, deadline, None)

    def proxy_for(self, url: str) -> str | None:
        return self._proxy_at(urlsplit(url).netloc) if self._proxy_at else None

    async def close(self) -> None:
        """Drop the connections of every loop. The client may be used again afterwards."""
        await self._close_sessions(list(self._sessions))

    async def _close_sessions(self, loops: list[asyncio.AbstractEventLoop]) -> None:
        for loop in loops:
            if session := self._sessions.pop(loop, None):
                if loop.is_closed() or loop is asyncio.get_running_loop():
                    await session.close()
                else:  # nothing waits for this, since that loop may be blocked by the caller
                    asyncio.run_coroutine_threadsafe(session.close(), loop)

    async def _request(
        self,
        method: str,
        url: str,
        body: bytes | None,
        headers: Mapping[str, str],
        deadline: float,
        delivery: Sending | None,
    ) -> HttpReply | NoReply:
        try:
            session = self._sessions.get(asyncio.get_running_loop()) or await self._new_session()
        except OSError as error:
            return NoReply(f"the trusted certificates cannot be read ({cause_of(error)})", False)
        if deadline <= asyncio.get_running_loop().time():  # a kept connection would take the request at once
            return NoReply("timed out", False)
        return await session.request(
            method, url, deadline, delivery, data=body, headers=headers, proxy=self.proxy_for(url)
        )

    async def _new_session(self) -> "Session":
        module, loop = await imported(self._session_module), asyncio.get_running_loop()
        tls = await asyncio.to_thread(_trusting, self._authorities) if self._authorities else None
        await self._close_sessions([other for other in list(self._sessions) if other.is_closed()])
        if loop not in self._sessions:  # another request may have made it meanwhile
            self._sessions[loop] = module.Session(tls, self._socket_factory, self._resolver, self._reads_bodies)
        return self._sessions[loop]


class Http2Client(HttpClient):
    """This client speaks HTTP/2, which aiohttp lacks. It makes small POSTs to one server, with no network guard."""

    _session_module = "notify.channels.http2_session"


def _proxy_at(names: Sequence[str], netloc: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    proxy = next(filter(None, (getproxies().get(name, "").strip() for name in names)), None)
    host = urlsplit(f"//{netloc}").hostname or ""
    if proxy is None or is_loopback(host) or proxy_bypass(host) or proxy_bypass(netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _trusting(authorities: Callable[[], str]) -> ssl.SSLContext:
    place = authorities()
    return (
        ssl.create_default_context(capath=place) if Path(place).is_dir() else ssl.create_default_context(cafile=place)
    )
