"""An HTTP server that counts the messages of every channel: python -m benchmarks.speed.http_sink PORT [CA_FILE].

With CA_FILE it speaks TLS, and writes there the authority that its clients must trust.
"""

import asyncio
import json
import re
import ssl
import sys
from base64 import b64decode
from uuid import uuid4

import http_ece
import uvloop
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from benchmarks.speed.arrivals import Arrivals
from benchmarks.speed.push_devices import BROWSER_KEY, BROWSER_SECRET, apns_token, fcm_token

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_CUSTOMER = re.compile(rb"Customer[ +](\d+)")
_READER, _SUBJECT = re.compile(rb"user(\d+)@example"), re.compile(rb"Invoice (\d+) is paid")
_SMS_PART = {"to": "1", "status": "0", "remaining-balance": "9", "message-price": "0.01", "network": "1"}


def _reply(status, data):
    body = json.dumps(data).encode()
    return b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def _accepted(path, number):
    """The first value is the customer's own address, which the request must name, and the second is the answer."""
    if path == b"/api/chat.postMessage":
        return b'"C%08d"' % number, {"ok": True, "channel": f"C{number:08}", "ts": f"1700000000.{number:06}"}
    if path == b"/sms/json":
        parts = [{**_SMS_PART, "message-id": f"SMS{number}"}]
        return b"to=14152%06d" % number, {"message-count": "1", "messages": parts}
    if path.endswith(b"messages:send"):
        return fcm_token(number).encode(), {"name": f"projects/shop/messages/{number}"}
    if path.startswith(b"/push/"):
        return b"/push/%d " % number, {}
    return b"/hooks/%d " % number, {}


def _mails_in(path, body):
    """Return the customers of a request's mails, if each has that customer's subject, and the answer."""
    numbers = [int(number) for number in dict.fromkeys(_READER.findall(body))]
    if path.endswith(b"outbound-emails"):
        body = b64decode(body.partition(b'"Data":"')[2][:1000])
    if [int(invoice) - 10_000 for invoice in dict.fromkeys(_SUBJECT.findall(body))] != numbers:
        return [], _reply(b"400 Bad Request", {"error": "not_this_customers_message"})
    results = [dict.fromkeys(("MessageID", "MessageId", "id"), f"mail-{number}") for number in numbers]
    status = b"202 Accepted" if path == b"/v3/mail/send" else b"200 OK"
    return numbers, _reply(status, results if path == b"/email/batch" else results[0])


class ApnsConversation(asyncio.Protocol):
    def __init__(self, arrivals, transport):
        self._arrivals, self._transport, self._requests = arrivals, transport, {}
        self._h2 = H2Connection(H2Configuration(client_side=False))
        self._h2.initiate_connection()

    def data_received(self, data):
        for event in self._h2.receive_data(data):
            if isinstance(event, events.RequestReceived):
                self._requests[event.stream_id] = dict(event.headers)[b":path"]
            elif isinstance(event, events.DataReceived):
                number = int(_CUSTOMER.search(event.data)[1])
                if is_own := self._requests.pop(event.stream_id).endswith(apns_token(number).encode()):
                    self._arrivals.note(number)
                reply = [(":status", "200" if is_own else "400"), ("apns-id", str(uuid4()))]
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                self._h2.send_headers(event.stream_id, reply, end_stream=True)
        self._transport.write(self._h2.data_to_send())


class Conversation(asyncio.Protocol):
    def __init__(self, arrivals):
        self._arrivals = arrivals
        self._unread = b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        if data.startswith(b"PRI * HTTP/2"):
            self._transport.set_protocol(apns := ApnsConversation(self._arrivals, self._transport))
            apns.data_received(data)
            return
        self._unread += data
        head, ended, body = self._unread.partition(b"\r\n\r\n")
        if not ended or len(body) < int(_LENGTH.search(head)[1]):
            return
        request, self._unread = self._unread, b""
        if (path := head.split(maxsplit=2)[1]).startswith((b"/email", b"/v2/", b"/v3/")):
            numbers, reply = _mails_in(path, body)
            for number in numbers:
                self._arrivals.note(number)
            self._transport.write(reply)
            return
        if path == b"/token":
            self._transport.write(_reply(b"200 OK", {"access_token": "ya29." + "x" * 1000, "expires_in": 3600}))
            return
        if path.startswith(b"/push/"):
            body = http_ece.decrypt(body, private_key=BROWSER_KEY, auth_secret=BROWSER_SECRET)
        number = int(_CUSTOMER.search(body)[1])
        address, answer = _accepted(path, number)
        if address in request:
            self._arrivals.note(number)
            self._transport.write(_reply(b"200 OK", answer))
        else:
            self._transport.write(_reply(b"400 Bad Request", {"error": "not_this_customers_message"}))


def _tls(ca_file):
    import trustme

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file)
    return context


async def serve(port, ca_file=None):
    arrivals, loop = Arrivals.of_this_trial(), asyncio.get_running_loop()
    tls = ca_file and _tls(ca_file)
    server = await loop.create_server(lambda: Conversation(arrivals), "127.0.0.1", int(port), ssl=tls)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
