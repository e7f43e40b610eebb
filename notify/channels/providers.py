"""A provider carries a channel's finished messages. A failover asks several providers in order."""

import asyncio
import inspect
import random
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from contextvars import copy_context
from importlib.metadata import entry_points
from typing import Any, cast
from urllib.parse import unquote

from notify._util.aio import is_async
from notify._util.breaker import Breaker
from notify._util.threads import ThreadPool
from notify.channels.base import Channel, Delivery, Receipt
from notify.channels.callbacks import Callback
from notify.errors import (
    ConfigurationError,
    Fail,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Release,
    Retry,
)
from notify.jobs.current import running

LAST_FOR_SECONDS = 30.0
_SHORTEST_WAIT, _LONGEST_WAIT = 10.0, 300.0

Refusals = dict[str, list[NotifyError]]
"""Refusals hold, for each address that did not get a message, what the providers said."""


class Provider:
    """A provider carries mail or SMS. Subclass it, write `send`, and give an instance in place of a URL."""

    name: str = ""
    """This names it in the log and in `<portal>/receipts/<name>`. The default is its URL's scheme, or its class."""
    concurrency: int | None = None
    """This limits the messages that one process hands to it at once. By default only the lane's concurrency does."""

    def send(self, message: Any, delivery: Delivery, /) -> Any:
        """Hand the finished message over, sync or async. It returns and raises what `Channel.send` does.

        The next provider is asked after `ProviderDown`, `Release` and `NotConfigured`. After `Retry` or `Fail` it is
        asked only if `delivery.may_have_sent` has been cleared.
        """
        raise NotImplementedError

    def reports(self, callback: Callback, /) -> Any:
        """Authenticate a request to `<portal>/receipts/<name>`, and return its `Report`s; sync or async."""
        raise NotConfigured(f"{type(self).__name__} has no reports().")

    def secrets(self) -> list[str]:
        """Return the text to blank out of errors."""
        return []

    def check(self) -> Any:
        """Reach the provider without sending, for `notify doctor`. Say what was found, or raise what is wrong."""
        return f"{type(self).__name__} has no check()."

    def close(self) -> Any:
        """Drop kept connections. The provider may be used again afterwards."""


class AddressesRefused(NotifyError):
    """A provider raises this when the addresses in `errors` are known not to have the message, and the others do."""

    def __init__(self, errors: Mapping[str, NotifyError], final: Collection[str]) -> None:
        self.errors = errors
        self.final = final
        """These were refused for a cause of their own, which another provider would meet too."""


class _Waiting(Release):
    """The provider was not asked, because its breaker is open."""


class ProviderState:
    """A provider's state in this process is its circuit breaker, its free slots and its place in the order."""

    def __init__(self, provider: Provider, name: str, threads: ThreadPool, url_secrets: Sequence[str] = ()) -> None:
        self.provider = provider
        self.name = provider.name or type(provider).__name__.lower()
        self.breaker = Breaker(name)
        self.url_secrets = url_secrets
        self.slots = asyncio.Semaphore(provider.concurrency) if provider.concurrency else nullcontext()
        self.last_until = 0.0
        self._threads = threads

    def call(self, method: Callable[..., Any], *args: object) -> Awaitable[object]:
        """Call one of the provider's methods: an async one on this loop, and a sync one in a thread."""
        if is_async(method):
            return cast("Awaitable[object]", method(*args))
        return _awaited(self._threads.run(copy_context().run, method, *args))

    def send(self, message: object, delivery: Delivery) -> Awaitable[object]:
        if is_async(self.provider.send):
            return cast("Awaitable[object]", self.provider.send(message, delivery))
        return _awaited(_to_its_end(self._threads.run(copy_context().run, self.provider.send, message, delivery)))

    def admit(self, delivery: Delivery) -> None:
        """Raise if the delivery is to wait for the provider. One that no worker would bring back always tries."""
        breaker, job = self.breaker, running.get()
        if breaker.is_open and job and job.waits_for_provider and job.id == delivery.id and not breaker.take_probe():
            # The wait grows with the outage, so that a backlog is not claimed and put back over and over.
            wait = min(max(2 * (time.monotonic() - breaker.opened_at), _SHORTEST_WAIT), _LONGEST_WAIT)
            raise _Waiting(f"The provider of {breaker.name} is down.", after=wait * random.uniform(0.5, 1))


async def _to_its_end(call: "asyncio.Future[object]") -> object:
    """A thread cannot be cancelled, so a stop waits for it. Otherwise a retry would repeat what it goes on to send."""
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        await asyncio.wait([call])
        if call.exception() or inspect.isawaitable(call.result()):
            raise
        return call.result()


async def _awaited(call: Awaitable[object]) -> object:
    result = await call
    return await result if inspect.isawaitable(result) else result


class Failover:
    """A failover offers a message to each provider in turn, for the addresses that are known not to have it."""

    def __init__(self, setting: str, providers: Sequence[ProviderState]) -> None:
        self.setting = setting
        self.providers = providers

    async def send(
        self, addresses: list[str], message_for: Callable[[list[str]], object], delivery: Delivery
    ) -> tuple[Receipt | None, Refusals]:
        """Return the first receipt, and the refusals. The providers share the delivery's timeout."""
        now, timeout = time.monotonic(), delivery.timeout
        providers = self.providers
        if len(providers) > 1:
            providers = sorted(providers, key=lambda state: state.last_until > now)
        receipt, refusals = None, Refusals()
        for place, state in enumerate(providers):
            if not addresses:
                break
            delivery.may_have_sent = False
            try:
                async with state.slots:
                    delivery.timeout = max(now + timeout - time.monotonic(), 0) / (len(providers) - place)
                    answer, refused = await _offer(state, message_for(addresses), addresses, delivery)
            finally:
                delivery.timeout = timeout
            receipt = receipt or answer
            if not (refused.errors or refusals):
                note_accepted(delivery, addresses)
                break
            note_accepted(delivery, [address for address in addresses if address not in refused.errors])
            for address in addresses:
                earlier = refusals.pop(address, [])
                if error := refused.errors.get(address):
                    refusals[address] = [error] if address in refused.final else [*earlier, error]
            addresses = [address for address in addresses if address in refusals and address not in refused.final]
        return receipt, refusals


