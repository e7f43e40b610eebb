"""A stand-in for Mailgun's messages API and its webhooks."""

import hmac
import json
import time
from base64 import b64encode
from collections import defaultdict
from io import BytesIO
from secrets import token_hex

from python_multipart import parse_form

from notify.channels.callbacks import Callback
from tests.support.http_stand_in import HttpStandIn, Reply


class MailgunServer(HttpStandIn):
    """A message is its form: each name has a list of texts, or of the bytes of files."""

    key, signing_key, domain = "0a1B2c3D4e5F-6a7b8c9d", "Sign-9f8e7d6c", "mg.example.com"

    def url(self, *, events=False):
        secret = f"&webhook_secret={self.signing_key}" if events else ""
        return f"mailgun://{self.key}@{self.domain}?endpoint=http://127.0.0.1:{self.port}{secret}"

    def answer(self, request):
        # As for a sending key, which may call nothing else.
        login = "Basic " + b64encode(f"api:{self.key}".encode()).decode()
        if request.method != "POST" or request.headers["Authorization"] != login:
            return Reply(401, "Forbidden")
        if not request.path.startswith("/v3/") or request.path.count("/") != 3:
            return Reply(200, "Mailgun Magnificent API")
        if request.path.removesuffix(".mime") != f"/v3/{self.domain}/messages":
            return Reply(404, {"message": "Domain not found"})
        form = _form(request)
        if "to" not in form or (request.path.endswith(".mime") and not isinstance(form["message"][0], bytes)):
            return Reply(400, {"message": "to parameter is missing"})
        return Reply(200, {"id": f"<{self._keep(form)}@{self.domain}>", "message": "Queued. Thank you."})

    @staticmethod
    def recipients_of(form):
        return form["to"]

    @classmethod
    def signed(cls, event, *, age=0, token=None, key=None, field="signature"):
        stamp, token = str(int(time.time() - age)), token or token_hex(25)
        signature = hmac.new((key or cls.signing_key).encode(), (stamp + token).encode(), "sha256").hexdigest()
        body = {"signature": {"timestamp": stamp, "token": token, field: signature}, "event-data": event}
        return Callback("POST", "", {}, json.dumps(body).encode())

    def bounce(self, form, address):
        variables = {name[2:]: values[0] for name, values in form.items() if name.startswith("v:")}
        facts = {"event": "failed", "severity": "permanent", "reason": "bounce", "recipient": address}
        status = {"code": 550, "message": "5.1.1 No such user"}
        return self.signed({**facts, "delivery-status": status, "user-variables": variables})


def _form(request):
    form, files = defaultdict(list), []
    headers = {"Content-Type": request.headers["Content-Type"]}
    parse_form(
        headers,
        BytesIO(request.body),
        lambda field: form[field.field_name.decode()].append(field.value.decode()),
        files.append,
    )
    for file in files:
        file.file_object.seek(0)
        form[file.field_name.decode()].append(file.file_object.read())
        file.close()
    return dict(form)
