"""The Amazon SES provider sends MIME through the v2 API, and reads the events that come by SNS."""

import asyncio
import json
import re
from collections.abc import Sequence
from email.utils import parseaddr
from typing import Any, ClassVar
from urllib.parse import unquote

from notify._util.project import require
from notify.channels.base import Delivery, Report
from notify.channels.callbacks import Callback
from notify.channels.http import HttpClient, HttpReply, Network, deadline_in
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.providers import sns
from notify.channels.mail.providers.api import (
    QUOTA_WAIT,
    Accepted,
    MailApi,
    base64_json,
    encoded,
    json_of,
    list_in,
    may_be_dead,
    plain_labels,
    plain_tags,
    text_in,
)
from notify.channels.mail.providers.aws import Signer
from notify.errors import ConfigurationError, Fail, NotifyError, ProviderDown, Retry

_SEND, _ACCOUNT = "/v2/email/outbound-emails", "/v2/email/account"
_PATIENCE = 10.0
_ABOUT_THE_ACCOUNT = {
    "AccountSuspendedException": "has suspended the account. See its reputation page.",
    "SendingPausedException": "has paused sending for the account or the configuration set.",
    "LimitExceededException": "says that the account is over one of its limits.",
    "NotFoundException": "does not know the configuration set. Check ?configuration_set= and the region.",
}
_ABOUT_THE_SENDER = re.compile(r"(?i)not verified|authority to send")
_OF_THE_ADDRESS = ("General", "NoEmail", "Suppressed")
_NO_COMPLAINT = ("not-spam", "auth-failure")


class SesProvider(MailApi):
    name = "ses"
    title = "SES"
    endpoints: ClassVar = {}
    own_options = ("region", "configuration_set", "topic")
    most_bytes = 40 << 20

    def __init__(self, url: str, client: HttpClient) -> None:
        super().__init__(url, client)
        require("botocore", "ses", "is an SES URL, which")
        key, _, secret = map(unquote, self.login.partition(":"))
        if self.login and not (re.fullmatch(r"\w+", key, re.ASCII) and re.fullmatch("[!-~]+", secret)):
            raise ConfigurationError("needs both keys or neither: ses://ACCESS_KEY_ID:SECRET_ACCESS_KEY@REGION.")
        self._signer = Signer("ses", self._region(), self.endpoint, (key, secret) if self.login else None)
        arns = self.options["topic"].split(",") if "topic" in self.options else []
        self.topics = sns.Topics(arns, lambda url: client.get(url, {}, deadline_in(_PATIENCE)))

    def default_endpoint(self) -> str:
        return sns.host_of("email", self._region())

    def restrict(self, allowed: Sequence[Network], /) -> None:
        if not self.login:
            raise ConfigurationError("needs the tenant's own keys: ses://ACCESS_KEY_ID:SECRET_ACCESS_KEY@REGION.")
        super().restrict(allowed)

    def secrets(self) -> list[str]:
        return [*self._signer.secrets(), *super().secrets()]

    async def send_piece(self, mail: FinishedMail, delivery: Delivery, deadline: float) -> Accepted:
        if not self._signer.is_ready:  # time is left to say what is wrong, or to send
            await self._signer.prepare(min((deadline - asyncio.get_running_loop().time()) * 0.8, _PATIENCE))
        body, headers = await encoded(self._request, mail, delivery)
        reply = await self.post(_SEND, body, headers, delivery, deadline)
        if reply.status != 200 or not (id := text_in(reply.json(), "MessageId")):
            raise self._error(reply, mail)
        return Accepted(id)

    def left_out(self, mail: FinishedMail) -> list[str]:
        return plain_labels(mail)[1]

    def parts(self, ids: list[str], delivery: Delivery) -> tuple[str, ...]:
        return tuple(ids) if self.topics.hosts else ()

    async def check(self) -> str:
        await self._signer.prepare(_PATIENCE)
        reply = await self.get(_ACCOUNT, self._signer.headers("GET", _ACCOUNT, b""))
        account, (kind, said) = reply.json(), _error_in(reply)
        if kind == "AccessDeniedException" and "not authorized to perform" in said:
            return "SES knows the key. It lacks ses:GetAccount, so the account's state is unknown."
        if reply.status != 200 or "SendingEnabled" not in account:
            raise self.failed_check(reply, said)
        if not account["SendingEnabled"]:
            raise ProviderDown("Sending is turned off for the SES account in this region.")
        if not account.get("ProductionAccessEnabled"):
            return "SES accepts the key, but the account is in the sandbox and mails only verified addresses."
        return "SES accepts the key."

    async def reports(self, callback: Callback, /) -> list[Report]:
        if self.webhook_secret:
            callback.check_password(self.webhook_secret)
        message = await self.topics.message_in(callback)
        try:
            event = json.loads(message or "")
        except (ValueError, RecursionError):  # SES tries a new topic out with a sentence
            return []
        return _reports(event)

    def _region(self) -> str:
        region = (self.host or self.options.get("region", "")).lower()
        if not re.fullmatch(sns.REGION, region) or self.options.get("region", region).lower() != region:
            raise ConfigurationError("must name one region, as in ses://eu-central-1.")
        return region

    def _request(self, mail: FinishedMail, delivery: Delivery) -> tuple[bytes, dict[str, str]]:
        mime = mail.as_mime()
        self.check_size(mime.size)
        request = {
            # This is only the envelope. What recipients see is in the MIME, which names no blind copy.
            "Destination": {"ToAddresses": mail.recipients},
            "Content": {"Raw": {"Data": base64_json(b"".join(mime))}},
            "EmailTags": [{"Name": name, "Value": value} for name, value in plain_tags(mail, delivery).items()],
        }
        if "configuration_set" in self.options:
            request["ConfigurationSetName"] = self.options["configuration_set"]
        if mail.return_path:
            request["FeedbackForwardingEmailAddress"] = mail.return_path
        body = json_of(request)
        return body, self._signer.headers("POST", _SEND, body)

    def _error(self, reply: HttpReply, mail: FinishedMail) -> NotifyError:
        kind, said = _error_in(reply)
        if not 400 <= reply.status < 500:
            return self.failure(reply, said)
        if re.search("(?i)daily .{,20}quota", said):
            return self.throttled("says that the daily quota is used up.", said, QUOTA_WAIT)
        if kind.startswith("Throttling") or "sending rate exceeded" in said:
            return self.throttled("says that the rate limit is reached.", said, reply.wait(1.0))
        if kind in _ABOUT_THE_ACCOUNT:
            return self.refusal(ProviderDown, _ABOUT_THE_ACCOUNT[kind], said)
        if kind == "MailFromDomainNotVerifiedException" or _ABOUT_THE_SENDER.search(said):
            named = {word.strip(".,'`<>").lower() for word in said.split()}
            if mail.sender.address.lower() not in named and named.intersection(map(str.lower, mail.recipients)):
                return self.refusal(Retry, "lets the account mail only verified addresses. Leave its sandbox.", said)
            return self.refused_sender(mail, said)
        if "not authorized to perform" in said:  # a policy may allow some senders only
            text = "does not let the key send this mail. Allow it ses:SendEmail and ses:SendRawEmail."
            return self.refusal(Fail if mail.has_own_sender else ProviderDown, text, said)
        if reply.status in (401, 403) or re.search("Token|Signature|AccessDenied|Expired|NotAuthorized|OptIn", kind):
            self._signer.forget()
            return self.refusal(ProviderDown, "refused the credentials. Check them and this machine's clock.", said)
        return self.failure(reply, said)


