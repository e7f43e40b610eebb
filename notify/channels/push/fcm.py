"""This provider sends through Firebase Cloud Messaging's HTTP v1 API."""

import asyncio
import json
import re
from types import SimpleNamespace
from typing import Any, ClassVar

from msgspec.json import encode

from notify.channels.base import Delivery, Receipt
from notify.channels.http import HttpClient, HttpReply, Sending, deadline_in, time_allowed
from notify.channels.http_provider import HttpProvider
from notify.channels.oauth import NoToken, ServiceAccountTokens
from notify.channels.push import apns
from notify.channels.push.compose import as_text
from notify.channels.push.message import ComposedPush
from notify.channels.push.provider import DeviceGone, OutgoingPush, key_file
from notify.errors import ConfigurationError, Fail, NotifyError, ProviderDown, Throttled

_SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
_PROJECT = re.compile(r"[a-z0-9][a-z0-9.:-]*")
_INSTALLATION_ID_LENGTH = 22
_OF_THE_DEVICE = {
    "SENDER_ID_MISMATCH": "The token belongs to another Firebase project than ?key=.",
    "THIRD_PARTY_AUTH_ERROR": "Firebase lacks a valid APNs or web push key for this app. Upload one in its console.",
}


class FcmProvider(HttpProvider):
    name = platform = "fcm"
    title = "FCM"
    endpoints: ClassVar = {"global": "https://fcm.googleapis.com"}
    own_options = ("key",)
    key_setting = "the service account in ?key=, and that it may send messages"

    def __init__(self, url: str, client: HttpClient) -> None:
        super().__init__(url, client)
        if self.login or (self.host and not _PROJECT.fullmatch(self.host)):
            raise ConfigurationError("must be fcm://?key=account.json, or fcm://PROJECT_ID?key=account.json.")
        self._key_file = key_file(self.options, "a service account's key in JSON")
        self._project = self.host
        self._tokens = ServiceAccountTokens(self._key_file, _SCOPE)

    def secrets(self) -> list[str]:
        return [*super().secrets(), *self._tokens.secrets()]

    async def send(self, push: OutgoingPush, delivery: Delivery, /) -> Receipt:
        token = push.device.token
        target = {"fid" if len(token) == _INSTALLATION_ID_LENGTH else "token": token}
        reply = await self._post({"message": target | _message(push.message)}, delivery)
        if reply.status == 200 and isinstance(name := reply.json().get("name"), str):
            return Receipt(name)
        raise self._refusal(reply)

    async def check(self) -> str:
        trial = {"validate_only": True, "message": {"topic": "notify-doctor", "notification": {"title": "Check"}}}
        reply = await self._post(trial, SimpleNamespace(timeout=20.0))
        if reply.status != 200:
            raise self._refusal(reply)
        return f"FCM accepts the service account for the project {self._project}."

    async def _post(self, request: dict[str, Any], delivery: Sending) -> HttpReply:
        body, deadline, refused = encode(request), deadline_in(time_allowed(delivery.timeout)), None
        while True:
            delivery.may_have_sent = False
            try:
                async with asyncio.timeout_at(deadline):
                    token = await self._tokens.get(refused)
            except (NoToken, TimeoutError) as error:
                raise ProviderDown(f"Cannot sign in to FCM. {str(error) or 'It timed out'}.") from None
            self._project = self._project or await asyncio.to_thread(self._project_of_key)
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            reply = await self.post(f"/v1/projects/{self._project}/messages:send", body, headers, delivery, deadline)
            if reply.status != 401 or refused or _codes(reply)[0]:
                return reply
            refused = token

    def _project_of_key(self) -> str:
        project = str(json.loads(self._key_file.read_bytes()).get("project_id", ""))
        if not _PROJECT.fullmatch(project):
            raise ProviderDown("The file in ?key= has no project_id. Write fcm://PROJECT_ID?key=…")
        return project

    def _refusal(self, reply: HttpReply) -> NotifyError:
        """The status alone never means that a device is gone: a wrong project gives 404 too."""
        codes, fields, said = _codes(reply)
        if "UNREGISTERED" in codes or (reply.status == 400 and fields == {"message.token"}):
            return DeviceGone("FCM says that it is gone.")
        for code in codes & _OF_THE_DEVICE.keys():
            return Fail(f"{_OF_THE_DEVICE[code]} ({code})")
        if reply.status == 429:
            return Throttled("FCM's quota was reached.", after=reply.wait(60.0))
        return self.failure(reply, said)


def _codes(reply: HttpReply) -> tuple[set[str], set[str], object]:
    """Return an error's FCM codes, the fields that it finds fault with, and its text."""
    try:
        error = reply.json()["error"]
        details = error.get("details", ())
        fields = {violation["field"] for each in details for violation in each.get("fieldViolations", ())}
        return {each["errorCode"] for each in details if "errorCode" in each}, fields, error.get("message")
    except (KeyError, TypeError, AttributeError):
        return set(), set(), None


def _message(push: ComposedPush) -> dict[str, Any]:
    """An FCM token may be of Android, iOS or a browser, and each reads its own part."""
    shown, data = {"title": push.title, "body": push.body}, {**as_text(push.data), "notification_id": push.id}
    on_android: dict[str, object] = {"tag": push.tag}
    android = {"priority": "HIGH", "ttl": f"{push.ttl}s", "notification": on_android}
    web: dict[str, object] = {"headers": {"TTL": str(push.ttl)}, "notification": {"tag": push.tag}}
    if push.url:
        data["url"] = push.url
        if push.url.startswith("https://"):
            web["fcm_options"] = {"link": push.url}
    if push.image:
        shown["image"] = push.image
    if push.badge is not None:
        on_android["notification_count"] = push.badge
    if push.collapse:
        android["collapse_key"] = push.tag
    ios = {"headers": apns.headers_of(push), "payload": {"aps": apns.effects_of(push)}}
    return {"notification": shown, "data": data, "android": android, "apns": ios, "webpush": web}
