import asyncio
import logging
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from notify.channels import http_session
from notify.channels.sms.message import SmsMessage
from notify.errors import (
    ConfigurationError,
    Fail,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Retry,
    Throttled,
    UnknownOutcome,
)
from tests.channels.sms.helpers import NUMBER, channel_for, compose, new_delivery, run, send
from tests.support.vonage_server import VonageServer


@pytest.fixture
def server(monkeypatch):
    with VonageServer() as server:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca_path)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture
def channel(server):
    channel = channel_for(server)
    yield channel
    run(channel.close())


def failure(channel, delivery=None):
    with pytest.raises(NotifyError) as caught:
        send(channel, delivery=delivery)
    error = caught.value
    assert (error.__cause__, error.__context__) == (None, None)
    assert VonageServer.secret not in str(error)
    return error


def test_sending(server, channel):
    assert send(channel, "£5 & more+").provider_id == "SMS00001"
    send(channel, SmsMessage("Привет 😀").from_("+44 7700 900000").client_ref(7))
    assert server.messages == [
        {"to": "14155550100", "from": "Shop", "text": "£5 & more+", "type": "text", "client-ref": "d1"},
        {"to": "14155550100", "from": "447700900000", "text": "Привет 😀", "type": "unicode", "client-ref": "7"},
    ]
    assert server.connections == 1


@pytest.mark.parametrize(
    ("setting", "name"), [("key", "vonage_key"), ("secret", "vonage_secret"), ("sender", "sms_from")]
)
def test_a_missing_setting_is_named(server, setting, name):
    channel = channel_for(server, **{setting: None})
    for call in (lambda: send(channel), lambda: run(channel.check())):
        with pytest.raises(NotConfigured, match=name):
            call()
    assert server.requests == []


def test_a_snapshot_from_before_the_sender_was_set_is_sent(server, channel):
    run(channel.send(NUMBER, compose(), new_delivery()))
    assert server.messages[0]["from"] == "Shop"


def test_the_host_setting(server):
    send(channel := channel_for(server, host=f" https://{server.host}/ "))
    run(channel.close())
    assert len(server.messages) == 1
    with pytest.raises(ConfigurationError, match="vonage_host"):
        channel_for(server, host=f"http://{server.host}")


@pytest.mark.parametrize(
    ("kind", "statuses"),
    [
        (Retry, [5, 15, 29]),
        (ProviderDown, [4, 8, 9, 11, 14, 32]),
        (Fail, [2, 3, 6, 12, 22, 23, 99]),
        (InvalidRoute, [7, 33]),
    ],
)
def test_statuses(server, channel, kind, statuses):
    for status in statuses:
        for parts in (1, 3):
            server.refuse(*[status] * parts)
            error = failure(channel)
            assert (status, type(error)) == (status, kind)
            assert f"status {status}." in str(error)
    assert len(server.requests) == 2 * len(statuses)


def test_throttling_says_how_long_to_wait(server, channel):
    server.refuse(1).refuse(1, 1, 1).refuse(10).reply(429, "", {"Retry-After": 9})
    [state] = channel.providers_named("vonage")
    for wait in (1, 1, 1, 9):
        with pytest.raises(Throttled) as caught:
            run(state.provider.send(compose(sender="Shop"), delivery := new_delivery()))
        assert (caught.value.after, delivery.may_have_sent) == (wait, False)


def test_multipart_replies(server, channel):
    server.refuse(0, 0).refuse(0, 1, 0).refuse(1, 7)
    assert send(channel).provider_id == "SMS00001"
    partly = failure(channel)
    assert type(partly) is Fail
    assert "2 of the SMS's 3 parts (SMS00001, SMS00003)" in str(partly)
    assert type(failure(channel)) is InvalidRoute


def test_an_acceptance_that_the_sdk_cannot_parse_still_counts(server, channel):
    server.reply(200, {"message-count": 1, "messages": [{"status": 0, "message-id": "A"}]})
    assert send(channel).provider_id == "A"


def test_vonages_words_are_passed_on_without_the_secret(server, channel):
    server.reply(200, {"messages": [{"status": "3", "error-text": f"Bad to, {server.secret}"}]})
    assert "Bad to" in str(failure(channel))


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ((401, {}), ProviderDown),
        ((404, "<html>"), ProviderDown),
        ((307, "", {"Location": "/sms/json"}), ProviderDown),
        ((400, {}), Fail),
        ((503, "<html>"), Retry),
        ((500, {}), UnknownOutcome),
        ((502, "<html>"), UnknownOutcome),
        ((200, "<html>"), UnknownOutcome),
        ((200, {"messages": []}), UnknownOutcome),
        ((200, {"messages": [{}]}), UnknownOutcome),
        ((200, "{", {"Content-Length": 99, "Connection": "close"}), UnknownOutcome),
    ],
)
def test_http_replies(server, channel, reply, kind):
    server.reply(*reply)
    assert (type(failure(channel)), len(server.requests)) == (kind, 1)


