"""`ProviderConformance` tests what every mail or SMS provider must do, through a real app."""

import logging
import re
import shutil
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol

import pytest

from notify.app import App
from notify.channels.base import Delivery
from notify.channels.providers import Provider
from notify.notifications.log import DeliveryRecord
from notify.notifications.recipients import Recipient
from notify.store.database import Store
from notify.testing.apps import temporary_app
from notify.testing.conformance.loopback import HttpRequest, HttpResponse, LoopbackServer
from notify.testing.conformance.samples import Hello

Behavior = Literal["accept", "refuse", "throttle", "hang_up", "garble", "hang"]
Scripted = HttpResponse | Callable[[HttpRequest], HttpResponse]
_PATIENCE = 60
_HOUR = 3600


class Service(Protocol):
    """A service is the server that the provider under test talks to."""

    @property
    def endpoint(self) -> str:
        """This is its URL, which holds `127.0.0.1:<port>`."""

    @property
    def offers(self) -> int:
        """This counts the messages that it was sent in full, whatever it answered."""

    def then(self, behavior: Behavior, quoting: str = "") -> None:
        """Treat one more message in this way; those after it are accepted. A refusal's text includes `quoting`."""


class HttpService(LoopbackServer):
    def __init__(self, suite: "ProviderConformance", tls: ssl.SSLContext | None = None) -> None:
        super().__init__(tls)
        self.offers = 0
        self._replies = {"accept": suite.accepted, "refuse": suite.refused, "throttle": suite.throttled}
        self._script: list[tuple[Behavior, str]] = []

    @property
    def endpoint(self) -> str:
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    def then(self, behavior: Behavior, quoting: str = "") -> None:
        self._script.append((behavior, quoting))

    def serve(self, request: HttpRequest) -> HttpResponse | None:
        with self._changed:
            self.offers += 1
            behavior, quoting = self._script.pop(0) if self._script else ("accept", "")
        if behavior == "garble":
            return HttpResponse(200, "<html>Welcome to nginx!</html>" if self.offers % 2 else [None])
        if behavior == "hang":
            self._stopping.wait()
        if (scripted := self._replies.get(behavior)) is None:
            return None
        response = scripted(request) if callable(scripted) else scripted
        return replace(response, body=_with_quote(response.body, quoting)) if quoting else response


def _with_quote(body: object, quote: str) -> object:
    """Add `quote` to each sentence of a body. Codes and ids have no space, and stay as they are."""
    if isinstance(body, Mapping):
        return {name: _with_quote(value, quote) for name, value in body.items()}
    if isinstance(body, list):
        return [_with_quote(item, quote) for item in body]
    return f"{body} {quote}" if isinstance(body, str) and " " in body else body


class _Backup(Provider):
    def __init__(self) -> None:
        self.sent = 0

    async def send(self, message: object, delivery: Delivery, /) -> None:
        self.sent += 1


