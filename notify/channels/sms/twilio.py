"""The Twilio provider sends through the Messages API, and reads its status callbacks and inbound keywords."""

import hmac
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from notify._util.text import redact
from notify.channels.base import Delivery, Receipt, Report
from notify.channels.callbacks import Acknowledgement, Callback, Unauthenticated, is_same, receipts_url, required_secret
from notify.channels.http import HttpClient, HttpReply, is_loopback
from notify.channels.sms.channel import ComposedSms
from notify.channels.sms.provider import SmsProvider, keyword_in
from notify.errors import ConfigurationError, InvalidRoute, NotConfigured, NotifyError, ProviderDown, Retry, Throttled
from notify.tenancy import TenantId

_FORMS = "takes the form twilio://ACCOUNT_SID:AUTH_TOKEN or twilio://KEY_SID:KEY_SECRET@ACCOUNT_SID."
_SERVICE = re.compile("MG[0-9a-fA-F]{32}")
_NAME = re.compile("(?=.*[A-Za-z])[A-Za-z0-9 +_&-]{1,11}")
_LONGEST_SHORT_CODE = 6
_RETRIES = "#rc=3&rp=ct,rt,5xx"  # by default Twilio repeats a callback only if it could not connect
_STOPPED = "21610"
_DEAD = {
    "21211": "the number is not valid",
    "21614": "the number is not a mobile one",
    "21635": "the number is a landline",
    "30006": "the number is a landline, or its carrier cannot be reached",
}
_CAUSES = {
    **_DEAD,
    _STOPPED: "its recipient has sent STOP to this sender",
    "30003": "the phone cannot be reached now",
    "30005": "the phone is unknown",
    "30007": "it was filtered",
    "30034": "the sender is not registered",
}
_THROTTLED = ("20429", "21611")
# These need the operator, but depend on the sender or the destination, so other deliveries may still go.
_SETUP = {
    "21408": "Allow that country in the account's geo permissions.",
    "21608": "A trial account sends only to verified numbers.",
    "21609": "Twilio cannot call the portal. Set portal_url to a public address, or add ?receipts=off.",
    **dict.fromkeys(
        ("21212", "21267", "21603", "21606", "21612", "21659", "21660", "21661", "21663", "21701", "21703", "21704"),
        "Check sms_from, from_() and ?messaging_service=.",
    ),
}


