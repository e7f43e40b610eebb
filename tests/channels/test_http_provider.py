"""HTTP providers share the form of their URLs, and one client."""

import asyncio
import gc
import os
import warnings
from urllib.parse import quote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify import Recipient
from notify._util.threads import LoopThread
from notify.channels.http import HttpClient, deadline_in
from notify.errors import ConfigurationError
from notify.wiring import mailers_of
from tests.channels.mail.json_apis import provider_at
from tests.channels.mail.sending import ADA, a_message, attempt, channel_for, send
from tests.channels.mail.test_batches import News
from tests.support.postmark_server import PostmarkServer
from tests.support.resend_server import ResendServer

KEY = "SeCrEt-0123"
_PIECES = [
    *"?&=@/:%#[] \n\0é\ud800",
    *(KEY, "%zz", "%0A", "endpoint=", "webhook_secret=", "region=", "message_stream=", "track_links="),
    *("http://", "https://", "127.0.0.1", "example.com", ":99999"),
]


@given(st.sampled_from(["postmark", "resend"]), st.sampled_from(["", f"{KEY}?"]), st.lists(st.sampled_from(_PIECES)))
def test_any_url_is_safe_to_use_or_is_refused_without_its_key(scheme, start, pieces):
    try:
        provider, problem = provider_at(f"{scheme}://{start}{''.join(pieces)}"), ""
    except ConfigurationError as error:
        provider, problem = None, str(error)
    assert KEY not in problem
    if provider:
        endpoint = urlsplit(provider.endpoint)
        assert endpoint.scheme == "https" or endpoint.hostname == "127.0.0.1"
        assert all(value.isascii() and value.isprintable() for value in provider.headers.values())
        assert KEY not in repr(provider)


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1), st.text(min_size=1))
def test_a_key_and_a_secret_come_back_as_they_were_given(key, secret):
    provider = provider_at(f"Postmark://{quote(key, safe='+')}/?webhook_secret={quote(secret, safe='+')}")
    assert (provider.key, provider.webhook_secret) == (key, secret)
    assert {key, secret} <= set(provider.secrets())


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("postmark://", "postmark://"),
        ("postmark://KEY@default", "postmark://"),
        ("postmark://KEY&webhook_secret=PASSWORD", "before its first option"),
        ("postmark://KEY?stream=news", "message_stream"),
        ("postmark://KEY?message_stream=../server", "stream's id"),
        ("postmark://KEY?track_links=yes", "html or off"),
        ("resend://KEY?webhook_secret=not base64", "whsec_"),
        ("resend://KEY?endpoint=http://example.com", "Only loopback"),
        ("resend://KEY?endpoint=https://example.com/a%0Ab", "endpoint"),
    ],
)
def test_a_wrong_url_names_its_fix(url, advice):
    with pytest.raises(ConfigurationError, match=advice):
        provider_at(url)


def test_providers_share_a_client_that_works_again_after_closing_and_on_another_loop():
    with PostmarkServer() as postmark, ResendServer() as resend:
        mailers = mailers_of({"default": [postmark.url], "other": [resend.url]})
        assert len({failover.providers[0].provider.client for failover in mailers.values()}) == 1
        channel = channel_for(postmark.url, other=[resend.url])
        messages = [a_message().line(text).mailer(name) for text in "ab" for name in ("default", "other")]
        ids = [send(channel, message=message).provider_id for message in messages]
    assert ids == ["pm-1", "re-1", "pm-2", "re-2"]


def test_closing_drops_the_connections_of_every_loop(eventually):
    client, other = HttpClient(), LoopThread("other")

    async def get():
        return (await client.get(server.endpoint, {}, deadline_in(30))).status

    with PostmarkServer() as server:
        assert other.submit(get()).result() == 401
        asyncio.run(client.close())
        eventually(lambda: not server._sockets)
    other.stop()


def test_loops_that_ended_without_closing_leave_no_sessions_behind():
    with PostmarkServer() as server, warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        channel = channel_for(server.url)
        assert [asyncio.run(attempt(channel)).provider_id for _ in range(3)] == ["pm-1", "pm-2", "pm-3"]
        assert len(channel._providers[0].provider.client._sessions) == 1
        asyncio.run(channel.close())
        gc.collect()


@pytest.mark.processes
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_connections_and_leaves_its_parents_open(make_app):
    with PostmarkServer() as server:
        app = make_app(mail_url=server.url, mail_from="shop@example.com", sandbox=False)
        Recipient(mail=ADA).notify_now(News())
        if not (child := os.fork()):
            try:
                Recipient(mail=ADA).notify_now(News())
                app.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert server.connections == 2
        Recipient(mail=ADA).notify_now(News())
    assert len(server.messages) == 3
