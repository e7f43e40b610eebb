"""What the app builds from its settings: the channels, the maintenance tasks and the list of secrets."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import unquote

from sqlalchemy import URL, Connection

from notify._util.project import require
from notify.channels.accounts import Accounts
from notify.channels.apprise import AppriseChannel
from notify.channels.base import Channel
from notify.channels.failover import Failover
from notify.channels.http import HttpClient, Network
from notify.channels.http_provider import HttpProvider
from notify.channels.mail.channel import MailChannel
from notify.channels.mail.providers.mailgun import MailgunProvider
from notify.channels.mail.providers.postmark import PostmarkProvider
from notify.channels.mail.providers.resend import ResendProvider
from notify.channels.mail.providers.sendgrid import SendGridProvider
from notify.channels.mail.providers.ses import SesProvider
from notify.channels.mail.render.renderer import MailRenderer
from notify.channels.mail.smtp.provider import SmtpProvider
from notify.channels.providers import Provider, ProviderChannel, Registry
from notify.channels.push.apns import ApnsProvider
from notify.channels.push.channel import PushChannel
from notify.channels.push.fcm import FcmProvider
from notify.channels.slack.channel import SlackChannel
from notify.channels.sms.channel import SmsChannel, default_sender
from notify.channels.sms.twilio import TwilioProvider
from notify.channels.sms.vonage.provider import VonageProvider
from notify.channels.webhook import WebhookChannel
from notify.jobs import blobs, cancelling, failed, keys, rate_limits, results, tombstones
from notify.jobs.batches import state
from notify.monitoring import totals
from notify.notifications import digests, feeds, forget, inbox, log, receipts, subscriptions
from notify.notifications.inbox import BroadcastChannel, InboxChannel
from notify.queues import outbox
from notify.scheduler import ticks
from notify.settings import Settings
from notify.tenancy import TenantId
from notify.worker import controls

if TYPE_CHECKING:
    from notify.app import App

_MAIL_APIS: list[type[HttpProvider]] = [
    MailgunProvider,
    PostmarkProvider,
    ResendProvider,
    SendGridProvider,
    SesProvider,
]


def channels_of(settings: Settings, renderer: MailRenderer) -> Mapping[str, Channel]:
    sender = default_sender(settings.sms_from, settings.sms_region)
    vonage = partial(
        VonageProvider,
        key=settings.vonage_key,
        secret=settings.vonage_secret,
        host=settings.vonage_host,
        sender=sender,
        signature_secret=settings.vonage_signature_secret,
        signature_method=settings.vonage_signature_method,
    )
    client = HttpClient()
    twilio = partial(TwilioProvider, client=client, sender=sender, portal=settings.portal_address)
    sms = Registry("sms", {"vonage": vonage, "twilio": twilio}).failover("sms_url", settings.sms_url or ["vonage://"])
    mailers = mailers_of({"default": settings.mail_url, **settings.mailers}, client)
    own_mail, own_sms = (Accounts(partial(build, settings)) for build in (_tenants_mail, _tenants_sms))
    return {
        "mail": MailChannel(renderer=renderer, mailers=mailers, sender=settings.mail_from, accounts=own_mail),
        "database": InboxChannel(),
        "slack": SlackChannel(
            token=settings.slack_token,
            api_url=settings.slack_api_url,
            link_schemes=settings.link_schemes,
            allowed=settings.webhook_allow,
        ),
        "sms": SmsChannel(providers=sms, sender=settings.sms_from, region=settings.sms_region, accounts=own_sms),
        "push": _push_channel(settings, client),
        "broadcast": BroadcastChannel(),
        "webhook": WebhookChannel(secret=settings.webhook_secret, allowed=settings.webhook_allow),
        "apprise": AppriseChannel(allowed=settings.webhook_allow),
        **settings.channels,
    }


def _push_channel(settings: Settings, client: HttpClient) -> PushChannel:
    def web(url: str) -> Provider:
        from notify.channels.push.web import WebPushProvider  # late, since cryptography is slow to load

        return WebPushProvider(url, mail_from=settings.mail_from, allowed=settings.webhook_allow)

    registry = Registry("push", {"fcm": partial(FcmProvider, client=client), "apns": ApnsProvider, "webpush": web})
    providers = registry.failover("push_url", settings.push_url).providers if settings.push_url else []
    return PushChannel(providers, settings.link_schemes)


def mailers_of(given: Mapping[str, Sequence[object]], client: HttpClient | None = None) -> dict[str, Failover]:
    registry = _mail_registry(client or HttpClient())
    return {
        name: registry.failover("mail_url" if name == "default" else f"mailers[{name!r}]", urls)
        for name, urls in given.items()
        if urls or name != "default"
    }


def _mail_registry(client: HttpClient, allowed: Sequence[Network] | None = None) -> Registry:
    over_http = {kind.name: partial(kind, client=client) for kind in _MAIL_APIS}
    of_the_app = {"django": _django_provider} if allowed is None else {}  # a tenant must not name what is imported
    return Registry("mail", {"smtp": SmtpProvider, "smtps": SmtpProvider, **over_http, **of_the_app}, allowed)


def _django_provider(url: str) -> Provider:
    require("django", "django", "is django://, which")
    provider: Provider = import_module("notify.integrations.django.provider").DjangoProvider(url)
    return provider


def _tenants_mail(
    settings: Settings, tenant: TenantId, urls: Sequence[object], _: str | None, client: HttpClient
) -> Failover:
    return _mail_registry(client, settings.webhook_allow).failover(f"the mail_url of {str(tenant)!r}", urls)


def _tenants_sms(
    settings: Settings, tenant: TenantId, urls: Sequence[object], sender: str | None, client: HttpClient
) -> Failover:
    vonage = partial(VonageProvider.of_tenant, client=client, sender=sender)
    twilio = partial(TwilioProvider, client=client, sender=sender, portal=settings.portal_address, tenant=tenant)
    registry = Registry("sms", {"vonage": vonage, "twilio": twilio}, settings.webhook_allow)
    return registry.failover(f"the sms_url of {str(tenant)!r}", urls)


def maintenance_tasks_of(app: "App") -> list[Callable[[], int]]:
    def kept_since() -> float:
        return app.clock.now() - app.settings.keep_days * 86400

    def in_store(task: Callable[[Connection, float], int], moment: Callable[[], float]) -> Callable[[], int]:
        return lambda: app.store.transact(lambda connection: task(connection, moment()))

    return [
        *(
            in_store(task, app.clock.now)
            for task in (
                keys.prune,
                rate_limits.prune,
                failed.erase_expired,
                forget.sweep,
                tombstones.prune,
                ticks.prune,
                receipts.prune,
                digests.prune,
                feeds.prune,
                blobs.prune,
                subscriptions.prune,
            )
        ),
        *(in_store(task, kept_since) for task in (log.prune, state.prune, outbox.prune, results.prune)),
        lambda: app.store.transact(controls.prune_workers),
        lambda: app.store.transact(lambda connection: totals.prune(connection, kept_since(), app.clock.now())),
        lambda: cancelling.prune(app),
        lambda: inbox.prune(app),
        lambda: app.sandbox.prune(kept_since()),
    ]


def secrets_of(settings: Settings, database: URL, channels: Mapping[str, Channel]) -> list[str]:
    urls = [*settings.mail_url, *settings.sms_url, *(url for urls in settings.mailers.values() for url in urls)]
    passwords = [url.rpartition("@")[0].partition("://")[2].partition(":")[2] for url in urls if isinstance(url, str)]
    plain = (
        settings.slack_token,
        settings.vonage_secret,
        settings.secret_key,
        database.password,
        settings.vonage_signature_secret,
        *(settings.webhook_secret or "").split(),
        settings.dashboard_token,
        *settings.old_secret_keys,
        *(secret for each in channels.values() if isinstance(each, ProviderChannel) for secret in each.secrets(None)),
    )
    return [secret for secret in (*passwords, *map(unquote, passwords), *plain) if secret]
