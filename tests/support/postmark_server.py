"""A stand-in for Postmark's API, with the webhooks that it would post."""

import json
from base64 import b64encode
from email.utils import getaddresses

from tests.support.http_stand_in import HttpStandIn, Reply

_WHY = "Inactive recipients are ones that have generated a hard bounce or a spam complaint."


class PostmarkServer(HttpStandIn):
    """`messages` holds the accepted objects, each with its `MessageID`. Addresses in `inactive` are refused."""

    key, webhook_secret = "Server-Token-0123", "Hook-Password-4567"

    def __init__(self, tls=None):
        super().__init__(tls)
        self.inactive = set()

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port or 9}"  # events need no running server

    @property
    def url(self):
        return f"postmark://{self.key}?endpoint={self.endpoint}&webhook_secret={self.webhook_secret}"

    @staticmethod
    def recipients(mail):
        return [address for _, address in getaddresses([mail[name] for name in ("To", "Cc", "Bcc") if name in mail])]

    def answer(self, request):
        if request.headers["X-Postmark-Server-Token"] != self.key:
            return Reply(401, {"ErrorCode": 10, "Message": "Request does not contain a valid Server token."})
        if request.path == "/message-streams/outbound":
            return Reply(200, {"ID": "outbound", "MessageStreamType": "Transactional", "ArchivedAt": None})
        if request.path == "/email/batch":
            return Reply(200, [self._result(mail) for mail in json.loads(request.body)])
        if request.path == "/email":
            result = self._result(json.loads(request.body))
            return Reply(422 if result["ErrorCode"] else 200, result)
        return Reply(422, {"ErrorCode": 1226, "Message": "The message stream was not found."})

    def _result(self, mail):
        everyone = [address.lower() for address in self.recipients(mail)]
        inactive = [address for address in everyone if address in self.inactive]
        listed = f"inactive addresses: {', '.join(inactive)}."
        if len(everyone) > 50 or mail["Subject"] == "Invalid":
            return {"ErrorCode": 300, "Message": "Invalid email request."}
        if inactive == everyone:
            return {"ErrorCode": 406, "Message": f"The recipients are marked as inactive.\nFound {listed}\n{_WHY} "}
        mail["MessageID"] = f"pm-{self._keep(mail)}"
        text = f"Message OK, but will not deliver to these {listed} {_WHY}" if inactive else "OK"
        return {"ErrorCode": 0, "Message": text, "MessageID": mail["MessageID"], "To": mail.get("To", "")}

    def event(self, record, id="pm-1", address="ada@example.com", **fields):
        """Return a webhook's body and headers, such as for `event("Bounce", Type="HardBounce")`."""
        who = "Email" if record in ("Bounce", "SpamComplaint") else "Recipient"
        body = json.dumps({"RecordType": record, "MessageID": id, who: address, **fields}).encode()
        login = b64encode(f"postmark:{self.webhook_secret}".encode()).decode()
        return body, {"authorization": f"Basic {login}", "content-type": "application/json"}
