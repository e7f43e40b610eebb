"""The one suite for providers, against SMTP and Vonage. Each HTTP provider's own tests subclass it too."""

import pytest

from notify.testing import HttpResponse, ProviderConformance
from notify.testing.conformance.providers import HttpService
from tests.support.smtp_server import SmtpServer
from tests.support.vonage_server import VonageServer


class SmtpService(SmtpServer):
    @property
    def endpoint(self):
        return self.url

    @property
    def offers(self):
        return self.stages.count("body")

    def then(self, behavior, quoting=""):
        replies = {
            "refuse": f"554 5.6.0 Bad content {quoting}",
            "throttle": f"454 Throttling failure: Maximum sending rate exceeded. {quoting}",
            "garble": "Welcome to nginx!",
        }
        if behavior in replies:
            self.reply("body", replies[behavior])
        else:
            getattr(self, behavior)("body")


class TestSmtp(ProviderConformance):
    keys = ("Hunter2-Hunter2",)

    @pytest.fixture
    def service(self):
        with SmtpService(login=("shop", *self.keys)) as server:
            yield server

    def provider(self, endpoint):
        return endpoint


def vonage_part(**fields):
    return HttpResponse(200, {"message-count": "1", "messages": [fields]})


class TestVonage(ProviderConformance):
    channel = "sms"
    keys = (VonageServer.secret,)
    accepted, provider_id = vonage_part(status="0", **{"message-id": "SMS1"}), "SMS1"
    refused = vonage_part(status="3", **{"error-text": "Invalid value"})
    throttled = vonage_part(status="1", **{"error-text": "Throughput Rate Exceeded"})

    @pytest.fixture
    def service(self, monkeypatch):
        with VonageServer() as vonage, HttpService(self, vonage._tls) as service:
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", vonage.ca_path)
            yield service

    def provider(self, endpoint):
        return "vonage://"

    def settings(self, endpoint):
        return {"vonage_key": VonageServer.key, "vonage_secret": VonageServer.secret, "vonage_host": endpoint}
