"""Hooks notify into a Django project as it starts."""

from typing import Any

from django.apps import AppConfig, apps
from django.conf import settings
from django.core import checks
from django.core.signals import setting_changed
from django.db import connections
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from notify import context
from notify._util import gevent_support
from notify.channels.mail.outgoing import checked_mailbox
from notify.errors import InvalidRoute, NotifyError
from notify.events.models import EmitsEvents, announcer
from notify.i18n import locales
from notify.integrations import hosting
from notify.integrations.django import config, mailers
from notify.integrations.django.framework import in_locale
from notify.jobs.tombstones import ReusedIdListener
from notify.notifications.forget import forget_deleted
from notify.notifications.recipients import Notifiable
from notify.notifications.subscriptions import end_topics
from notify.orm.django import compat, signals
from notify.orm.django.adapter import may_reuse_keys
from notify.settings import SHORTEST_KEY
from notify.wiring import mailers_of

_note_reused_ids = ReusedIdListener()


class NotifyConfig(AppConfig):
    name = "notify.integrations.django"
    label = "notify"

    def ready(self) -> None:
        context.build_default_with(config.build_app)
        locales.followers.add(in_locale)
        hosting.trust(each.name for each in apps.get_app_configs())
        hosting.trust(filter(None, [settings.SETTINGS_MODULE]))  # a project's own package is seldom an app
        _make_users_notifiable()
        _wait_for_sqlite_lock()
        signals.follow_models()
        for model in apps.get_models():
            if any(may_reuse_keys(model, alias) for alias in connections):
                signals.on_delete(model, _note_reused_ids)
                signals.on_delete(model, end_topics)
            elif _has_chosen_keys(model):
                signals.on_delete(model, end_topics)
            if model._meta.pk.db_returning and not model.__module__.startswith("django."):
                signals.on_given_key(model, end_topics)
            if issubclass(model, Notifiable):
                signals.on_delete(model, forget_deleted)
                _route_by_email_field(model)
            if issubclass(model, EmitsEvents):
                signals.on_change(model, announcer)
        gevent_support.after_late_patching(compat.renew_thread_state)
        checks.register(_check_settings)
        post_migrate.connect(_after_migrate, self)
        setting_changed.connect(_after_override)
        autodiscover_modules("notifications", "schedule")


def _has_chosen_keys(model: Any) -> bool:
    """A key such as a slug may be taken again. Other models are spared the signals, which end Django's fast deletes."""
    key = model._meta.pk
    return not (key.db_returning or key.has_default() or key.is_relation or model.__module__.startswith("django."))


def _make_users_notifiable() -> None:
    """Django's own User cannot be given a mixin in code."""
    if apps.is_installed("django.contrib.auth"):
        user: Any = apps.get_model(settings.AUTH_USER_MODEL)
        if not issubclass(user, Notifiable):
            user.__bases__ += (Notifiable,)


def _route_by_email_field(model: Any) -> None:
    if getattr(model, "EMAIL_FIELD", "email") != "email" and not hasattr(model, "route_for_mail"):
        model.route_for_mail = lambda self, notification: getattr(self, self.EMAIL_FIELD)


def _wait_for_sqlite_lock() -> None:
    """Otherwise a transaction that reads first fails at once whenever a worker has written since."""
    if (alias := config.store_alias()) and connections[alias].vendor == "sqlite":
        connections.settings[alias]["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")


def _check_settings(**_: Any) -> list[checks.CheckMessage]:
    try:
        own = config.read_settings()
        mailers_of({"default": own.mail_url, **own.mailers})
    except NotifyError as error:
        return [checks.Error(str(error), id="notify.E001")]
    queued = [alias for alias, backend in mailers.configured().items() if backend.queues]
    if queued and not own.secret_key:
        text = f"EmailBackend encrypts the mail that it queues. Set a SECRET_KEY of {SHORTEST_KEY} characters or more."
        return [checks.Error(text, id="notify.E002")]
    try:
        for address in (
            (settings.SERVER_EMAIL, *mailers.admins()) if mailers.DEFAULT in queued and settings.ADMINS else ()
        ):
            checked_mailbox(str(address))
    except InvalidRoute as error:  # Django's log handler would drop each error report in silence
        return [checks.Error(f"In SERVER_EMAIL or ADMINS: {error}", id="notify.E003")]
    if not (own.sandbox or own.mail_url or "default" in own.mailers or own.mailers.keys() >= {*queued}):
        text = "No mail server is set, so queued mail will fail. Put a host in the mailer's OPTIONS, or set mail_url."
        return [checks.Warning(text, id="notify.W001")]
    return []


def _after_migrate(using: str, **_: Any) -> None:
    if compat.is_under_test():  # also sent after each TransactionTestCase
        _drop_app()
    elif using == (config.store_alias() or "default"):
        context.current_app().migrate()


def _after_override(setting: str, **_: Any) -> None:
    if setting == "NOTIFY":
        _drop_app()


def _drop_app() -> None:
    if (app := context.set_default(None)) is not None:
        app.close()
