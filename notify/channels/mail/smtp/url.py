"""This module reads an SMTP URL. No error repeats the URL, since any part of it may be a password."""

import re
from base64 import b64encode
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from notify.channels.http import is_loopback
from notify.channels.mail.smtp import oauth
from notify.errors import ConfigurationError

Tls = Literal["implicit", "required", "if_offered", "off"]
"""`implicit` and `required` verify the certificate. `if_offered` does not, and is for loopback alone."""

HOST_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*\.?")
_PLACE = re.compile(r"(?:\[(?P<ipv6>[^\]]*)\]|(?P<name>[^:/?#]*))(?::(?P<port>[^/?#]*))?/?(?:\?(?P<query>[^#]*))?")
_OPTIONS = ("tls", "ca", "helo", *oauth.OPTIONS)
_FORM = "Write smtp://user:password@host:587 or smtps://user:password@host:465."


@dataclass(frozen=True, slots=True)
class SmtpUrl:
    host: str
    port: int
    tls: Tls
    user: str | None = field(default=None, repr=False)
    password: str = field(default="", repr=False)
    ca: Path | None = None
    helo: str | None = None
    tokens: oauth.Tokens | None = field(default=None, repr=False, compare=False)
    """With these, the login is by XOAUTH2."""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def secrets(self) -> list[str]:
        """Return the login in each form that a server could echo."""
        if self.user is None:
            return []
        if self.tokens:
            return self.tokens.secrets()
        sent = (self.user, self.password, f"\0{self.user}\0{self.password}")
        return [self.password, *(b64encode(text.encode()).decode() for text in sent)]


def parse_url(url: str, token: oauth.TokenFunction | None = None) -> SmtpUrl:
    """An error's text continues a sentence that starts with the setting's name."""
    scheme, _, rest = url.strip().partition("://")
    if not rest.isprintable():
        raise ConfigurationError("holds a line break or another control character.")
    if re.search("smtps?://", rest, re.IGNORECASE):
        raise ConfigurationError("holds several URLs in one string; give them as a list.")
    # At the last @, so that a password may hold @, /, ? or # as it is.
    login, _, after_login = rest.rpartition("@")
    if re.search(rf"[?&](?:{'|'.join(_OPTIONS)})=", login):
        raise ConfigurationError("has an @ in an option, or an option in its password. Write @ as %40 and ? as %3F.")
    if not (place := _PLACE.fullmatch(after_login)):
        raise ConfigurationError(f"has a path or a # after its host, or lacks the @host after its password. {_FORM}")
    host = _host(place["ipv6"], place["name"])
    options = _options(place["query"] or "")
    grant = {name: value for name, value in options.items() if name in oauth.OPTIONS}
    user, password = _login(login, by_token=bool(grant or token))
    if grant and token:
        raise ConfigurationError("has options for OAuth, but the token function takes their place.")
    tokens = None
    if user and (grant or token):
        tokens = oauth.OwnTokens(user, token) if token else oauth.GrantedTokens(user, grant)
    tls = _tls(scheme.lower() == "smtps", host, options)
    if tls == "off" and user and not is_loopback(host.removesuffix(".")):
        raise ConfigurationError(
            "would send its password or token unencrypted to another host. Remove ?tls=off (?ca=<file> trusts a "
            "private certificate), or remove the login."
        )
    if "helo" in options and not HOST_NAME.fullmatch(options["helo"]):
        raise ConfigurationError("needs a host name in ASCII for ?helo=.")
    ca = Path(options["ca"]).absolute() if "ca" in options else None
    return SmtpUrl(host, _port(place["port"], tls), tls, user, password, ca, options.get("helo"), tokens)


def _login(login: str, *, by_token: bool) -> tuple[str | None, str]:
    if not (login or by_token):
        return None, ""
    user, _, password = (unquote(part) for part in login.partition(":"))
    if by_token and (password or not user or not user.isprintable()):
        raise ConfigurationError("needs a user and no password for OAuth, as in smtp://shop@example.com@host?oauth=….")
    if not (by_token or (user and password)):
        raise ConfigurationError(f"needs both a user and a password, or neither. {_FORM}")
    if re.search("[\0\ufffd]", user + password):
        raise ConfigurationError("has a % in its user or password that is not percent-encoding; write it as %25.")
    return user, password


def _host(ipv6: str | None, name: str | None) -> str:
    try:
        host = str(ip_address(ipv6)) if ipv6 else (name or "").encode("idna").decode().lower()
    except ValueError:
        host = ""
    if not (host and (ipv6 or HOST_NAME.fullmatch(host))):
        raise ConfigurationError(f"has no valid host. {_FORM}")
    return host


def _port(text: str | None, tls: Tls) -> int:
    if text is None:
        return {"implicit": 465, "required": 587}.get(tls, 25)
    if not (re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise ConfigurationError(f"needs a port from 1 to 65535, or lacks the @host after its password. {_FORM}")
    if int(text) == 465 and tls == "required":
        raise ConfigurationError("names port 465, which speaks TLS from the start; write smtps:// for it.")
    return int(text)


def _options(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if name not in _OPTIONS:
            shown = f" {name!r}" if equals and re.fullmatch("[a-z_-]{1,24}", name) else ""
            raise ConfigurationError(f"has an unknown option{shown}. The options are {', '.join(_OPTIONS)}.")
        if name in options or not value or not unquote(value).isprintable():
            raise ConfigurationError(f"needs one value for ?{name}=.")
        options[name] = unquote(value)
    return options


def _tls(implicit: bool, host: str, options: dict[str, str]) -> Tls:
    asked = options.get("tls")
    if asked not in (None, "off", "required"):
        raise ConfigurationError("takes ?tls=off or ?tls=required. To trust a private certificate, add ?ca=<file>.")
    if asked == "off":
        if implicit or "ca" in options:
            raise ConfigurationError("says ?tls=off, but also asks for TLS with smtps:// or ?ca=.")
        return "off"
    if implicit:
        return "implicit"
    return "required" if asked or "ca" in options or not is_loopback(host.removesuffix(".")) else "if_offered"
