"""This row holds a worker's CPU for one delivery on each channel against that of one bare HTTP request."""

import sys
import time
from functools import partial

from sqlalchemy import text

from benchmarks.speed.targets import Comparison, Contestant, Row
from benchmarks.speed.trials import batch_members, start_notify, stop_notify
from tests.support.databases import free_port

_APP, _BARE = "channels_app", "aiohttp"
_PROVIDERS = ("Postmark", "Postmark with events", "SendGrid", "Mailgun", "SES")
_PLATFORMS = {"FCM": "fcm", "APNs": "apns", "Web Push": "web"}
_FEWEST = 1000  # fewer could all arrive between two looks at the CPU


class _InboxItems:
    """The inbox's rows stand in for arrivals at a sink."""

    def __init__(self, connection, expected):
        self._connection = connection
        self.expected = expected
        self._first_seen = {}

    def arrived(self):
        count = self._connection.scalar(text("SELECT count(*) FROM notify_inbox"))
        if count:
            self._first_seen.setdefault(count, time.monotonic())
        return count

    def repeated(self):
        return self._connection.scalar(text("SELECT count(*) - count(DISTINCT recipient) FROM notify_inbox"))

    def per_second(self):
        (early, began), (late, ended) = min(self._first_seen.items()), max(self._first_seen.items())
        return (late - early) / (ended - began) if late > early else 0


def _start_sink(trial, count, tls):
    port, ca_file = free_port(), [str(trial.folder / "ca.pem")] if tls else []
    trial.expect(count)
    # slack-sdk would take even loopback to a proxy.
    trial.environment = {name: value for name, value in trial.environment.items() if "_proxy" not in name.lower()}
    trial.environment |= {"BENCH_HTTP_HOST": f"127.0.0.1:{port}"} | ({"REQUESTS_CA_BUNDLE": ca_file[0]} if tls else {})
    trial.start([sys.executable, "-m", "benchmarks.speed.http_sink", str(port), *ca_file], "sink").wait_for_port(port)


def _deliveries(trial, count, channel):
    count = max(count, _FEWEST)
    _start_sink(trial, count, tls=channel == "sms")
    trial.new_database("sqlite", count)
    trial.step(_APP, "queue", channel)
    if channel == "database":
        trial.arrivals = _InboxItems(trial.enter_context(trial.connection()), count)
    worker = start_notify(trial, app=_APP)
    figures = trial.watch(worker)
    stop_notify(trial, worker)
    trial.require_rows("notify_jobs", 0)
    trial.require_rows("notify_deliveries WHERE state = 'sent'", count)
    return figures


def _mails(trial, count, provider):
    trial.environment["BENCH_PROVIDER"] = provider
    return _deliveries(trial, count, "mail")


def _pushes(trial, count, platform):
    trial.environment["BENCH_PLATFORM"] = platform
    return _deliveries(trial, count, "push")


def _alone(trial, count, client):
    count = max(count, _FEWEST)
    _start_sink(trial, count, tls=client == "vonage_sdk")
    command = [sys.executable, "-m", "benchmarks.speed.apps.http_clients_app", client, str(count)]
    return trial.watch(trial.start(command))


def _beside_bare(label, name, most=None):
    return Comparison(f"{label} beside one bare POST", [name], [_BARE], most and ("at most", most), "cpu_us")


ROWS = {
    "channels": Row(
        "A worker's CPU for one delivery, SQLite",
        [
            Contestant("notify inbox", 10_000, partial(_deliveries, channel="database")),
            Contestant("notify webhook", 5000, partial(_deliveries, channel="webhook")),
            Contestant("notify Slack", 4000, partial(_deliveries, channel="slack")),
            Contestant("notify SMS", 4000, partial(_deliveries, channel="sms")),
            *(Contestant(f"notify mail by {name}", 8000, partial(_mails, provider=name)) for name in _PROVIDERS),
            *(Contestant(f"notify {name}", 4000, partial(_pushes, platform=own)) for name, own in _PLATFORMS.items()),
            Contestant("notify batch member", 15_000, batch_members),
            Contestant(_BARE, 12_000, partial(_alone, client="bare_posts")),
            Contestant("slack-sdk", 6000, partial(_alone, client="slack_sdk")),
            Contestant("Vonage SDK", 1500, partial(_alone, client="vonage_sdk")),
        ],
        [
            _beside_bare("an inbox item", "notify inbox", 1.3),
            _beside_bare("a webhook", "notify webhook", 3.5),
            _beside_bare("a Slack message", "notify Slack", 5),
            _beside_bare("a Vonage SMS", "notify SMS", 9),
            *(_beside_bare(f"a mail by {name}", f"notify mail by {name}", 5) for name in _PROVIDERS),
            *(_beside_bare(f"a push by {name}", f"notify {name}", 6) for name in _PLATFORMS),
            _beside_bare("a no-op member of a batch", "notify batch member", 1.2),
            _beside_bare("slack-sdk alone", "slack-sdk"),
            _beside_bare("Vonage's SDK alone", "Vonage SDK"),
        ],
    )
}
