"""Who is asking, and the pages that answer them."""

import hmac
import secrets
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from notify._util.colors import WHITE, readable, text_on
from notify.context import current_app
from notify.errors import ConfigurationError, Retry
from notify.i18n.catalogs import gettext
from notify.jobs import tombstones
from notify.notifications.categories import UNLISTED
from notify.notifications.delivery.pipeline import locale_for
from notify.notifications.keying import required_key
from notify.notifications.notification import declared_categories
from notify.notifications.preferences import Preferences
from notify.notifications.recipients import Notifiable
from notify.store.rows import upsert
from notify.store.tables import controls
from notify.tenancy import Tenant, TenantId
from notify.web.portal_app.language import render
from notify.web.security import CONTENT_POLICY, ask, base_of, refuse_cross_site

if TYPE_CHECKING:
    from notify.app import App

_pages = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("pages")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)
_CHANNEL_LABELS = {"mail": "Email", "database": "In the app", "sms": "SMS", "slack": "Slack", "push": "Push"}
_DARK_CARD = "#1b1e28"
_SECRET = "portal_secret"


@dataclass(frozen=True, slots=True)
class Visitor:
    key: str
    id: str
    """The id ties a form, a request or an event to this person. It grants nothing, and does not reveal the key."""
    preferences: Preferences
    locale: str
    tenant: TenantId | None


@dataclass(frozen=True, slots=True)
class Portal:
    authenticate: Callable[[Request], Any]
    categories: Mapping[str, str] | None
    channels: Mapping[str, str] | None
    origins: Collection[str]

    async def visitor(self, request: Request) -> Visitor:
        """Every route but unsubscribing and receipts begins here, and uses no key but this one."""
        refuse_cross_site(request, self.origins)
        who = await ask(self.authenticate, request)
        if not who:
            is_reading = request.method in ("GET", "HEAD")
            raise HTTPException(
                401, "Sign in to see this." if is_reading else "Nothing was saved. Sign in, and try again."
            )
        if not isinstance(who, Notifiable | str):
            raise ConfigurationError(
                f"authenticate must return a recipient, its key or None, not a {type(who).__name__}."
            )
        return await run_in_threadpool(_visitor, who)

    def category_labels(self, chosen: Collection[str | None] = ()) -> dict[str, str]:
        """Also of those that the visitor has chosen before, so that every choice can be undone."""
        listed = current_app().categories
        known = (listed or sorted(declared_categories)) if self.categories is None else self.categories
        names = dict.fromkeys([*known, *filter(None, chosen)])
        return {name: self.category_label(name) for name in names if not listed or name in listed}

    def category_label(self, name: str) -> str:
        label = (self.categories or {}).get(name) or current_app().categories.get(name, UNLISTED).label
        return gettext(str(label or _in_words(name)))

    def channel_labels(self, tenant: TenantId | None = None) -> dict[str, str]:
        settings, own = current_app().settings, profile_of(tenant)
        has_sms = settings.sms_url or settings.vonage_key or own.sms_url
        in_use = {"mail": True, "database": True, "sms": has_sms, "slack": settings.slack_token or own.slack_token}
        in_use["push"] = settings.push_url
        named = (name for category in settings.categories.values() for name in category.channels or ())
        names = self.channels or [*(name for name, used in in_use.items() if used), *settings.channels, *named]
        return {name: self.channel_label(name) for name in names}

    def channel_label(self, name: str) -> str:
        return gettext((self.channels or {}).get(name) or _CHANNEL_LABELS.get(name) or _in_words(name))


def _visitor(who: Notifiable | str) -> Visitor:
    app, key = current_app(), required_key(who, "The portal")
    return Visitor(
        key,
        _id_of(app, key),
        app.notifier.preferences_of(who),
        locale_for(who, None, app.locale),
        app.tenants.of_key(key),
    )


def _id_of(app: "App", key: str) -> str:
    secret, deleted_at = app.settings.secret_key or "", None
    if app.notifier.uses_store:
        secret = secret or _stored_secret(app)
        # A database may give a deleted user's key to the next one.
        gone = app.store.query(lambda connection: tombstones.find(connection, [key])).get(key)
        deleted_at = gone and gone.deleted_at
    return hmac.digest(secret.encode(), ascii(("notify.visitor", key, deleted_at)).encode(), "sha256").hex()[:32]


def _stored_secret(app: "App") -> str:
    """An app without a `secret_key` gets a random one, since a plain hash of `users:42` is easy to guess."""
    query = select(controls.c.value).where(controls.c.name == _SECRET)
    while (secret := app.store.query(lambda connection: connection.scalar(query))) is None:
        app.store.transact(
            lambda connection: upsert(
                connection, controls, [{"name": _SECRET, "value": secrets.token_hex()}], replace=()
            )
        )
    return str(secret)


def _in_words(name: str) -> str:
    words = name.replace("_", " ").replace("-", " ")
    return words[:1].upper() + words[1:]


def page(
    request: Request,
    name: str,
    locale: str,
    values: Callable[[], Mapping[str, Any]],
    status: int = 200,
    tenant: TenantId | None = None,
) -> HTMLResponse:
    """`values` is called in the page's locale."""
    settings, own = current_app().settings, profile_of(tenant)
    style, policy = own.color and _style_of(own.color), CONTENT_POLICY
    if style:
        policy += f"; style-src 'self' 'sha256-{b64encode(sha256(style.encode()).digest()).decode()}'"
    if own.logo:
        policy += "; img-src 'self' {}://{}".format(*urlsplit(own.logo)[:2])
    frame = {"base": base_of(request), "logo": own.logo, "style": style}
    frame |= {"app_name": own.name or settings.app_name, "app_url": own.url or settings.url}
    html = render(_pages.get_template(f"{name}.html"), locale, lambda: {**frame, **values()})
    return HTMLResponse(html, status, {"content-security-policy": policy})


def profile_of(tenant: TenantId | None) -> Tenant:
    """A profile that fails leaves the app's look, since it must keep nobody from unsubscribing."""
    if tenant is not None and (profiles := current_app().profiles).are_used:
        with suppress(Retry):
            return profiles.of(tenant)
    return Tenant()


def _style_of(color: str) -> str:
    light, dark = (
        f":root {{ --accent: {shade}; --on-accent: {text_on(shade)}; }}"
        for shade in (readable(color, WHITE), readable(color, _DARK_CARD))
    )
    return f"{light} @media (prefers-color-scheme: dark) {{ {dark} }}"
