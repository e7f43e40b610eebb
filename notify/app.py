"""The app builds the parts of the library and connects them."""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, Self, Unpack

from sqlalchemy import Engine

from notify import context
from notify._util import gevent_support
from notify._util.aio import as_async, off_loop
from notify._util.limit import Limit
from notify._util.project import app_name, project_root
from notify._util.text import suggestion
from notify.channels.base import Report
from notify.channels.lifecycle import close_channels
from notify.channels.mail.render.renderer import MailRenderer
from notify.channels.profiles import Profiles
from notify.channels.push import vapid
from notify.channels.staging import Guard
from notify.errors import ConfigurationError, UsageError
from notify.events import discovery
from notify.events.bus import Events
from notify.i18n.catalogs import Translator
from notify.jobs import held, planning
from notify.jobs.batches.handle import Batch
from notify.jobs.dispatch import JobService
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import NewJob
from notify.jobs.execution.handler import JOBS_LANE, QUARANTINE_LANE, Handler
from notify.jobs.execution.plain_jobs import JobHandler
from notify.jobs.execution.runner import Runner
from notify.jobs.failed import FailedJobs
from notify.jobs.options import DEFAULT_TIMEOUT, DEFAULT_TRIES, Rate, checked_value, count, seconds
from notify.jobs.runtime import Runtime
from notify.monitoring.alerts import Alerter
from notify.monitoring.queues import Queues
from notify.monitoring.tally import Tally
from notify.notifications import fanout, log, receipts, topics
from notify.notifications.delivery.handler import DeliveryHandler
from notify.notifications.devices import Devices
from notify.notifications.forget_tenant import forget_tenant
from notify.notifications.keying import is_address, required_key
from notify.notifications.log import DeliveryRecord
from notify.notifications.personal_data import PersonalData
from notify.notifications.recipients import Recipient, Sent
from notify.notifications.sandbox import Sandbox
from notify.notifications.send import Notifier
from notify.notifications.suppressions import Suppressions
from notify.notifications.tenant_preferences import TenantPreferences
from notify.notifications.topic_pages import TopicHandler
from notify.notifications.unsubscribe_links import UnsubscribeLinks
from notify.orm.sqlalchemy import open_transactions
from notify.payload.classes import app_module
from notify.queues.base import BULK, SINGLE, Partition
from notify.scheduler import queued
from notify.scheduler.scheduler import Scheduler
from notify.settings import Arguments, Settings, load
from notify.tenancy import TenantId, tenant_filter, tenant_in
from notify.wiring import channels_of, maintenance_tasks_of, secrets_of
from notify.worker import embedded
from notify.worker.maintenance import Maintenance

_JOBS_CONCURRENCY, _UNKNOWN_LANE_CONCURRENCY = 10, 4
_apps: "weakref.WeakSet[App]" = weakref.WeakSet()
# Collecting a parent's loops and connections in a forked child would close them under the parent too.
_inherited: list[object] = []


