import asyncio
import json
import logging
import ssl
import subprocess
import sys
import time
import traceback

import pytest
import trustme

from notify import Recipient
from notify.channels.slack.message import SlackMessage
from notify.channels.slack.routes import SlackRoute
from notify.errors import (
    Fail,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Release,
    Retry,
    Throttled,
    UnknownOutcome,
)
from tests.channels.mail.sending import resolve_to_loopback
from tests.channels.slack.helpers import channel_for, deliver, new_delivery, run, send
from tests.support.shop import Note
from tests.support.slack_server import SlackServer

JSON = {"Content-Type": "application/json"}


@pytest.fixture(params=["token", "webhook"])
def route(request, server):
    return "#ops" if request.param == "token" else server.webhook_url


def failure(server, route="#ops", message="Hello", delivery=None, **settings):
    with pytest.raises(NotifyError) as caught:
        send(server, route, message, delivery, **settings)
    error = caught.value
    assert (error.__cause__, error.__context__) == (None, None)
    told = "".join(traceback.format_exception(error))
    assert server.token not in told
    assert server.webhook_url.rpartition("/")[2] not in told
    return error


def three_posts(*letters):
    return "".join(letter * 4000 for letter in letters or "abc")


def first_letters(server):
    return "".join(message["text"][0] for message in server.messages)


def test_posting_by_token(server):
    receipt = send(server, " #ops\n", SlackMessage("Привет <!here>").thread("1.2"))
    [message] = server.messages
    assert (message["channel"], message["token"], message["thread_ts"]) == ("#ops", server.token, "1.2")
    assert (message["text"], message["mrkdwn"], message["parse"]) == ("Привет &lt;!here&gt;", False, "none")
    assert receipt.provider_id == "1700000000.000001"


def test_posting_by_webhook_carries_no_token(server):
    send(server, server.webhook_url, SlackMessage().header("Paid"))
    assert server.messages[0]["blocks"][0]["text"]["text"] == "Paid"
    assert "Authorization" not in server.requests[0].headers


def test_only_channels_of_the_apps_workspace_need_its_token(server):
    server.tokens.add("xoxb-tenant")
    send(server, SlackRoute("C1", "xoxb-tenant"), token=None)
    send(server, server.webhook_url, token=None)
    error = failure(server, token=None)
    assert (type(error), "slack_token" in str(error)) == (NotConfigured, True)
    assert [message["token"] for message in server.messages] == ["xoxb-tenant", None]


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (Throttled, "ratelimited rate_limited"),
        (Retry, "service_unavailable request_timeout"),
        (UnknownOutcome, "internal_error fatal_error"),
        (ProviderDown, "invalid_auth not_authed token_revoked token_expired account_inactive missing_scope"),
        (InvalidRoute, "channel_not_found not_in_channel is_archived"),
        (Fail, "restricted_action_read_only_channel invalid_blocks msg_blocks_too_long no_text never_seen_before"),
    ],
)
def test_web_api_errors(server, kind, names):
    for name in names.split():
        server.refuse(name)
        delivery = new_delivery()
        error = failure(server, delivery=delivery)
        assert (name, type(error), delivery.may_have_sent) == (name, kind, kind is UnknownOutcome)
        assert kind is Throttled or name in str(error)
    assert len(server.requests) == len(names.split())


def test_a_refusal_points_at_the_faulty_block(server):
    details = {"messages": ["[ERROR] must be a url [json-pointer:/blocks/2/image_url]"]}
    server.reply(200, {"ok": False, "error": "invalid_blocks", "response_metadata": details})
    assert "/blocks/2/image_url" in str(failure(server))


@pytest.mark.parametrize(("others", "kind"), [([], Retry), (["must be a url [json-pointer:/blocks/2/url]"], Fail)])
def test_an_image_that_slack_could_not_download_is_tried_again(server, others, kind):
    faults = ["downloading image failed [json-pointer:/blocks/0/image_url]", *others]
    details, delivery = {"messages": [f"[ERROR] {fault}" for fault in faults]}, new_delivery()
    for more in ({"errors": faults}, {}):
        server.reply(200, {"ok": False, "error": "invalid_blocks", "response_metadata": details, **more})
        error = failure(server, delivery=delivery)
        assert (type(error), delivery.may_have_sent, "/blocks/0/image_url" in str(error)) == (kind, False, True)


