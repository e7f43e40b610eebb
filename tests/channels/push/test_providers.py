import asyncio
import ssl
import time
from collections import Counter
from contextlib import closing, suppress

import pytest
from typer.testing import CliRunner

from notify import send_to_many
from notify.channels import http2_session
from notify.channels.http import deadline_in
from notify.channels.push import vapid
from notify.channels.push.device import Device, from_base64url, to_base64url
from notify.channels.push.web import encrypted
from notify.cli import make
from notify.monitoring import doctor
from tests.channels.push.alerts import ANDROID, IPHONE, Alert, Member, send
from tests.support.push_servers import fcm_error


def outcome(app, user):
    row = send(app, user, tries=1)
    return "gone" if not user.devices.all() else row.state


def test_the_example_of_rfc_8291():
    public = "BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4"
    browser = Device("web", "https://push.example.net/", public, "BTBZMqHH6r4Tts7J_aSIgg")
    key, salt = vapid.private_key("yfWPiYE-n46HLnH0KqZOF1fJJU3MYrct3AELtAQ-oRw"), "DGv6ra1nlYgDCS1FRnbzlw"
    assert to_base64url(
        encrypted(b"When I grow up, I want to be a watermelon", browser, key, from_base64url(salt))
    ) == (
        "DGv6ra1nlYgDCS1FRnbzlwAAEABBBP4z9KsN6nGRTbVYI_c7VJSPQTBtkgcy27mlmlMoZIIgDll6e3vCYLocInmYWAmS6TlzAC8wEqKK6PBru3"
        "jl7A_yl95bQpu6cVPTpK4Mqgkf1CXztLVBSt2Ks3oZwbuwXPXLWyouBWLVWGNWQexSgSxsj_Qulcy4a-fN"
    )


def test_each_service_gets_a_vapid_token_of_its_own_and_each_message_new_keys(app, ada, web):
    for host in ("127.0.0.1", "127.0.0.1", "localhost"):
        ada.devices.add("web", web.subscribe(host))
    assert (send(app, ada).state, len(web.messages)) == ("sent", 3)
    assert len({request.headers["Authorization"] for request in web.requests}) == 2
    assert [len({request.body[part] for request in web.requests}) for part in (slice(16), slice(21, 86))] == [3, 3]
    assert {(each["sub"], each["exp"] - time.time() < 86400) for each in web.claims} == {("mailto:shop@example.com", 1)}
    assert web.requests[0].headers["Authorization"].endswith(f"k={app.vapid_public_key}")


def test_only_404_and_410_remove_a_browser_and_none_of_them_opens_the_breaker(app, ada, web):
    found = {}
    for status in (301, 400, 401, 403, 413, 429, 500, 502, 503, 404, 410):
        ada.devices.add("web", web.subscribe())
        web.reply(status, headers={"Location": "/elsewhere"})
        found[status] = outcome(app, ada)
        ada.devices.clear()
        assert not any(limit.breaker.is_open or limit.is_lowered for limit in app.channels["push"].limits())
    assert (found, len(web.requests)) == (dict.fromkeys(found, "failed") | {404: "gone", 410: "gone"}, len(found))


def test_an_endpoint_passes_the_network_guard_at_each_send(make_app, ada, web):
    ada.devices.add("web", web.subscribe())
    ada.devices.add("web", web.subscribe() | {"endpoint": f"https://localhost:{web.port}/send"})
    row = send(make_app(webhook_allow=[]), ada)
    assert (row.state, row.reason.count("not a public address"), web.connections) == ("failed", 2, 0)


def test_a_name_that_leads_to_a_private_address_is_not_connected_to(make_app, web):
    from notify.channels.push.web import WebPushProvider
    from tests.channels.test_webhook import ToLoopback

    app = make_app(push_url=WebPushProvider(web.url, mail_from="a@example.com", allowed=[], resolver=ToLoopback()))
    Member(1).devices.add("web", web.subscribe() | {"endpoint": f"https://push.example.com:{web.port}/send"})
    assert ("not a public address" in send(app, Member(1)).reason, web.connections) == (True, 0)


def test_fcm_removes_a_device_only_for_an_error_about_its_token(app, ada, fcm):
    kept = [(404,), (400, "INVALID_ARGUMENT"), (400, "INVALID_ARGUMENT", "message.data"), (403, "SENDER_ID_MISMATCH")]
    kept += [(401, "THIRD_PARTY_AUTH_ERROR"), (500, "INTERNAL")]
    gone = [(404, "UNREGISTERED"), (400, "INVALID_ARGUMENT", "message.token")]
    for error in (*kept, *gone):
        ada.devices.add("fcm", ANDROID)
        fcm.reply(*fcm_error(*error))
        assert outcome(app, ada) == ("gone" if error in gone else "failed"), error


def test_fcm_keeps_its_access_token_until_it_is_refused(app, ada, fcm):
    ada.devices.add("fcm", "c" * 22)
    send(app, ada)
    fcm.accept().reply(*fcm_error(401))
    assert [send(app, ada).attempts for _ in range(2)] == [1, 1]
    assert [(grant["scope"].rpartition("/")[2], "sub" in grant) for grant in fcm.grants] == [
        ("firebase.messaging", False)
    ] * 2
    assert [message["fid"] for message in fcm.messages] == ["c" * 22] * 3


def test_fcms_quota_uses_no_try(app, ada, fcm):
    ada.devices.add("fcm", ANDROID)
    fcm.reply(*fcm_error(429, "QUOTA_EXCEEDED"))
    assert send(app, ada, tries=1).state == "retrying"
    app.drain(advance=200)
    assert (app.deliveries()[0].state, len(fcm.messages)) == ("sent", 1)


