"""This module signs requests to AWS with botocore, whose imports and credential look-ups stay off the event loop."""

import asyncio
import time
from functools import lru_cache
from hashlib import sha256
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlsplit

from notify.errors import ProviderDown

_KEPT_SECONDS = 30.0
"""botocore renews credentials minutes before they end, so they are good for this long after it gave them out."""


class Signer:
    def __init__(self, service: str, region: str, endpoint: str, keys: tuple[str, str] | None) -> None:
        """Without `keys`, botocore looks in the environment, the AWS files and the machine's role."""
        self._service, self._region, self._keys = service, region, keys
        parts = urlsplit(endpoint)
        # AWS signs the path as it is sent, encoded a second time.
        self._host, self._base = parts.netloc, quote(quote(parts.path, safe="/%:@!$&'()*+,;="))
        self._credentials: Any = None
        self._auth: Any = None
        self._good_until = 0.0
        self._loading: asyncio.Task[str | None] | None = None

    def secrets(self) -> list[str]:
        found = self._auth.credentials if self._auth else None
        return [*(self._keys or ()), *filter(None, (found.access_key, found.secret_key, found.token) if found else ())]

    def forget(self) -> None:
        """Look the credentials up anew, since a file may have newer ones."""
        self._credentials, self._good_until = None, 0.0

    @property
    def is_ready(self) -> bool:
        return time.monotonic() < self._good_until

    async def prepare(self, seconds: float) -> None:
        """Have credentials at hand. All who wait share one look-up."""
        if self.is_ready:
            return
        loading = self._loading
        if loading is None or loading.done() or loading.get_loop() is not asyncio.get_running_loop():
            loading = self._loading = asyncio.create_task(asyncio.to_thread(self._load))
        await asyncio.wait([loading], timeout=seconds)
        if problem := loading.result() if loading.done() else "the look-up timed out":
            raise ProviderDown(
                f"There are no AWS credentials: {problem}. Give this machine a role, set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or put the keys in the URL."
            )

    def headers(self, method: str, path: str, body: bytes) -> dict[str, str]:
        """Return a request's headers. botocore's `add_auth` would take three times as long, mostly on parsing."""
        auth, now = self._auth, _timestamp(int(time.time()))
        headers = {"content-type": "application/json", "host": self._host, "x-amz-date": now}
        if auth.credentials.token:
            headers["x-amz-security-token"] = auth.credentials.token
        names, lines = ";".join(headers), "\n".join(map(":".join, headers.items()))
        canonical = f"{method}\n{self._base}{path}\n\n{lines}\n\n{names}\n{sha256(body).hexdigest()}"
        request = SimpleNamespace(context={"timestamp": now})
        signature = auth.signature(auth.string_to_sign(request, canonical), request)
        proof = f"AWS4-HMAC-SHA256 Credential={auth.scope(request)}, SignedHeaders={names}, Signature={signature}"
        return {**headers, "authorization": proof}

    def _load(self) -> str | None:
        """Return what went wrong, by its name alone: an error's text may hold what a credential process printed."""
        from botocore.auth import SigV4Auth
        from botocore.credentials import Credentials
        from botocore.session import Session

        try:
            if (credentials := self._credentials) is None and self._keys:
                credentials = Credentials(*self._keys)
            elif credentials is None:
                session = Session()
                session.set_config_variable("region", self._region)  # for STS, when a role is assumed
                credentials = session.get_credentials()
            if credentials is None:
                return "botocore found none"
            auth: Any = SigV4Auth(credentials.get_frozen_credentials(), self._service, self._region)
        except Exception as error:
            return f"botocore raised {type(error).__name__}"
        if hasattr(auth, "_sign"):  # four of a signature's five HMACs are the same all day
            auth._sign = lru_cache(maxsize=8)(auth._sign)
        self._auth, self._credentials, self._good_until = auth, credentials, time.monotonic() + _KEPT_SECONDS
        return None


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
