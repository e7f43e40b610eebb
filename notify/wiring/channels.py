"""The channels."""

from collections.abc import Mapping

from notify.channels.apprise import AppriseChannel
from notify.channels.base import Channel
from notify.channels.mail.channel import MailChannel
from notify.channels.mail.renderer import MailRenderer
from notify.channels.slack.channel import SlackChannel
from notify.channels.sms.channel import SmsChannel
from notify.channels.webhook.channel import WebhookChannel
from notify.notifications.inbox import BroadcastChannel, InboxChannel
from notify.settings import Settings


def channels_of(settings: Settings, renderer: MailRenderer) -> Mapping[str, Channel]:
    mailers = {**({"default": settings.mail_url} if settings.mail_url else {}), **settings.mailers}
    return {
        "mail": MailChannel(renderer=renderer, mailers=mailers, sender=settings.mail_from),
        "database": InboxChannel(),
        "slack": SlackChannel(
            token=settings.slack_token,
            api_url=settings.slack_api_url,
            link_schemes=settings.link_schemes,
            allowed=settings.webhook_allow,
        ),
        "sms": SmsChannel(
            key=settings.vonage_key,
            secret=settings.vonage_secret,
            host=settings.vonage_host,
            sender=settings.sms_from,
            region=settings.sms_region,
            gets_receipts=bool(settings.vonage_signature_secret),
        ),
        "broadcast": BroadcastChannel(),
        "webhook": WebhookChannel(secret=settings.webhook_secret, allowed=settings.webhook_allow),
        "apprise": AppriseChannel(allowed=settings.webhook_allow),
        **settings.channels,
    }
