"""Finds the user's project, and the module that it names as its app."""

import os
import tomllib
from pathlib import Path

from notify.env_file import read_env_file
from notify.errors import ConfigurationError


def project_root() -> Path:
    """The nearest folder with a pyproject.toml, else the working folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / "pyproject.toml").is_file()), here)


def app_name(given: str | None) -> str | None:
    """From --app, NOTIFY_APP, `.env`, or `[tool.notify] app` in pyproject.toml."""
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
