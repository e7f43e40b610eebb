"""This module says where each customer's webhook, Slack message and SMS go, and what they say."""

import os

HOST = os.environ["BENCH_HTTP_HOST"]
SLACK_API, SLACK_TOKEN = f"http://{HOST}/api/", "xoxb-benchmark"
VONAGE_KEY, VONAGE_SECRET = "benchmarkKey", "benchmarkSecret"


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
