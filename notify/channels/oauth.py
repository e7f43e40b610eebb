"""OAuth access tokens are fetched and kept here, for SMTP logins and for FCM."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlencode

from notify._util.text import redact
from notify.channels.http import HttpClient, Network, NoReply, deadline_in
from notify.channels.http_provider import checked_endpoint
from notify.errors import ConfigurationError, NotifyError

GOOGLE = "https://oauth2.googleapis.com"
FETCH_SECONDS = 30.0
UNKNOWN_LIFETIME = 300.0
_SHARE_OF_LIFETIME = 0.9
_TOKEN = re.compile("[!-~]{1,16000}")

Fetched = tuple[object, float]
"""A new token, and the seconds for which it lasts."""


class NoToken(NotifyError):
    def __str__(self) -> str:
        return f"No OAuth token could be had: {self.args[0]}"


class TokenCache:
    """This keeps one account's token. Callers that need a new one at the same time share one fetch."""

    def __init__(self) -> None:
        self._latest: list[str] = []
        self._good_until = 0.0
        self._fetching: asyncio.Task[str] | None = None

    async def get(self, refused: str | None = None) -> str:
        """Return a token, or raise `NoToken`. Given one that the server has `refused`, it fetches another."""
        if self._latest and self._latest[0] == refused:
            self._good_until = 0.0
        if time.monotonic() < self._good_until:
            return self._latest[0]
        loop, task = asyncio.get_running_loop(), self._fetching
        if task is None or task.done() or task.get_loop() is not loop:
            task = self._fetching = loop.create_task(self._renew())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # all may have stopped waiting
        return await asyncio.shield(task)

    def secrets(self) -> list[str]:
        return list(self._latest)

    async def _renew(self) -> str:
        began = time.monotonic()
        token, seconds = await self._fetch()
        if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
            raise NoToken(f"what came is not a token as text (it is a {type(token).__name__})")
        self._latest, self._good_until = [token, *self._latest[:1]], began + seconds * _SHARE_OF_LIFETIME
        return token

    async def _fetch(self) -> Fetched:
        raise NotImplementedError

    async def _request(self, url: str, form: dict[str, str], allowed: Sequence[Network] | None = None) -> Fetched:
        client, headers = HttpClient(allowed=allowed), {"Content-Type": "application/x-www-form-urlencoded"}
        try:
            reply = await client.post(url, urlencode(form).encode(), headers, deadline_in(FETCH_SECONDS), None)
        finally:
            await client.close()
        if isinstance(reply, NoReply):
            raise NoToken(f"the token endpoint did not answer ({reply.cause})")
        data = reply.json()
        if reply.status != 200 or "access_token" not in data:
            said = " ".join(f"{data.get('error', '')} {data.get('error_description', '')}".split())
            said = redact(said, [*self.secrets(), form.get("assertion", "")], limit=400)
            raise NoToken(f"the token endpoint answered HTTP {reply.status} {said}".rstrip(". "))
        lifetime = str(data.get("expires_in"))
        return data["access_token"], float(lifetime) if re.fullmatch("[0-9]{1,8}", lifetime) else UNKNOWN_LIFETIME


class ServiceAccountTokens(TokenCache):
    """These are the tokens with which a service account of Google's acts as itself."""

    def __init__(self, key_file: Path, scope: str) -> None:
        super().__init__()
        self._key_file, self._scope = key_file, scope

    async def _fetch(self) -> Fetched:
        return await self._request(*await asyncio.to_thread(signed_grant, self._key_file, scope=self._scope))


def signed_grant(key_file: Path, **claims: str) -> tuple[str, dict[str, str]]:
    """Return the URL and the form with which a service account asks for a token (RFC 7523)."""
    import jwt

    try:
        account, now = json.loads(key_file.read_bytes()), int(time.time())
        url = checked_endpoint(account.get("token_uri", f"{GOOGLE}/token"))
        asked = {**claims, "iss": account["client_email"], "aud": url, "iat": now, "exp": now + 3600}
        assertion = jwt.encode(asked, account["private_key"], "RS256")
        return url, {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
    except OSError as error:
        cause = str(error.strerror)
    except (ValueError, LookupError, TypeError, AttributeError, ConfigurationError, jwt.PyJWTError):
        cause = "it is not a service account's key in JSON"
    # Its name is left out, since the key itself may have been given in its place.
    raise NoToken(f"the file in ?key= cannot be used ({cause})")
