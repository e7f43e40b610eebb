"""Notifications by mail, database, Slack and SMS, through a durable queue."""

from typing import TYPE_CHECKING

# Exports are lazy: pytest imports this package for its plugin, in every suite of the environment.
if TYPE_CHECKING:
    from notify.app import App, configure
    from notify.channels.apprise import AppriseMessage
    from notify.channels.base import Channel, Delivery, Receipt, Report
    from notify.channels.links import Link, Mention
    from notify.channels.mail.markup import Markdown
    from notify.channels.mail.message import MailMessage
    from notify.channels.mail.rendered import Mailbox
    from notify.channels.slack.markup import Mrkdwn
    from notify.channels.slack.message import SlackMessage
    from notify.channels.slack.routes import SlackRoute
    from notify.channels.sms.message import SmsMessage
    from notify.channels.webhook.channel import WebhookRoute
    from notify.errors import (
        AttemptTimeout,
        BrokerError,
        ConfigurationError,
        DeliveryError,
        Fail,
        HiddenModel,
        InvalidRoute,
        MissingModel,
        NotConfigured,
        NotFound,
        NotifyError,
        OptionError,
        PartialSend,
        PayloadError,
        ProviderDown,
        Release,
        RenderError,
        Retry,
        SchemaError,
        StepFailed,
        StoreError,
        TransactionError,
        UnknownClass,
        UnknownOutcome,
        UsageError,
        WorkerCrashed,
    )
    from notify.events.base import Event
    from notify.events.models import Change, EmitsEvents, ModelCreated, ModelDeleted, ModelEvent, ModelUpdated
    from notify.i18n.catalogs import gettext, ngettext, npgettext, pgettext
    from notify.i18n.locales import current_locale, use_locale
    from notify.integrations.celery import CeleryQueue
    from notify.jobs.base import Dispatched, Job
    from notify.jobs.current import CurrentJob, current_job
    from notify.jobs.events import JobEvent, JobFailed, JobFinished, JobStarted
    from notify.jobs.failed import FailedJob
    from notify.jobs.flows.builders import batch, chain
    from notify.jobs.flows.handle import Batch, BatchStatus
    from notify.jobs.functions import job
    from notify.jobs.listeners import listen, subscribe, unlisten
    from notify.jobs.payload.classes import aliases
    from notify.monitoring.events import LongWait, QueueBusy
    from notify.monitoring.limits import Alerts
    from notify.notifications.base import Notification
    from notify.notifications.choices import Via
    from notify.notifications.events import NotificationEvent, NotificationFailed, NotificationSending, NotificationSent
    from notify.notifications.inbox import Inbox, InboxItem
    from notify.notifications.log import DeliveryRecord
    from notify.notifications.mailables import Mailable
    from notify.notifications.many import asend_to_many, send_to_many
    from notify.notifications.preferences import Preferences
    from notify.notifications.recipients import Notifiable, Recipient, Sent
    from notify.notifications.suppressions import Suppression
    from notify.scheduler.tasks import schedule
    from notify.scheduler.ticks import TaskRun
    from notify.store.autogenerate import skip_notify_tables
    from notify.tenancy import Tenancy
    from notify.worker.pools import Pool

