"""The names under which payloads and keys record the library's own classes.

A name here never changes: stored jobs hold it, keys hash it, and older workers look for it. When a class moves or is
renamed, leave its name as it is and say in `_MOVED` where the class is.
"""

_MOVED: dict[str, str] = {}
"""By stored name, the `module:Name` of each class that is no longer there."""

_STORED = (
    "notify.channels.apprise:AppriseMessage",
    "notify.channels.base:Delivery",
    "notify.channels.base:Receipt",
    "notify.channels.base:Report",
    "notify.channels.links:Link",
    "notify.channels.links:Mention",
    "notify.channels.mail.markup:Markdown",
    "notify.channels.mail.outgoing:OutgoingMail",
    "notify.channels.mail.rendered:Attachment",
    "notify.channels.mail.rendered:Mailbox",
    "notify.channels.slack.markup:Mrkdwn",
    "notify.channels.slack.posts:ComposedSlack",
    "notify.channels.slack.routes:Conversation",
    "notify.channels.slack.routes:SlackRoute",
    "notify.channels.slack.routes:Webhook",
    "notify.channels.sms.channel:ComposedSms",
    "notify.channels.webhook.channel:WebhookRoute",
    "notify.events.base:Event",
    "notify.events.models:Change",
    "notify.events.models:ModelCreated",
    "notify.events.models:ModelDeleted",
    "notify.events.models:ModelEvent",
    "notify.events.models:ModelUpdated",
    "notify.jobs.base:Dispatched",
    "notify.jobs.base:Job",
    "notify.jobs.declared:Declared",
    "notify.jobs.events:JobEvent",
    "notify.jobs.events:JobFailed",
    "notify.jobs.events:JobFinished",
    "notify.jobs.events:JobStarted",
    "notify.jobs.failed:FailedJob",
    "notify.jobs.flows.handle:BatchStatus",
    "notify.jobs.functions:FunctionJob",
    "notify.jobs.listeners:ListenerJob",
    "notify.monitoring.alerts:QueueAlert",
    "notify.monitoring.events:LongWait",
    "notify.monitoring.events:QueueBusy",
    "notify.monitoring.limits:Alerts",
    "notify.notifications.base:Notification",
    "notify.notifications.events:NotificationEvent",
    "notify.notifications.events:NotificationFailed",
    "notify.notifications.events:NotificationSending",
    "notify.notifications.events:NotificationSent",
    "notify.notifications.inbox:InboxItem",
    "notify.notifications.log:DeliveryRecord",
    "notify.notifications.mailables:Mailable",
    "notify.notifications.recipients:Notifiable",
    "notify.notifications.recipients:Recipient",
    "notify.notifications.recipients:Sent",
    "notify.notifications.suppressions:Suppression",
    "notify.scheduler.hooks:TaskFailedMail",
    "notify.scheduler.queued:ScheduledSend",
    "notify.scheduler.ticks:TaskRun",
    "notify.storable:Storable",
    "notify.worker.pools:Pool",
)

LOCATIONS = {name: _MOVED.get(name, name) for name in _STORED}
STORED_NAMES = {location: name for name, location in LOCATIONS.items()}
