"""This app sends through notify's inbox, webhook, Slack, SMS, push and mail channels, with default settings."""

import json
import os
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from sqlalchemy import select
from sqlalchemy.orm import DeclarativeBase

from benchmarks.speed import messages, push_devices
from benchmarks.speed.mail.content import APP_NAME, APP_URL, SENDER, TEMPLATES
from benchmarks.speed.mail.ours import message_for
from benchmarks.speed.shop import UserColumns
from notify import Notifiable, Notification, PushMessage, SlackMessage, configure, send_to_many

app = configure(
    database=os.environ["BENCH_DATABASE"],
    sandbox=False,
    webhook_secret=f"whsec_{b64encode(b'benchmark' * 4).decode()}",
    webhook_allow=["127.0.0.1"],
    slack_token=messages.SLACK_TOKEN,
    slack_api_url=messages.SLACK_API,
    vonage_key=messages.VONAGE_KEY,
    vonage_secret=messages.VONAGE_SECRET,
    vonage_host=messages.HOST,
    sms_from="Shop",
    push_url=messages.PUSH_URLS,
    mail_url=messages.MAIL_URLS.get(os.environ.get("BENCH_PROVIDER")),
    mail_from=f"{APP_NAME} <{SENDER}>",
    app_name=APP_NAME,
    url=APP_URL,
    templates=TEMPLATES,
)


class Base(DeclarativeBase):
    pass


class User(Notifiable, UserColumns, Base):
    def route_for_webhook(self, notification):
        return messages.webhook_url(self.id)

    def route_for_slack(self, notification):
        return messages.slack_channel(self.id)

    def route_for_sms(self, notification):
        return messages.phone_number(self.id)


@dataclass
class InvoicePaid(Notification):
    channel: str

    def via(self, user):
        return [self.channel]

    def to_database(self, user):
        return messages.invoice(user.id)

    def to_webhook(self, user):
        return messages.invoice(user.id)

    def to_slack(self, user):
        return SlackMessage(messages.sentence(user.id)).button("View invoice", messages.invoice(user.id)["url"])

    def to_sms(self, user):
        return messages.sentence(user.id)

    def to_push(self, user):
        invoice = messages.invoice(user.id)
        return (
            PushMessage("Invoice paid", messages.sentence(user.id)).url(invoice["url"]).data(invoice=invoice["number"])
        )

    def to_mail(self, user):
        return message_for(user, "mixed")


def _pem(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _set_up_push(platform):
    account = {"project_id": "shop", "client_email": SENDER, "token_uri": f"http://{messages.HOST}/token"}
    Path("account.json").write_text(json.dumps({**account, "private_key": _pem(rsa.generate_private_key(65537, 2048))}))
    Path("AuthKey.p8").write_text(_pem(ec.generate_private_key(ec.SECP256R1())))
    for id in app.store.query(lambda connection: connection.scalars(select(User.id)).all()):
        app.devices(f"{User.__tablename__}:{id}").add(platform, push_devices.device(platform, id, messages.HOST))


def queue(channel):
    app.migrate()
    if channel == "push":
        _set_up_push(os.environ["BENCH_PLATFORM"])
    send_to_many(select(User), InvoicePaid(channel))