class ProviderConformance:
    """Subclass it as `TestMyProvider`, with `provider`, `keys` and the service's three replies.

    For a service that does not speak HTTP, override the `service` fixture in place of the replies.
    """

    channel: Literal["mail", "sms"] = "mail"
    keys: Sequence[str]
    """These are the provider's secrets, which no error or log may show."""
    accepted: Scripted
    refused: Scripted
    """This reply refuses the message or its address for good."""
    throttled: Scripted
    provider_id: str | None = None
    """This is the id in `accepted`, if it has one."""

    app: App

    def provider(self, endpoint: str) -> str | Provider:
        """Return the URL or a new instance of a provider that sends to `endpoint`."""
        raise NotImplementedError(f"{type(self).__name__} needs provider(self, endpoint).")

    def settings(self, endpoint: str) -> dict[str, Any]:
        """Return any other settings that the provider needs."""
        return {}

    @pytest.fixture
    def service(self) -> Iterator[Service]:
        with HttpService(self) as service:
            yield service

    @pytest.fixture(scope="class")
    @staticmethod
    def _tables(tmp_path_factory: pytest.TempPathFactory) -> Path:
        path = tmp_path_factory.mktemp("tables") / "notify.db"
        with closing(Store(f"sqlite:///{path}")) as store:
            store.migrate()
        return path

    @pytest.fixture(autouse=True)
    def _apps(self, _tables: Path, tmp_path: Path, caplog: pytest.LogCaptureFixture) -> Iterator[None]:
        self._folder, self._empty = tmp_path, _tables
        caplog.set_level(logging.DEBUG, "notify")
        with ExitStack() as self._open:
            yield

    @pytest.fixture
    def nowhere(self, service: Service) -> Iterator[str]:
        """Give an endpoint at which nothing listens. Its port is held, so that no other test takes it."""
        with socket.socket() as held:
            held.bind(("127.0.0.1", 0))
            yield re.sub(r"(?<=127\.0\.0\.1:)\d+", str(held.getsockname()[1]), service.endpoint)

    def start(self, endpoint: str, *backups: Provider) -> None:
        self._open.close()
        shutil.copy(self._empty, self._folder / "notify.db")
        settings = {"mail_from": "shop@example.com", "sms_from": "+14155550199"}
        providers = {f"{self.channel}_url": [self.provider(endpoint), *backups]}
        arguments = {"tenancy": None, "channels": {}, **settings, **self.settings(endpoint), **providers}
        self.app = self._open.enter_context(temporary_app(self._folder, **arguments, sandbox=False))

    def send(self, **options: Any) -> DeliveryRecord:
        """Queue a message, run what is due, and return its row in the log."""
        self._sent = Recipient(mail="ada@example.com", sms="+14155550100").notify(Hello(self.channel), **options)
        return self._work(0)

    def finish(self) -> DeliveryRecord:
        """Let time pass until the last message has no attempt to come."""
        deadline = time.monotonic() + _PATIENCE
        while (row := self._work(_HOUR)).state == "retrying":
            assert time.monotonic() < deadline, f"The delivery did not end: {row}"
            time.sleep(0.02)
        return row

    def _work(self, advance: float) -> DeliveryRecord:
        deadline = time.monotonic() + _PATIENCE
        self.app.drain(advance=advance)
        while not (rows := self.app.deliveries(notification_id=self._sent.id)):
            assert time.monotonic() < deadline, "The delivery was not attempted."
            self.app.drain(advance=1)
        return rows[0]

    def test_an_accepted_message_is_sent_once(self, service: Service) -> None:
        self.start(service.endpoint, backup := _Backup())
        self.send()
        row = self.finish()
        assert (row.state, row.attempts, row.errors, service.offers, backup.sent) == ("sent", 1, [], 1, 0)
        assert self.provider_id in (None, row.provider_id)

    def test_a_refused_message_fails_at_once_and_shows_no_key(
        self, service: Service, caplog: pytest.LogCaptureFixture
    ) -> None:
        service.then("refuse", quoting=" ".join(self.keys))
        self.start(service.endpoint)
        assert (self.send().state, self.finish().attempts, service.offers) == ("failed", 1, 1)
        self._assert_no_key(caplog)

    def test_a_refused_message_goes_to_the_next_provider_unless_its_address_is_the_cause(
        self, service: Service, caplog: pytest.LogCaptureFixture
    ) -> None:
        service.then("refuse", quoting=" ".join(self.keys))
        self.start(service.endpoint, backup := _Backup())
        row = self.send(at_most_once=True)
        is_address = any("InvalidRoute" in (failed.traceback or "") for failed in self.app.failed.list())
        assert (row.state, backup.sent, service.offers) == (("failed", 0, 1) if is_address else ("sent", 1, 1))
        self._assert_no_key(caplog)

    def test_a_throttled_message_is_sent_later_and_uses_no_try(
        self, service: Service, caplog: pytest.LogCaptureFixture
    ) -> None:
        service.then("throttle", quoting=" ".join(self.keys))
        self.start(service.endpoint)
        self.send(tries=1, at_most_once=True)
        self._assert_no_key(caplog)
        row = self.finish()
        assert (row.state, row.attempts, service.offers) == ("sent", 1, 2)

    def test_a_throttled_message_goes_to_the_next_provider(self, service: Service) -> None:
        service.then("throttle")
        self.start(service.endpoint, backup := _Backup())
        assert (self.send(at_most_once=True).state, service.offers, backup.sent) == ("sent", 1, 1)

    @pytest.mark.parametrize("behavior", ["hang_up", "garble"])
    @pytest.mark.parametrize("at_most_once", [False, True])
    def test_after_a_lost_or_garbage_reply_it_is_repeated_once_at_most_and_never_fails_over(
        self, service: Service, behavior: Behavior, at_most_once: bool, caplog: pytest.LogCaptureFixture
    ) -> None:
        for _ in range(2):
            service.then(behavior)
        self.start(service.endpoint, backup := _Backup())
        self.send(at_most_once=at_most_once)
        assert service.offers == 1, "The provider must not repeat a request by itself."
        row = self.finish()
        assert (row.state, service.offers, backup.sent) == ("failed", 1 if at_most_once else 2, 0)
        assert "The outcome is unknown" in (row.reason or "")
        self._assert_no_key(caplog)

    def test_a_slow_reply_is_an_unknown_outcome(self, service: Service) -> None:
        service.then("hang")
        # On a busy machine the time may run out before the message has left, which is another case.
        for timeout in (0.3, 3, 30):
            self.start(service.endpoint, backup := _Backup())
            row = self.send(at_most_once=True, timeout=timeout)
            if service.offers:
                break
        assert (self.finish().state, service.offers, backup.sent) == ("failed", 1, 0)
        assert "unknown" in (row.reason or "") or "cannot be stopped" in (row.reason or "")

    def test_with_nothing_listening_it_uses_its_tries(self, nowhere: str, caplog: pytest.LogCaptureFixture) -> None:
        self.start(nowhere)
        assert self.send(tries=2, at_most_once=True).state == "retrying"
        row = self.finish()
        assert (row.state, row.attempts) == ("failed", 2)
        self._assert_no_key(caplog)

    def test_with_nothing_listening_it_goes_to_the_next_provider(self, nowhere: str) -> None:
        self.start(nowhere, backup := _Backup())
        row = self.send(at_most_once=True)
        assert (row.state, row.attempts, backup.sent) == ("sent", 1, 1)

    def _assert_no_key(self, caplog: pytest.LogCaptureFixture) -> None:
        rows = [(row, row.errors) for row in self.app.deliveries()]
        failures = [(failed.error, failed.traceback) for failed in self.app.failed.list()]
        shown = f"{rows} {failures} {self.app.suppressions.list()} {self.app.settings!r} {caplog.text}"
        assert [key for key in self.keys if key in shown] == [], "Return every key from the provider's secrets()."
