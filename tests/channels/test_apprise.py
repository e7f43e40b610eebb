import json
import logging.handlers
import socket

import pytest

from notify import AppriseMessage, Recipient
from tests.channels.test_webhook import Receiver
from tests.support.http_stand_in import Reply
from tests.support.shop import Note
from tests.support.smtp_server import SmtpServer


class Chat(Note):
    def to_apprise(self, recipient):
        return AppriseMessage(self.text, "Title", "warning")


class Service(Receiver):
    def answer(self, request):
        self._keep(json.loads(request.body))
        return Reply(200, {})

    @property
    def url(self):
        return f"json://127.0.0.1:{self.port}/s3cretpath"


@pytest.fixture
def send(make_app):
    def send(route, allow="127.0.0.1"):
        app = make_app(sandbox=False, webhook_allow=allow)
        Recipient(apprise=route).notify(Chat("<b>as typed</b>", "apprise"), backoff=0, tries=4)
        app.drain()
        return app.deliveries()[0]

    return send


def test_a_retry_goes_only_to_the_service_that_refused(send, caplog):
    with Service() as steady, Service() as shaky:
        shaky.reply(503)
        row = send([steady.url, shaky.url])
    assert (row.state, row.route, row.errors) == ("sent", "json://, json://", ["json:// answered HTTP 503."])
    assert [(m["title"], m["message"], m["type"]) for m in steady.messages + shaky.messages] == [
        ("Title", "<b>as typed</b>", "warning")
    ] * 2
    assert "s3cretpath" not in caplog.text


def test_a_lost_reply_is_repeated_once(send):
    with Service() as service:
        service.hang_up(times=4)
        assert (send(service.url).state, len(service.messages)) == ("failed", 2)


def test_a_service_that_is_down_gets_every_try(send):
    with Service() as service:
        pass
    assert send(service.url).attempts == 4


@pytest.mark.parametrize("route", ["nosuchservice://s3cret", "s3cret"])
def test_a_bad_url_fails_at_once_and_is_not_shown(send, route):
    row = send(route)
    assert (row.state, row.attempts, "s3cret" in f"{row} {row.errors}") == ("failed", 1, False)


@pytest.fixture
def service():
    with Service() as server:
        yield server


@pytest.fixture
def resolve(monkeypatch):
    """Answers each lookup with the next list of loopback addresses, and then keeps to the last."""
    real = socket.getaddrinfo

    def resolve(*answers):
        answers = list(answers)

        def lookup(host, *rest, **named):
            addresses = answers.pop(0) if len(answers) > 1 else answers[0]
            return [found for address in addresses for found in real(address, *rest, **named)]

        monkeypatch.setattr(socket, "getaddrinfo", lookup)

    return resolve


def is_refused(row, words):
    return (row.state, row.attempts, words in (row.reason or "")) == ("failed", 1, True)


@pytest.mark.parametrize(
    "url",
    [
        "json://127.0.0.1:{}/",
        "jsons://looks-public.example:{}/",
        "ntfy://looks-public.example:{}/topic?mode=private",
        "json://127.0.0.1:{}/?optional=yes",
        "mailto://example.com:{}?smtp=looks-public.example&from=a@example.com&to=b@example.com",
        "irc://looks-public.example:{}/#room",
    ],
)
def test_loopback_is_refused(send, service, resolve, url):
    resolve(["127.0.0.1"])
    assert is_refused(
        send(url.format(service.port) + ("&" if "?" in url else "?") + "cto=1&rto=1", []), "webhook_allow"
    )
    assert service.connections == 0


def test_each_connection_is_checked_whatever_an_earlier_lookup_said(send, service, resolve):
    resolve(["127.0.0.2"], ["127.0.0.1"])
    with socket.socket() as closed:
        closed.bind(("127.0.0.2", service.port))
        row = send(f"json://changes.example:{service.port}/", "127.0.0.2")
    assert (row.state, row.attempts, "webhook_allow" in row.reason, service.connections) == ("failed", 2, True, 0)


def test_a_name_with_a_refused_and_an_allowed_address_works(send, service, resolve):
    resolve(["127.0.0.2", "127.0.0.1"])
    with socket.socket() as closed:
        closed.bind(("127.0.0.2", service.port))
        service.reply(503)
        assert send(f"json://both.example:{service.port}/").state == "sent"


def test_mail_reaches_an_allowed_server(send):
    with SmtpServer() as server:
        row = send(f"mailto://127.0.0.1:{server.port}?from=shop@example.com&to=ada@example.com")
    assert (row.state, server.messages[0].recipients) == ("sent", ["ada@example.com"])


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(send, service, status):
    with Service() as other:
        service.reply(status, headers={"Location": f"http://127.0.0.1:{other.port}/"})
        assert is_refused(send(service.url + "?redirect=yes"), "redirect")
    assert other.connections == 0


def test_no_proxy_and_no_netrc_is_used(send, service, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login app password s3cret")
    with Service() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        assert (send(service.url).state, proxy.connections) == ("sent", 0)
    assert "Authorization" not in service.requests[0].headers


@pytest.mark.parametrize("scheme", ["syslog", "DBus", "gnome", "glib", "macosx", "windows", "blink1", "cups"])
def test_a_service_on_this_machine_is_refused_even_in_the_sandbox(app, scheme):
    Recipient(apprise=f"{scheme}://").notify(Chat("hello", "apprise"))
    app.drain()
    assert is_refused(app.deliveries()[0], "acts on this machine")


@pytest.mark.parametrize(
    ("url", "words"),
    [("mqtt://broker.example:{}/topic", "IP address"), ("xmpp://a:b@127.0.0.1:{}/c", "cannot be checked")],
)
def test_a_service_whose_connections_cannot_be_checked_is_refused(send, service, resolve, url, words):
    resolve(["127.0.0.1"])
    assert is_refused(send(url.format(service.port)), words)


def test_a_datagram_is_checked_too(send):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(20)
        url = f"rsyslog://127.0.0.1:{server.getsockname()[1]}"
        assert is_refused(send(url, []), "webhook_allow")
        assert (send(url).state, b"as typed" in server.recv(1000)) == ("sent", True)


@pytest.mark.parametrize(
    "url",
    [
        "workflow://127.0.0.1:{port}/flow/signature?template={file}",
        "mailto://127.0.0.1:{port}?from=a@example.com&to=b@example.com&pgp=encrypt&pgppub={file}",
    ],
)
def test_an_option_that_names_a_file_is_refused(send, service, tmp_path, url):
    (tmp_path / "own.json").write_text("{}")
    assert is_refused(send(url.format(port=service.port, file=tmp_path / "own.json") + "&cto=1"), "names a file")
    assert service.connections == 0


def test_urls_in_one_string_are_settled_one_by_one(send, service):
    with Service() as shaky:
        shaky.reply(503)
        assert send(f"{service.url}, {shaky.url}").state == "sent"
    assert (len(service.messages), len(shaky.messages)) == (1, 1)


def test_an_optional_url_that_failed_is_not_logged_as_sent(send, service):
    service.reply(503, times=4)
    assert send(service.url + "?optional=yes").state == "failed"


def test_the_apps_own_connections_are_left_alone(send, service):
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.2", 0))
        collector.settimeout(20)
        handler = logging.handlers.SysLogHandler(collector.getsockname())
        logging.getLogger("apprise").addHandler(handler)
        try:
            service.reply(503)
            assert (send(service.url).state, b"503" in collector.recv(1000)) == ("sent", True)
        finally:
            logging.getLogger("apprise").removeHandler(handler)
            handler.close()
        collector.sendto(b"afterwards", collector.getsockname())
