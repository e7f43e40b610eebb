"""This module proves that a request comes from one of our own topics at Amazon SNS."""

import re
from base64 import b64decode
from collections.abc import Awaitable, Callable
from typing import Any

from notify.channels.callbacks import BadCallback, Callback, Unauthenticated
from notify.channels.http import HttpReply, NoReply, imported
from notify.errors import ConfigurationError, NotConfigured, ProviderDown

REGION = r"[a-z]{2,4}(?:-[a-z]+){1,2}-[0-9]{1,2}"
_TOPIC = re.compile(rf"arn:aws[a-z-]*:sns:({REGION}):[0-9]{{12}}:[A-Za-z0-9_-]{{1,256}}")
_OF_A_CONFIRMATION = ("Message", "MessageId", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type")
_SIGNED_FIELDS = {
    "Notification": ("Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type"),
    "SubscriptionConfirmation": _OF_A_CONFIRMATION,
    "UnsubscribeConfirmation": _OF_A_CONFIRMATION,
}
_CERTIFICATE_PATH = r"/SimpleNotificationService-[A-Za-z0-9]{1,64}\.pem"
_CONFIRMATION_PATH = r"/\?Action=ConfirmSubscription&[\w&=:%.-]+"
_MOST_CERTIFICATES = 16


def host_of(service: str, region: str) -> str:
    domain = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}.get(region.partition("-")[0], "amazonaws.com")
    return f"https://{service}.{region}.{domain}"


class Topics:
    """Amazon signs for anyone's topic, so only the topics that are named here are heard."""

    def __init__(self, arns: list[str], fetch: Callable[[str], Awaitable[HttpReply | NoReply]]) -> None:
        self.fetch = fetch
        """This gets a URL on SNS's own host: a certificate, or the confirmation of a subscription."""
        self.hosts: dict[str, str] = {}
        for arn in arns:
            if not (topic := _TOPIC.fullmatch(arn)):
                raise ConfigurationError("needs a ?topic= such as arn:aws:sns:eu-central-1:123456789012:mail-events.")
            self.hosts[arn] = host_of("sns", topic[1])
        self._keys: dict[str, Any] = {}

    async def message_in(self, callback: Callback) -> str | None:
        """Return a notification's text. A request to confirm the subscription is followed, and has none."""
        if not self.hosts:
            raise NotConfigured("Events are not taken until the provider's URL has ?topic=, the SNS topic's ARN.")
        if not isinstance(body := callback.json(), dict):
            raise BadCallback("The body is not an SNS message.")
        fields = {name: value for name, value in body.items() if isinstance(value, str)}
        if fields.get("TopicArn") not in self.hosts or fields.get("Type") not in _SIGNED_FIELDS:
            raise Unauthenticated("The request is not from the topic in ?topic=, or raw message delivery is on.")
        await self._verify(fields)
        if fields["Type"] == "SubscriptionConfirmation":
            await self._get(self._url(fields, "SubscribeURL", _CONFIRMATION_PATH), "confirm the subscription")
        return fields.get("Message") if fields["Type"] == "Notification" else None

    async def _verify(self, fields: dict[str, str]) -> None:
        key = await self._key(self._url(fields, "SigningCertURL", _CERTIFICATE_PATH))
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15

        signed = "".join(f"{name}\n{fields[name]}\n" for name in _SIGNED_FIELDS[fields["Type"]] if name in fields)
        try:
            digest = {"1": hashes.SHA1(), "2": hashes.SHA256()}[fields["SignatureVersion"]]
            key.verify(b64decode(fields["Signature"]), signed.encode(), PKCS1v15(), digest)
        except (KeyError, ValueError, InvalidSignature):
            raise Unauthenticated("The request is not signed by SNS.") from None

    def _url(self, fields: dict[str, str], name: str, path: str) -> str:
        url, host = fields.get(name, ""), self.hosts[fields["TopicArn"]]
        if not re.fullmatch(re.escape(host) + path, url, re.ASCII):
            raise Unauthenticated(f"The {name} is not one that {host} gives out.")
        return url

    async def _key(self, url: str) -> Any:
        """TLS to SNS's own host vouches for the certificate."""
        if (key := self._keys.get(url)) is None:
            pem, x509 = await self._get(url, "give its certificate"), await imported("cryptography.x509")
            try:
                key = x509.load_pem_x509_certificate(pem).public_key()
            except ValueError:
                raise ProviderDown("SNS's certificate cannot be read. Check any proxy.") from None
            self._keys = dict([*self._keys.items(), (url, key)][-_MOST_CERTIFICATES:])
        return key

    async def _get(self, url: str, purpose: str) -> bytes:
        reply = await self.fetch(url)
        if isinstance(reply, NoReply):
            raise ProviderDown(f"SNS did not {purpose}: {reply.cause}. Check that this machine can reach it.")
        if reply.status != 200:
            kind = Unauthenticated if reply.status in (400, 403, 404) else ProviderDown
            raise kind(f"SNS did not {purpose} (HTTP {reply.status}).")
        return reply.body
