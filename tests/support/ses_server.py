"""A stand-in for Amazon SES's v2 API, and for the SNS topic that its events come through."""

import json
import re
from base64 import b64encode
from datetime import UTC, datetime
from functools import cache

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from notify.channels.callbacks import Callback
from notify.channels.http import HttpReply
from tests.support.http_stand_in import HttpStandIn, Reply

REGION = "eu-central-1"
TOPIC = f"arn:aws:sns:{REGION}:123456789012:mail-events"
SNS = f"https://sns.{REGION}.amazonaws.com"
CERTIFICATE_URL = f"{SNS}/SimpleNotificationService-0123abcd.pem"


def refusal(status, kind, message):
    return Reply(status, {"message": message}, {"x-amzn-ErrorType": f"{kind}:http://internal.example/coral/"})


@cache
def _signer():
    key, name = rsa.generate_private_key(65537, 2048), x509.Name.from_rfc4514_string("CN=sns")
    times = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *times).sign(key, hashes.SHA256())
    return key, certificate.public_bytes(serialization.Encoding.PEM)


class SesServer(HttpStandIn):
    """botocore checks each request's signature. `fetch` takes the place of requests to SNS, and notes them."""

    key_id, key, token = "AKIDEXAMPLE1", "wJal/Xut+nFEMI0K7", None

    def __init__(self):
        super().__init__()
        self.fetched = []

    def url(self, *, events=False):
        topic = f"&topic={TOPIC}" if events else ""
        return f"ses://{self.key_id}:{self.key}@{REGION}?endpoint=http://127.0.0.1:{self.port}{topic}"

    def answer(self, request):
        if not self._is_signed(request):
            return refusal(403, "InvalidSignatureException", "The request signature we calculated does not match.")
        if request.method == "GET" and request.path.endswith("/v2/email/account"):
            return Reply(200, {"SendingEnabled": True, "ProductionAccessEnabled": True})
        if not (request.method == "POST" and request.path.endswith("/v2/email/outbound-emails")):
            return refusal(404, "UnknownOperationException", "")
        mail = json.loads(request.body)
        if not 0 < len(self.recipients_of(mail)) <= 50:
            return refusal(400, "BadRequestException", "Recipient count exceeds 50.")
        if not all(
            re.fullmatch(r"[\w-]{1,256}", t, re.ASCII) for tag in mail.get("EmailTags", ()) for t in tag.values()
        ):
            return refusal(400, "BadRequestException", "Invalid tag.")
        mail["id"] = f"ses-{self._keep(mail)}"
        return Reply(200, {"MessageId": mail["id"]})

    def _is_signed(self, request):
        given = request.headers["Authorization"]
        headers = {name: request.headers[name] for name in re.search("SignedHeaders=([^,]+)", given)[1].split(";")}
        same = AWSRequest(request.method, f"http://127.0.0.1:{self.port}{request.path}", headers, request.body)
        same.context["timestamp"] = request.headers["X-Amz-Date"]
        auth = SigV4Auth(Credentials(self.key_id, self.key, self.token), "ses", REGION)
        auth._inject_signature_to_request(
            same, auth.signature(auth.string_to_sign(same, auth.canonical_request(same)), same)
        )
        return given == same.headers["Authorization"] and same.headers["X-Amz-Security-Token"] == self.token

    @staticmethod
    def recipients_of(mail):
        return [address for addresses in mail["Destination"].values() for address in addresses]

    async def fetch(self, url):
        self.fetched.append(url)
        return HttpReply(200, _signer()[1] if url.endswith(".pem") else b"<ConfirmSubscriptionResponse/>")

    @staticmethod
    def signed(event, *, version="2", certificate=CERTIFICATE_URL, **fields):
        text = event if isinstance(event, str) else json.dumps(event)
        usual = {"Type": "Notification", "MessageId": "m-1", "TopicArn": TOPIC, "Timestamp": "2027-01-01T00:00:00.000Z"}
        fields = {**usual, "Message": text, **fields}
        signed = "".join(f"{name}\n{value}\n" for name, value in sorted(fields.items()) if value is not None)
        digest = hashes.SHA1() if version == "1" else hashes.SHA256()
        signature = b64encode(_signer()[0].sign(signed.encode(), padding.PKCS1v15(), digest)).decode()
        body = {**fields, "SignatureVersion": version, "Signature": signature, "SigningCertURL": certificate}
        headers = {"x-amz-sns-message-type": fields["Type"], "x-amz-sns-message-id": fields["MessageId"]}
        return Callback("POST", "", headers, json.dumps(body).encode())

    def bounce(self, mail, address):
        one = {"emailAddress": address, "action": "failed", "status": "5.1.1", "diagnosticCode": "5.1.1 No such user"}
        bounce = {"bounceType": "Permanent", "bounceSubType": "General", "bouncedRecipients": [one]}
        return self.signed({"eventType": "Bounce", "mail": {"messageId": mail["id"]}, "bounce": bounce})
