"""The providers that speak HTTP share their URL's form, their client, and the meaning of a status."""

from collections.abc import Mapping, Sequence
from typing import ClassVar
from urllib.parse import unquote, urlsplit

from notify._util.text import redact, suggestion
from notify.channels.http import (
    MAYBE_ACCEPTED,
    NOT_ALLOWED,
    REFUSED,
    HttpClient,
    HttpReply,
    Network,
    NoReply,
    Sending,
    deadline_in,
    is_loopback,
    temporary_failure,
    time_allowed,
)
from notify.channels.providers import Provider
from notify.errors import ConfigurationError, Fail, NotifyError, ProviderDown, Throttled, UnknownOutcome

_CHECK_SECONDS = 15
_COMMON_OPTIONS = ("endpoint", "webhook_secret")


class HttpProvider(Provider):
    """An HTTP provider's URL is `scheme://account?option=value`. No error repeats it, since it holds a key."""

    title: ClassVar[str]
    """This is the service's name in messages."""
    endpoints: ClassVar[Mapping[str, str]]
    """These are the base URLs by region, the default first."""
    own_options: ClassVar[tuple[str, ...]] = ()
    key_setting: ClassVar[str] = "the key in its URL"
    host_setting: ClassVar[str] = "any ?endpoint="
    """Errors name these two as what to check."""

    def __init__(self, url: str, client: HttpClient) -> None:
        account, _, query = url.partition("://")[2].partition("?")
        login, _, host = account.removesuffix("/").rpartition("@")
        self.login, self.host = login, host
        """These are the parts of the account before and after an `@`, still percent-encoded."""
        known = [*_COMMON_OPTIONS, *(["region"] if len(self.endpoints) > 1 else []), *self.own_options]
        if any(f"&{name}=" in account for name in known):  # or the option would be sent as a part of the key
            raise ConfigurationError("needs a ? before its first option, in place of the &.")
        self.options = checked_options(query, known)
        self.webhook_secret = self.options.get("webhook_secret")
        self.endpoint = checked_endpoint(self.options.get("endpoint") or self.default_endpoint())
        self.client = client
        self._closes_client = True

    def default_endpoint(self) -> str:
        region = self.options.get("region", next(iter(self.endpoints))).lower()
        if region not in self.endpoints:
            raise ConfigurationError(f"has an unknown region. {self.title} has {' and '.join(self.endpoints)}.")
        return self.endpoints[region]

    def secrets(self) -> list[str]:
        return [self.webhook_secret] if self.webhook_secret else []

    def restrict(self, allowed: Sequence[Network], /) -> None:
        """The service's own hosts need no guard, and all tenants share the connections to them."""
        self._closes_client = "endpoint" in self.options
        if self._closes_client:
            self.client = HttpClient(allowed=allowed)

    async def close(self) -> None:
        if self._closes_client:
            await self.client.close()

    async def post(
        self, path: str, body: bytes, headers: Mapping[str, str], delivery: Sending, deadline: float | None = None
    ) -> HttpReply:
        """Return the reply, or raise if there is none. Afterwards `delivery.may_have_sent` follows the status."""
        delivery.may_have_sent = False
        deadline = deadline or deadline_in(time_allowed(delivery.timeout))
        reply = await self.client.post(self.endpoint + path, body, headers, deadline, delivery)
        if isinstance(reply, NoReply):
            raise self.no_reply(reply)
        delivery.may_have_sent = reply.status < 300 or reply.may_have_acted
        return reply

    async def get(self, path: str, headers: Mapping[str, str]) -> HttpReply:
        """Return the reply to a request that sends nothing, for `check`."""
        reply = await self.client.get(self.endpoint + path, headers, deadline_in(_CHECK_SECONDS))
        if isinstance(reply, NoReply):
            raise self._unreachable(reply)
        return reply

    def failure(self, reply: HttpReply, said: object = None) -> NotifyError:
        """Return what a status usually means. `said` is the service's own account of it."""
        quote = f" It said: {redact(str(said), self.secrets())!r:.300}" if said else ""
        return failure_of(reply, self.title, self.key_setting, quote)

    def no_reply(self, reply: NoReply) -> UnknownOutcome | ProviderDown:
        if reply.request_left:
            return UnknownOutcome(f"{self.title}'s reply was lost ({reply.cause}), so the message may have gone.")
        return self._unreachable(reply)

    def _unreachable(self, reply: NoReply) -> ProviderDown:
        if reply.cause == REFUSED:
            return ProviderDown(f"The ?endpoint= of {self.title} is {NOT_ALLOWED}")
        return ProviderDown(
            f"Cannot connect to {self.title}: {reply.cause}. Check the network and {self.host_setting}."
        )


def failure_of(reply: HttpReply, title: str, key_setting: str, quote: str) -> NotifyError:
    """Return the error that a status of the service `title` usually means. `quote` ends its text."""
    status = reply.status
    if status < 300 or status in MAYBE_ACCEPTED:
        return UnknownOutcome(f"{title}'s reply (HTTP {status}) does not say whether the message was sent.{quote}")
    if status == 429:
        return Throttled(f"{title}'s rate limit was reached.{quote}", after=reply.wait(1.0))
    if status >= 500 or status == 408:
        return temporary_failure(f"{title} cannot take the message now (HTTP {status}).{quote}", reply)
    if status in (401, 402, 403):
        return ProviderDown(f"{title} refused the account (HTTP {status}). Check {key_setting}.{quote}")
    if status in (400, 413, 414, 422):
        return Fail(f"{title} refused the message (HTTP {status}).{quote}")
    return ProviderDown(f"The reply (HTTP {status}) is not from {title}'s API. Check the URL and any proxy.{quote}")


def checked_options(query: str, known: Sequence[str]) -> dict[str, str]:
    options = {}
    # Not parse_qsl, which would read the + of a base64 key as a space.
    for name, _, value in (pair.partition("=") for pair in query.split("&") if pair):
        if name not in known:
            raise ConfigurationError(f"has an unknown option. {suggestion(name, known)}")
        if not value or name in options:
            raise ConfigurationError(f"needs one value for ?{name}=.")
        options[name] = unquote(value)
    return options


def checked_endpoint(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_safe = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
        is_base = bool(parts.hostname) and parts.port != 0 and not (parts.query or parts.fragment or parts.username)
    except ValueError:
        is_safe = is_base = False
    if not (is_safe and is_base and url.isprintable()):
        raise ConfigurationError("needs an ?endpoint= such as https://api.example.com. Only loopback may use http://.")
    return url.rstrip("/")
