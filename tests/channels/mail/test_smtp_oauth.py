import asyncio
import json
from base64 import b64decode, b64encode
from urllib.parse import parse_qsl

import jwt
import pytest
from aiosmtpd.smtp import MISSING, AuthResult
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from notify import ConfigurationError, OAuthSmtp, ProviderDown, Receipt
from notify.channels.mail.smtp import oauth
from tests.channels.mail.sending import all_text_of, attempt, channel_for, run, send
from tests.support import smtp_server
from tests.support.http_stand_in import HttpStandIn, Reply
from tests.support.smtp_server import SmtpServer

USER = "shop@example.com"
MICROSOFT = "oauth=microsoft&tenant=contoso.example&client_id=app&client_secret=Hunter2~a+b"
GOOGLE = "oauth=google&client_id=app&client_secret=Hunter2~a+b&refresh_token=1//Hunter2-refresh"


class Issuer(HttpStandIn):
    lifetime = 3599

    def answer(self, request):
        number = self._keep(dict(parse_qsl(request.body.decode())))
        return Reply(200, {"access_token": f"Hunter2-{number}", "expires_in": self.lifetime})


@pytest.fixture
def issuer():
    with Issuer() as server:
        yield server


@pytest.fixture
def server(monkeypatch):
    """An SMTP server that takes any token of the user's but those in `revoked`, and quotes what it refuses."""

    async def auth_xoauth2(session, _, arguments):
        user, bearer, *rest = b64decode(arguments[1]).decode().split("\1")
        assert (user, bearer[:12], rest) == (f"user={USER}", "auth=Bearer ", ["", ""])
        server.tokens.append(token := bearer[12:])
        if token not in server.revoked:
            session.user = USER
            return AuthResult(success=True)
        assert await session.challenge_auth('{"status":"401"}') in (b"", MISSING)
        return AuthResult(success=False, handled=False, message=f"535 5.7.3 Bad login {token} {arguments[1]}")

    monkeypatch.setattr(smtp_server._Session, "auth_XOAUTH2", auth_xoauth2, raising=False)
    with SmtpServer(tls="starttls", login=(USER, "unused")) as server:
        server.tokens, server.revoked = [], set()
        server.plain_url = server.url.replace(":unused", "")
        yield server


def channel_with(server, issuer, options=MICROSOFT):
    return channel_for(f"{server.plain_url}&{options}&endpoint=http://127.0.0.1:{issuer.port}")


def send_several(channel):
    async def several():
        return await asyncio.gather(*(attempt(channel) for _ in range(4)))

    return run(channel, several())


@pytest.mark.parametrize(
    ("options", "path", "grant"),
    [
        (
            MICROSOFT,
            "/contoso.example/oauth2/v2.0/token",
            {"grant_type": "client_credentials", "scope": "https://outlook.office365.com/.default"},
        ),
        (GOOGLE, "/token", {"grant_type": "refresh_token", "refresh_token": "1//Hunter2-refresh"}),
    ],
)
def test_one_token_serves_connections_at_once_and_later(server, issuer, options, path, grant):
    channel = channel_with(server, issuer, options)
    send_several(channel)
    assert "logged in" in run(channel, channel.check())
    assert [(mail.user, mail.encrypted) for mail in server.messages] == [(USER, True)] * 4
    assert ({*server.tokens}, [request.path for request in issuer.requests]) == ({"Hunter2-1"}, [path])
    assert issuer.messages == [{"client_id": "app", "client_secret": "Hunter2~a+b", **grant}]


