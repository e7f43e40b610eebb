"""Servers on loopback that play FCM, APNs and a browser's push service."""

import json
import os
import socket
import ssl
import threading
from collections import deque
from contextlib import suppress
from urllib.parse import parse_qs

import http_ece
import jwt
import trustme
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.settings import SettingCodes
from hyperframe.frame import GoAwayFrame

from notify.channels.push import vapid
from notify.channels.push.device import from_base64url, to_base64url
from tests.support.http_stand_in import HttpStandIn, Reply

_RSA = rsa.generate_private_key(65537, 2048)
_EC = ec.generate_private_key(ec.SECP256R1())


def _pem(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def fcm_error(status, code=None, field=None, message="No."):
    details = [{"errorCode": code}] if code else []
    details += [{"fieldViolations": [{"field": field}]}] if field else []
    return status, {"error": {"code": status, "message": message, "details": details}}


class Fcm(HttpStandIn):
    """`grants` holds the claims of each request for an access token, which no script applies to."""

    def __init__(self):
        super().__init__()
        self.grants, self.gone = [], set()

    def url(self, folder):
        base = f"http://127.0.0.1:{self.port}"
        account = {"project_id": "shop-1", "client_email": "push@shop-1.example", "token_uri": f"{base}/token"}
        (folder / "account.json").write_text(json.dumps({**account, "private_key": _pem(_RSA)}))
        return f"fcm://?key={folder / 'account.json'}&endpoint={base}"

    def serve(self, request):
        if request.path != "/token":
            return super().serve(request)
        [signed] = parse_qs(request.body.decode())["assertion"]
        self.grants.append(jwt.decode(signed, _RSA.public_key(), ["RS256"], options={"verify_aud": False}))
        return Reply(200, {"access_token": f"access-token-{len(self.grants)}", "expires_in": 3600})

    def answer(self, request):
        body = json.loads(request.body)
        if request.headers["Authorization"] != f"Bearer access-token-{len(self.grants)}":
            return Reply(*fcm_error(401))
        if request.path != "/v1/projects/shop-1/messages:send":
            return Reply(*fcm_error(404))
        if body["message"].get("token") in self.gone:
            return Reply(*fcm_error(404, "UNREGISTERED"))
        number = 0 if body.get("validate_only") else self._keep(body["message"])
        return Reply(200, {"name": f"projects/shop-1/messages/{number}"})


class WebPush(HttpStandIn):
    """`messages` holds what the browsers would decrypt, and `claims` what each VAPID token said."""

    def __init__(self):
        super().__init__()
        self.key, self.claims, self._browsers = vapid.new_key(), [], {}

    @property
    def url(self):
        return f"webpush://{self.key}"

    def subscribe(self, host="127.0.0.1"):
        key, auth, path = ec.generate_private_key(ec.SECP256R1()), os.urandom(16), f"/send/{os.urandom(12).hex()}"
        self._browsers[path] = key, auth
        keys = {"p256dh": vapid.public_key(key), "auth": to_base64url(auth)}
        return {"endpoint": f"http://{host}:{self.port}{path}", "expirationTime": None, "keys": keys}

    def answer(self, request):
        token, public = (part.partition("=")[2] for part in request.headers["Authorization"].split(", "))
        signer = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), from_base64url(public))
        self.claims.append(jwt.decode(token, signer, ["ES256"], audience=f"http://{request.headers['Host']}"))
        if len(request.body) > 4096:
            return Reply(413)
        key, auth = self._browsers[request.path]
        self._keep(json.loads(http_ece.decrypt(request.body, private_key=key, auth_secret=auth)))
        return Reply(201)


class Apns:
    """Real HTTP/2 over TLS. `messages` holds the token, headers and payload of each push that it took."""

    def __init__(self, folder):
        authority, self._tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(self._tls)
        self._tls.set_alpn_protocols(["h2"])
        self.ca_file, self._key_file = folder / "ca.pem", folder / "AuthKey.p8"
        authority.cert_pem.write_to_path(self.ca_file)
        self._key_file.write_text(_pem(_EC))
        self.messages, self.tokens, self.sockets, self.most_streams, self.pings = [], [], [], 100, 0
        self.script = deque()
        """Each request first takes one entry: a status with its body, "hang up" or "refuse"."""
        self.goaway = None
        """With this many streams open, it takes the first half, sends GOAWAY, and only then answers them."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"apns://TEAM123456:KEY1234567@com.example.app?key={self._key_file}"
        self.url += f"&endpoint=https://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def signed_in(self):
        return {"authorization": f"bearer {jwt.encode({'iss': 'TEAM123456'}, _EC, 'ES256', {'kid': 'KEY1234567'})}"}

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, plain):
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with plain, suppress(OSError), self._tls.wrap_socket(plain, server_side=True) as own:
            self.sockets.append(own)
            h2 = H2Connection(H2Configuration(client_side=False, header_encoding="ascii"))
            h2.local_settings.max_concurrent_streams = self.most_streams
            h2.local_settings.acknowledge()
            h2.initiate_connection()
            h2.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: self.most_streams})
            requests, ended, last = {}, [], float("inf")
            while data := own.recv(65536):
                for event in h2.receive_data(data):
                    self.pings += isinstance(event, events.PingReceived)
                    if isinstance(event, events.RequestReceived):
                        requests[event.stream_id] = [dict(event.headers), b""]
                    elif isinstance(event, events.DataReceived):
                        requests[event.stream_id][1] += event.data
                        h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                    elif isinstance(event, events.StreamEnded) and event.stream_id <= last:
                        ended.append(event.stream_id)
                if self.goaway and len(ended) >= self.goaway:
                    ended, self.goaway = ended[: self.goaway // 2], None
                    last = ended[-1]
                    own.sendall(h2.data_to_send() + GoAwayFrame(last_stream_id=last).serialize())
                while ended and not self.goaway:
                    id = ended.pop(0)
                    if not self._answer(h2, id, *requests.pop(id)):
                        return
                own.sendall(h2.data_to_send())

    def _answer(self, h2, id, headers, body):
        self.tokens.append(token := headers["authorization"].removeprefix("bearer "))
        assert jwt.decode(token, _EC.public_key(), ["ES256"])["iss"] == "TEAM123456"
        assert jwt.get_unverified_header(token)["kid"] == "KEY1234567"
        step, device = self.script.popleft() if self.script else None, headers[":path"].removeprefix("/3/device/")
        if len(body) > 4096 or not device.strip("0"):
            step = step or ((413, {"reason": "PayloadTooLarge"}) if device.strip("0") else (400, _BAD_TOKEN))
        if step == "refuse":
            h2.reset_stream(id, 7)
        elif isinstance(step, tuple):
            h2.send_headers(id, [(":status", str(step[0]))])
            h2.send_data(id, json.dumps(step[1]).encode(), end_stream=True)
        else:
            self.messages.append((device, headers, json.loads(body)))
            h2.send_headers(id, [(":status", "200"), ("apns-id", f"apns-{len(self.messages)}")], end_stream=True)
        return step != "hang up"


_BAD_TOKEN = {"reason": "BadDeviceToken"}
