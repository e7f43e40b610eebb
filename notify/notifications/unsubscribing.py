"""The signed links that let a recipient leave one category."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer


class Subscription(NamedTuple):
    """Old mail keeps its links, so fields may only be added, at the end and with defaults."""

    chooser: str
    category: str
    channel: str
    sent_at: float
    """A key that has since passed to someone else is no longer this link's."""
    locale: str


class UnsubscribeLinks:
    def __init__(self, portal_url: str | None, secret_key: str | None, old_keys: Sequence[str]) -> None:
        self._portal_url = portal_url and portal_url.rstrip("/")
        options = {"digest_method": hashlib.sha256}
        keys = [*old_keys, secret_key or ""]
        self._signer = URLSafeSerializer(keys, "notify.unsubscribe", signer_kwargs=options) if secret_key else None

    def url_for(self, subscription: Subscription) -> str | None:
        if self._signer is None or not self._portal_url:
            return None
        return f"{self._portal_url}/unsubscribe/{self._signer.dumps(subscription)}"

    def read(self, token: str) -> Subscription | None:
        try:
            return Subscription(*self._signer.loads(token)) if self._signer else None
        except (BadData, UnicodeError):
            return None
