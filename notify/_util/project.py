"""The user's project: its root, its app, its `.env` file and the extras that it has installed."""

import os
import tomllib
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from notify.errors import ConfigurationError

PREFIX = "NOTIFY_"


def read_env_file(root: Path) -> dict[str, str]:
    """Read the file's NOTIFY_* settings, with the names in upper case."""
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


def project_root() -> Path:
    """The root is the nearest folder with a pyproject.toml, else the working folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / "pyproject.toml").is_file()), here)


def app_name(given: str | None) -> str | None:
    """The app's name comes from --app, NOTIFY_APP, `.env`, or `[tool.notify] app` in pyproject.toml."""
    root = project_root()
    names = (given, os.environ.get("NOTIFY_APP"), read_env_file(root).get("NOTIFY_APP"))
    return next((name.strip() for name in names if name and name.strip()), None) or _name_in_pyproject(root)


def _name_in_pyproject(root: Path) -> str | None:
    path = root / "pyproject.toml"
    if not path.is_file():
        return None
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("notify", {})
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}.") from None
    if not isinstance(table, dict) or table.keys() - {"app"} or not isinstance(table.get("app", ""), str):
        raise ConfigurationError(
            f'[tool.notify] in {path} takes only app = "module". Settings go in configure(...) or .env.'
        )
    return table.get("app", "").strip() or None


def require(module: str, extra: str, user: str, error: type[Exception] = ConfigurationError) -> None:
    if find_spec(module) is None:
        raise error(f"{user} needs {module}. Install it with: pip install 'notify-via[{extra}]'")
