"""This module checks senders, and phone numbers as people store them. A country is never guessed."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from notify.errors import ConfigurationError, InvalidRoute

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

_LONGEST_INPUT = 100
_SEPARATORS = re.compile(r"[\s()./\-\u2010-\u2015\u2212]")
# Ranges that are kept for fiction, and so for tests. The library's tables leave them out.
_FICTIONAL = re.compile(r"\+(?:1555\d{7}|447700900\d{3})")
# Mexico has dropped these prefixes. None of its numbers starts with 0 or 1, so they cannot be part of one.
_FORMER_PREFIX = re.compile(r"\A\+52(?:1|01|04[45])(?=[2-9][0-9]{9}\Z)")
_SENDER_NAME = re.compile("(?=.*[A-Za-z])[A-Za-z0-9 ]{1,11}")
_LETTER = re.compile("[a-z]")
_NARROW = str.maketrans("＋（）－", "+()-")
_SENDERS = "a phone number with its country code, a short code, or a name of up to 11 ASCII letters and digits"


def checked_region(region: str | None) -> str | None:
    code = str(region or "").strip().upper()
    if not code:
        return None
    import phonenumbers

    if code not in phonenumbers.SUPPORTED_REGIONS:
        raise ConfigurationError(f"sms_region is {code[:20]!r}; it takes a two-letter country code, such as US or GB.")
    return code


def checked_number(number: object, region: str | None) -> str:
    """Return `number` in E.164: a plus and digits."""
    import phonenumbers

    if isinstance(number, phonenumbers.PhoneNumber) and not number.extension:
        number = _e164(number)
    if not isinstance(number, str):
        raise InvalidRoute(f"A phone number is a str such as '+14155550100', not a {type(number).__name__}.")
    return _number_in(number, region)


@lru_cache(maxsize=1024)  # a delivery asks at each of its steps
def _number_in(number: str, region: str | None) -> str:
    shown = repr(number.strip()[:40])
    text = _plain(number)
    digits = _SEPARATORS.sub("", text)
    if not re.fullmatch(r"\+?[0-9]+", digits):
        raise InvalidRoute(f"{shown} is not one phone number: letters, extensions and lists cannot be sent to.")
    if region is None and not digits.startswith(("+", "00")):
        raise InvalidRoute(
            f"The phone number {shown} has no country code. Store it with + and the code, "
            "or set sms_region to the country that such numbers are in."
        )

    # New ranges are missing from the library's tables, so with a + a possible length is enough.
    if digits.startswith("+") and "(0)" not in text and (possible := _possible(digits)):
        return _e164(possible)
    # A 0 in brackets is left out from abroad, but some countries' numbers keep theirs.
    spellings = dict.fromkeys([text, text.replace("(0)", "", 1)])
    found = list(dict.fromkeys(_e164(each) for spelling in spellings for each in _readings(spelling, region)))
    if len(found) > 1:
        raise InvalidRoute(f"The phone number {shown} could be {' or '.join(found)}. Store the right one in that form.")
    if found:
        return found[0]
    if digits.startswith("+"):
        if possible := _possible(_SEPARATORS.sub("", [*spellings][-1])):
            return _e164(possible)
        raise InvalidRoute(f"The phone number {shown} has an unknown country code, or too few or too many digits.")
    what = (
        "has an unknown country code, or is not a valid number there"
        if digits.startswith("00")
        else f"has no country code after a +, and is not a valid number in sms_region {region}"
    )
    raise InvalidRoute(f"The phone number {shown} {what}. Store it with + and the code.")


def checked_sender(sender: object, region: str | None) -> str:
    """Return a name, or digits with no plus. Which names can be used is for each provider to say."""
    text = sender.strip() if isinstance(sender, str) else ""
    if re.fullmatch("[1-9][0-9]{2,14}", text):
        return text
    if not _LETTER.search(text.lower().removeprefix("tel:")):
        with suppress(InvalidRoute):
            return checked_number(sender, region).removeprefix("+")
    elif text.isprintable():
        return text
    raise InvalidRoute(f"The sender {sender!r:.40} is not {_SENDERS}.")


def usual_sender(sender: str | None) -> str | None:
    """Return a checked sender if it is one that carriers commonly take."""
    if sender is None or sender.isdecimal() or _SENDER_NAME.fullmatch(sender):
        return sender
    raise InvalidRoute(f"The sender {sender!r:.40} is not {_SENDERS}.")


def _plain(number: str) -> str:
    if len(number) > _LONGEST_INPUT:
        return ""
    # Phones put invisible direction marks around a copied number, and other scripts have their own digits.
    letters = (letter for letter in number if unicodedata.category(letter) != "Cf")
    text = "".join(str(unicodedata.decimal(letter, letter)) for letter in letters)
    return text.translate(_NARROW).strip().lower().removeprefix("tel:")


def _readings(text: str, region: str | None) -> "list[PhoneNumber]":
    """Return every valid number that the text can be. 00 counts as + everywhere, though Australia dials 0011."""
    import phonenumbers

    groups = re.findall("[0-9]+", text)
    digits = "".join(groups)
    # As if it had lost its +, or began with some country's prefix for one.
    international = _valid("+" + (digits if "+" in text else re.sub("^0?011", "", digits)))
    if "+" in text:
        return [international] if international else []
    readings = [_valid(f"+{digits[2:]}")] if digits.startswith("00") else []
    if region and (dialled := _valid(digits, region)) and not _lacks_prefix(digits, dialled):
        readings.append(dialled)
    found = [reading for reading in readings if reading]
    if international is None:
        return found
    if not found:
        # Another country's code is never guessed: the digits may be a national number of a third.
        return (
            [international] if international.country_code == phonenumbers.country_code_for_region(region or "") else []
        )
    # 321-234-5678 is grouped as an American number, and 32 12 34 56 78 as a Belgian one.
    abroad = _groups(international, "INTERNATIONAL")
    if len(groups) > 1 and groups == _groups(found[0], "NATIONAL") and groups[-len(abroad) :] != abroad:
        return found
    return [*found, international]


def _lacks_prefix(digits: str, number: "PhoneNumber") -> bool:
    """A landline written without its usual leading 0 may as well be a local number without its area code."""
    import phonenumbers

    kinds = phonenumbers.PhoneNumberType
    return digits == phonenumbers.national_significant_number(number) != "".join(
        _groups(number, "NATIONAL")
    ) and phonenumbers.number_type(number) not in (kinds.MOBILE, kinds.FIXED_LINE_OR_MOBILE, kinds.UNKNOWN)


def _possible(digits: str, region: str | None = None) -> "PhoneNumber | None":
    import phonenumbers

    try:
        number = phonenumbers.parse(_FORMER_PREFIX.sub("+52", digits), region)
    except phonenumbers.NumberParseException:
        return None
    is_possible = phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE
    return number if is_possible and 7 <= len(_e164(number)) - 1 <= 15 else None


def _valid(digits: str, region: str | None = None) -> "PhoneNumber | None":
    import phonenumbers

    number = _possible(digits, region)
    return number if number and (phonenumbers.is_valid_number(number) or _FICTIONAL.fullmatch(_e164(number))) else None


def _groups(number: "PhoneNumber", style: str) -> list[str]:
    import phonenumbers

    return re.findall("[0-9]+", phonenumbers.format_number(number, getattr(phonenumbers.PhoneNumberFormat, style)))


def _e164(number: "PhoneNumber") -> str:
    import phonenumbers

    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
