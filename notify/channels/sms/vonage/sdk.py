"""Vonage's SDK checks and spells each request. Its own client is not used: it blocks, and repeats a POST."""

from urllib.parse import urlencode

from vonage_http_client import Auth  # type: ignore[import-untyped]
from vonage_sms import SmsMessage  # type: ignore[import-untyped]


class Account:
    def __init__(self, key: str, secret: str) -> None:
        self.headers = {
            "Authorization": Auth(key, secret).create_basic_auth_string(),
            "Accept": "application/json",
            "Content-Type": "application/x-www-form-urlencoded",
        }

    @staticmethod
    def form(**fields: str) -> bytes:
        return urlencode(SmsMessage(**fields).model_dump(by_alias=True, exclude_none=True)).encode()
