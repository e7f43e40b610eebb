"""What an HTTP reply, or the lack of one, means whichever provider it comes from."""

import json
import os
import socket
import ssl
from dataclasses import dataclass, field
from typing import Any

from notify.channels.webhook.guard import REFUSED
from notify.errors import Retry, UnknownOutcome
from notify.jobs.current import running
from notify.jobs.envelope import read_envelope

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
