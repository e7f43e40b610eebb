"""A VAPID key tells browsers' push services who sends."""

import re
from collections.abc import Iterable

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_private_key

from notify.channels.push.device import from_base64url, to_base64url
from notify.errors import ConfigurationError


def new_key() -> str:
    return to_base64url(ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value.to_bytes(32))


def private_key(text: str) -> ec.EllipticCurvePrivateKey:
    """The key is 32 bytes, or DER as some libraries write it."""
    try:
        raw = from_base64url(text)
        key = ec.derive_private_key(int.from_bytes(raw), ec.SECP256R1()) if len(raw) == 32 else None
        loaded = key or load_der_private_key(raw, None)
        if isinstance(loaded, ec.EllipticCurvePrivateKey) and isinstance(loaded.curve, ec.SECP256R1):
            return loaded
    except (TypeError, ValueError):
        pass
    raise ConfigurationError("must be webpush://PRIVATE_KEY, with the key in base64url. `notify make vapid` makes one.")


def public_key(key: ec.EllipticCurvePrivateKey) -> str:
    return to_base64url(key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))


def public_key_in(urls: Iterable[object]) -> str | None:
    found = (re.match(r"(?i)\s*webpush://([^?\s]*)", url) for url in urls if isinstance(url, str))
    return next((public_key(private_key(match[1])) for match in found if match), None)
