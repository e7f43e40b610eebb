"""The receivers play Postmark and two SMTP servers. They hand every mail to the ledger, and misbehave on request."""

import asyncio
import re
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parseaddr
from functools import cache
from itertools import count
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from benchmarks.chaos.counting_smtp import Session
from benchmarks.soak.ledger import Mail, brands_in, references_in
from benchmarks.soak.plan import APP, OWN_POSTMARK, OWN_SMTP
from tests.support.postmark_server import PostmarkServer

_HEADER = re.compile(r"^(From|Message-ID|X-Worker): (.*)\r", re.MULTILINE)
_SMTP_REPLIES = {200: "250 Queued", 429: "450 4.7.1 Too much mail", 503: "421 4.3.2 Shutting down"}
_BOUNCES_ONE_IN = 5


@dataclass(eq=False)
class Request:
    """A request is one SMTP transaction, or one call of the API."""

    mails: list[Mail]
    transport: asyncio.Transport | None
    answer: Any
    """This function takes an HTTP status."""

    @property
    def pid(self):
        return self.mails[0].pid

    @property
    def is_open(self):
        return self.transport is not None and not self.transport.is_closing()

    @property
    def endpoint(self):
        return self.mails[0].account, self.mails[0].provider


class Receivers:
    def __init__(self, ledger, sends, journal, portal_url):
        self._ledger, self._sends, self._journal, self._portal_url = ledger, sends, journal, portal_url
        self._ids = count()
        self._watchers = {}
        self._postmark = PostmarkServer()
        self.held = {}
        """By pid, these requests were accepted and wait for their answer."""
        self.refusing = {}
        """By endpoint, this is the status with which it refuses all mail."""
        self.refused = Counter()
        self.posting = set()
        self.events = []
        """The portal has acknowledged these."""

    @asynccontextmanager
    async def listening(self):
        """Yield the `mail_url` of each account."""
        loop = asyncio.get_running_loop()
        servers = [
            await loop.create_server(factory, "127.0.0.1", 0, backlog=500)
            for factory in (web.Server(self._serve_api, access_log=None), _Smtp(self, APP), _Smtp(self, OWN_SMTP))
        ]
        api, smtp, own_smtp = (f"127.0.0.1:{server.sockets[0].getsockname()[1]}" for server in servers)
        options = f"endpoint=http://{api}&webhook_secret={self._postmark.webhook_secret}"
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=4)) as self._client:
            try:
                yield {
                    APP: [f"postmark://{APP}?{options}", f"smtp://{smtp}"],
                    OWN_POSTMARK: [f"postmark://{OWN_POSTMARK}?{options}"],
                    OWN_SMTP: [f"smtp://{own_smtp}"],
                }
            finally:
                for server in servers:
                    server.close()
                for task in self.posting:
                    task.cancel()

    async def catch(self, act):
        """Offer each request to `act` before it is accepted, and return the first thing that it returns."""
        self._watchers[act] = caught = asyncio.get_running_loop().create_future()
        try:
            return await caught
        finally:
            self._watchers.pop(act, None)

    def release(self, pid):
        for request in self.held.pop(pid, ()):
            request.answer(200)

    def take(self, request):
        if request.is_open and request.endpoint not in self.refusing and request.pid not in self.held:
            for act, caught in self._watchers.items():
                if not caught.done() and (result := act(request)):
                    caught.set_result(result)
                    break
        if status := self.refusing.get(request.endpoint):
            self.refused[request.endpoint] += len(request.mails)
            request.answer(status)
            return False
        for mail in request.mails:
            mail.bounced = mail.provider == "postmark" and self._bounces(mail)
            self._ledger.note_mail(mail)
            self._journal.write(msgspec.json.encode(mail) + b"\n")
        if request.mails[0].lost_reply:
            request.transport.abort()
            request.answer(200)
        elif request.pid in self.held:
            self.held[request.pid].append(request)
        else:
            request.answer(200)
        return True

    def _bounces(self, mail):
        return any(
            user % _BOUNCES_ONE_IN == 0 and number < len(self._sends) and self._sends[number].kind == "alert"
            for number, _, user in mail.references
        )

    async def _serve_api(self, call):
        try:
            body = msgspec.json.decode(await call.read())
        except ConnectionError:  # its sender was killed
            return web.Response(status=400)
        account, is_batch = call.headers["X-Postmark-Server-Token"], isinstance(body, list)
        mails = []
        for fields in body if is_batch else [body]:
            headers = {"From": fields["From"], **{header["Name"]: header["Value"] for header in fields["Headers"]}}
            mails.append(_mail(account, "postmark", fields["To"], headers, fields["TextBody"] + fields["HtmlBody"]))
        answered = asyncio.get_running_loop().create_future()
        if not self.take(Request(mails, call.transport, answered.set_result)):
            return web.json_response({"Message": "Not now."}, status=await answered)
        results = [{"ErrorCode": 0, "Message": "OK", "MessageID": f"pm-{next(self._ids)}"} for _ in mails]
        for mail, result in zip(mails, results, strict=True):
            if mail.bounced:  # at once, so that the event races the record of the send
                self.posting.add(task := asyncio.create_task(self._bounce(mail, result["MessageID"])))
                task.add_done_callback(self.posting.discard)
        await answered
        return web.Response(
            body=msgspec.json.encode(results if is_batch else results[0]), content_type="application/json"
        )

    async def _bounce(self, mail, id):
        path = "/receipts/postmark" + ("" if mail.account == APP else f"/str/{mail.account}")
        await self.post(event := (path, *self._postmark.event("Bounce", id, mail.to, Type="SoftBounce")))
        self.events.append(event)

    async def post(self, event):
        """Post an event until the portal has acknowledged it, as a provider does."""
        path, body, headers = event
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._client.post(self._portal_url + path, data=body, headers=headers) as reply:
                    if reply.ok:
                        return
            await asyncio.sleep(1)


class _Smtp:
    silent = False

    def __init__(self, receivers, account):
        self._receivers, self._account = receivers, account
        self.sessions = set()

    def __call__(self):
        return Session(self)

    def accept(self, session, address, content):
        head, _, body = content.decode().partition("\r\n\r\n")
        mail = _mail(self._account, "smtp", address, dict(_HEADER.findall(f"{head}\r")), body.replace("=\r\n", ""))
        self._receivers.take(Request([mail], session.transport, lambda status: session.say(_SMTP_REPLIES[status])))


def _mail(account, provider, to, headers, body):
    people = _address_in(headers["From"]), _address_in(to)
    origin = headers["Message-ID"], int(headers["X-Worker"])
    return Mail(account, provider, *people, *origin, references_in(body), brands_in(body), time.time())


@cache
def _address_in(header):
    return parseaddr(header)[1]
