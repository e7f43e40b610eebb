"""The tests of Postmark and Resend share these fixtures and helpers."""

import json

import pytest
from hypothesis import strategies as st

from notify.channels.callbacks import Callback
from notify.errors import Throttled
from notify.wiring import mailers_of
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, channel_for, run, send


def provider_at(url):
    return mailers_of({"default": [url]})["default"].providers[0].provider


def reports_of(server, body, headers):
    return provider_at(server.url).reports(Callback("POST", "https://example.com/receipts", headers, body))


def outcome(server, *arguments, url=None, **options):
    """Return the receipt or the error, and the delivery."""
    delivery = options.setdefault("delivery", a_delivery())
    return send(channel_for(url or server.url), *arguments, **options), delivery


def throttling_of(server):
    """Return what the provider itself raises, since a failover waits for its turn and asks again."""
    channel, delivery, provider = channel_for(), a_delivery(), provider_at(server.url)
    mail = channel.compose(ADA, a_message(), delivery)
    with pytest.raises(Throttled) as caught:
        run(provider, provider.send(channel._finish(mail, mail.sender, "<1@example.com>", [ADA]), delivery))
    assert not delivery.may_have_sent
    return caught.value


def a_full_message():
    message = a_message().subject("Счёт оплачен").cc(BOB, "Bob, Jr.").bcc(EVE).reply_to("help@example.com", "Помощь")
    message.header("List-Unsubscribe", "<https://example.com/u/1>").tag("invoice").metadata(order=7)
    return message.attach_data(bytes(range(256)), "счёт.pdf").embed(b"\x89PNG", "chart.png")


def bodies(server):
    return [json.loads(request.body) for request in server.requests]


def json_with(names, texts):
    """Make JSON of any shape, out of the names and texts that a parser looks for."""
    leaves = st.none() | st.booleans() | st.sampled_from([0, 1, -1, 300, 406, 0.0, "", "\ud800", *texts])
    values = st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(names), inner), max_leaves=4
    )
    return st.fixed_dictionaries({}, optional=dict.fromkeys(names, values)) | values
