"""An unsubscribe link carries a signed subscription, so it needs no login and no stored row."""

import hashlib
import hmac
from base64 import urlsafe_b64encode
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from itsdangerous import BadData, URLSafeSerializer

from notify.tenancy import StoredTenant


class Subscription(NamedTuple):
    """An unsubscribe link names a subscription. Old mail keeps its links, so only append fields, with defaults."""

    preference_key: str
    category: str
    channel: str
    sent_at: float
    """A key that has since passed to someone else is no longer this link's."""
    locale: str
    tenant: StoredTenant | None = None


class UnsubscribeLinks:
    def __init__(
        self, portal_url: str | None, secret_key: str | None, old_keys: Sequence[str], action: str = "unsubscribe"
    ) -> None:
        """A link to `unfollow` has its topic in place of the category."""
        self._action = action
        self._portal_url = portal_url and portal_url.rstrip("/")
        options = {"digest_method": hashlib.sha256}
        keys = [*old_keys, secret_key or ""]
        self._signer = URLSafeSerializer(keys, f"notify.{action}", signer_kwargs=options) if secret_key else None
        # The signer would derive its key anew for each link.
        signer = self._signer and self._signer.make_signer()
        self._keyed = hmac.new(signer.derive_key(), digestmod=hashlib.sha256) if signer else None

    def url_for(self, subscription: Subscription) -> str | None:
        if self._keyed is None or not (self._portal_url and subscription.preference_key):
            return None
        fields = subscription[:-1] if subscription.tenant is None else subscription
        # `dumps` would try to compress each, which costs more than signing it and saves next to nothing.
        payload = urlsafe_b64encode(msgspec.json.encode(fields)).rstrip(b"=")
        signature = self._keyed.copy()
        signature.update(payload)
        token = b"%b.%b" % (payload, urlsafe_b64encode(signature.digest()).rstrip(b"="))
        return f"{self._portal_url}/{self._action}/{token.decode()}"

    def read(self, token: str) -> Subscription | None:
        try:
            return Subscription(*self._signer.loads(token)) if self._signer else None
        except (BadData, UnicodeError):
            return None
