"""Names classes in payloads and finds them again, without importing whatever a payload asks for."""

import sys
from collections.abc import Iterable
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from notify.errors import PayloadError, UnknownClass

_aliases: dict[str, type] = {}
_app_module: str | None = None
trusted_packages = {"notify"}
"""Those that a payload may import from, besides the app's own."""
_SCRIPT = "__main__."


def trust_app_module(name: str) -> None:
    """Let payloads import from this module's package, and find a script's classes in it."""
    global _app_module
    _app_module = name


def app_module() -> str | None:
    return _app_module


def add_aliases(cls: type, aliases: Iterable[str]) -> None:
    _aliases.update({alias.replace(":", "."): cls for alias in aliases})


def path_of(cls: type) -> str:
    """`module:Name`, for a class that `find` will give back."""
    module = sys.modules.get(cls.__module__)
    if module is None or _attribute(module, cls.__qualname__) is not cls:
        where = "inside a function" if "<locals>" in cls.__qualname__ else f"under another name than {cls.__qualname__}"
        raise PayloadError(
            f"{cls.__name__} is defined {where}, so a worker could not import it. "
            "Define it at the top level of a module."
        )
    name = _script_name(module) if cls.__module__ in ("__main__", "__mp_main__") else cls.__module__
    return f"{name}:{cls.__qualname__}"


@lru_cache(maxsize=1024)
def short_name(path: str) -> str:
    return path.rpartition(":")[2].rpartition(".")[2]


def lasting_name(path: str) -> str:
    """The same for a class whether its file was run as a script or imported. For keys."""
    module, _, name = path.partition(":")
    return f"{module.removeprefix(_SCRIPT)}:{name}"


def find(path: str, *, may_import: bool = True) -> type:
    module_name, _, name = path.partition(":")
    module = _module(module_name, may_import)
    found = module and _attribute(module, name)
    if found is None:
        found = _aliases.get(lasting_name(path).replace(":", "."))
    if found is None:
        raise UnknownClass(
            f"This process has no {path}. Import it from the module that --app names; "
            "if it has moved, list its old path in aliases=[...]."
        )
    if not isinstance(found, type):
        raise PayloadError(f"A payload names {path}, which is not a class.")
    return found


def _module(name: str, may_import: bool) -> ModuleType | None:
    if name in sys.modules:
        return sys.modules[name]
    main = sys.modules["__main__"]
    if name == _script_name(main):
        return main
    if name.startswith(_SCRIPT):
        script = name.removeprefix(_SCRIPT)
        return sys.modules.get(_app_module if _app_module and _app_module.rpartition(".")[2] == script else script)
    packages = (*trusted_packages, (_app_module or "notify").partition(".")[0])
    if not may_import or name.partition(".")[0] not in packages or "__main__" in name:
        return None
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _script_name(main: ModuleType) -> str:
    if main.__spec__ is not None:
        return main.__spec__.name
    return _SCRIPT + Path(getattr(main, "__file__", None) or "interactive").stem


def _attribute(module: ModuleType, qualified_name: str) -> Any:
    found: Any = module
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    # An @job function stands where its class would.
    return found if isinstance(found, type) else getattr(found, "__dict__", {}).get("job_class", found)
