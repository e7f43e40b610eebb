"""Mail through a real Postfix."""

import pytest

from tests.channels.mail.sending import ADA, BOB, a_message, channel_for, send
from tests.support.postfix import Postfix

pytestmark = pytest.mark.processes


def test_the_receipt_names_the_provider_also_when_a_copy_is_refused():
    with Postfix(unknown=[BOB]) as server:
        receipts = [send(channel_for(server.url), ADA, message) for message in (a_message(), a_message().cc(BOB))]
        assert server.wait_for(2) == [ADA, ADA]
    assert [receipt.provider for receipt in receipts] == ["smtp", "smtp"]
    assert "550 5.1.1" in receipts[1].note