def test_a_service_account_signs_a_grant_for_the_user(server, issuer, tmp_path):
    key, url = rsa.generate_private_key(65537, 2048), f"http://127.0.0.1:{issuer.port}/token"
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    channel = channel_for(f"{server.plain_url}&oauth=google&key=account.json")
    assert "No such file" in str(send(channel))
    (tmp_path / "account.json").write_text(json.dumps({"private_key": "Hunter2"}))
    assert "not a service account's key" in str(send(channel))
    account = {"private_key": pem.decode(), "client_email": "robot@example.com", "token_uri": url}
    (tmp_path / "account.json").write_text(json.dumps(account))
    assert isinstance(send(channel), Receipt)
    [form] = issuer.messages
    claims = jwt.decode(form["assertion"], key.public_key(), ["RS256"], audience=url, issuer="robot@example.com")
    assert (claims["sub"], claims["scope"]) == (USER, "https://mail.google.com/")
    assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"


def test_a_token_that_has_expired_is_not_used(server, issuer):
    issuer.lifetime, channel = 0, channel_with(server, issuer)
    send(channel)
    send(channel)
    assert server.tokens == ["Hunter2-1", "Hunter2-2"]


def test_a_refused_token_is_renewed_once_for_all_connections(server, issuer):
    server.revoked = {"Hunter2-1"}
    send_several(channel_with(server, issuer))
    assert (len(server.messages), len(issuer.requests)) == (4, 2)


def test_a_second_refusal_is_an_outage_and_shows_no_token(server, issuer):
    server.revoked = {"Hunter2-1", "Hunter2-2"}
    error = send(channel_with(server, issuer))
    assert (type(error), len(server.tokens), "SMTP.SendAsApp" in str(error)) == (ProviderDown, 2, True)
    login = b64encode(f"user={USER}\1auth=Bearer Hunter2-2\1\1".encode()).decode()
    assert [part for part in ("Hunter2", login, "%25") if part in all_text_of(error)] == []


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (401, {"error": "invalid_client", "error_description": "Bad secret Hunter2~a+b"}, "invalid_client Bad secret"),
        (200, "<html>", "HTTP 200"),
        (200, {"access_token": "Hunter2\r\nRSET"}, "not a token"),
    ],
)
def test_without_a_token_the_mail_goes_to_the_next_provider(server, issuer, status, body, words):
    issuer.reply(status, body, times=2)
    error = send(channel_with(server, issuer))
    assert (type(error), words in str(error), "Hunter2" in all_text_of(error)) == (ProviderDown, True, False)
    with SmtpServer() as backup:
        send(channel_for(f"{server.plain_url}&{GOOGLE}&endpoint=http://127.0.0.1:{issuer.port}", backup.url))
    assert (server.tokens, len(backup.messages)) == ([], 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_the_users_own_function_gives_the_tokens(server, is_async):
    tokens = iter(["Hunter2-old", "Hunter2-new"])

    async def later():
        return next(tokens)

    server.revoked = {"Hunter2-old"}
    results = send_several(channel_for(OAuthSmtp(server.plain_url, later if is_async else lambda: next(tokens))))
    assert [receipt.provider for receipt in results] == ["smtp"] * 4


def test_a_function_that_raises_or_hangs_is_an_outage(server, monkeypatch):
    monkeypatch.setattr(oauth, "FETCH_SECONDS", 0.05)

    async def broken():
        raise KeyError("access_token")

    for function, words in ((broken, "KeyError: 'access_token'"), (asyncio.Event().wait, "TimeoutError")):
        error = send(channel_for(OAuthSmtp(server.plain_url, function)))
        assert (type(error), words in str(error)) == (ProviderDown, True)


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        ("smtp://me@example.com", "Hunter2", "a function"),
        ("https://me@example.com", str, "such as smtp://"),
        ("smtp://me:Hunter2@example.com", str, "^The URL of OAuthSmtp needs a user and no password"),
        (f"smtp://me@example.com?{GOOGLE}", str, "takes their place"),
    ],
)
def test_a_function_with_the_wrong_url_is_refused(url, token, cause):
    with pytest.raises(ConfigurationError, match=cause) as raised:
        OAuthSmtp(url, token)
    assert "Hunter2" not in all_text_of(raised.value)
