"""An SMTP login with OAuth gets its tokens from the user's function, or as the URL's options say."""

import asyncio
import inspect
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from notify._util.aio import is_async
from notify._util.text import redact
from notify.channels.http import Network
from notify.channels.http_provider import checked_endpoint
from notify.channels.mail.smtp.replies import Meaning, Refusal
from notify.channels.oauth import FETCH_SECONDS, GOOGLE, UNKNOWN_LIFETIME, Fetched, NoToken, TokenCache, signed_grant
from notify.errors import ConfigurationError

TokenFunction = Callable[[], str | Awaitable[str]]
OPTIONS = ("oauth", "tenant", "client_id", "client_secret", "refresh_token", "key", "scope", "endpoint")
_NEEDED = {
    "microsoft": [{"tenant", "client_id", "client_secret"}],
    "google": [{"client_id", "client_secret", "refresh_token"}, {"key"}],
}


class Tokens(TokenCache):
    advice = "Check that the token is for this user and allows SMTP"

    def __init__(self, user: str) -> None:
        super().__init__()
        self.user = user

    async def get(self, refused: str | None = None) -> str:
        """Return a token, or raise `Refusal`."""
        try:
            return await super().get(refused)
        except NoToken as error:
            raise Refusal(Meaning.DOWN, str(error)) from None

    def restrict(self, allowed: Sequence[Network]) -> None:
        """The URL is a tenant's."""

    def secrets(self) -> list[str]:
        logins = (f"user={self.user}\1auth=Bearer {token}\1\1" for token in self._latest)
        return [*self._latest, *(b64encode(login.encode()).decode() for login in logins)]


class OwnTokens(Tokens):
    def __init__(self, user: str, function: TokenFunction) -> None:
        super().__init__(user)
        self._function = function

    async def _fetch(self) -> Fetched:
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                token = self._function() if is_async(self._function) else await asyncio.to_thread(self._function)
                return await token if inspect.isawaitable(token) else token, UNKNOWN_LIFETIME
        except Exception as error:
            said = redact(f"{type(error).__name__}: {error}", self.secrets(), limit=300)
        raise NoToken(f"the token function raised {said.rstrip(':. ')}")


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

    async def _fetch(self) -> Fetched:
        return await self._request(*await asyncio.to_thread(self._grant), self._allowed)

    def _grant(self) -> tuple[str, dict[str, str]]:
        options = self._options
        if self._key_file:
            scope = options.get("scope", "https://mail.google.com/")
            url, form = signed_grant(self._key_file, scope=scope, sub=self.user)
            return f"{self._endpoint}/token" if self._endpoint else url, form
        client = {name: options[name] for name in ("client_id", "client_secret")}
        if options["oauth"] == "google":
            grant = {"grant_type": "refresh_token", "refresh_token": options["refresh_token"]}
            return f"{self._endpoint or GOOGLE}/token", client | grant
        scope = options.get("scope", "https://outlook.office365.com/.default")
        base = f"{self._endpoint or 'https://login.microsoftonline.com'}/{quote(options['tenant'], safe='')}"
        return f"{base}/oauth2/v2.0/token", client | {"grant_type": "client_credentials", "scope": scope}