@pytest.mark.parametrize("silence", [0, None], ids=["hang-up", "hang"])
def test_a_lost_reply_is_unknown_after_exactly_one_post(server, channel, silence):
    send(channel)
    server.hang(silence)
    delivery = new_delivery(timeout=60 if silence == 0 else 0.5)
    assert type(failure(channel, delivery)) is UnknownOutcome
    assert (len(server.wait_for(2)), len(server.requests), delivery.may_have_sent) == (2, 2, True)


def never_connects(channel, cause, timeout=60):
    delivery = new_delivery(timeout=timeout)
    error = failure(channel, delivery)
    assert (type(error), delivery.may_have_sent) == (ProviderDown, False)
    assert cause in str(error)


def test_a_refused_connection_is_temporary(server, channel):
    server.stop()
    never_connects(channel, "refused")
    server.start()
    assert send(channel).provider_id == "SMS00001"


def test_an_untrusted_certificate_is_temporary(channel, monkeypatch):
    with VonageServer() as other:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", other.ca_path)
        never_connects(channel, "certificate")


def test_a_handshake_that_hangs_is_temporary(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        channel = channel_for(server, host=f"127.0.0.1:{silent.getsockname()[1]}")
        never_connects(channel, "timed out", timeout=0.2)
    run(channel.close())


def test_unreadable_authorities_are_named(channel, monkeypatch, tmp_path):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "missing.pem"))
    never_connects(channel, "the trusted certificates cannot be read (no such file or directory)")


def test_a_connection_that_comes_after_the_timeout_carries_nothing(server, channel, monkeypatch):
    connect = asyncio.BaseEventLoop.create_connection

    async def slowly(*args, **options):
        await asyncio.sleep(0.3)
        return await connect(*args, **options)

    monkeypatch.setattr(asyncio.BaseEventLoop, "create_connection", slowly)
    never_connects(channel, "timed out", timeout=0.3)
    assert server.requests == []


def test_idle_connections_are_replaced(server, channel, monkeypatch):
    send(channel)
    server.drop_connections()
    send(channel)
    run(channel.close())
    monkeypatch.setattr(http_session, "IDLE_SECONDS", 0)
    send(channel)
    send(channel)
    assert (len(server.messages), server.connections) == (4, 4)


def test_threads_get_their_own_replies(server, channel):
    with ThreadPoolExecutor(4) as threads:
        receipts = list(threads.map(lambda number: send(channel, str(number)), range(40)))
    texts = [server.messages[int(receipt.provider_id[3:]) - 1]["text"] for receipt in receipts]
    assert texts == [str(number) for number in range(40)]
    assert server.connections <= 4


def test_a_netrc_does_not_replace_the_credentials(channel, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password else\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert send(channel).provider_id == "SMS00001"


def test_debug_logs_show_no_credentials_or_text(server, channel, caplog):
    caplog.set_level(logging.DEBUG)
    send(channel, "code 123456")
    send(channel, "code 123456")
    logging.getLogger("vonage").debug("the app's own call")
    header = server.requests[0].headers["Authorization"].removeprefix("Basic ")
    assert {server.secret, header} == set(channel.secrets(NUMBER))
    assert not [secret for secret in (server.secret, header, "code 123456") if secret in caplog.text]
    assert "the app's own call" in caplog.text


def test_check(server, channel):
    assert run(channel.check()) == "sms_url: Signed in to Vonage; the balance is 12.50 EUR."
    server.balance = 0
    assert "topping up" in run(channel.check())
    with pytest.raises(ProviderDown, match="vonage_secret"):
        run((wrong := channel_for(server, secret="wrong")).check())
    run(wrong.close())
    server.reply(200, "<html>")
    with pytest.raises(ProviderDown, match="no usable answer"):
        run(channel.check())
    assert server.messages == []


@pytest.mark.processes
def test_building_the_channel_loads_no_sdk():
    script = (
        "import sys; from tests.channels.sms.helpers import channel_for; channel_for(sender='Shop');"
        "print({'vonage_sms', 'aiohttp', 'requests', 'phonenumbers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.processes
@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="It may start no thread once the main one has ended.")
def test_a_thread_that_outlives_the_main_one_can_send(server):
    script = (
        "import threading, types; from tests.channels.sms.helpers import channel_for, send;"
        f"server = types.SimpleNamespace(key={server.key!r}, secret={server.secret!r}, host={server.host!r});"
        "threading.Thread(target=lambda: (threading.main_thread().join(), send(channel_for(server)))).start()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert [message["text"] for message in server.messages] == ["Hello"]


def test_a_senders_name_goes_without_its_spaces(server, channel):
    send(channel, SmsMessage("a").from_("My Shop 24"))
    assert server.messages[0]["from"] == "MyShop24"