class App(Runtime):
    """The app is what `configure(...)` makes. Building one opens no database and no connection."""

    def __init__(self, settings: Settings | None = None, /, **arguments: Unpack[Arguments]) -> None:
        if settings is not None and (arguments or not isinstance(settings, Settings)):
            raise ConfigurationError("App takes its settings by name, as configure does.")
        root = project_root()
        settings = settings or load(arguments, root)
        super().__init__(settings, root)
        self.locale = settings.locale
        self.unsubscribe_links = UnsubscribeLinks(
            settings.portal_address, settings.secret_key, settings.old_secret_keys
        )
        self.unfollow_links = UnsubscribeLinks(
            settings.portal_address, settings.secret_key, settings.old_secret_keys, "unfollow"
        )
        self.rate_limits = settings.rate_limits
        self.sandbox = Sandbox(self.root / settings.sandbox_folder, enabled=settings.sandbox)
        is_guarded = settings.allow_only or settings.redirect_mail_to
        self.guard = Guard(settings.allow_only or (), settings.redirect_mail_to) if is_guarded else None
        self.templates = self.root / settings.templates
        self.translator = Translator(self.root / settings.translations, settings.locale, self.framework.catalog)
        self.mail_renderer = MailRenderer(
            templates=self.templates,
            translator=self.translator,
            app_name=settings.app_name,
            url=settings.url,
            link_schemes=settings.link_schemes,
        )
        self._start_process_parts()
        of_brokers = (secret for client in self.queue.clients for secret in client.broker.secrets)
        self.secrets = [*secrets_of(settings, self.store.url, self.channels), *of_brokers]
        for name in settings.rate_limits.keys() - self.channels.keys():
            raise ConfigurationError(
                f"rate_limits names the unknown channel {name!r}. {suggestion(name, self.channels)}"
            )
        self.categories = settings.categories
        for category, listed in self.categories.items():
            for name in set(listed.channels or ()) - self.channels.keys():
                raise ConfigurationError(
                    f"The category {category!r} names the unknown channel {name!r}. {suggestion(name, self.channels)}"
                )
        self.home = _calling_module()
        self.events = Events(self, self._listener_modules)
        self.enqueuer = Enqueuer(self)
        self.scheduler = Scheduler(self, settings.timezone)
        self.failed = FailedJobs(self, self.enqueuer)
        self.queues = Queues(self.runner())
        self.alerts = Alerter(self)
        self.maintenance = Maintenance(maintenance_tasks_of(self), self.clock.now)
        for client in self.queue.clients:
            client.broker.attach(self)
        _apps.add(self)

    def __repr__(self) -> str:
        return f"<notify.App on {self.store.name}>"

    @property
    def jobs(self) -> JobService:
        return self.service(JobService)

    @property
    def notifier(self) -> Notifier:
        return self.service(Notifier)

    @property
    def suppressions(self) -> Suppressions:
        return Suppressions(self.notifier.store, self.clock, self.channels, self.tenants.current)

    def devices(self, recipient: Any) -> Devices:
        """Return the devices of a recipient or its key. It also serves a class that has `devices` of its own."""
        with self.activate():
            return self.notifier.devices_of(recipient)

    @property
    def vapid_public_key(self) -> str | None:
        """Browsers subscribe with this key. It is None unless `push_url` has a `webpush://` URL."""
        return vapid.public_key_in(self.settings.push_url)

    def tenant_preferences(self, tenant: TenantId) -> TenantPreferences:
        """Return the defaults and locks that hold for a tenant's recipients."""
        return TenantPreferences(self, self.tenants.named(tenant, "tenant_preferences()"))

    def _start_process_parts(self) -> None:
        """Build the parts that a forked process cannot share with its parent."""
        self.tally = Tally(self.store, self.clock)
        self.channels = channels_of(self.settings, self.mail_renderer)
        self.profiles = Profiles(self.tenants, self.clock)

    def _listener_modules(self) -> Sequence[str]:
        if self.settings.listeners is not None:
            return self.settings.listeners
        named = app_module() or (app_name(None) or "").partition(":")[0].removesuffix(".py").replace("/", ".")
        return discovery.beside([name for name in (self.home, named) if name], self.root)

    @contextmanager
    def activate(self) -> Iterator[Self]:
        """Use this app in place of the default one, in this thread or task, for a block."""
        with context.activate(self):
            yield self

    def migrate(self) -> None:
        """Make the tables and the brokers' queues, or bring them up to date."""
        self.store.migrate()
        lanes = (*self.channels, JOBS_LANE, QUARANTINE_LANE)
        for client in self.queue.clients:
            client.call(
                client.broker.prepare,
                [Partition("default", lane, priority) for lane in lanes for priority in (SINGLE, BULK)],
            )

    def drain(self, *, advance: float | timedelta = 0, queues: Sequence[str] = ()) -> int:
        """Run what is due, in this process, until nothing is, and return how many attempts that took.

        `advance` first moves the app's clock, for tests.
        """
        if self.user_loop.is_current:
            raise UsageError("drain() cannot be called from inside a job.")
        self.enqueuer.refuse_if_closed()
        self.store.refuse_if_caller_holds_lock()
        self.release_held_jobs()
        self.clock.advance(checked_value(seconds, advance, "advance", "drain()"))
        handled = embedded.drain(self.runner(), self.loop, [queues] if isinstance(queues, str) else queues)
        off_loop(self.tally.write)
        self.maintenance.step_now_and_then()
        return handled

    async def adrain(self, *, advance: float | timedelta = 0, queues: Sequence[str] = ()) -> int:
        return await as_async(self.drain, advance=advance, queues=queues)

    def deliveries(
        self,
        *,
        recipient: Any = None,
        notification_id: str | None = None,
        channel: str | None = None,
        state: str | None = None,
        tag: str | None = None,
        tenant: TenantId | None = None,
        limit: int | None = 100,
    ) -> list[DeliveryRecord]:
        """The delivery log, newest first. `recipient` is a recipient, its key or a mail address."""
        limit = None if limit is None else checked_value(count, limit, "limit", "deliveries()")
        address, only = None, tenant_filter(tenant)
        # A key or an address belongs to the filter's tenant, whichever is current.
        scope = self.tenants.entered(None) if only and isinstance(recipient, str) else nullcontext()
        if is_address(recipient):
            address, recipient = recipient.strip(), Recipient(mail=recipient)
        key = None
        if recipient is not None:
            with scope:
                key = self.tenants.key_in(only, self._key_of(recipient, "The delivery log"))
            only = only or tenant_in(key)  # other tenants may have the same address
        return self.store.query(
            lambda connection: log.search(connection, key, notification_id, channel, state, tag, limit, address, only)
        )

    async def adeliveries(
        self,
        *,
        recipient: Any = None,
        notification_id: str | None = None,
        channel: str | None = None,
        state: str | None = None,
        tag: str | None = None,
        tenant: TenantId | None = None,
        limit: int | None = 100,
    ) -> list[DeliveryRecord]:
        return await as_async(
            self.deliveries,
            recipient=recipient,
            notification_id=notification_id,
            channel=channel,
            state=state,
            tag=tag,
            tenant=tenant,
            limit=limit,
        )

    def export(self, recipient: Any) -> dict[str, Any]:
        """Return a recipient's inbox, preferences, log, topics and devices, ready for `json.dumps`."""
        with self.activate():
            return PersonalData(self, recipient, "export()").export()

    async def aexport(self, recipient: Any) -> dict[str, Any]:
        return await as_async(self.export, recipient)

    def forget(self, recipient: Any) -> None:
        """Erase what is stored about a recipient or went to its addresses, and stop the deliveries that wait."""
        with self.activate():
            PersonalData(self, recipient, "forget()").erase()

    async def aforget(self, recipient: Any) -> None:
        await as_async(self.forget, recipient)

    def forget_tenant(self, tenant: TenantId) -> None:
        """Stop a tenant's jobs, and erase what is stored for it in small steps. If cut short, call it again."""
        forget_tenant(self, self.tenants.named(tenant, "forget_tenant()"))

    async def aforget_tenant(self, tenant: TenantId) -> None:
        await as_async(self.forget_tenant, tenant)

    def cancel(
        self,
        id: str | Sent | None = None,
        *,
        tag: str | None = None,
        recipient: Any = None,
        session: Any = None,
        tenant: TenantId | None = None,
    ) -> None:
        """Whatever has not gone yet of one send, or of all that have `tag` so far, never goes.

        A tag is cancelled with the caller's transaction, in `tenant` or the current one, and for `recipient` or all.
        """
        if tag is None and recipient is None and session is None and tenant is None:
            self.notifier.cancel(id)
        elif tag is None or id is not None:
            raise UsageError(
                "cancel() takes either a send's id, or tag= and, if you like, recipient=, session= and tenant=."
            )
        else:
            with self.activate(), self.tenants.if_given(tenant):
                self.notifier.cancel_tag(tag, recipient, session)

    async def acancel(
        self,
        id: str | Sent | None = None,
        *,
        tag: str | None = None,
        recipient: Any = None,
        session: Any = None,
        tenant: TenantId | None = None,
    ) -> None:
        await as_async(self.cancel, id, tag=tag, recipient=recipient, session=session, tenant=tenant)

    def report(self, channel: str, report: Report | Iterable[Report]) -> None:
        """Take a provider's word on messages or addresses, in one transaction. It may come early, and repeatedly."""
        with self.activate():
            receipts.take(self, self.enqueuer, channel, [report] if isinstance(report, Report) else report)

    async def areport(self, channel: str, report: Report | Iterable[Report]) -> None:
        await as_async(self.report, channel, report)

    def _key_of(self, recipient: Any, what: str) -> str:
        with self.activate():
            return required_key(recipient, what)

    def batch(self, id: str) -> Batch:
        handle = Batch(self, id)
        handle.status()
        return handle

    def close(self) -> None:
        """Drop connections and stop threads. It happens automatically at exit; the app can still be used afterwards."""
        self.enqueuer.held.close()
        close_channels(self)
        for loop in (self.loop, self.user_loop):
            if not loop.is_current:
                loop.stop()
        self.tally.write()
        for client in self.queue.clients:
            client.broker.close()
        self.orm.close()
        self.store.close()

    def runner(self, tries: int | None = None, timeout: float | None = None) -> Runner:
        handlers: dict[str, Handler] = {
            planning.KIND: JobHandler(self),
            fanout.KIND: DeliveryHandler(self),
            topics.KIND: TopicHandler(self),
            held.KIND: held.HeldHandler(self),
            queued.KIND: queued.ScheduledHandler(self),
            **self.framework.handlers(self),
        }
        return Runner(self, handlers, self.tally.note, tries or DEFAULT_TRIES, timeout or DEFAULT_TIMEOUT)

    def lane_limits(self, lane: str) -> tuple[int, Rate | None, list[Limit]]:
        if (channel := self.channels.get(lane)) is None:
            return _JOBS_CONCURRENCY if lane == JOBS_LANE else _UNKNOWN_LANE_CONCURRENCY, None, []
        return channel.concurrency, self.rate_limits.get(lane), channel.limits()

    def has_accounts(self, lane: str) -> bool:
        return self.profiles.are_used and lane in self.channels and self.channels[lane].has_profiles

    def run_here(self, jobs: Sequence[NewJob]) -> None:
        embedded.run_listed(self.runner(), self.loop, jobs)
        off_loop(self.tally.write)
        self.maintenance.step_now_and_then()

    def before_fork(self) -> None:
        # SQLite tracks its locks per process, so a connection that crosses a fork can lose writes on both sides.
        if self.store.is_sqlite:
            self.orm.close()
            self.store.close()
            if isinstance(self._database, Engine):
                self._database.dispose()

    def after_fork(self) -> None:
        _inherited.append((self.loop, self.user_loop, self.channels, self.profiles))
        self.store.after_fork()
        self.orm.after_fork()
        self.enqueuer.held.after_fork()
        for client in self.queue.clients:
            client.broker.after_fork()
        self._start_threads()
        self._start_process_parts()


def configure(**settings: Unpack[Arguments]) -> App:
    """Build an app and make it the process's default."""
    app = App(**settings)
    context.set_default(app)
    return app


def _calling_module() -> str | None:
    """The user's module that builds the app. None for the default one, which any module may be the first to use."""
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    name: str = getattr(frame.f_globals.get("__spec__"), "name", None) or frame.f_globals.get("__name__", "")
    return None if name.partition(".")[0] == "notify" else name


def _for_each_app(action: Callable[[App], None]) -> Callable[[], None]:
    def run() -> None:
        for app in list(_apps):
            action(app)

    return run


atexit.register(_for_each_app(App.close))
gevent_support.after_late_patching(_for_each_app(App.after_fork))
# While threads and executors still work, which jobs on the `sync` connection need. multiprocessing skips atexit.
threading._register_atexit(_for_each_app(App.release_held_jobs))  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_for_each_app(App.before_fork), after_in_child=_for_each_app(App.after_fork))
    os.register_at_fork(after_in_child=open_transactions.forget_inherited)