def _error_in(reply: HttpReply) -> tuple[str, str]:
    body = reply.json()
    kind = reply.headers.get("X-Amzn-ErrorType") or text_in(body, "__type") or text_in(body, "code")
    # AWS repeats the request after a wrong signature, on further lines and with the session's token.
    said = (text_in(body, "message") or text_in(body, "Message")).partition("\n")[0][:1000]
    return kind.partition(":")[0].rpartition("#")[2], said


def _reports(event: object) -> list[Report]:
    kind, part = text_in(event, "eventType") or text_in(event, "notificationType"), text_in(event, "mail", "messageId")
    found: list[tuple[Any, Any, str, bool]] = []
    if kind == "Delivery":
        found = [(address, "delivered", "", False) for address in list_in(event, "delivery", "recipients")]
    elif kind == "Reject":
        reason = f"Rejected by SES: {text_in(event, 'reject', 'reason')}"
        found = [(address, "failed", reason, False) for address in list_in(event, "mail", "destination")]
    elif kind == "Complaint":
        addresses = [text_in(one, "emailAddress") for one in list_in(event, "complaint", "complainedRecipients")]
        if cause := text_in(event, "complaint", "complaintSubType"):  # an earlier complaint kept SES from trying
            found = [(address, "failed", f"Not sent by SES: {cause}", False) for address in addresses]
        # Of several addresses, SES does not know which one complained.
        elif len(addresses) == 1 and text_in(event, "complaint", "complaintFeedbackType") not in _NO_COMPLAINT:
            found = [(addresses[0], "complained", "Marked as spam", False)]
    elif kind == "Bounce":
        lasting, cause = text_in(event, "bounce", "bounceType"), text_in(event, "bounce", "bounceSubType")
        for one in list_in(event, "bounce", "bouncedRecipients"):
            status, said = text_in(one, "status"), text_in(one, "diagnosticCode")
            # SES reports an out-of-office reply as a bounce that is not permanent and has no details.
            is_reply = lasting != "Permanent" and cause in ("General", "Undetermined") and not (status or said)
            if not is_reply and text_in(one, "action") in ("", "failed"):
                is_dead = lasting == "Permanent" and cause in _OF_THE_ADDRESS and may_be_dead(f"{status} {said}")
                found.append((text_in(one, "emailAddress"), "failed", f"Bounced: {said or cause}", is_dead))
    return [
        Report(part, state, reason, is_dead, parseaddr(address[:1000])[1] or address)
        for address, state, reason, is_dead in found
        if address and isinstance(address, str)
    ]