_NONE_REFUSED = AddressesRefused({}, ())


async def _offer(
    state: ProviderState, message: object, addresses: list[str], delivery: Delivery
) -> tuple[Receipt | None, AddressesRefused]:
    began = time.monotonic()
    try:
        state.admit(delivery)
        delivery.may_have_sent = True
        answer = await state.send(message, delivery)
    except AddressesRefused as error:
        refused = error
    except (Retry, Release, Fail) as error:
        if isinstance(error, ProviderDown | Release | NotConfigured):
            delivery.may_have_sent = False
        is_final = delivery.may_have_sent or isinstance(error, InvalidRoute)
        refused = AddressesRefused(dict.fromkeys(addresses, error), addresses if is_final else ())
    else:
        state.breaker.note_success()
        receipt = Receipt.of(answer)
        return Receipt(receipt.provider_id, receipt.note, receipt.parts, state.name), _NONE_REFUSED
    errors = refused.errors.values()
    is_down = len(errors) == len(addresses) and all(isinstance(error, ProviderDown) for error in errors)
    if is_down:
        state.breaker.note_failure()
    elif len(errors) < len(addresses) or any(isinstance(error, InvalidRoute) for error in errors):
        state.breaker.note_success()
    if is_down or time.monotonic() - began > delivery.timeout * 0.75:
        state.last_until = time.monotonic() + LAST_FOR_SECONDS
    return (Receipt(provider=state.name) if len(errors) < len(addresses) else None), refused


def note_accepted(delivery: Delivery, addresses: list[str]) -> None:
    """Keep in the delivery's progress who has the message, so that no later attempt repeats it."""
    if addresses:
        delivery.progress["accepted"] = [
            *dict.fromkeys([*delivery.progress.get("accepted", ()), *map(str.lower, addresses)])
        ]


def combined(errors: Sequence[NotifyError], *notes: str) -> NotifyError:
    """Make one error of several refusals. It is permanent only if they all are."""
    text = sentences([*map(str, errors), *notes])
    temporary = [error for error in errors if isinstance(error, Retry | Release)]
    if not temporary:
        kind = next((kind for kind in (InvalidRoute, NotConfigured) if all(isinstance(e, kind) for e in errors)), Fail)
        return kind(text).with_traceback(errors[-1].__traceback__)
    asked = [error for error in temporary if not isinstance(error, _Waiting)] or temporary
    if releases := [error for error in asked if isinstance(error, Release)]:
        return Release(text, after=min(releases, key=lambda error: error.after or 0).after)
    later = ProviderDown if all(isinstance(error, ProviderDown) for error in asked) else Retry
    after = min(asked, key=lambda error: error.after or 0).after
    return later(text, after=after).with_traceback(asked[-1].__traceback__)


def sentences(reasons: Iterable[str]) -> str:
    distinct = [reason.rstrip(".") for reason in dict.fromkeys(reasons) if reason]
    if len(distinct) > 12:
        distinct[10:-1] = [f"And {len(distinct) - 11} more"]
    return ". ".join(distinct) + "."


class Registry:
    """A registry makes one channel's providers from URLs, by scheme. A provider that is given twice has one state."""

    def __init__(self, channel: str, built_in: Mapping[str, Callable[[str], Provider]]) -> None:
        self._entry_points = f"notify.{channel}_providers"
        self._built_in = built_in
        self._states: dict[str | int, ProviderState] = {}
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
        return ProviderState(provider, name, self._threads, [*secrets, *map(unquote, secrets)])


class ProviderChannel(Channel):
    """This is the base of the channels that send through providers."""

    keeps_connections = True

    def __init__(self, failovers: Iterable[Failover]) -> None:
        self._providers = [*dict.fromkeys(state for failover in failovers for state in failover.providers)]

    def circuit_breakers(self) -> list[Breaker]:
        return [state.breaker for state in self._providers]

    def secrets(self, route: object, /) -> list[str]:
        return [secret for state in self._providers for secret in (*state.provider.secrets(), *state.url_secrets)]

    async def check(self) -> str:
        checks = (state.call(state.provider.check) for state in self._providers)
        answers = await asyncio.gather(*checks, return_exceptions=True)
        found = [
            (f"{state.breaker.name}: {answer or 'Its check passed.'}", answer)
            for state, answer in zip(self._providers, answers, strict=True)
        ]
        if problems := [(text, answer) for text, answer in found if isinstance(answer, BaseException)]:
            kind = NotConfigured if all(isinstance(error, NotConfigured) for _, error in problems) else ProviderDown
            raise kind(sentences(text for text, _ in problems))
        return sentences(text for text, _ in found)

    async def close(self) -> None:
        await asyncio.gather(*map(_close, self._providers))


async def _close(state: ProviderState) -> None:
    try:
        closing = state.call(state.provider.close)
    except RuntimeError:  # the interpreter is exiting, so no thread can start
        closing = state.provider.close()
    if inspect.isawaitable(closing):
        await closing
