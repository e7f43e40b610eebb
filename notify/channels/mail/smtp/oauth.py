"""An SMTP login with OAuth needs an access token. This module fetches tokens and keeps them."""

import asyncio
import inspect
import json
import re
import time
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, urlencode

from notify._util.aio import is_async
from notify._util.text import redact
from notify.channels.http import HttpClient, Network, NoReply, deadline_in
from notify.channels.http_provider import checked_endpoint
from notify.channels.mail.smtp.replies import Meaning, Refusal
from notify.errors import ConfigurationError

TokenFunction = Callable[[], str | Awaitable[str]]
OPTIONS = ("oauth", "tenant", "client_id", "client_secret", "refresh_token", "key", "scope", "endpoint")
_NEEDED = {
    "microsoft": [{"tenant", "client_id", "client_secret"}],
    "google": [{"client_id", "client_secret", "refresh_token"}, {"key"}],
}
_GOOGLE = "https://oauth2.googleapis.com"
_FETCH_SECONDS = 30.0
_UNKNOWN_LIFETIME = 300.0
_SHARE_OF_LIFETIME = 0.9
_TOKEN = re.compile("[!-~]{1,16000}")


class Tokens:
    """This keeps one account's token. Connections that need a new one at the same time share one fetch."""

    advice = "Check that the token is for this user and allows SMTP"

    def __init__(self, user: str) -> None:
        self.user = user
        self._latest: list[str] = []
        self._good_until = 0.0
        self._fetching: asyncio.Task[str] | None = None

    async def get(self, refused: str | None = None) -> str:
        """Return a token, or raise `Refusal`. Given one that the server has `refused`, it fetches another."""
        if self._latest and self._latest[0] == refused:
            self._good_until = 0.0
        if time.monotonic() < self._good_until:
            return self._latest[0]
        loop, task = asyncio.get_running_loop(), self._fetching
        if task is None or task.done() or task.get_loop() is not loop:
            task = self._fetching = loop.create_task(self._renew())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # all may have stopped waiting
        return await asyncio.shield(task)

    def restrict(self, allowed: Sequence[Network]) -> None:
        """The URL is a tenant's."""

    def secrets(self) -> list[str]:
        logins = (f"user={self.user}\1auth=Bearer {token}\1\1" for token in self._latest)
        return [*self._latest, *(b64encode(login.encode()).decode() for login in logins)]

    async def _renew(self) -> str:
        began = time.monotonic()
        token, seconds = await self._fetch()
        if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
            raise _no_token(f"what came is not a token as text (it is a {type(token).__name__})")
        self._latest, self._good_until = [token, *self._latest[:1]], began + seconds * _SHARE_OF_LIFETIME
        return token

    async def _fetch(self) -> tuple[object, float]:
        """Return a new token, and the seconds for which it lasts."""
        raise NotImplementedError


class OwnTokens(Tokens):
    def __init__(self, user: str, function: TokenFunction) -> None:
        super().__init__(user)
        self._function = function

    async def _fetch(self) -> tuple[object, float]:
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                token = self._function() if is_async(self._function) else await asyncio.to_thread(self._function)
                return await token if inspect.isawaitable(token) else token, _UNKNOWN_LIFETIME
        except Exception as error:
            said = redact(f"{type(error).__name__}: {error}", self.secrets(), limit=300)
        raise _no_token(f"the token function raised {said.rstrip(':. ')}")


