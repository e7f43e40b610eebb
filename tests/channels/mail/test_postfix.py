"""Mail through a real Postfix."""

import pytest

from notify import Recipient
from tests.channels.mail.sending import ADA, BOB, a_delivery, a_message, channel_for, send
from tests.support.postfix import Postfix
from tests.support.shop import Note

pytestmark = pytest.mark.processes


def test_the_receipt_names_the_provider_also_when_a_copy_is_refused():
    with Postfix(unknown=[BOB]) as server:
        receipts = [send(channel_for(server.url), ADA, message) for message in (a_message(), a_message().cc(BOB))]
        assert server.wait_for(2) == [ADA, ADA]
    assert [receipt.provider for receipt in receipts] == ["smtp", "smtp"]
    assert "550 5.1.1" in receipts[1].note


@pytest.mark.parametrize("dead_ones", [22, 45])
def test_the_good_addresses_get_the_mail_once_although_postfix_ends_the_talk_over_the_dead_ones(dead_ones):
    dead, good = ([f"{kind}{n}@example.com" for n in range(count)] for kind, count in (("x", dead_ones), ("ok", 99)))
    delivery = a_delivery()
    with Postfix(unknown=dead) as server:
        receipt = send(channel_for(server.url), ADA, a_message().bcc([*good[:50], *dead, *good[50:]]), delivery)
        assert sorted(server.wait_for(100)) == sorted([ADA, *good])
        assert "too many errors" in server.log
        assert server.log.count("message-id=") == 1
        assert f" {receipt.provider_id}: message-id=<{delivery.id}@" in server.log
    assert sorted(delivery.dead_addresses) == sorted(dead)


def test_a_postfix_that_will_not_have_us_is_followed_by_the_next_and_blames_no_recipient(make_app):
    with Postfix(smtpd_recipient_restrictions="permit_sasl_authenticated,reject") as first, Postfix() as second:
        app = make_app(sandbox=False, mail_url=[first.url, second.url], mail_from="shop@example.com")
        Recipient(mail=ADA).notify(Note("Hello", "mail"), tries=1)
        app.drain()
        assert (first.delivered, second.wait_for(1)) == ([], [ADA])
        [row] = app.deliveries()
        assert f" {row.provider_id}: to=<{ADA}>" in second.log
    assert (row.state, len(row.errors), app.suppressions.list()) == ("sent", 1, [])
    assert "Recipient address rejected: Access denied" in row.errors[0]