class TwilioProvider(SmsProvider):
    name = "twilio"
    title = "Twilio"
    endpoints = {"us1": "https://api.twilio.com", "ie1": "https://api.dublin.ie1.twilio.com"}  # noqa: RUF012
    own_options = ("messaging_service", "receipts")
    acknowledgement = Acknowledgement(200, "<Response/>", "text/xml")  # an inbound message is answered in TwiML

    def __init__(
        self,
        url: str,
        client: HttpClient,
        *,
        sender: str | None = None,
        portal: str | None = None,
        tenant: TenantId | None = None,
    ) -> None:
        """`sender` is `sms_from` as messages carry it, and `portal` is the portal's public URL."""
        super().__init__(url, client)
        user, _, self._token = map(unquote, (self.login or self.host).partition(":"))
        account = self.host if self.login else user
        if not (self._token and re.fullmatch(r"\w+:(?!SK)\w+", f"{user}:{account}", re.ASCII)):
            raise ConfigurationError(_FORMS)
        self._service, self._sender = self.options.get("messaging_service"), sender
        if self._service and not _SERVICE.fullmatch(self._service):
            raise ConfigurationError("needs a ?messaging_service= that is MG and 32 hexadecimal digits.")
        if self.options.get("receipts", "on") not in ("on", "off"):
            raise ConfigurationError("takes on or off for ?receipts=.")
        self._account = f"/2010-04-01/Accounts/{account}"
        self._has_key = user != account
        self._basic = b64encode(f"{user}:{self._token}".encode(errors="replace")).decode()
        self._headers = {
            "Authorization": f"Basic {self._basic}",
            "Accept": "application/json",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        # An API key's secret signs nothing.
        self._signing_keys = [key for key in (self.webhook_secret, None if self._has_key else self._token) if key]
        self._gets_receipts = bool(self._signing_keys) and self.options.get("receipts") != "off"
        self._callback = receipts_url(portal, self.name, tenant) if self._gets_receipts else None
        if self._callback and _is_local(self._callback) and not _is_local(self.endpoint):
            self._callback = None  # Twilio would refuse the message

    def sender_for(self, sender: str | None) -> str | None:
        if self._service and sender in (None, self._sender):
            return self._service
        if sender is None or sender.isdecimal() or _NAME.fullmatch(sender) or _SERVICE.fullmatch(sender):
            return sender
        raise InvalidRoute(
            f"The sender {sender!r:.40} is not one that Twilio takes: a phone number with its country code, a short "
            "code, a messaging service's SID, or a name of up to 11 ASCII letters, digits, spaces and +-_&."
        )

    async def send(self, sms: ComposedSms, delivery: Delivery, /) -> Receipt:
        sender = self._required_sender(sms.sender)
        number = f"+{sender}" if sender.isdecimal() and not _is_short_code(sender) else sender
        form = {"To": sms.to, "MessagingServiceSid" if _SERVICE.fullmatch(sender) else "From": number, "Body": sms.text}
        if self._callback:
            form["StatusCallback"] = self._callback + _RETRIES
        reply = await self.post(f"{self._account}/Messages.json", urlencode(form).encode(), self._headers, delivery)
        data = reply.json()
        if reply.status < 300 and isinstance(sid := data.get("sid"), str) and sid:
            return Receipt(sid, parts=(sid,) if self._gets_receipts else ())
        code = str(data.get("code")) if 400 <= reply.status < 500 else ""
        if code != _STOPPED and code not in _DEAD:
            raise self._refusal(reply, data, code)
        reason = f"Twilio refused the SMS with error {code}: {_CAUSES[code]}."
        if code == _STOPPED:
            delivery.reports.append(Report("", "stopped", reason, address=sms.to, sender=sender))
        else:
            delivery.dead_addresses[sms.to] = reason
        raise InvalidRoute(reason)

    def _refusal(self, reply: HttpReply, data: Mapping[str, Any], code: str) -> NotifyError:
        if code in _THROTTLED:
            return Throttled(f"Twilio's rate limit was reached (error {code}).", after=reply.wait(1.0))
        said = f"{data['message']} (error {data.get('code') or 'unknown'})" if data.get("message") else None
        if code in _SETUP:
            quote = f" It said: {redact(said, self.secrets())!r:.300}" if said else ""
            return Retry(f"Twilio refused the SMS with error {code}. {_SETUP[code]}{quote}")
        if code in ("20003", "20005", "20404", "30002"):  # the login, or an account that is closed or unknown
            reply = HttpReply(401, reply.body)
        return self.failure(reply, said)

    async def check(self) -> str:
        self._required_sender(self._sender)
        # An API key may not read its account.
        path = "/Messages.json?PageSize=1" if self._has_key else ".json"
        reply = await self.get(self._account + path, self._headers)
        data = reply.json()
        if reply.status in (401, 403, 404, 429):
            raise self._refusal(reply, data, str(data.get("code")))
        if reply.status != 200 or not data:
            raise ProviderDown(f"Twilio gave no usable answer (HTTP {reply.status}). Check any ?endpoint= and proxy.")
        if data.get("status") in ("suspended", "closed"):
            raise ProviderDown(f"The Twilio account is {data['status']}. See Twilio's console.")
        trial = " A trial account sends only to verified numbers." if data.get("type") == "Trial" else ""
        receipts = f" It reports to {self._callback}." if self._callback else " It is not asked for delivery receipts."
        return f"Signed in to Twilio.{trial}{receipts}"

    def reports(self, callback: Callback, /) -> list[Report]:
        self._authenticate(callback)
        is_posted = callback.method == "POST"
        fields = dict(callback.form() if is_posted else parse_qsl(callback.url.partition("?")[2]))
        status = fields.get("MessageStatus") or fields.get("SmsStatus", "received")
        sid = fields.get("MessageSid") or fields.get("SmsSid", "")
        return _keyword_reports(fields, sid) if status == "received" else _status_reports(fields, sid, status)

    def secrets(self) -> list[str]:
        return [*super().secrets(), self._token, self._basic]

    def _required_sender(self, sender: str | None) -> str:
        if found := self.usable_sender(sender):
            return found
        raise NotConfigured("SMS has no sender. Set sms_from (NOTIFY_SMS_FROM), or ?messaging_service= in sms_url.")

    def _authenticate(self, callback: Callback) -> None:
        required_secret(next(iter(self._signing_keys), None))
        fields = "".join(name + value for name, value in sorted(set(callback.form()))) if callback.body else ""
        settings = callback.headers.get("x-twilio-webhooks-signature-settings", "")
        algorithm = "sha256" if "HMAC_SHA256" in settings.upper() else "sha1"
        for key in self._signing_keys:
            for url in _spellings(callback.url):
                signature = hmac.digest(key.encode(), (url + fields).encode(errors="replace"), algorithm)
                if is_same(callback.headers.get("x-twilio-signature", ""), b64encode(signature).decode()):
                    return
        raise Unauthenticated(
            f"X-Twilio-Signature is not that of {callback.url.partition('?')[0]}. Check portal_url, and the auth token."
        )


def _spellings(url: str) -> Iterable[str]:
    """Twilio signs a URL now with its port and now without."""
    parts = urlsplit(url)
    host = re.sub(r":\d+$", "", parts.netloc)
    with_port = parts.netloc if host != parts.netloc else f"{host}:{443 if parts.scheme == 'https' else 80}"
    return [url.replace(parts.netloc, netloc, 1) + end for end in ("", _RETRIES) for netloc in (host, with_port)]


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return is_loopback(host) or "." not in host or host.endswith(".localhost")


def _is_short_code(sender: str) -> bool:
    return sender.isdecimal() and len(sender) <= _LONGEST_SHORT_CODE


def _senders(fields: Mapping[str, str], own: str) -> list[str]:
    """A STOP binds the number, and the whole messaging service that it is in."""
    return [fields[name] for name in (own, "MessagingServiceSid") if fields.get(name)]


def _keyword_reports(fields: Mapping[str, str], sid: str) -> list[Report]:
    """Under Advanced Opt-Out, `OptOutType` says what the account's own keywords mean."""
    word = fields.get("OptOutType") or fields.get("Body", "")
    state = "started" if word.strip().upper() == "YES" else keyword_in(word)
    if state is None:
        return []
    reason = "Twilio reports that the recipient has sent STOP." if state == "stopped" else ""
    return [
        Report("", state, reason, address=fields.get("From"), sender=sender, id=sid or None)
        for sender in _senders(fields, "To")
    ]


def _status_reports(fields: Mapping[str, str], sid: str, status: str) -> list[Report]:
    to, code = fields.get("To"), fields.get("ErrorCode", "")
    if status in ("delivered", "read"):
        return [Report(sid, "delivered", address=to)]
    if status not in ("failed", "undelivered"):
        return []
    cause = f": {_CAUSES[code]}" if code in _CAUSES else ""
    reason = f"Twilio reports the SMS as {status} (error {code[:9] if code.isdecimal() else 'unknown'}){cause}."
    # From a short code, 30006 may only mean that this sender has no route to the carrier.
    is_dead = code in _DEAD and not (code == "30006" and _is_short_code(fields.get("From", "")))
    stopped = _senders(fields, "From") if code == _STOPPED else []
    return [
        Report(sid, "failed", reason, is_dead, to),
        *(Report(sid, "stopped", reason, address=to, sender=sender) for sender in stopped),
    ]
