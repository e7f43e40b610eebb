"""A provider carries a channel's finished messages. A channel makes its providers from URLs."""

import asyncio
import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from functools import partial
from importlib.metadata import entry_points
from typing import Any, Self
from urllib.parse import unquote

from notify._util.limit import Limit
from notify._util.text import redact
from notify._util.threads import ThreadPool
from notify.channels.accounts import Accounts
from notify.channels.base import Channel, Delivery
from notify.channels.callbacks import Acknowledgement, Callback
from notify.channels.failover import Failover, ProviderState
from notify.channels.http import Network
from notify.channels.refusals import sentences
from notify.errors import ConfigurationError, NotConfigured, ProviderDown
from notify.jobs.keys import digest
from notify.tenancy import TenantId


class Provider:
    """A provider carries mail, SMS or pushes. Subclass it, write `send`, and give an instance in place of a URL."""

    name: str = ""
    """This names it in the log and in `<portal>/receipts/<name>`. The default is its URL's scheme, or its class."""
    concurrency: int | None = None
    """This limits the messages that one process hands to it at once. By default only the lane's concurrency does."""
    acknowledgement = Acknowledgement()
    """This is the portal's answer to a request whose `reports` it has recorded."""

    def send(self, message: Any, delivery: Delivery, /) -> Any:
        """Hand the finished message over, sync or async. It returns and raises what `Channel.send` does.

        The next provider is asked after `ProviderDown`, `Release` and `NotConfigured`. After `Retry` or `Fail` it is
        asked only if `delivery.may_have_sent` has been cleared. `Throttled` also lowers the provider's limit.
        """
        raise NotImplementedError

    def reports(self, callback: Callback, /) -> Any:
        """Authenticate a request to `<portal>/receipts/<name>`, and return its `Report`s; sync or async."""
        raise NotConfigured(f"{type(self).__name__} has no reports().")

    def restrict(self, allowed: Sequence[Network], /) -> None:
        """A tenant has written its URL. Only a provider that defines this can be named in a tenant's URL.

        Raise `ConfigurationError` if the URL names a file or needs the app's credentials. Connect to a host that it
        names only if the address is public or in `allowed`.
        """

    def secrets(self) -> list[str]:
        """Return the text to blank out of errors."""
        return []

    def check(self) -> Any:
        """Reach the provider without sending, for `notify doctor`. Say what was found, or raise what is wrong."""
        return f"{type(self).__name__} has no check()."

    def close(self) -> Any:
        """Drop kept connections. The provider may be used again afterwards."""