def test_one_tenants_revoked_token_is_no_outage(server):
    assert type(failure(server, SlackRoute("#ops", "xoxb-revoked"))) is InvalidRoute
    assert "slack_token" in str(failure(server, token="xoxb-revoked"))


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, "invalid_payload", Fail),
        (400, "user_not_found", InvalidRoute),
        (403, "action_prohibited", Fail),
        (403, "invalid_token", InvalidRoute),
        (404, "channel_not_found", InvalidRoute),
        (404, "no_service", InvalidRoute),
        (404, "Cannot POST /services/T0000/B0000/hookSecret0123456789", InvalidRoute),
        (410, "channel_is_archived", InvalidRoute),
        (500, "rollup_error", Retry),
    ],
)
def test_webhook_errors(server, status, body, kind):
    server.reply(status, body)
    assert type(failure(server, server.webhook_url)) is kind


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ((503, "<html>Down</html>"), Retry),
        ((408, ""), Retry),
        ((500, "<html>Oops</html>"), UnknownOutcome),
        ((504, "<html>Gateway</html>"), UnknownOutcome),
        ((200, '{"ok": tr', JSON), UnknownOutcome),
        ((200, "[]", JSON), UnknownOutcome),
        ((200, "hello", {"Content-Type": "text/plain"}), UnknownOutcome),
        ((200, b"\xff" * 1_100_000), UnknownOutcome),
        ((200, "ok", {"Content-Length": 99, "Connection": "close"}), UnknownOutcome),
        ((413, "<html>Too large</html>"), Fail),
    ],
)
def test_replies_that_are_not_slacks_own(server, route, reply, kind):
    server.reply(*reply)
    assert type(failure(server, route)) is kind
    assert len(server.requests) == 1


@pytest.mark.parametrize(("header", "wait"), [("7", 7), ("0", 1), ("nan", 1), ("soon", 30), ("1e99", 86_400)])
def test_a_rate_limit_releases_for_as_long_as_slack_says(server, route, header, wait):
    server.rate_limit(header)
    error = failure(server, route)
    assert (type(error), error.after, len(server.requests)) == (Throttled, wait, 1)


@pytest.mark.parametrize("status", [302, 307])
def test_redirects_are_not_followed(server, route, status):
    server.reply(status, "", {"Location": server.webhook_url})
    assert type(failure(server, route)) is (ProviderDown if route == "#ops" else InvalidRoute)
    assert len(server.requests) == 1


@pytest.mark.parametrize("silence", [0, None], ids=["hang-up", "hang"])
def test_a_lost_reply_is_unknown_and_not_repeated(server, route, silence):
    channel, delivery = channel_for(server), new_delivery(timeout=60 if silence == 0 else 0.5)
    server.accept().hang(silence)

    async def on_a_kept_connection():
        await deliver(channel, route)
        await deliver(channel, route, delivery=delivery)

    with pytest.raises(UnknownOutcome):
        run(channel, on_a_kept_connection())
    assert (len(server.wait_for(2)), len(server.requests), delivery.may_have_sent) == (2, 2, True)


def test_a_connection_never_made_is_temporary(server, route):
    server.stop()
    delivery = new_delivery()
    error = failure(server, route, delivery=delivery)
    assert (type(error), delivery.may_have_sent) == (ProviderDown if route == "#ops" else Retry, False)
    assert "refused" in str(error)


def test_an_untrusted_certificate_gets_no_request():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with SlackServer(tls) as server:
        for route in ("#ops", server.webhook_url):
            error = failure(server, route)
            assert isinstance(error, Retry)
            assert "certificate" in str(error)
        assert server.requests == []


def test_a_send_cancelled_after_writing_may_have_been_sent(server):
    channel, delivery = channel_for(server), new_delivery()
    server.hang()

    async def cancel_it():
        task = asyncio.create_task(deliver(channel, delivery=delivery))
        await asyncio.sleep(0)
        assert not delivery.may_have_sent
        await asyncio.to_thread(server.wait_for, 1)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    run(channel, cancel_it())
    assert delivery.may_have_sent


def test_connections_are_kept_and_one_dropped_while_idle_costs_nothing(server):
    channel = channel_for(server)

    async def sends():
        await deliver(channel)
        await deliver(channel, server.webhook_url)
        assert server.connections == 1
        server.drop_connections()
        await deliver(channel)

    run(channel, sends())
    run(channel, deliver(channel))
    assert (len(server.messages), server.connections) == (4, 3)


