"""A failover offers a message to several providers in order, each within its limit."""

import asyncio
import inspect
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, cast

from notify._util.aio import is_async
from notify._util.limit import LONGEST_WAIT, PATIENT_FOR, SHORT_WAIT, Limit, Rank
from notify._util.text import redact
from notify._util.threads import ThreadPool
from notify.channels.base import Delivery, Receipt
from notify.channels.refusals import AddressesRefused, BreakerOpen, Refusals, joined, note_accepted, sentences
from notify.errors import (
    Fail,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Release,
    Retry,
    Throttled,
    UnknownOutcome,
)
from notify.jobs.current import running
from notify.queues.base import PUT_OFF

if TYPE_CHECKING:
    from notify.channels.providers import Provider

TENANTS_OWN = "tenants"
"""This is the key under which all the tenants' own providers of a channel are counted."""
LAST_FOR_SECONDS = 30.0
_SHORTEST_WAIT = 10.0
_WORKERS_PATIENCE, _CALLERS_PATIENCE = 2.0, 10.0
_SHORT_PAUSE = 1.5
_MOST_ROUNDS = 5
_THROTTLED_AT = "notify:throttled_at"

Answer = tuple["ProviderState", "Failover", BaseException | None, list[str], bool]
"""An answer has the provider, its failover, its error, the addresses, and whether the error is about those alone."""


class ProviderState:
    """A provider's state in this process is its limit, its circuit breaker and its place in the order."""

    def __init__(self, provider: "Provider", name: str, threads: ThreadPool, url_secrets: Sequence[str] = ()) -> None:
        self.provider = provider
        self.name = provider.name or type(provider).__name__.lower()
        self.key = self.name
        """The key names it in the store. Its registry makes one that outlasts a new password or another order."""
        self.limit = Limit(name, provider.concurrency)
        self.breaker = self.limit.breaker
        self.last_until = 0.0
        self._url_secrets = url_secrets
        self._threads = threads
        self._is_async = is_async(provider.send)

    def secrets(self) -> list[str]:
        return [*self.provider.secrets(), *self._url_secrets]

    def call(self, method: Callable[..., Any], *args: object) -> Awaitable[object]:
        """Call one of the provider's methods: an async one on this loop, and a sync one in a thread."""
        if is_async(method):
            return cast("Awaitable[object]", method(*args))
        return _awaited(self._threads.run(copy_context().run, method, *args))

    async def close(self) -> None:
        try:
            closing = self.call(self.provider.close)
        except RuntimeError:  # the interpreter is exiting, so no thread can start
            closing = self.provider.close()
        if inspect.isawaitable(closing):
            await closing

    async def offer(self, message: object, addresses: list[str], delivery: Delivery) -> AddressesRefused | Receipt:
        """Hand over a message that has entered the limit, and note what the answer says of the provider."""
        began = time.monotonic()
        throttled: list[Throttled] = []
        try:
            delivery.may_have_sent = True
            answer = await (self.provider.send if self._is_async else self._send_in_thread)(message, delivery)
        except (AddressesRefused, Retry, Release, Fail) as error:
            refused = error if isinstance(error, AddressesRefused) else _for_all(addresses, error, delivery)
            throttled = [each for each in refused.errors.values() if isinstance(each, Throttled)]
        except UnknownOutcome:
            # An outage may be all 502s or silence, which would otherwise fail the whole backlog after one repeat.
            self.breaker.note_failure()
            if self.breaker.is_open:
                self.last_until = time.monotonic() + LAST_FOR_SECONDS
            raise
        else:
            self.breaker.note_success()
            return Receipt.of(answer, self.name)
        finally:
            if throttled:
                self.limit.push_back(began, throttled[0].after)
            else:
                self.limit.leave(began)
        errors = refused.errors.values()
        is_down = len(errors) == len(addresses) and all(isinstance(error, ProviderDown) for error in errors)
        if is_down:
            self.breaker.note_failure()
        elif len(errors) < len(addresses) or any(isinstance(error, InvalidRoute) for error in errors):
            self.breaker.note_success()
        if is_down or time.monotonic() - began > delivery.timeout * 0.75:
            self.last_until = time.monotonic() + LAST_FOR_SECONDS
        return refused

    def _send_in_thread(self, message: object, delivery: Delivery) -> Awaitable[object]:
        return _awaited(_to_its_end(self._threads.run(copy_context().run, self.provider.send, message, delivery)))


class _AllRefused(AddressesRefused):
    """The provider raised one error for the whole message."""


