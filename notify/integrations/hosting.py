"""Settings inside a web framework, which has settings of its own."""

from collections.abc import Iterable, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from notify._util.project import project_root
from notify.errors import ConfigurationError
from notify.payload.classes import trusted_packages
from notify.settings import SHORTEST_KEY, Settings, load


def given(setting: object) -> dict[str, Any]:
    if not isinstance(setting, Mapping):
        raise ConfigurationError('NOTIFY must be a dict, such as {"app_name": "Shop"}.')
    return {str(name).lower(): value for name, value in setting.items()}


def trust(modules: Iterable[str]) -> None:
    """Let workers import from the packages of these, and from those that `notify make` writes into."""
    trusted_packages.update(module.partition(".")[0] for module in modules)
    trusted_packages.update(filter(_is_in_project, ("notifications", "mail", "jobs", "events")))


def listeners(modules: Iterable[str]) -> list[str]:
    """With the package that `notify make listener` writes into."""
    return list(dict.fromkeys([*modules, *filter(_is_in_project, ["listeners"])]))


def _is_in_project(package: str) -> bool:
    spec = PathFinder.find_spec(package)
    if spec is None or spec.origin is None:
        return False
    root = project_root().resolve()
    return Path(spec.origin).resolve().parent in (root / package, root / "src" / package)


def secret_keys(current: object, former: Iterable[object] | None) -> dict[str, Any]:
    if not isinstance(current, str) or len(current) < SHORTEST_KEY:
        return {}
    return {"secret_key": current, "old_secret_keys": [key for key in former or () if isinstance(key, str)]}


def settings_from(given: Mapping[str, Any], implied: Mapping[str, Any]) -> Settings:
    """What is `implied` yields to the environment, as that does to what is `given`."""
    chosen = load(given, project_root()).model_fields_set
    defaults = {name: value for name, value in implied.items() if name not in chosen and value is not None}
    return load({**defaults, **given}, project_root())
