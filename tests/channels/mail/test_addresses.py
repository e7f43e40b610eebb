from unittest.mock import Mock

import email_validator
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify.channels.mail import outgoing
from notify.channels.mail.outgoing import Mailbox, mailboxes_in
from notify.errors import InvalidRoute
from tests.channels.mail.sending import ADA, BOB


@pytest.mark.parametrize(
    ("route", "expected"),
    [
        (ADA, [(ADA, None)]),
        (" \tada@example.com\r\n", [(ADA, None)]),
        ("\ufeff\xa0ada @ example.com\u200b", [(ADA, None)]),
        ("Ada.L@Example.COM", [("Ada.L@example.com", None)]),
        ("<ada@example.com>", [(ADA, None)]),
        (" Ada Lovelace < ada@example.com > ", [(ADA, "Ada Lovelace")]),
        ("Lovelace, Ada <ada@example.com>", [(ADA, "Lovelace, Ada")]),
        (r'"Ada \"<3\"" <ada@example.com>', [(ADA, 'Ada "<3"')]),
        ("Ada\r\nLovelace <ada@example.com>", [(ADA, "Ada Lovelace")]),
        ("ada@example.com <ada@example.com>", [(ADA, ADA)]),
        ((ADA, "Ada\nLovelace"), [(ADA, "Ada Lovelace")]),
        ((ADA, "Ada @ Home"), [(ADA, "Ada @ Home")]),
        ((ADA, ADA), [(ADA, ADA)]),
        ((ADA, None), [(ADA, None)]),
        ((ADA, " "), [(ADA, None)]),
        (Mailbox("Old <ada@example.com>", "New"), [(ADA, "New")]),
        (Mailbox(ADA, BOB), [(ADA, BOB)]),
        ([ADA, (BOB, "Bob")], [(ADA, None), (BOB, "Bob")]),
        ({ADA: "Ada"}, [(ADA, "Ada")]),
        ("ada@Bücher.example", [("ada@xn--bcher-kva.example", None)]),
        ("ada@faß.de", [("ada@xn--fa-hia.de", None)]),
        ("jose\u0301@example.com", [("josé@example.com", None)]),
        ("a=b/c@example.com", [("a=b/c@example.com", None)]),
    ],
)
def test_routes_as_people_write_them(route, expected):
    assert mailboxes_in(route) == [Mailbox(*pair) for pair in expected]


@pytest.mark.parametrize("local", ["ada", "адa"])
@pytest.mark.parametrize("domain", ["shop.test", "example.com", "localhost", "app.localhost", "corp.local"])
def test_developers_domains_work_without_touching_the_validators_globals(local, domain):
    assert mailboxes_in(f"{local}@{domain}") == [Mailbox(f"{local}@{domain}")]
    with pytest.raises(email_validator.EmailNotValidError):
        email_validator.validate_email("ada@app.localhost", check_deliverability=False)


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        ("ada", "no @-sign"),
        ("ada@", "after the @-sign"),
        ("@example.com", "before the @-sign"),
        ("ada@gmail", "period"),
        ("ada@example..com", "two periods"),
        ("ada@deleted.invalid", "reserved"),
        ("ada lovelace@example.com", "SPACE"),
        ("ada@example.com, bob@example.com", "more than one"),
        ("ada@example.com, Bob <bob@example.com>", "more than one"),
        ("Ada <ada@example.com>; Bob <bob@example.com>", "more than one"),
        ("ada@example.com\r\nRCPT TO:<eve@example.com>", "more than one"),
        ("ada@example.com\r\nX: y", "invalid characters"),
        ("ada\0@example.com", "invalid characters"),
        ("ada\ud800@example.com", "not a valid"),
        ("=?utf-8?q?eve?=@example.com", "decode"),
        ("Ada <ada@example.com", "Name <address>"),
        ("a" * 300 + "@example.com", "too long"),
        pytest.param("a" * 1_000_000, "2,000 characters", id="huge"),
        ((ADA, BOB), "two addresses"),
        ([], "empty"),
        ([ADA, None], "NoneType"),
        ([ADA] * 501, "500 recipients"),
        (42, "not this int"),
        (b"ada@example.com", "not this bytes"),
    ],
)
def test_an_invalid_route_names_its_cause(route, cause):
    with pytest.raises(InvalidRoute, match=cause):
        mailboxes_in(route)


@given(
    st.from_regex(r"[aZ0_+'.-]{1,4}@[a0-]{1,5}(\.[a0-]{1,3})?\.(com|test|local|arpa|invalid|onion|c)", fullmatch=True)
)
def test_the_short_cut_agrees_with_the_validator(address):
    def outcome(check):
        try:
            return check()
        except InvalidRoute:
            return None

    local, domain = address.split("@")
    full = outcome(lambda: outgoing._validated_fully(local, domain))
    if full is None and local.strip(".") and outcome(lambda: outgoing._validated_fully("a", domain)):
        full = f'"{local}"@{domain}'
    assert outcome(lambda: mailboxes_in(address)[0].address) == full


@given(st.text(st.sampled_from('ab.@<>" ,\\\r\n\0é\u2028'), max_size=6), st.text(max_size=2), st.text(max_size=2))
def test_whatever_passes_is_safe_in_a_command(before, inside, after):
    try:
        [mailbox] = mailboxes_in(f"{before}a{inside}@example.com{after}")
    except InvalidRoute:
        return
    assert mailbox.address.count("@") == 1
    assert not set(mailbox.address) & set('<>" ,\\\r\n\0\u2028')


def test_an_international_address_is_validated_once_for_all_steps(monkeypatch):
    outgoing._validated_fully.cache_clear()
    monkeypatch.setattr(email_validator, "validate_email", validate := Mock(wraps=email_validator.validate_email))
    for _ in range(3):
        assert mailboxes_in(("ada@müller.de", "Ada")) == [Mailbox("ada@xn--mller-kva.de", "Ada")]
    assert validate.call_count == 1
