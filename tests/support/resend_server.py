"""A stand-in for Resend's API, with the webhooks that it would post."""

import json
from base64 import b64encode
from datetime import UTC, datetime
from email.utils import getaddresses

from standardwebhooks import Webhook

from tests.support.http_stand_in import HttpStandIn, Reply


def error(status, name, message):
    return Reply(status, {"statusCode": status, "name": name, "message": message})


class ResendServer(HttpStandIn):
    """`messages` holds the accepted objects, each with its `id`. As the worst case, a key remembers a refusal too."""

    key, webhook_secret = "re_Key_0123", f"whsec_{b64encode(bytes(range(230, 256))).decode()}"

    def __init__(self, tls=None):
        super().__init__(tls)
        self.domains = {"example.com"}
        self.rate = None
        self._keys = {}

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port or 9}"  # events need no running server

    @property
    def url(self):
        return f"resend://{self.key}?endpoint={self.endpoint}&webhook_secret={self.webhook_secret}"

    @staticmethod
    def recipients(mail):
        return [address for _, address in getaddresses([*mail["to"], *mail.get("cc", ()), *mail.get("bcc", ())])]

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {self.key}":
            return error(403, "invalid_api_key", "API key is invalid.")
        if request.path == "/domains":
            return Reply(200, {"data": [{"name": name, "status": "verified"} for name in self.domains]})
        if (key := request.headers["Idempotency-Key"]) in self._keys:
            body, reply = self._keys[key]
            return reply if body == request.body else error(409, "invalid_idempotent_request", "Another payload.")
        reply = self._take(request)
        reply.headers = {"ratelimit-limit": self.rate} if self.rate else {}
        if key:
            self._keys[key] = request.body, reply
        return reply

    def _take(self, request):
        is_batch = request.path == "/emails/batch"
        mails = json.loads(request.body) if is_batch else [json.loads(request.body)]
        for mail in mails:
            if (domain := mail["from"].rstrip(">").rpartition("@")[2]) not in self.domains:
                return error(403, "validation_error", f"The {domain} domain is not verified.")
        bad = [place for place, mail in enumerate(mails) if self._is_invalid(mail, is_batch)]
        if bad and request.headers["x-batch-validation"] != "permissive":
            return error(422, "validation_error", "A field is invalid.")
        good = [mail for place, mail in enumerate(mails) if place not in bad]
        for mail in good:
            mail["id"] = f"re-{self._keep(mail)}"
        ids = [{"id": mail["id"]} for mail in good]
        errors = [{"index": place, "message": "A field is invalid."} for place in bad]
        return Reply(200, {"data": ids, "errors": errors} if is_batch else ids[0])

    def _is_invalid(self, mail, is_batch):
        is_unfit = not mail.get("to") or len(self.recipients(mail)) > 50 or (is_batch and "attachments" in mail)
        return is_unfit or mail["subject"] == "Invalid"

    def event(self, kind, id="re-1", address="ada@example.com", at=None, **fields):
        """Return a webhook's body and headers, such as for `event("bounced", bounce={"type": "Permanent"})`."""
        data = {"email_id": id, "to": [address], **fields}
        return self.signed(json.dumps({"type": f"email.{kind}", "data": data}).encode(), at)

    def signed(self, body, at=None):
        at = at or datetime.now(UTC)
        signature = Webhook(self.webhook_secret).sign("msg_1", at, body.decode())
        return body, {"svix-id": "msg_1", "svix-timestamp": str(int(at.timestamp())), "svix-signature": signature}
