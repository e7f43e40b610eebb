"""Notifications by mail, database, Slack and SMS, through a durable queue."""

from typing import TYPE_CHECKING

# Exports are lazy: pytest imports this package for its plugin, in every suite of the environment.
if TYPE_CHECKING:
    from notify.app import App, configure
    from notify.channels.apprise import AppriseMessage
    from notify.channels.base import Channel, Delivery, Receipt, Report
    from notify.channels.mail.message import MailMessage
    from notify.channels.mail.outgoing import Mailbox
    from notify.channels.mail.render.fragments import Markdown
    from notify.channels.providers import Provider
    from notify.channels.slack.message import SlackMessage
    from notify.channels.slack.routes import SlackRoute
    from notify.channels.slack.text import Mrkdwn
    from notify.channels.sms.message import SmsMessage
    from notify.channels.text import Link, Mention
    from notify.channels.webhook import WebhookRoute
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
    from notify.events.bus import Event
    from notify.events.models import Change, EmitsEvents, ModelCreated, ModelDeleted, ModelEvent, ModelUpdated
    from notify.i18n.catalogs import gettext, ngettext, npgettext, pgettext
    from notify.i18n.locales import current_locale, use_locale
    from notify.integrations.celery import CeleryQueue
    from notify.jobs.batches.builders import batch, chain
    from notify.jobs.batches.handle import Batch, BatchStatus
    from notify.jobs.current import CurrentJob, current_job
    from notify.jobs.events import JobEvent, JobFailed, JobFinished, JobStarted
    from notify.jobs.failed import FailedJob
    from notify.jobs.job import Dispatched, Job, job
    from notify.jobs.listeners import listen, subscribe, unlisten
    from notify.monitoring.events import LongWait, QueueBusy
    from notify.monitoring.thresholds import Alerts
    from notify.notifications.events import NotificationEvent, NotificationFailed, NotificationSending, NotificationSent
    from notify.notifications.inbox import Inbox, InboxItem
    from notify.notifications.log import DeliveryRecord
    from notify.notifications.mailable import Mailable
    from notify.notifications.notification import Notification, Via
    from notify.notifications.preferences import Preferences
    from notify.notifications.recipients import Notifiable, Recipient, Sent
    from notify.notifications.send import asend_to_many, send_to_many
    from notify.notifications.suppressions import Suppression
    from notify.payload.classes import aliases
    from notify.scheduler.tasks import schedule
    from notify.scheduler.ticks import TaskRun
    from notify.store.schema import skip_notify_tables
    from notify.supervisor.pools import Pool
    from notify.tenancy import Tenancy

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
    "Provider",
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
    "channels.mail.message": "MailMessage",
    "channels.mail.outgoing": "Mailbox",
    "channels.mail.render.fragments": "Markdown",
    "channels.slack.message": "SlackMessage",
    "channels.slack.routes": "SlackRoute",
    "channels.slack.text": "Mrkdwn",
    "channels.providers": "Provider",
    "channels.sms.message": "SmsMessage",
    "channels.text": "Link Mention",
    "channels.webhook": "WebhookRoute",
    "errors": (
        "AttemptTimeout BrokerError ConfigurationError DeliveryError Fail HiddenModel InvalidRoute "
        "MissingModel NotConfigured NotFound NotifyError OptionError PartialSend PayloadError ProviderDown "
        "Release RenderError Retry SchemaError StepFailed StoreError TransactionError UnknownClass "
        "UnknownOutcome UsageError WorkerCrashed"
    ),
    "events.bus": "Event",
    "events.models": "Change EmitsEvents ModelCreated ModelDeleted ModelEvent ModelUpdated",
    "i18n.catalogs": "gettext ngettext npgettext pgettext",
    "i18n.locales": "current_locale use_locale",
    "integrations.celery": "CeleryQueue",
    "jobs.batches.builders": "batch chain",
    "jobs.batches.handle": "Batch BatchStatus",
    "jobs.current": "CurrentJob current_job",
    "jobs.events": "JobEvent JobFailed JobFinished JobStarted",
    "jobs.failed": "FailedJob",
    "jobs.job": "Dispatched Job job",
    "jobs.listeners": "listen subscribe unlisten",
    "monitoring.events": "LongWait QueueBusy",
    "monitoring.thresholds": "Alerts",
    "notifications.events": "NotificationEvent NotificationFailed NotificationSending NotificationSent",
    "notifications.inbox": "Inbox InboxItem",
    "notifications.log": "DeliveryRecord",
    "notifications.mailable": "Mailable",
    "notifications.notification": "Notification Via",
    "notifications.preferences": "Preferences",
    "notifications.recipients": "Notifiable Recipient Sent",
    "notifications.send": "asend_to_many send_to_many",
    "notifications.suppressions": "Suppression",
    "payload.classes": "aliases",
    "scheduler.tasks": "schedule",
    "scheduler.ticks": "TaskRun",
    "store.schema": "skip_notify_tables",
    "supervisor.pools": "Pool",
    "tenancy": "Tenancy",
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
