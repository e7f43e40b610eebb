"""The app's settings: from `NOTIFY`, then the environment, then what Django's own settings imply."""

from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections
from django.utils.module_loading import module_has_submodule

from notify.app import App
from notify.errors import ConfigurationError
from notify.integrations import hosting
from notify.integrations.django import mailers
from notify.integrations.django.framework import Django, across_threads
from notify.orm.django.compat import is_under_test
from notify.orm.django.databases import url_of
from notify.settings import Settings
from notify.tenancy import Tenancy
from notify.testing.apps import throwaway_app


def _given() -> dict[str, Any]:
    return hosting.given(getattr(settings, "NOTIFY", {}))


def store_alias() -> str | None:
    database = _given().get("database", "default")
    return database if isinstance(database, str) and database in connections else None


def build_app() -> App:
    return throwaway_app(read_settings()) if is_under_test() else App(read_settings())


def read_settings() -> Settings:
    given = _given()
    if "session_factory" in given:
        raise ConfigurationError("Under Django, models are loaded by Django. Leave out session_factory.")
    if isinstance(given.get("tenancy"), Tenancy):
        given["tenancy"] = across_threads(given["tenancy"])
    alias = store_alias()
    if alias and "database" in given:
        given["database"] = url_of(alias)
    elif isinstance(name := given.get("database"), str) and name.isidentifier():
        raise ConfigurationError(f'NOTIFY["database"] is {name!r}, which is neither a name in DATABASES nor a URL.')
    with_listeners = (
        each for each in apps.get_app_configs() if each.module and module_has_submodule(each.module, "listeners")
    )
    implied = {
        "database": url_of(alias) if alias else None,
        "locale": settings.LANGUAGE_CODE,
        "timezone": settings.TIME_ZONE,
        "listeners": hosting.listeners(f"{each.name}.listeners" for each in with_listeners),
        "mail_from": settings.DEFAULT_FROM_EMAIL if settings.is_overridden("DEFAULT_FROM_EMAIL") else None,
        **hosting.secret_keys(settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS),
    }
    return _with_djangos_mailers(hosting.settings_from({**given, "framework": Django()}, implied))


def _with_djangos_mailers(own: Settings) -> Settings:
    """Each of Django's mailers is one of ours under its alias, unless that name is taken."""
    implied = {alias: [url] for alias, url in mailers.implied_urls().items()}
    default = implied.pop(mailers.DEFAULT, [])
    is_set = "mail_url" in own.model_fields_set or mailers.DEFAULT in own.mailers
    return own.model_copy(update={"mail_url": own.mail_url if is_set else default, "mailers": implied | own.mailers})
