from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notify.channels.mail.smtp.url import parse_url
from notify.errors import ConfigurationError
from tests.channels.mail.sending import all_text_of, channel_for


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("smtp://mail.example.com", ("mail.example.com", 587, "required")),
        (" SMTPS://Mail.example.com/\r\n", ("mail.example.com", 465, "implicit")),
        ("smtp://mailpit:1025?tls=off", ("mailpit", 1025, "off")),
        ("smtp://localhost", ("localhost", 25, "if_offered")),
        ("smtp://[::1]:1025", ("::1", 1025, "if_offered")),
        ("smtp://127.0.0.1:1025?tls=required", ("127.0.0.1", 1025, "required")),
        ("smtp://127.0.0.1:1025?ca=ca.pem", ("127.0.0.1", 1025, "required")),
        ("smtp://localhost.example.com:25", ("localhost.example.com", 25, "required")),
        ("smtp://10.0.0.1:25", ("10.0.0.1", 25, "required")),
        ("smtp://bücher.example", ("xn--bcher-kva.example", 587, "required")),
    ],
)
def test_host_port_and_tls(text, expected):
    url = parse_url(text)
    assert (url.host, url.port, url.tls) == expected


@pytest.mark.parametrize("password", ["p@ss", "p/ss", "p#ss", "p?ss", "p:s s", "p+ss=", "100%", "[пароль]"])
def test_a_password_works_unescaped(password):
    url = parse_url(f"smtp://me@example.com:{password}@mail.example.com:2525?helo=shop.example.com")
    assert (url.user, url.password, str(url)) == ("me@example.com", password, "mail.example.com:2525")
    assert password not in repr(url)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufffd"), min_size=1))
def test_a_password_works_percent_encoded(password):
    assert parse_url(f"smtp://me:{quote(password, safe='')}@example.com").password == password


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("me:hunter2@example.com", "start with smtp://"),
        ("https://me:hunter2@example.com", "start with smtp://"),
        ("smtp://me:hunter2", "lacks the @host"),
        ("smtp://me:hunter2/x", "lacks the @host"),
        ("smtp://me:1?hunter2", "unknown option"),
        ("smtp://me:hunter2@", "no valid host"),
        ("smtp://me:hunter2@a..b", "no valid host"),
        ("smtp://me:hunter2@[nope]", "no valid host"),
        ("smtp://hunter2@example.com", "both a user and a password"),
        ("smtp://me:hunter2%ff@example.com", "%25"),
        ("smtp://me:hunter2@example.com:99999", "port from 1"),
        ("smtp://me:hunter2@example.com:465", "smtps://"),
        ("smtp://me:hunter2@example.com?starttls=1", "unknown option 'starttls'"),
        ("smtp://me:hunter2@example.com?tls=no", "tls=off or"),
        ("smtp://me:hunter2@example.com?ca=", "one value"),
        ("smtp://me:hunter2@example.com?ca=a@b.pem", "%40"),
        ("smtp://me:hunter2@example.com?helo=a%20b", "host name"),
        ("smtp://me:hunter2@example.com?tls=off", "unencrypted"),
        ("smtps://me:hunter2@localhost?tls=off", "also asks for TLS"),
        ("smtp://me:hunter2@a.example.com,smtp://b:c@b.example.com", "as a list"),
        ("smtp://me:hunter2\n@example.com", "line break"),
        ("smtp://me@example.com?oauth=yahoo", "oauth=microsoft or"),
        ("smtp://me@example.com?client_secret=hunter2", "oauth=microsoft or"),
        ("smtp://me@example.com?oauth=microsoft&client_secret=hunter2", "client_id, client_secret, tenant"),
        ("smtp://me@example.com?oauth=google&key=a&refresh_token=hunter2", "refresh_token; or else key"),
        ("smtp://me:hunter2@example.com?oauth=google&key=a", "no password"),
        ("smtp://example.com?oauth=google&key=hunter2", "needs a user"),
        ("smtp://me@example.com?oauth=google&client_secret=a@hunter2", "%40"),
        ("smtp://me@example.com?oauth=google&key=hunter2&tls=off", "unencrypted"),
        ("smtp://me@example.com?oauth=google&key=hunter2&endpoint=http://example.com", "Only loopback"),
        (b"smtp://me:hunter2@example.com", "not bytes"),
    ],
)
def test_a_malformed_url_is_refused_without_its_password(url, cause):
    with pytest.raises(ConfigurationError, match=f"^mail_url .*{cause}") as raised:
        channel_for(url)
    assert "hunter2" not in all_text_of(raised.value)


PIECES = [
    *":@/?#&=%[]. \n\0é\udc80",
    *["hunter2", "me@", "example.com", "localhost", "::1", "587", "%40", "%ff", "?tls=off", "&ca=", "&helo="],
    *["&oauth=google", "&key=a", "&client_secret=hunter2", "&tenant=", "&endpoint=", "http://", "https://"],
]
WHOLE = [
    "me:hunter2@example.com:587?helo=a",
    "me@example.com?oauth=microsoft&tenant=t&client_id=c&client_secret=hunter2&endpoint=https://example.com",
    "me@localhost?oauth=google&client_id=c&client_secret=s&refresh_token=hunter2",
]


@settings(max_examples=400)
@given(st.sampled_from(["", *WHOLE]), st.integers(0, 110), st.lists(st.sampled_from(PIECES), max_size=5).map("".join))
def test_any_url_is_read_or_refused_and_no_login_goes_unencrypted(whole, place, added):
    try:
        url = parse_url(f"smtp://{whole[:place]}{added}{whole[place:]}")
    except ConfigurationError as error:
        shown = str(error)
    else:
        shown = ""
        assert 0 < url.port < 65536
        assert bool(url.user) == (bool(url.password) != bool(url.tokens))
        assert not url.user or url.tls == "required" or url.host.rstrip(".") in ("localhost", "::1")
    assert "hunter2" not in shown


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_a_client_secret_works_percent_encoded(secret):
    options = f"oauth=microsoft&tenant=t&client_id=c&client_secret={quote(secret, safe='')}"
    url = parse_url(f"smtp://me@example.com@smtp.example.com?{options}")
    assert (url.user, url.host, url.secrets()) == ("me@example.com", "smtp.example.com", [secret])


def test_the_error_says_which_url_of_which_mailer():
    with pytest.raises(ConfigurationError, match=r"URL 2 of mailers\['bulk'\]"):
        channel_for(bulk=["smtp://localhost", "nonsense"])


@pytest.mark.parametrize("sender", ["Shop", "a@example.com, b@example.com", "smtp://me:hunter2@example.com"])
def test_a_malformed_sender_is_refused(sender):
    with pytest.raises(ConfigurationError, match="mail_from") as raised:
        channel_for(sender=sender)
    assert "hunter2" not in all_text_of(raised.value)