def test_concurrent_tenants_keep_their_own_tokens(server):
    routes = [SlackRoute(f"C{number}", f"xoxb-C{number}") for number in range(20)]
    server.tokens.update(route.token for route in routes)
    channel = channel_for(server)

    async def all_at_once():
        await asyncio.gather(*(deliver(channel, route) for route in routes))

    run(channel, all_at_once())
    assert {SlackRoute(message["channel"], message["token"]) for message in server.messages} == set(routes)


def test_loopback_is_never_reached_through_a_proxy(server, route, monkeypatch):
    with SlackServer() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.origin)
        send(server, route)
        assert (len(server.messages), proxy.requests) == (1, [])


def test_a_retry_goes_on_from_the_first_unfinished_post(server, route):
    server.accept().rate_limit().accept().reply(503)
    progress = {}
    for kind, count in ((Throttled, 1), (Retry, 2)):
        delivery = new_delivery(progress=progress)
        error = failure(server, route, three_posts(), delivery)
        assert (type(error), f"{count} of 3 posts" in str(error)) == (kind, True)
        progress = json.loads(json.dumps(delivery.progress))
    receipt = send(server, route, three_posts(), new_delivery(progress=progress))
    assert first_letters(server) == "abc"
    assert receipt.provider_id == ("1700000000.000001" if route == "#ops" else None)
    assert "hookSecret" not in str(progress)


@pytest.mark.parametrize(
    ("route", "again", "posted"),
    [("#ops", "xbc", "abc"), ("#ops", "ax", "ax"), ("#ops", "x", "ax"), ("#b", "ab", "aab")],
)
def test_a_message_that_changed_between_attempts_loses_nothing(server, route, again, posted):
    delivery = new_delivery()
    server.accept().rate_limit()
    failure(server, "#ops", three_posts(), delivery)
    send(server, route, three_posts(*again), delivery)
    assert first_letters(server) == posted


def test_a_message_that_keeps_changing_fails_with_no_post_skipped(server):
    delivery = new_delivery()
    for letters in ("abc", "def"):
        server.accept().rate_limit()
        failure(server, "#ops", three_posts(*letters), delivery)
    assert type(failure(server, "#ops", three_posts(*"ghi"), delivery)) is Fail
    send(server, "#ops", three_posts(*"jkl"), delivery)
    assert first_letters(server) == "adjkl"


@pytest.mark.parametrize(("allow", "attempts"), [([], 1), (["127.0.0.1"], 2)])
def test_a_webhook_whose_name_leads_to_a_private_address_needs_webhook_allow(make_app, monkeypatch, allow, attempts):
    monkeypatch.setenv("no_proxy", "*")
    app = make_app(sandbox=False, webhook_allow=allow)
    with SlackServer() as server:
        url = f"https://{resolve_to_loopback(monkeypatch)}:{server.port}/services/s3cretpath"
        Recipient(slack=url).notify(Note("hello", "slack"), tries=2, backoff=0)
        app.drain()
    [row] = app.deliveries()
    assert (row.attempts, "webhook_allow" in row.reason, bool(server.connections)) == (attempts, not allow, bool(allow))


def test_a_long_message_stops_between_posts_when_time_runs_short(server, monkeypatch):
    # The loop's clock jumps while the first post is being answered.
    real_clock = time.monotonic
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda loop: real_clock() + 30 * len(server.messages))
    error = failure(server, "#ops", three_posts())
    assert (type(error), error.after, first_letters(server)) == (Release, 0, "a")


def test_debug_logs_show_no_secret_or_text(server, route, caplog):
    caplog.set_level(logging.DEBUG)
    send(server, route, "private words")
    server.hang_up()
    failure(server, route, "private words")
    assert caplog.records
    assert not [secret for secret in (server.token, "hookSecret", "private words") if secret in caplog.text]


def test_check(server):
    def check(**settings):
        return run(channel := channel_for(server, **settings), channel.check())

    assert check() == "Signed in to Acme as notify."
    assert server.messages == []
    with pytest.raises(NotConfigured, match="slack_token"):
        check(token=" ")
    with pytest.raises(ProviderDown, match="invalid_auth"):
        check(token="xoxb-wrong")
    server.hang_up()
    with pytest.raises(ProviderDown, match="no usable answer"):
        check()


@pytest.mark.processes
def test_composing_loads_no_sdk():
    script = (
        "import sys; from tests.channels.slack.helpers import compose; compose('a');"
        "print({'slack_sdk', 'aiohttp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
