"""The values that no error or log line may show."""

from urllib.parse import unquote

from sqlalchemy import URL

from notify.settings import Settings


def secrets_of(settings: Settings, database: URL) -> list[str]:
    urls = [*settings.mail_url, *(url for urls in settings.mailers.values() for url in urls)]
    passwords = [url.rpartition("@")[0].partition("://")[2].partition(":")[2] for url in urls]
    plain = (
        settings.slack_token,
        settings.vonage_secret,
        settings.secret_key,
        database.password,
        settings.vonage_signature_secret,
        settings.webhook_secret,
        settings.dashboard_token,
    )
    return [secret for secret in (*passwords, *map(unquote, passwords), *plain, *settings.old_secret_keys) if secret]
