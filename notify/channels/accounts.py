"""A tenant's own providers outlast each reading of its profile. Their number and their connections are bounded."""

import asyncio
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextvars import Context

from notify._util.limit import Account
from notify.channels.base import Delivery, Receipt
from notify.channels.failover import Failover, ProviderState
from notify.channels.http import HttpClient
from notify.channels.profiles import MOST_TENANTS
from notify.channels.refusals import Refusals
from notify.tenancy import TenantId

log = logging.getLogger("notify")
MOST_IDLE_CONNECTIONS = 100
Build = Callable[[TenantId, Sequence[object], str | None, HttpClient], Failover]
"""This makes a tenant's failover of its URLs, its sender, and the client that all tenants share."""


class TenantFailover(Failover):
    """A tenant's failover counts its sends, since its providers keep a connection for each that ran at once."""

    def __init__(self, accounts: "Accounts", tenant: TenantId, made_of: object, built: Failover) -> None:
        super().__init__(built.setting, built.providers)
        self.account = Account(str(tenant), [state.limit for state in built.providers])
        self.made_of = made_of
        self.sending = 0
        self._accounts = accounts

    async def send(
        self, addresses: list[str], message_for: Callable[[list[str]], object], delivery: Delivery
    ) -> tuple[Receipt | None, Refusals]:
        self.sending += 1
        try:
            return await super().send(addresses, message_for, delivery)
        finally:
            self.sending -= 1
            self._accounts.note_use(self)


class Accounts:
    """The accounts are the tenants' own providers on one channel."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._client = HttpClient()
        self._failovers: OrderedDict[TenantId, TenantFailover] = OrderedDict()
        self._lock = threading.Lock()
        self._connected: OrderedDict[TenantFailover, int] = OrderedDict()
        """These may keep so many connections. The one that was used last comes last."""
        self._connections = 0
        self._closing: set[asyncio.Task[None]] = set()

    def failover(self, tenant: TenantId, urls: Sequence[object], sender: str | None = None) -> TenantFailover:
        """Return the same one while its URLs stay the same, so that its limits and connections last. It blocks."""
        with self._lock:
            failover = self._failovers.get(tenant)
            if failover is None or failover.made_of != (urls, sender):
                built = self._build(tenant, urls, sender, self._client)
                failover = self._failovers[tenant] = TenantFailover(self, tenant, (urls, sender), built)
            self._failovers.move_to_end(tenant)
            if len(self._failovers) > MOST_TENANTS:
                self._failovers.popitem(last=False)
        return failover

    def note_use(self, failover: TenantFailover) -> None:
        """A send has ended. If too many connections are kept, those that have been idle longest are closed."""
        before = self._connected.pop(failover, 0)
        kept = self._connected[failover] = max(before, (failover.sending + 1) * len(failover.providers))
        self._connections += kept - before
        while self._connections > MOST_IDLE_CONNECTIONS:
            oldest, kept = self._connected.popitem(last=False)
            self._connections -= kept
            for state in oldest.providers:
                task = asyncio.create_task(_close_if_idle(oldest, state), context=Context())
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        connected, self._connected, self._connections = self._connected, OrderedDict(), 0
        own = [task for task in self._closing if task.get_loop() is asyncio.get_running_loop()]
        await asyncio.gather(*own, *(state.close() for failover in connected for state in failover.providers))
        await self._client.close()


async def _close_if_idle(failover: TenantFailover, state: ProviderState) -> None:
    try:
        if not failover.sending:  # or the end of that send counts it again
            await state.close()
    except Exception as error:
        log.warning("The provider of %s could not be closed: %s", state.limit.name, type(error).__name__)
