"""A stand-in for SendGrid's v3 mail API and its signed event webhook."""

import json
import time
from base64 import b64encode

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from notify.channels.callbacks import Callback
from tests.support.http_stand_in import HttpStandIn, Reply

_SIGNER = ec.derive_private_key(0x5E4D641D, ec.SECP256R1())
_PROOF = "x-twilio-email-event-webhook-"


def refusal(status, message, headers=None):
    return Reply(status, {"errors": [{"message": message, "field": None, "help": None}]}, headers or {})


class SendGridServer(HttpStandIn):
    key = "SG.Ab1-Cd2_Ef3.Gh4Ij5Kl6Mn7"
    verification_key = b64encode(
        _SIGNER.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    ).decode()

    def url(self, *, events=False):
        secret = f"&webhook_secret={self.verification_key}" if events else ""
        return f"sendgrid://{self.key}?endpoint=http://127.0.0.1:{self.port}{secret}"

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {self.key}":
            return refusal(401, "The provided authorization grant is invalid, expired, or revoked")
        if (request.method, request.path) == ("GET", "/v3/scopes"):
            return Reply(200, {"scopes": ["mail.send"]})
        if (request.method, request.path) != ("POST", "/v3/mail/send"):
            return refusal(404, "not found")
        mail = json.loads(request.body)
        named = [address.lower() for address in self.recipients_of(mail)]
        if len(named) > len(set(named)) or not all(one.get("to") for one in mail["personalizations"]):
            return refusal(400, "Each personalization needs a to, and no address twice.")
        if not (mail["subject"] and all(part["value"] for part in mail["content"])):
            return refusal(400, "The subject and the content must have at least one character.")
        if any(";" in file["type"].removeprefix("text/calendar; method=") for file in mail.get("attachments", ())):
            return refusal(400, "The attachment type cannot contain ';'.")
        return Reply(202, "", {"X-Message-Id": f"sg-{self._keep(mail)}"})

    @staticmethod
    def recipients_of(mail):
        return [box["email"] for one in mail["personalizations"] for f in ("to", "cc", "bcc") for box in one.get(f, ())]

    @staticmethod
    def signed(events):
        body, stamp = json.dumps(events).encode() + b"\r\n", str(int(time.time()))
        signature = b64encode(_SIGNER.sign(stamp.encode() + body, ec.ECDSA(hashes.SHA256()))).decode()
        return Callback("POST", "", {f"{_PROOF}timestamp": stamp, f"{_PROOF}signature": signature}, body)

    def bounce(self, mail, address):
        facts = {"event": "bounce", "type": "bounce", "status": "5.1.1", "reason": "550 5.1.1 No such user"}
        return self.signed([{**mail["custom_args"], **facts, "email": address}])
