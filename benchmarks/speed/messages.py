"""This module says where each customer's webhook, Slack message, SMS, push and mail go, and what they say."""

import os

HOST = os.environ["BENCH_HTTP_HOST"]
SLACK_API, SLACK_TOKEN = f"http://{HOST}/api/", "xoxb-benchmark"
VONAGE_KEY, VONAGE_SECRET = "benchmarkKey", "benchmarkSecret"
MAIL_URLS = {
    "Postmark": f"postmark://benchmarkKey?endpoint=http://{HOST}",
    "Postmark with events": f"postmark://benchmarkKey?endpoint=http://{HOST}&webhook_secret=benchmarkSecret",
    "SendGrid": f"sendgrid://benchmarkKey?endpoint=http://{HOST}",
    "Mailgun": f"mailgun://benchmarkKey@example.com?endpoint=http://{HOST}",
    "SES": f"ses://benchmarkKey:benchmarkSecret@eu-central-1?endpoint=http://{HOST}",
}
PUSH_URLS = [
    f"fcm://?key=account.json&endpoint=http://{HOST}",
    f"apns://TEAM:KEY@com.example.shop?key=AuthKey.p8&endpoint=http://{HOST}",
    f"webpush://{'B' * 42}A",
]


def webhook_url(id):
    return f"http://{HOST}/hooks/{id}"


def slack_channel(id):
    return f"C{id:08}"


def phone_number(id):
    return f"+14152{id:06}"


def invoice(id):
    number = 10_000 + id
    url = f"https://shop.example.com/invoices/{number}"
    return {"name": f"Customer {id}", "number": number, "total": f"${number % 997}.50", "url": url}


def sentence(id):
    return "{name} paid {total} for invoice {number}.".format_map(invoice(id))