__all__ = [
    "Alerts",
    "App",
    "AppriseMessage",
    "AttemptTimeout",
    "Batch",
    "BatchStatus",
    "BrokerError",
    "CeleryQueue",
    "Change",
    "Channel",
    "ConfigurationError",
    "CurrentJob",
    "Delivery",
    "DeliveryError",
    "DeliveryRecord",
    "Dispatched",
    "EmitsEvents",
    "Event",
    "Fail",
    "FailedJob",
    "HiddenModel",
    "Inbox",
    "InboxItem",
    "InvalidRoute",
    "Job",
    "JobEvent",
    "JobFailed",
    "JobFinished",
    "JobStarted",
    "Link",
    "LongWait",
    "MailMessage",
    "Mailable",
    "Mailbox",
    "Markdown",
    "Mention",
    "MissingModel",
    "ModelCreated",
    "ModelDeleted",
    "ModelEvent",
    "ModelUpdated",
    "Mrkdwn",
    "NotConfigured",
    "NotFound",
    "Notifiable",
    "Notification",
    "NotificationEvent",
    "NotificationFailed",
    "NotificationSending",
    "NotificationSent",
    "NotifyError",
    "OptionError",
    "PartialSend",
    "PayloadError",
    "Pool",
    "Preferences",
    "ProviderDown",
    "QueueBusy",
    "Receipt",
    "Recipient",
    "Release",
    "RenderError",
    "Report",
    "Retry",
    "SchemaError",
    "Sent",
    "SlackMessage",
    "SlackRoute",
    "SmsMessage",
    "StepFailed",
    "StoreError",
    "Suppression",
    "TaskRun",
    "Tenancy",
    "TransactionError",
    "UnknownClass",
    "UnknownOutcome",
    "UsageError",
    "Via",
    "WebhookRoute",
    "WorkerCrashed",
    "aliases",
    "asend_to_many",
    "batch",
    "chain",
    "configure",
    "current_job",
    "current_locale",
    "gettext",
    "job",
    "listen",
    "ngettext",
    "npgettext",
    "pgettext",
    "schedule",
    "send_to_many",
    "skip_notify_tables",
    "subscribe",
    "unlisten",
    "use_locale",
]

_HOMES = {
    "app": "App configure",
    "channels.apprise": "AppriseMessage",
    "channels.base": "Channel Delivery Receipt Report",
    "channels.links": "Link Mention",
    "channels.mail.markup": "Markdown",
    "channels.mail.message": "MailMessage",
    "channels.mail.rendered": "Mailbox",
    "channels.slack.markup": "Mrkdwn",
    "channels.slack.message": "SlackMessage",
    "channels.slack.routes": "SlackRoute",
    "channels.sms.message": "SmsMessage",
    "channels.webhook.channel": "WebhookRoute",
    "errors": (
        "AttemptTimeout BrokerError ConfigurationError DeliveryError Fail InvalidRoute MissingModel "
        "NotConfigured NotFound NotifyError OptionError PartialSend PayloadError ProviderDown Release "
        "HiddenModel RenderError Retry SchemaError StepFailed StoreError TransactionError UnknownClass "
        "UnknownOutcome UsageError WorkerCrashed"
    ),
    "events.base": "Event",
    "events.models": "Change EmitsEvents ModelCreated ModelDeleted ModelEvent ModelUpdated",
    "i18n.catalogs": "gettext ngettext npgettext pgettext",
    "i18n.locales": "current_locale use_locale",
    "integrations.celery": "CeleryQueue",
    "jobs.base": "Dispatched Job",
    "jobs.current": "CurrentJob current_job",
    "jobs.events": "JobEvent JobFailed JobFinished JobStarted",
    "jobs.failed": "FailedJob",
    "jobs.flows.builders": "batch chain",
    "jobs.flows.handle": "Batch BatchStatus",
    "jobs.functions": "job",
    "jobs.listeners": "listen subscribe unlisten",
    "jobs.payload.classes": "aliases",
    "monitoring.events": "LongWait QueueBusy",
    "monitoring.limits": "Alerts",
    "notifications.base": "Notification",
    "notifications.choices": "Via",
    "notifications.events": "NotificationEvent NotificationFailed NotificationSending NotificationSent",
    "notifications.inbox": "Inbox InboxItem",
    "notifications.log": "DeliveryRecord",
    "notifications.mailables": "Mailable",
    "notifications.many": "asend_to_many send_to_many",
    "notifications.preferences": "Preferences",
    "tenancy": "Tenancy",
    "notifications.recipients": "Notifiable Recipient Sent",
    "notifications.suppressions": "Suppression",
    "scheduler.tasks": "schedule",
    "scheduler.ticks": "TaskRun",
    "store.autogenerate": "skip_notify_tables",
    "worker.pools": "Pool",
}

if not TYPE_CHECKING:  # type checkers must go on reporting misspelt imports

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _HOMES.items():
            if name in names.split():
                value = globals()[name] = getattr(import_module(f"notify.{module}"), name)
                return value
        raise AttributeError(f"module 'notify' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
