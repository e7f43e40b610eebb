import asyncio
import re

import phonenumbers
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify import Recipient
from notify.channels.sms.channel import ComposedSms
from notify.channels.sms.message import SmsMessage
from notify.channels.sms.numbers import checked_number
from notify.errors import ConfigurationError, InvalidRoute, UsageError
from tests.channels.sms.helpers import channel_for, compose, new_delivery
from tests.support.shop import Note
from tests.support.vonage_server import VonageServer

US, LONDON = "+14155550100", "+442079460958"


@pytest.mark.parametrize("region", [None, "US", "de"])
@pytest.mark.parametrize(
    ("stored", "number"),
    [
        ("+1 (415) 555-0100", US),
        (" +1.415.555.0100\r\n", US),
        ("\ufeff+1\u00a0415\u202f555\u20110100", US),
        ("\u202a+1 415 555 0100\u202c", US),
        ("TEL:+1-415-555-0100", US),
        ("＋１（４１５）５５５－０１００", US),
        ("+١٤١٥٥٥٥٠١٠٠", US),
        ("0044 20 7946 0958", LONDON),
        ("+44 (0)20 7946 0958", LONDON),
        ("(+44) 020 7946 0958", LONDON),
        ("+44 7700 900000", "+447700900000"),
        ("+1 555 555 0100", "+15555550100"),
        ("+39 02 1234 5678", "+390212345678"),
        (phonenumbers.parse(US), US),
    ],
)
def test_numbers_with_a_country_code(stored, number, region):
    assert compose(route=stored, region=region).to == channel_for(region=region).describe(stored) == number


@pytest.mark.parametrize(
    ("stored", "region", "number"),
    [
        ("(415) 555-0100", "US", US),
        ("1 415 555 0100", "US", US),
        ("011 44 20 7946 0958", "US", LONDON),
        ("020 7946 0958", " gb ", LONDON),
        ("442079460958", "GB", LONDON),
        ("0011 44 20 7946 0958", "AU", LONDON),
        ("4915123456789", "DE", "+4915123456789"),
        ("7400 123456", "GB", "+447400123456"),
        ("321-234-5678", "US", "+13212345678"),
        ("07700 900123", "GB", "+447700900123"),
        ("555-555-0100", "US", "+15555550100"),
    ],
)
def test_a_number_without_one_needs_a_region(stored, region, number):
    assert compose(route=stored, region=region).to == number
    with pytest.raises(
        InvalidRoute, match="country code" if stored.startswith("00") else r"no country code.*sms_region"
    ):
        compose(route=stored)


@pytest.mark.parametrize("region", ["SG", "HK", "KR", "BR", "AU", "JP"])
def test_00_is_not_misread_where_longer_prefixes_are_dialled(region):
    assert compose(route="0044 20 7946 0958", region=region).to == LONDON


@pytest.mark.parametrize("region", [None, "US"])
@pytest.mark.parametrize(
    "stored",
    [
        "+1 415 555 010",
        "+1 415 555 01000",
        "+1 555 0100",
        "555 0100",
        "+999 123 456 789",
        "+011 44 20 7946 0958",
        "+1 415 555 0100 ext. 2",
        "+1 415 555 0100, +1 415 555 0101",
        "+1 800 FLOWERS",
        "1.4155550100E+10",
        "n/a",
        "+",
        pytest.param("+1" + "4" * 100_000, id="huge"),
        14155550100,
        [US],
    ],
)
def test_what_is_not_one_number_is_refused(stored, region):
    with pytest.raises(InvalidRoute, match="phone number") as caught:
        compose(route=stored, region=region)
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    ("stored", "region", "cause"),
    [
        ("0612345678", "US", "not a valid number in sms_region US"),
        ("0612345678", "GB", "not a valid number in sms_region GB"),
        ("33612345678", "DE", "no country code"),
        ("3212345678", "US", r"could be \+13212345678 or \+3212345678"),
        ("23456789", "DE", "no country code"),
        ("0011 45 32 12 34 56", "US", "country code"),
    ],
)
def test_a_doubtful_number_is_refused_with_the_cause(stored, region, cause):
    with pytest.raises(InvalidRoute, match=cause):
        compose(route=stored, region=region)


def examples_of(region):
    kinds = (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE)
    return filter(None, (phonenumbers.example_number_for_type(region, kind) for kind in kinds))


def written(number, style):
    return phonenumbers.format_number(number, getattr(phonenumbers.PhoneNumberFormat, style))


def read(stored, region):
    try:
        return checked_number(stored, region)
    except InvalidRoute:
        return None


