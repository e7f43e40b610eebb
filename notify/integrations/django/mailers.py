"""Django's mail settings say what a worker sends through: `MAILERS` from Django 6.1, and before it `EMAIL_BACKEND`."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from django.conf import settings
from django.utils.module_loading import import_string

from notify.errors import ConfigurationError

DEFAULT = "default"
SMTP = "django.core.mail.backends.smtp.EmailBackend"
_CONSOLE = "django.core.mail.backends.console.EmailBackend"
_FOR_DEVELOPMENT = [f"django.core.mail.backends.{n}.EmailBackend" for n in ("console", "dummy", "filebased", "locmem")]
_SMTP_SETTINGS = {
    "host": "EMAIL_HOST",
    "port": "EMAIL_PORT",
    "username": "EMAIL_HOST_USER",
    "password": "EMAIL_HOST_PASSWORD",
    "use_tls": "EMAIL_USE_TLS",
    "use_ssl": "EMAIL_USE_SSL",
    "timeout": "EMAIL_TIMEOUT",
    "ssl_keyfile": "EMAIL_SSL_KEYFILE",
    "ssl_certfile": "EMAIL_SSL_CERTFILE",
}


class Backend(NamedTuple):
    """A backend is the path of its class, and what it is made with."""

    path: str
    options: Mapping[str, Any] = {}
    alias: str | None = None

    @property
    def queues(self) -> bool:
        """This is true of our own backend and its subclasses."""
        try:
            return not self.path.startswith("django.") and hasattr(import_string(self.path), "queues_with_notify")
        except ImportError:  # it is reported when the backend is used
            return False

    def make(self) -> Any:
        return import_string(self.path)(**self.options, **({"alias": self.alias} if self.alias else {}))


def has_mailers() -> bool:
    """Django 5.2 and 6.0 ignore the setting."""
    from django.core import mail

    return hasattr(mail, "mailers") and hasattr(settings, "MAILERS")


def configured() -> dict[str, Backend]:
    if not has_mailers():
        return {DEFAULT: Backend(settings.EMAIL_BACKEND if settings.is_overridden("EMAIL_BACKEND") else SMTP)}
    mailers: Mapping[str, Any] = settings.MAILERS
    return {name: Backend(own.get("BACKEND", SMTP), own.get("OPTIONS", {}), name) for name, own in mailers.items()}


def admins() -> list[str]:
    """Before Django 6 each of `ADMINS` is a name and an address."""
    return [each[1] if isinstance(each, list | tuple) else each for each in settings.ADMINS]


def behind(ours: Backend) -> Backend | None:
    """Return what the `OPTIONS` of our own backend name: any `backend` with its options, or else an SMTP server."""
    options = dict(ours.options)
    if not options:
        return None
    if "backend" not in options and ("host" not in options or options.keys() - _SMTP_SETTINGS.keys()):
        raise ConfigurationError(
            f"The OPTIONS of MAILERS[{ours.alias!r}] must be those of Django's SMTP backend, with a host. For another "
            'backend, add its path to them, as in "backend": "anymail.backends.postmark.EmailBackend".'
        )
    return Backend(options.pop("backend", SMTP), options, ours.alias)


def implied_urls() -> dict[str, str]:
    """Return a provider's URL for each of Django's mailers that says where its mail goes."""
    return {alias: url for alias, backend in configured().items() if (url := _url_of(alias, backend))}


def _url_of(alias: str, backend: Backend) -> str | None:
    own = f"django://{quote(alias, safe='')}"
    if not backend.queues:
        if backend.path in _FOR_DEVELOPMENT:  # in production it would drop notifications, and log them as sent
            return own if settings.DEBUG else None
        if backend.path != SMTP:
            return own
        return _smtp_url(backend, own) if backend.alias or settings.is_overridden("EMAIL_HOST") else None
    if target := behind(backend):
        return _smtp_url(target, own) if target.path == SMTP else own
    if alias != DEFAULT:
        return None
    if not backend.alias and (not settings.DEBUG or any(map(settings.is_overridden, ("EMAIL_HOST", "EMAIL_PORT")))):
        return _smtp_url(Backend(SMTP), f"django://{SMTP}")
    return f"django://{_CONSOLE}" if settings.DEBUG else None


def _smtp_url(backend: Backend, through_django: str) -> str | None:
    given = backend.options if backend.alias else {name: getattr(settings, own) for name, own in _SMTP_SETTINGS.items()}
    if not (host := given.get("host")):
        return None
    if given.get("ssl_certfile") or given.get("ssl_keyfile"):  # our own client has no certificate
        return through_django
    use_ssl, use_tls = given.get("use_ssl"), given.get("use_tls")
    user, password = (quote(given.get(name) or "", safe="") for name in ("username", "password"))
    login = f"{user}:{password}@" if user and password else ""
    tls = "" if use_ssl else "?tls=required" if use_tls else "" if login else "?tls=off"
    place = (
        f"{f'[{host}]' if ':' in host else host}:{given.get('port') or (465 if use_ssl else 587 if use_tls else 25)}"
    )
    return f"{'smtps' if use_ssl else 'smtp'}://{login}{place}{tls}"
