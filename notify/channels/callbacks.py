"""A callback is a provider's request to `<portal>/receipts/<name>`. This module holds what reading one takes."""

import hmac
import json
from base64 import b64decode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote

from notify.channels.base import Report
from notify.errors import NotConfigured, NotifyError
from notify.tenancy import TenantId, spelled_with_type


class Unauthenticated(NotifyError):
    """A callback does not prove that it comes from the provider. It is answered with 401."""


class BadCallback(NotifyError):
    """A callback cannot be read. It is answered with 400."""


class Acknowledgement(NamedTuple):
    """An acknowledgement answers a callback. Some providers repeat one after any status but 200."""

    status: int = 200
    body: str = ""
    media_type: str | None = None


class BoundReports(list[Report]):
    """These reports come with a signature that does not cover their event.

    The store binds the signature to its first event for `seconds`, and refuses it with any other.
    """

    def __init__(self, reports: Iterable[Report], signature: str, event: str, seconds: float) -> None:
        super().__init__(reports)
        self.signature, self.event, self.seconds = signature, event, seconds


@dataclass(frozen=True, slots=True)
class Callback:
    method: str
    url: str = field(repr=False)
    """This is the public URL that was called, with its query."""
    headers: Mapping[str, str] = field(repr=False)
    """The names are in lower case."""
    body: bytes = field(repr=False)

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise BadCallback("The body is not JSON.") from None

    def form(self) -> list[tuple[str, str]]:
        return parse_qsl(self.body.decode(errors="replace"), keep_blank_values=True)

    def check_password(self, secret: str) -> None:
        """Raise unless `secret` is the password of the request's Basic authentication, under any user name."""
        kind, _, login = self.headers.get("authorization", "").partition(" ")
        try:
            password = b64decode(login).decode().partition(":")[2] if kind.lower() == "basic" else ""
        except ValueError:
            password = ""
        if not is_same(password, secret):
            raise Unauthenticated("The password of Basic authentication is not the provider's webhook_secret.")


def receipts_url(portal: str | None, name: str, tenant: TenantId | None = None) -> str | None:
    own = "" if tenant is None else f"/{spelled_with_type(tenant)}"
    return portal and f"{portal.rstrip('/')}/receipts/{quote(name)}{own}"


def is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


def required_secret(secret: str | None) -> str:
    if not secret:
        raise NotConfigured("Events are not taken until the provider's URL has ?webhook_secret=.")
    return secret
