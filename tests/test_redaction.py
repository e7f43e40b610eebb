import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify._util.text import _SECRET_SHAPES, redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("smtp://shop:p@ss@mail.example.com:587", "smtp://***@mail.example.com:587"),
        ("redis://:hunter2@cache", "redis://***@cache"),
        ("POST https://hooks.slack.com/services/T0/B0/abc failed", "POST https://hooks.slack.com/*** failed"),
        ("https://hooks.slack-gov.com/services/T0/B0/abc", "https://hooks.slack-gov.com/***"),
        ("https://discord.com/api/webhooks/12/ab-c", "https://discord.com/api/webhooks/***"),
        ("bad xoxb-1234-abcdefgh and xapp-1-A0123456789", "bad *** and ***"),
        ("{'Authorization': 'Bearer eyJhbGciOi.J9.abc'}", "{'Authorization': 'Bearer ***'}"),
        ("Basic c2hvcDpzZWNyZXQ=", "Basic ***"),
        ("/send?to=1&access_token=abc&API_SECRET=def", "/send?to=1&access_token=***&API_SECRET=***"),
        ("host=db password=hunter2 user=shop", "host=db password=*** user=shop"),
        ("[SQL: INSERT]\n[parameters: ('ada', [1])]\n(more)", "[SQL: INSERT]\n[parameters: ***]\n(more)"),
    ],
)
def test_credentials_are_known_by_their_shape(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "https://example.com:8443/a@b",
        "mail to ada@example.com: 550 at 12:30",
        "Basic authentication failed",
        'File "/srv/shop/webhooks/handlers.py", line 3',
    ],
)
def test_ordinary_text_stays(text):
    assert redact(text) == text


PIECES = (
    "://|ada|:|@|/| |\n|=|hooks.slack.com/|hooks.slack-gov.com/|/api/webhooks/|xoxb-|xapp-|Bearer |Basic |A1b2c3d4e5f6"
    "|Token|SECRET|password|api_key|apikey|signature|[parameters: |]"
)


@given(st.lists(st.sampled_from(PIECES.split("|")), max_size=8).map("".join))
def test_the_quick_search_misses_no_shape(text):
    assert redact(text) == _SECRET_SHAPES.sub("***", text)


def test_known_secrets_go_however_they_are_quoted():
    secret = "a/b c\\d"
    assert redact(f"{secret} {secret!r} a%2Fb%20c%5Cd", [secret]) == "*** '***' ***"
    assert redact("secret-longer, a", ["secret", "secret-longer", "a", ""]) == "***, a"


def test_shortening_cannot_leave_half_a_secret():
    shown = redact("x" * 45 + "hunter2hunter2" + "y" * 500 + "the end", ["hunter2hunter2"], limit=100)
    assert (len(shown), "hunt" in shown, shown.endswith("the end")) == (100, False, True)


@given(st.text(st.characters() | st.sampled_from("\0\ud800")))
def test_the_result_can_be_stored_in_any_database(text):
    assert b"\0" not in redact(text, [text[:5]]).encode()
