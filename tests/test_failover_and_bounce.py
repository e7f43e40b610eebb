"""A mail's whole way: a real worker, a real Postfix, a real portal, and stand-ins for Postmark and Twilio."""

import httpx
import pytest

from notify import Recipient, Via
from notify.web import portal
from tests.support.forum import states
from tests.support.postfix import Postfix
from tests.support.postmark_server import PostmarkServer
from tests.support.shop import Note
from tests.support.twilio_server import TwilioServer
from tests.support.web import serving
from tests.support.workers import Workers, wait_until

ADA, NUMBER = "ada@example.com", "+14155550100"


@pytest.mark.processes
def test_a_mail_fails_over_bounces_and_falls_back_to_sms(make_app, database_url, tmp_path):
    with (
        Postfix(smtpd_recipient_restrictions="permit_sasl_authenticated,reject") as postfix,
        PostmarkServer() as postmark,
        TwilioServer() as twilio,
        serving(portal(authenticate=lambda request: None)) as portal_url,
        httpx.Client(trust_env=False, timeout=30) as provider,
    ):
        settings = {
            "mail_url": f"{postfix.url} {postmark.url}",
            "mail_from": "shop@example.com",
            "portal_url": portal_url,
        }
        settings |= {"sms_url": twilio.url, "sms_from": "+14155550199"}
        app = make_app(sandbox=False, **settings)
        (tmp_path / "shop_app.py").write_text("import notify, tests.support.shop\napp = notify.configure()\n")
        with Workers(tmp_path, database=database_url, app="shop_app:app", **settings) as workers:
            worker = workers.start()
            Recipient(mail=ADA, sms=NUMBER).notify(Note("Your code is 1234", Via("mail", fallback="sms")))
            wait_until(lambda: app.deliveries(state="sent") or worker.process.poll() is not None, "the mail")
            assert worker.process.poll() is None, worker.output
            [row] = app.deliveries()
            assert (row.provider, row.provider_id, postfix.delivered) == ("postmark", "pm-1", [])
            assert ["Access denied" in error for error in row.errors] == [True]

            body, headers = postmark.event("Bounce", Type="HardBounce", Details="550 5.1.1 User unknown")
            for _ in range(2):
                assert provider.post(f"{portal_url}/receipts/postmark", content=body, headers=headers).is_success
            assert states(app)["mail"] == ("failed", "Postmark reported HardBounce: 550 5.1.1 User unknown")
            assert [(each.address, each.scope) for each in app.suppressions.list()] == [(ADA, "all")]

            [sms] = twilio.wait_for(1, timeout=60)
            assert (sms["To"], sms["Body"]) == (NUMBER, "Your code is 1234")
            hook, delivered = (
                sms["StatusCallback"].partition("#")[0],
                {"MessageSid": "SM1", "MessageStatus": "delivered"},
            )
            assert provider.post(hook, **twilio.signed(hook, delivered)).is_success
            wait_until(lambda: app.deliveries(state="delivered"), "the SMS's receipt")
            assert worker.terminate().wait() == 0, worker.output
    assert [(row.channel, row.provider) for row in app.deliveries(state="delivered")] == [("sms", "twilio")]
    assert (len(postmark.messages), len(twilio.messages)) == (1, 1)