class GrantedTokens(Tokens):
    """These tokens come from Microsoft or Google. An error of the constructor continues a sentence about the URL."""

    def __init__(self, user: str, options: Mapping[str, str]) -> None:
        super().__init__(user)
        if (needed := _NEEDED.get(options.get("oauth", ""))) is None:
            raise ConfigurationError("needs ?oauth=microsoft or ?oauth=google with its options for OAuth.")
        if options.keys() - {"oauth", "scope", "endpoint"} not in needed:
            ways = "; or else ".join(", ".join(sorted(names)) for names in needed)
            raise ConfigurationError(f"needs exactly these options for ?oauth={options['oauth']}: {ways}.")
        self._options = options
        self._allowed: Sequence[Network] | None = None
        self._endpoint = checked_endpoint(options["endpoint"]) if "endpoint" in options else None
        self._key_file = Path(options["key"]).absolute() if "key" in options else None
        if options["oauth"] == "microsoft":
            self.advice = (
                "The app needs the permission SMTP.SendAsApp, a service principal in Exchange with access to the "
                "mailbox, and SMTP AUTH turned on for the mailbox"
            )

    def restrict(self, allowed: Sequence[Network]) -> None:
        if self._key_file:
            raise ConfigurationError("cannot name a file with ?key=. Give client_id, client_secret and refresh_token.")
        self._allowed = allowed if self._endpoint else None

    def secrets(self) -> list[str]:
        own = (self._options.get(name) for name in ("client_secret", "refresh_token"))
        return [*super().secrets(), *filter(None, own)]

    async def _fetch(self) -> tuple[object, float]:
        url, form = await asyncio.to_thread(self._request)
        client, headers = HttpClient(allowed=self._allowed), {"Content-Type": "application/x-www-form-urlencoded"}
        try:
            reply = await client.post(url, urlencode(form).encode(), headers, deadline_in(_FETCH_SECONDS), None)
        finally:
            await client.close()
        if isinstance(reply, NoReply):
            raise _no_token(f"the token endpoint did not answer ({reply.cause})")
        data = reply.json()
        if reply.status != 200 or "access_token" not in data:
            said = " ".join(f"{data.get('error', '')} {data.get('error_description', '')}".split())
            said = redact(said, [*self.secrets(), form.get("assertion", "")], limit=400)
            raise _no_token(f"the token endpoint answered HTTP {reply.status} {said}".rstrip(". "))
        lifetime = str(data.get("expires_in"))
        return data["access_token"], float(lifetime) if re.fullmatch("[0-9]{1,8}", lifetime) else _UNKNOWN_LIFETIME

    def _request(self) -> tuple[str, dict[str, str]]:
        options = self._options
        if self._key_file:
            return self._signed_request(self._key_file)
        client = {name: options[name] for name in ("client_id", "client_secret")}
        if options["oauth"] == "google":
            grant = {"grant_type": "refresh_token", "refresh_token": options["refresh_token"]}
            return f"{self._endpoint or _GOOGLE}/token", client | grant
        scope = options.get("scope", "https://outlook.office365.com/.default")
        base = f"{self._endpoint or 'https://login.microsoftonline.com'}/{quote(options['tenant'], safe='')}"
        return f"{base}/oauth2/v2.0/token", client | {"grant_type": "client_credentials", "scope": scope}

    def _signed_request(self, key_file: Path) -> tuple[str, dict[str, str]]:
        """A service account signs a JWT, in which it asks to act as the user (RFC 7523)."""
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import padding, rsa

        try:
            account = json.loads(key_file.read_bytes())
            key = serialization.load_pem_private_key(account["private_key"].encode(), None)
            audience, now = checked_endpoint(account.get("token_uri", f"{_GOOGLE}/token")), int(time.time())
            scope = self._options.get("scope", "https://mail.google.com/")
            claims = {"iss": account["client_email"], "scope": scope, "aud": audience} | (
                {"sub": self.user} if self.user else {}
            )
            if isinstance(key, rsa.RSAPrivateKey):
                parts = ({"alg": "RS256", "typ": "JWT"}, {**claims, "iat": now, "exp": now + 3600})
                signed = b".".join(_base64url(json.dumps(part).encode()) for part in parts)
                jwt = signed + b"." + _base64url(key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))
                form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": jwt.decode()}
                return f"{self._endpoint}/token" if self._endpoint else audience, form
            cause = "its key is not RSA"
        except OSError as error:
            cause = str(error.strerror)
        except (ValueError, LookupError, TypeError, AttributeError, ConfigurationError):
            cause = "it is not a service account's key in JSON"
        # Its name is left out, since the key itself may have been given in its place.
        raise _no_token(f"the file in ?key= cannot be used ({cause})")


def _base64url(data: bytes) -> bytes:
    return urlsafe_b64encode(data).rstrip(b"=")


def _no_token(cause: str) -> Refusal:
    return Refusal(Meaning.DOWN, f"No OAuth token could be had: {cause}")