class Registry:
    """A registry makes one channel's providers from URLs, by scheme. A provider that is given twice has one state."""

    def __init__(
        self, channel: str, built_in: Mapping[str, Callable[[str], Provider]], allowed: Sequence[Network] | None = None
    ) -> None:
        """`allowed` says that the URLs are a tenant's, and which private networks they may reach."""
        self._allowed = allowed
        self._entry_points = f"notify.{channel}_providers"
        self._built_in = built_in
        self._states: dict[str | int, ProviderState] = {}
        self._alike = Counter[str]()
        self._threads = ThreadPool()

    def failover(self, setting: str, given: Sequence[object]) -> Failover:
        if not given:
            raise ConfigurationError(f"{setting} has no URL.")
        states = []
        for number, one in enumerate(given, 1):
            name = f"URL {number} of {setting}" if len(given) > 1 else setting
            key = one if isinstance(one, str) else id(one)
            try:
                states.append(self._states.get(key) or self._states.setdefault(key, self._state(one, name)))
            except ConfigurationError as error:
                raise ConfigurationError(f"{name} {error}") from None
        return Failover(setting, states)

    def _state(self, given: object, name: str) -> ProviderState:
        """No error repeats the URL, since any part of it may be a password."""
        provider, secrets = given, list[str]()
        if isinstance(given, str):
            scheme, is_url, rest = given.strip().partition("://")
            make = self._built_in.get(scheme.lower())
            if make is None:
                installed = {entry.name: entry for entry in entry_points(group=self._entry_points)}
                make = installed[scheme.lower()].load() if scheme.lower() in installed else None
                # The key is in the login, or else in the place of the host.
                secrets = (rest.rpartition("@")[0] or re.split("[/?]", rest)[0]).split(":")
                if make is None:
                    known = " or ".join(f"{each}://" for each in (*self._built_in, *installed))
                    raise ConfigurationError(f"must start with {known}.")
            if not is_url:
                raise ConfigurationError(f"must start with {scheme.lower()}://.")
            provider = make(given.strip())
            if isinstance(provider, Provider):
                provider.name = provider.name or scheme.lower()
        if not isinstance(provider, Provider) or type(provider).send is Provider.send:
            raise ConfigurationError(
                "must be a URL or an instance of a Provider subclass with send(self, message, delivery), "
                f"not {type(provider).__name__}."
            )
        if provider.concurrency is not None and not (type(provider.concurrency) is int and provider.concurrency > 0):
            raise ConfigurationError("needs a concurrency of 1 or more, or None.")
        if self._allowed is not None:
            if isinstance(given, str) and type(provider).restrict is Provider.restrict:
                raise ConfigurationError(f"cannot name {type(provider).__name__}, which has no restrict().")
            provider.restrict(self._allowed)
        state = ProviderState(provider, name, self._threads, [*secrets, *map(unquote, secrets)])
        place = redact(given.strip().partition("?")[0], state.secrets()) if isinstance(given, str) else state.name
        self._alike[place] += 1
        state.key = digest(place, self._alike[place])[:16]
        return state


class ProviderChannel(Channel):
    """This is the base of the channels that send through providers."""

    keeps_connections = True

    def __init__(self, failovers: Collection[Failover], accounts: Accounts | None = None) -> None:
        self._accounts = accounts
        self._providers = [*dict.fromkeys(state for failover in failovers for state in failover.providers)]
        for failover in failovers:
            failover.has_whole_channel = {*failover.providers} == {*self._providers}

    def _through_own(
        self, tenant: TenantId, urls: Sequence[object], sender: str | None = None
    ) -> tuple[Self, Failover]:
        """Return a copy that knows only the tenant's providers, and their failover."""
        if self._accounts is None:
            raise ConfigurationError(f"This {type(self).__name__} takes no providers of tenants.")
        own, failover = copy(self), self._accounts.failover(tenant, urls, sender)
        own._providers, own.account = [*failover.providers], failover.account
        return own, failover

    @property
    def providers(self) -> Sequence[ProviderState]:
        return self._providers

    def providers_named(self, name: str) -> list[ProviderState]:
        return [state for state in self._providers if state.name == name]

    def limits(self) -> list[Limit]:
        return [state.limit for state in self._providers]

    def secrets(self, route: object, /) -> list[str]:
        return [secret for state in self._providers for secret in state.secrets()]

    def checks(self) -> dict[str, Callable[[], object]]:
        """Return each provider's check by its place in the settings. `notify doctor` gives each a line."""
        return {state.breaker.name: partial(state.call, state.provider.check) for state in self._providers}

    async def check(self) -> str:
        checks = self.checks()
        answers = await asyncio.gather(*map(answer_of, checks.values()), return_exceptions=True)
        found = [(f"{name}: {answer}", answer) for name, answer in zip(checks, answers, strict=True)]
        if problems := [(text, answer) for text, answer in found if isinstance(answer, BaseException)]:
            kind = NotConfigured if all(isinstance(error, NotConfigured) for _, error in problems) else ProviderDown
            raise kind(sentences(text for text, _ in problems))
        return sentences(text for text, _ in found)

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in (*self._providers, self._accounts) if each))


async def answer_of(check: Callable[[], object]) -> str:
    answer = check()
    return str((await answer if inspect.isawaitable(answer) else answer) or "Its check passed.")
