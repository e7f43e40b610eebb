"""A VAPID key tells browsers' push services who sends. cryptography is imported late, since it is slow to load."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from notify.channels.push.device import from_base64url, to_base64url
from notify.errors import ConfigurationError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey


def generate() -> "EllipticCurvePrivateKey":
    from cryptography.hazmat.primitives.asymmetric import ec

    return ec.generate_private_key(ec.SECP256R1())


def new_key() -> str:
    return to_base64url(generate().private_numbers().private_value.to_bytes(32))


def private_key(text: str) -> "EllipticCurvePrivateKey":
    """The key is 32 bytes, or DER as some libraries write it."""
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    with suppress(TypeError, ValueError):
        if len(raw := from_base64url(text)) == 32:
            return ec.derive_private_key(int.from_bytes(raw), ec.SECP256R1())
        key = load_der_private_key(raw, None)
        if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
            return key
    raise ConfigurationError("must be webpush://PRIVATE_KEY, with the key in base64url. `notify make vapid` makes one.")


def public_key(key: "EllipticCurvePrivateKey") -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return to_base64url(key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))


def public_key_in(urls: Iterable[object]) -> str | None:
    found = (re.match(r"(?i)\s*webpush://([^?\s]*)", url) for url in urls if isinstance(url, str))
    return next((public_key(private_key(match[1])) for match in found if match), None)