def _for_all(addresses: list[str], error: NotifyError, delivery: Delivery) -> AddressesRefused:
    if isinstance(error, ProviderDown | Release | NotConfigured):
        delivery.may_have_sent = False
    is_final = delivery.may_have_sent or isinstance(error, InvalidRoute)
    return _AllRefused(dict.fromkeys(addresses, error), addresses if is_final else ())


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
        self.has_whole_channel = True
        """This is false if the channel has other providers, whose messages must not wait behind those of this list."""

    def send(
        self, addresses: list[str], message_for: Callable[[list[str]], object], delivery: Delivery
    ) -> Awaitable[tuple[Receipt | None, Refusals]]:
        """Return the first receipt, and the refusals. The providers share the delivery's timeout."""
        return _Sending(self, addresses, message_for, delivery).run()


class _Sending:
    """A sending is one attempt's way through a failover."""

    def __init__(
        self, failover: Failover, addresses: list[str], message_for: Callable[[list[str]], object], delivery: Delivery
    ) -> None:
        self._failover = failover
        self._addresses = addresses
        """These may still be offered to a provider."""
        self._message_for = message_for
        self._delivery = delivery
        job = running.get()
        self._job = job if job and job.id == delivery.id else None
        self._began = time.monotonic()
        self._waited = 0.0
        self._receipt: Receipt | None = None
        self._refusals: dict[str, dict[ProviderState, NotifyError]] = {}
        self._said: dict[ProviderState, list[NotifyError]] = {}
        """These are the errors of each provider that was asked, when it was last asked."""

    async def run(self) -> tuple[Receipt | None, Refusals]:
        providers = self._failover.providers
        if len(providers) > 1:
            providers = sorted(providers, key=lambda state: state.last_until > self._began)
        try:
            for place, state in enumerate(providers):
                if not self._addresses:
                    break
                self._delivery.may_have_sent = False
                if state.breaker.is_open and self._is_supervised and not state.breaker.take_probe():
                    self._pass_over(state, _outage(state))
                # A provider's own concurrency is no reason to use the next one.
                elif state.limit.enter() or (not state.limit.is_lowered and await self._wait(state.limit)):
                    await self._offer(state, len(providers) - place)
                else:
                    self._pass_over(state, Throttled(f"The provider of {state.limit.name} is at its limit."))
            if self._addresses:
                await self._wait_for_throttled()
            if self._addresses and any(isinstance(e, Release) for e in self._refusals[self._addresses[0]].values()):
                self._delivery.progress[PUT_OFF] = True
        except BaseException:
            self._refusals.clear()
            raise
        finally:
            if self._said:
                self._note_errors()
        return self._receipt, {address: [*errors.values()] for address, errors in self._refusals.items()}

    @property
    def _is_supervised(self) -> bool:
        """This is true under `notify work`, whose lane brings a delivery back when the provider has room."""
        return self._job is not None and self._job.waits_for_provider

    @property
    def _rank(self) -> Rank:
        claim = self._job and self._job.claim
        return claim.partition.rank if claim else -1, self._delivery.created_at

    def _pass_over(self, state: ProviderState, error: NotifyError) -> None:
        for address in self._addresses:
            self._refusals.setdefault(address, {})[state] = error

    async def _offer(self, state: ProviderState, shares: int) -> None:
        delivery, addresses, timeout = self._delivery, self._addresses, self._delivery.timeout
        try:
            message = self._message_for(addresses)
        except BaseException:
            state.limit.leave(time.monotonic())
            raise
        delivery.timeout = max(self._began + self._waited + timeout - time.monotonic(), 0) / shares
        try:
            answer = await state.offer(message, addresses, delivery)
        except BaseException as raised:
            delivery.answers.append((state, self._failover, raised, addresses, False))
            raise
        finally:
            delivery.timeout = timeout
        if isinstance(answer, Receipt):
            delivery.answers.append((state, self._failover, None, addresses, False))
            self._accept(answer, addresses)
            self._said.pop(state, None)
            self._addresses = []
            return
        if accepted := [address for address in addresses if address not in answer.errors]:
            self._accept(Receipt.of(answer.receipt, state.name), accepted)
        first = None if accepted else answer.errors[addresses[0]]
        is_final = addresses[0] in answer.final and not isinstance(answer, _AllRefused)
        is_about_address = is_final or isinstance(first, InvalidRoute)
        delivery.answers.append((state, self._failover, first, addresses, is_about_address))
        self._said[state] = [error for address, error in answer.errors.items() if address not in answer.final]
        for address in addresses:
            if error := answer.errors.get(address):
                earlier = {} if address in answer.final else self._refusals.get(address, {})
                self._refusals[address] = {**earlier, state: error}
        self._addresses = [each for each in addresses if each in answer.errors and each not in answer.final]

    def _accept(self, receipt: Receipt, addresses: list[str]) -> None:
        note_accepted(self._delivery, addresses)
        self._receipt = joined(self._receipt, receipt)
        if self._refusals:
            self._refusals = {each: errors for each, errors in self._refusals.items() if each not in addresses}

    def _throttled(self) -> dict[ProviderState, Throttled]:
        """Return the providers that would take a remaining address, but not now."""
        errors = (each for address in self._addresses for each in self._refusals[address].items())
        return {state: error for state, error in errors if isinstance(error, Throttled)}

    async def _wait_for_throttled(self) -> None:
        """Wait for the provider that has room first, if that is soon. Or else say when the delivery is to come back."""
        job, rank = self._job, self._rank
        # Nothing brings back a call of `notify_now`, and `drain()` has brought this one back for its turn.
        may_insist = not (job and job.claim) or (not self._is_supervised and _THROTTLED_AT in self._delivery.progress)
        for _ in range(_MOST_ROUNDS):
            if not (throttled := self._throttled()):
                return
            state = min(throttled, key=lambda state: state.limit.opens_in + state.limit.wait_in_line(rank))
            if may_insist and state not in self._said and state.limit.opens_in > _SHORT_PAUSE:
                state.limit.probe_now()
            if not await self._wait(state.limit):
                break
            await self._offer(state, 1)
        if throttled := self._throttled():
            self._put_back(throttled)

    async def _wait(self, limit: Limit) -> bool:
        """Return whether the send has entered the limit. The wait is not counted in the attempt's timeout."""
        job, rank, began = self._job, self._rank, time.monotonic()
        patience = (_WORKERS_PATIENCE if self._is_supervised else _CALLERS_PATIENCE) - self._waited
        longest_pause, longest_line = _SHORT_PAUSE, patience
        if not (job and job.claim):
            patience = longest_line = max(patience, self._delivery.timeout - self._waited)
        elif not self._failover.has_whole_channel:
            longest_line = SHORT_WAIT
        elif self._is_supervised:  # it is better off in the queue, where another process may take it
            longest_pause = 0
        self._delivery.may_have_sent, until = False, began + patience
        if job:
            job.waiting_since = began
        try:
            while limit.opens_in <= longest_pause and limit.wait_in_line(rank) <= longest_line:
                if time.monotonic() >= until:
                    break
                if await limit.wait(rank, until):
                    return True
            return False
        finally:
            self._waited += (waited := time.monotonic() - began)
            if job:
                job.waiting_since, job.waited = None, job.waited + waited

    def _put_back(self, throttled: dict[ProviderState, Throttled]) -> None:
        """Give each error the time at which the delivery is to come back."""
        job, progress, waited = self._job, self._delivery.progress, 0.0
        if job and job.claim and (self._said.keys() & throttled or not self._is_supervised):
            now = job.app.clock.now()
            waited = now - progress.setdefault(_THROTTLED_AT, now)
        others = [
            (state, error)
            for address, errors in self._refusals.items()
            for state, error in errors.items()
            if not isinstance(error, Throttled if address in self._addresses else Fail)
        ]
        # The lane would bring it straight back for a provider that has refused it and is neither paused nor down.
        is_only_cause = all(state.breaker.is_open for state, _ in others)
        retries = [error.after or LAST_FOR_SECONDS for _, error in others if isinstance(error, Retry | Release)]
        # A message that the provider throttles for a cause of its own must not stay ahead of all others.
        if job and self._is_supervised and self._failover.has_whole_channel and is_only_cause and waited < PATIENT_FOR:
            job.keeps_place = True
            return
        for state, error in throttled.items():
            # Not the error itself, which a provider may have raised for many sends.
            wait = max(error.after or 0, state.limit.book(self._rank), min(waited / 4, LONGEST_WAIT))
            if waited >= PATIENT_FOR and self._is_supervised:  # so that another message is the next probe
                wait += state.limit.opens_in
            later = Throttled(str(error), after=min([wait, *retries]))  # another may be back before a quota ends
            for errors_of in self._refusals.values():
                if isinstance(errors_of.get(state), Throttled):
                    errors_of[state] = later

    def _note_errors(self) -> None:
        """Keep the errors that the attempt's own will not show, since another provider has had the last word."""
        shown = {state for errors in self._refusals.values() for state in errors}
        for state, errors in self._said.items():
            if self._job and errors and state not in shown and len(self._failover.providers) > 1:
                text = redact(sentences(map(str, errors)), state.secrets(), error=errors[0])
                self._job.provider_errors.append((state.limit.name, text))


def _outage(state: ProviderState) -> BreakerOpen:
    """The wait grows with the outage, so that a backlog is not claimed and put back over and over."""
    wait = min(max(2 * (time.monotonic() - state.breaker.opened_at), _SHORTEST_WAIT), LONGEST_WAIT)
    return BreakerOpen(f"The provider of {state.breaker.name} is down.", after=wait * random.uniform(0.5, 1))
