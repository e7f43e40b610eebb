import asyncio
import ssl
from ipaddress import ip_network

import pytest
import trustme

from notify.channels import http_session
from notify.channels.base import Delivery
from notify.channels.http import HttpClient, HttpReply, NoReply, deadline_in
from tests.support.http_stand_in import HttpStandIn, Reply


class Echo(HttpStandIn):
    def answer(self, request):
        return Reply(200, request.body, {"Set-Cookie": "a=b"})


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def run(client, scenario):
    async def then_close():
        try:
            return await scenario
        finally:
            await client.close()

    return asyncio.run(then_close())


async def post(client, url, body=b"hello"):
    delivery = Delivery("d1", "n1", "Note", "webhook", may_have_sent=False)
    return await client.post(url, body, {}, deadline_in(30), delivery), delivery.may_have_sent


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_connection_dropped_while_the_loop_was_busy_gets_no_request(scheme, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client = HttpClient(authorities=lambda: str(tmp_path / "ca.pem"))

    async def scenario():
        url = f"{scheme}://127.0.0.1:{server.port}/"
        await post(client, url)
        await post(client, url)
        server.drop_connections()
        return await post(client, url)

    with Echo(tls if scheme == "https" else None) as server:
        assert run(client, scenario()) == (HttpReply(200, b"hello"), True)
    assert (len(server.requests), server.connections) == (3, 2)
    assert not any("Cookie" in request.headers for request in server.requests)


def test_connections_are_kept_for_only_so_many_hosts(monkeypatch):
    monkeypatch.setattr(http_session, "_MOST_KEPT_HOSTS", 1)
    monkeypatch.setattr(http_session, "IDLE_SECONDS", 600)
    client = HttpClient()

    async def connections_after(*servers):
        for server in servers:
            assert await post(client, f"http://127.0.0.1:{server.port}/") == (HttpReply(200, b"hello"), True)
        return first.connections, second.connections

    async def scenario():
        assert await connections_after(first, second, first, second) == (1, 2)
        monkeypatch.setattr(http_session, "IDLE_SECONDS", 0)  # the first host gives up its place
        assert await connections_after(second, second) == (1, 3)

    with Echo() as first, Echo() as second:
        run(client, scenario())


@pytest.mark.parametrize(("reads", "size", "read"), [(True, 300_000, 300_000), (True, 2**21, 2**20), (False, 5, 0)])
def test_how_much_of_a_reply_is_read(reads, size, read):
    client = HttpClient(reads_bodies=reads)
    with Echo() as server:
        reply, _ = run(client, post(client, f"http://127.0.0.1:{server.port}/", b"a" * size))
    assert (reply.status, len(reply.body)) == (200, read)


def test_nothing_is_written_after_the_deadline():
    async def scenario():
        url = f"http://127.0.0.1:{server.port}/"
        await post(client, url)
        return await client.post(url, b"late", {}, deadline_in(0), None)

    client = HttpClient()
    with Echo() as server:
        assert (run(client, scenario()), len(server.requests)) == (NoReply("timed out", False), 1)


def test_a_tunnel_that_the_proxy_refuses_has_sent_nothing(monkeypatch):
    client = HttpClient()
    with Echo() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.port}")
        proxy.reply(403)
        reply, may_have_sent = run(client, post(client, "https://provider.invalid/send"))
    assert (type(reply), reply.request_left, may_have_sent) == (NoReply, False, False)
    assert [(request.method, request.path) for request in proxy.requests] == [("CONNECT", "provider.invalid:443")]


@pytest.mark.parametrize(
    ("options", "environment", "is_proxied"),
    [
        ({}, {"ALL_PROXY": "http://proxy.invalid"}, True),
        ({}, {"HTTP_PROXY": "http://proxy.invalid"}, False),
        ({"proxies": ("https", "http")}, {"HTTP_PROXY": "http://proxy.invalid"}, True),
        ({}, {"HTTPS_PROXY": "http://proxy.invalid", "NO_PROXY": ".provider.invalid"}, False),
        ({"allowed": [ip_network("10.1.0.0/16")]}, {"HTTPS_PROXY": "http://proxy.invalid"}, False),
    ],
)
def test_which_proxy_applies(monkeypatch, options, environment, is_proxied):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    proxy = HttpClient(**options).proxy_for("https://api.provider.invalid:8443/send")
    assert proxy == ("http://proxy.invalid" if is_proxied else None)
