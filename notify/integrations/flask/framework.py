"""What Flask gives a job: an app context, in which `db.session` is the job's own session."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from gettext import NullTranslations
from importlib import import_module
from typing import Any

from babel import Locale, localedata
from flask import Flask, current_app, has_app_context

from notify.i18n.catalogs import Borrowed
from notify.i18n.locales import fallbacks
from notify.jobs.runtime import NOTHING, Framework
from notify.orm.base import JobSession


class FlaskFramework(Framework):
    def __init__(self, app: Flask, db: Any) -> None:
        self._app = app
        self._db = db

    @contextmanager
    def around(
        self, job_session: JobSession | None = None, tenant: AbstractContextManager[object] = NOTHING
    ) -> Iterator[None]:
        with self._app.app_context(), tenant:
            if job_session is None or self._db is None:
                yield
                return
            was_open, session, registry = job_session.is_open, job_session.session, self._db.session.registry
            registry.set(session)
            try:
                yield
            finally:
                if job_session.is_open and job_session.session is session:
                    registry.clear()  # or the context's end would close it under the job's next step
                    if not (was_open or session.in_transaction() or session.identity_map):
                        job_session.close()

    def catalog(self, locale: str) -> NullTranslations | None:
        if "babel" not in self._app.extensions:
            return None
        with self._app.app_context(), in_locale(locale):
            return Borrowed(import_module("flask_babel").get_translations())


def in_locale(locale: str) -> AbstractContextManager[object]:
    if not has_app_context() or "babel" not in current_app.extensions:
        return nullcontext()
    known = next((name for name in fallbacks(locale) if localedata.exists(name)), "en")
    forced: AbstractContextManager[object] = import_module("flask_babel").force_locale(Locale.parse(known))
    return forced
