"""What Django gives a job: fresh connections and its translations."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from gettext import NullTranslations
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.db import connections
from django.utils import translation
from sqlalchemy import Connection

from notify.context import current_app
from notify.errors import UsageError
from notify.i18n.catalogs import Borrowed
from notify.i18n.locales import fallbacks
from notify.jobs.execution.handler import Handler
from notify.jobs.runtime import NOTHING, Framework
from notify.orm.base import JobSession, Orm
from notify.orm.django import async_queries, compat, transactions
from notify.orm.django.adapter import DjangoOrm
from notify.store.database import Store
from notify.tenancy import Tenancy, TenantId

if TYPE_CHECKING:
    from notify.jobs.runtime import Runtime

_pinned: ContextVar[tuple[TenantId | None] | None] = ContextVar("notify_pinned_tenant", default=None)


class Django(Framework):
    def orm(self, app: "Runtime") -> Orm:
        return DjangoOrm(app.store, app)

    def callers_writer(self, store: Store) -> Connection | None:
        writer = transactions.writer(store)
        return writer.connection_to(store) if writer else None

    @contextmanager
    def around(
        self, job_session: JobSession | None = None, tenant: AbstractContextManager[object] = NOTHING
    ) -> Iterator[None]:
        _close_stale()
        depths = {each.alias: len(compat.atomic_blocks(each)) for each in _of_this_thread()}
        try:
            with tenant:
                yield
        finally:
            was_left_open = _roll_back_to(depths)
            _close_stale()
        if was_left_open:
            raise UsageError(
                "A transaction.atomic block was left open, and has been rolled back. As middleware it can only go "
                "around a sync job whose other middleware is sync too. Use it inside the function."
            )

    def handlers(self, app: "Runtime") -> dict[str, Handler]:
        if not hasattr(settings, "TASKS"):  # importing the backport patches Django, and loads its admin
            return {}
        try:
            from notify.integrations.django import tasks
        except ImportError:  # before Django 6, with no backport or an old one
            return {}
        return {tasks.KIND: tasks.TaskHandler(app)}

    def catalog(self, locale: str) -> NullTranslations | None:
        return Borrowed(compat.catalog(_language(locale))) if settings.USE_I18N else None


def across_threads(tenancy: Tenancy) -> Tenancy:
    """Django keeps a connection for each thread, and many projects keep their tenant on it."""
    current, enter = tenancy.current, tenancy.enter
    return replace(
        tenancy,
        current=current and (lambda: pinned[0] if (pinned := _pinned.get()) else current()),
        enter=enter and async_queries.entering(enter),
    )


@contextmanager
def tenant_pinned() -> Iterator[None]:
    """The threads that work for this block have its tenant."""
    token = _pinned.set((current_app().tenants.current(),))
    try:
        yield
    finally:
        _pinned.reset(token)


def in_locale(locale: str) -> AbstractContextManager[object]:
    return translation.override(_language(locale)) if settings.USE_I18N else nullcontext()


def _language(locale: str) -> str:
    """Django knows `zh-hans`, and would not find it for `zh-cn`."""
    codes = [translation.to_language(name) for name in fallbacks(locale)]
    return next(filter(translation.check_for_language, codes), codes[0])


def _of_this_thread() -> list[Any]:
    return [] if asyncio._get_running_loop() else list(connections.all(initialized_only=True))


def _roll_back_to(depths: dict[str, int]) -> bool:
    """Or the next jobs on this thread would write, and send, into a transaction that never commits."""
    blocks = [block for each in _of_this_thread() for block in compat.atomic_blocks(each)[depths.get(each.alias, 0) :]]
    for block in reversed(blocks):
        block.__exit__(UsageError, None, None)
    return bool(blocks)


def _close_stale() -> None:
    if asyncio._get_running_loop() is not None:
        compat.submit_to_query_thread(_close_stale)
        return
    for connection in connections.all(initialized_only=True):
        if not compat.atomic_blocks(connection):
            connection.close_if_unusable_or_obsolete()