def test_apns_removes_a_device_only_if_it_was_gone_after_it_was_added(app, ada, apns):
    now = time.time() * 1000
    for status, said, expected in [
        (400, {"reason": "BadDeviceToken"}, "failed"),
        (400, {"reason": "DeviceTokenNotForTopic"}, "failed"),
        (403, {"reason": "InvalidProviderToken"}, "failed"),
        (429, {"reason": "TooManyRequests"}, "failed"),
        (410, {"reason": "Unregistered", "timestamp": now - 1e6}, "skipped"),
        (410, {"reason": "Unregistered", "timestamp": now + 1e6}, "gone"),
    ]:
        ada.devices.add("apns", IPHONE)
        apns.script.append((status, said))
        assert outcome(app, ada) == expected, said


def test_a_device_that_is_added_again_during_the_send_is_kept(app, ada, fcm):
    def answer(request):
        app.devices("Member:1").add("fcm", ANDROID)
        return usual(request)

    usual, fcm.answer, fcm.gone = fcm.answer, answer, {ANDROID}
    ada.devices.add("fcm", ANDROID)
    assert outcome(app, ada) == "skipped"


def test_apns_keeps_its_connection_and_token_until_that_has_expired(app, ada, apns, monkeypatch):
    ada.devices.add("apns", IPHONE)
    apns.script += [None, "refuse", None, (403, {"reason": "ExpiredProviderToken"})]
    assert [send(app, ada).attempts for _ in range(3)] == [1, 1, 1]
    assert (list(Counter(apns.tokens).values()), len(apns.messages), len(apns.sockets)) == ([4, 1], 3, 1)
    monkeypatch.setattr(http2_session, "IDLE_SECONDS", 0)
    monkeypatch.setattr(http2_session, "_PING_SECONDS", 60)
    pings = apns.pings
    assert (send(app, ada).provider_id, apns.pings > pings, len(apns.sockets)) == ("apns-4", True, 1)


def test_after_a_goaway_in_mid_flight_each_device_gets_it_once(app, ada, apns):
    tokens = [f"{number:064x}" for number in range(1, 9)]
    for token in tokens:
        ada.devices.add("apns", token)
    apns.goaway = 8
    row = send(app, ada, at_most_once=True)
    assert (row.state, row.attempts, row.reason, len(apns.sockets)) == ("sent", 1, None, 2)
    assert sorted(token for token, _, _ in apns.messages) == tokens


@pytest.mark.parametrize("most_streams", [1, 100])
def test_apns_keeps_to_the_servers_streams_and_window(app, apns, most_streams):
    apns.most_streams = most_streams
    for number in range(1, 41):
        Member(number).devices.add("apns", f"{number:064x}")
    send_to_many(map(Member, range(1, 41)), Alert("x" * 3000))
    app.drain()
    assert ([row.attempts for row in app.deliveries(state="sent")], len(apns.messages)) == ([1] * 40, 40)


def test_a_connection_lost_before_the_reply_is_an_unknown_outcome(app, ada, apns):
    ada.devices.add("apns", IPHONE)
    apns.script += ["hang up"] * 3
    row = send(app, ada)
    assert (row.state, len(apns.messages), "for the second time" in row.reason) == ("failed", 2, True)


def test_apns_needs_a_trusted_certificate(app, ada, apns, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    ada.devices.add("apns", IPHONE)
    assert ("not trusted" in send(app, ada).reason, apns.messages) == (True, [])


def test_http2_goes_through_a_proxy(apns):
    heads, tasks = [], []

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        tasks.append(asyncio.current_task())
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", apns.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async def post():
        async with await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
            session = http2_session.Session(ssl.create_default_context(cafile=apns.ca_file))
            url, via = f"https://127.0.0.1:{apns.port}/3/device/{IPHONE}", proxy.sockets[0].getsockname()[1]
            request = {"data": b"{}", "headers": apns.signed_in(), "proxy": f"http://me:p%40ss@127.0.0.1:{via}"}
            reply = await session.request("POST", url, deadline_in(60), None, **request)
            await session.close()
            await asyncio.gather(*tasks)
            return reply

    assert asyncio.run(post()).status == 200
    assert heads[0].startswith(b"CONNECT 127.0.0.1:%d " % apns.port)
    assert b"Proxy-Authorization: Basic bWU6cEBzcw==" in heads[0]


def test_the_doctor_checks_each_provider_and_sends_nothing(make_app, fcm, apns, web, tmp_path):
    def findings(**settings):
        return [each for each in doctor.providers(make_app(**settings), Counter()) if each.check == "push"]

    assert ([each.level for each in findings()], fcm.messages, apns.messages) == (["ok"] * 3, [], [])
    (tmp_path / "account.json").write_text("{}")
    (tmp_path / "AuthKey.p8").write_text("s3cret")
    found = findings(mail_from=None)
    assert [(each.level, "?key=" in each.message or "contact" in each.message) for each in found] == [("fail", 1)] * 3
    assert [each.level for each in findings(push_url=None)] == ["note"]


def test_make_vapid_prints_a_line_for_the_env_file(make_app):
    result = CliRunner().invoke(make.commands, ["vapid"])
    name, _, url = result.stdout.strip().partition("=")
    assert (name, make_app(push_url=url).vapid_public_key in result.stderr) == ("NOTIFY_PUSH_URL", True)
