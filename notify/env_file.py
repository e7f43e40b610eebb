"""Reads the project's `.env`, refusing what python-dotenv would pass over with a warning."""

from io import StringIO
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from notify.errors import ConfigurationError

PREFIX = "NOTIFY_"


def read_env_file(root: Path) -> dict[str, str]:
    """Its NOTIFY_* settings, with the names in upper case."""
    path = root / ".env"
    if not path.exists() or path.is_dir():  # a virtualenv may have that name
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise ConfigurationError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be read: {error.strerror}.") from None
    for binding in parse_stream(StringIO(text)):
        source, line = binding.original
        is_lost = binding.error or (binding.key is not None and binding.value is None)
        if is_lost and PREFIX in source.upper():
            line += source[: len(source) - len(source.lstrip())].count("\n")
            # The line itself may hold a password.
            raise ConfigurationError(f"Line {line} of {path} cannot be read. Write NAME=value, and close any quote.")
    values = dotenv_values(stream=StringIO(text))
    return {name.upper(): value or "" for name, value in values.items() if name.upper().startswith(PREFIX)}
