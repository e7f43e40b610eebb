"""This module encrypts the payloads of `encrypted=True` jobs."""

import base64
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from notify.errors import ConfigurationError

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet


class Cipher:
    """A cipher encrypts under `secret_key`, and decrypts under that or any of the old keys."""

    def __init__(self, secret_key: str | None, old_keys: Sequence[str] = ()) -> None:
        self._secret_key = secret_key
        self._old_keys = old_keys

    @cached_property
    def _fernet(self) -> "MultiFernet":
        from cryptography.fernet import Fernet, MultiFernet
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        if not self._secret_key:
            raise ConfigurationError(
                "encrypted=True needs secret_key (NOTIFY_SECRET_KEY). Make one with: "
                'python -c "import secrets; print(secrets.token_urlsafe(32))"'
            )
        secrets = (self._secret_key, *self._old_keys)
        keys = (HKDF(SHA256(), 32, None, b"notify job payload").derive(secret.encode()) for secret in secrets)
        return MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in keys])

    def encrypt(self, plain: bytes) -> str:
        return self._fernet.encrypt(plain).decode()

    def decrypt(self, token: str) -> bytes:
        from cryptography.fernet import InvalidToken

        try:
            return self._fernet.decrypt(token)
        except InvalidToken:
            raise ConfigurationError(
                "This job was encrypted under another secret_key. Add that key to old_secret_keys."
            ) from None