def test_every_regions_examples_reach_their_number_or_are_refused():
    regions, wrong = sorted(phonenumbers.SUPPORTED_REGIONS), []
    for home, neighbour in zip(regions, regions[1:] + regions[:1], strict=True):
        for number in examples_of(home):
            right, spaced, national = (written(number, style) for style in ("E164", "INTERNATIONAL", "NATIONAL"))
            code, rest = spaced.split(" ", 1)
            bare = phonenumbers.national_significant_number(number)
            if len(right) < 8:  # Vonage takes no fewer than seven digits
                continue
            clear = [right, spaced, written(number, "RFC3966"), number]
            coded = [right[1:], spaced[1:], "00" + right[1:], f"011 {spaced[1:]}", f"{code} (0){rest}", int(right)]
            local = [national, re.sub(r"\D", "", national), bare]
            for region in (home, neighbour, "US", "DE", None):
                allowed = [(stored, {right}) for stored in clear] + [(stored, {right, None}) for stored in coded]
                for stored in local:
                    own = {right, None}
                    if region not in (home, None) and (seen := read(stored, region)):
                        # No spelling tells these apart: it is also a real number of sms_region, written as there.
                        there = phonenumbers.parse(seen)
                        assert there.country_code == phonenumbers.country_code_for_region(region), (stored, region)
                        own |= {seen} if phonenumbers.is_valid_number(there) else set()
                    # (670) 234-5678 is grouped as a number of East Timor is, too.
                    must_reach = (region, stored) == (home, national) and " " in stored and home != "MP"
                    allowed.append((stored, {right} if must_reach else own))
                wrong += [(stored, region, got) for stored, ok in allowed if (got := read(stored, region)) not in ok]
    assert not wrong, wrong


@pytest.mark.parametrize("stored", ["4915123456789", "0151 23456789", "+49 (0)151 23456789", "004915123456789"])
def test_a_suppression_and_an_opt_out_hold_for_every_spelling(make_app, stored):
    app = make_app(sms_region="DE")
    Recipient(sms=stored).notification_preferences.disable(category="news")
    for category in ("news", "other"):
        Recipient(sms="+4915123456789").notify(Note("hello", "sms"), category=category)
        app.drain()
        app.suppressions.add(stored)
    assert sorted(str(row.reason) for row in app.deliveries()) == ["opted_out", "suppressed"]


def test_a_stored_snapshot_with_a_misread_number_is_not_sent(monkeypatch):
    with VonageServer() as server:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca_path)
        stored = ComposedSms("Hello", "+494915123456789", "gsm-7", 1)
        with pytest.raises(InvalidRoute, match="Send it again"):
            asyncio.run(channel_for(server, region="DE").send("4915123456789", stored, new_delivery()))
    assert server.requests == []


@given(st.text("0123456789 ()-", min_size=1, max_size=20).filter(lambda text: text.strip(" ()-")[:1] != "0"))
def test_a_country_is_never_guessed(digits):
    with pytest.raises(InvalidRoute):
        compose(route=digits)


@pytest.mark.parametrize(
    ("given", "sent"),
    [("Shop", "Shop"), (" My Shop 24 ", "My Shop 24"), ("+1 (415) 555-0100", US[1:]), (US[1:], US[1:]), ("12345",) * 2],
)
def test_senders(given, sent):
    assert compose(sender=given).sender == compose(SmsMessage("a").from_(given), sender="Other").sender == sent


@pytest.mark.parametrize("sender", ["TwelveLetter", "Магазин", "Shop!", "(415) 555-0100", "1" * 16, "a\nb"])
def test_bad_senders(sender):
    with pytest.raises(ConfigurationError, match="sms_from"):
        channel_for(sender=sender)
    with pytest.raises(UsageError, match="from_"):
        compose(SmsMessage("a").from_(sender))


@pytest.mark.parametrize("region", ["UK", "USA", "+1"])
def test_bad_regions(region):
    with pytest.raises(ConfigurationError, match=r"sms_region.*US or GB"):
        channel_for(region=region)


@pytest.mark.parametrize("region", [None, "MX", "US"])
@pytest.mark.parametrize(
    "stored", ["+52 1 55 5555 0100", "+5215555550100", "0052 1 55 5555 0100", "+52 044 55 5555 0100"]
)
def test_mexicos_former_prefixes_are_dropped(stored, region):
    assert checked_number(stored, region) == "+525555550100"


@pytest.mark.parametrize(
    "stored", ["1 415 555 0100", "+52 1 55 5555 01000", "+52 2 55 5555 0100", "+52 1 15 5555 0100"]
)
def test_no_other_digit_is_dropped_to_make_a_mexican_number(stored):
    with pytest.raises(InvalidRoute):
        checked_number(stored, "MX")
