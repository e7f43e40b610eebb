"""A stand-in for Twilio's Messages API. Its callbacks are signed by Twilio's own RequestValidator."""

from base64 import b64encode
from urllib.parse import parse_qsl

from twilio.request_validator import RequestValidator

from tests.support.http_stand_in import HttpStandIn, Reply


def error(code, status=400, message="The request was refused."):
    return Reply(status, {"code": code, "message": message, "status": status})


class TwilioServer(HttpStandIn):
    """Each of `messages` is the posted form. The first one's sid is SM1."""

    sid, token = "AC" + "0a" * 16, "StandInToken0123"
    key, key_secret = "SK" + "0b" * 16, "StandInKeySecret4567"
    service = "MG" + "0c" * 16

    def __init__(self):
        super().__init__()
        self.account = {"status": "active", "type": "Full"}

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port or 9}"  # callbacks need no running server

    @property
    def url(self):
        return f"twilio://{self.sid}:{self.token}?endpoint={self.endpoint}"

    @property
    def url_with_key(self):
        return f"twilio://{self.key}:{self.key_secret}@{self.sid}?endpoint={self.endpoint}"

    def refuse(self, code, status=400):
        return self.reply(status, error(code, status).body)

    def answer(self, request):
        given = request.headers.get("Authorization")
        is_owner, has_key = (given == _basic(*login) for login in ((self.sid, self.token), (self.key, self.key_secret)))
        path = request.path.partition("?")[0].removeprefix(f"/2010-04-01/Accounts/{self.sid}")
        if path not in (".json", "/Messages.json"):
            return error(20404, 404)
        if not (is_owner or (has_key and path != ".json")):
            return error(20003, 401, "Authenticate")
        if request.method == "GET":
            return Reply(200, {"sid": self.sid, **self.account} if path == ".json" else {"messages": []})
        form = dict(parse_qsl(request.body.decode()))
        if not ("From" in form or "MessagingServiceSid" in form):
            return error(21603)
        if len(form["Body"]) > 1600:
            return error(21617)
        return Reply(201, {"sid": f"SM{self._keep(form)}", "status": "queued", "error_code": None})

    def signed(self, url, fields, secret=None, algorithm=None):
        """Return the arguments of a POST by httpx, as Twilio would make it to `url`."""
        extra = [algorithm] if algorithm else []
        headers = {"X-Twilio-Signature": RequestValidator(secret or self.token).compute_signature(url, fields, *extra)}
        if algorithm:
            headers["X-Twilio-Webhooks-Signature-Settings"] = f"key=webhooks_sharedkey_1,algorithm={algorithm}"
        return {"data": fields, "headers": headers}


def _basic(user, password):
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()
