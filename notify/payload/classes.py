"""This module names classes in payloads and finds them again, without importing whatever a payload asks for."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from importlib import import_module
from itertools import product
from math import prod
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from notify.errors import OptionError, PayloadError, UnknownClass
from notify.payload.names import LOCATIONS, STORED_NAMES

T = TypeVar("T")
_MOST_COMBINATIONS = 256
_aliases: dict[str, type] = {}
_types: dict[str, type] = {}
_TYPE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./-]{0,99}")
_app_module: str | None = None
trusted_packages = {"notify"}
"""A payload may import from these packages, besides the app's own."""
_SCRIPT = "__main__."


def trust_app_module(name: str) -> None:
    """Let payloads import from this module's package, and find a script's classes in it."""
    global _app_module
    _app_module = name


def app_module() -> str | None:
    return _app_module


def aliases(*paths: str) -> Callable[[T], T]:
    """`@aliases("shop.models.Order")` gives a class's former import paths, oldest first."""
    if not paths or not isinstance(paths[0], str):
        raise OptionError('@aliases takes former import paths, such as @aliases("shop.models.Order").')

    def decorate(target: T) -> T:
        cls = getattr(target, "job_class", target)
        if not isinstance(cls, type):
            raise OptionError("@aliases goes on a class, or above @job or @listen(queued=True).")
        add_aliases(cls, paths)
        return target

    return decorate


def add_aliases(cls: Any, paths: Sequence[str]) -> None:
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str) and path for path in paths):
        raise OptionError(f'class {cls.__name__}: aliases takes a list of former paths, such as ["shop.models.Order"].')
    if merged := tuple(dict.fromkeys([*aliases_of(cls), *paths])):
        cls.__notify_aliases__ = merged
        _aliases.update({_dotted(path): cls for path in merged})


def aliases_of(cls: type) -> Sequence[str]:
    paths: Sequence[str] = vars(cls).get("__notify_aliases__", ())
    return paths


def set_type(cls: Any, name: object) -> None:
    """Give a class its stable name, which its subclasses do not inherit."""
    if not isinstance(name, str) or not _TYPE.fullmatch(name):
        raise OptionError(
            f"class {cls.__name__}: type={name!r} must be a name of up to 100 letters, digits, '_', '.', '/' or '-'."
        )
    other = _types.get(name)
    if other is not None and type_of(cls) is None and _definition_of(other) != _definition_of(cls):
        raise OptionError(
            f"class {cls.__name__}: {other.__module__}.{other.__qualname__} has type={name!r} already. The two would "
            "share idempotency keys and get each other's queued jobs, so give each a type of its own."
        )
    cls.__notify_type__ = "".join(name)
    _types[name] = cls


def _definition_of(cls: type) -> tuple[str, str]:
    """A class is defined again when its module is reloaded, or is both run as a script and imported."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return str(Path(file).resolve()) if file else cls.__module__, cls.__qualname__


def type_of(cls: type) -> str | None:
    name: str | None = vars(cls).get("__notify_type__")
    return name


def shown_name(cls: type) -> str:
    """Return what `short_name` gives for the class's path."""
    return type_of(cls) or cls.__name__


def any_other_names() -> bool:
    return bool(_aliases or _types)


def has_other_names(cls: type) -> bool:
    return bool(aliases_of(cls) or type_of(cls))


def key_names(cls: type) -> list[str]:
    """Return the names under which a class's keys may be stored: its path, then its type and its aliases."""
    names = [lasting_name(path_of(cls))]
    if own_type := type_of(cls):
        names.append(f":{own_type}")
    for alias in aliases_of(cls):
        # Two classes that claim one alias must not share keys, or each would drop the other's sends as duplicates.
        owner = _class_with_alias(alias) or cls
        if owner is cls or _dotted(names[0]) in map(_dotted, aliases_of(owner)):
            names += [path for path in _possible_paths(alias) if path not in names]
    return names


def name_combinations(classes: Iterable[type]) -> list[dict[str, str]]:
    """Return the ways in which a key may have named these classes, each by its current name, the current way first."""
    names = sorted(map(key_names, classes))
    ways: Iterable[Sequence[str]] = product(*names)
    if prod(map(len, names)) > _MOST_COMBINATIONS:  # so many are taken to have moved together
        ways = ([own[min(n, len(own) - 1)] for own in names] for n in range(max(map(len, names))))
    return [{own[0]: name for own, name in zip(names, way, strict=True)} for way in ways]


def _dotted(path: str) -> str:
    return path.removeprefix(_SCRIPT).replace(":", ".")


def _possible_paths(alias: str) -> Iterator[str]:
    """Yield each `module:Name` that an alias may mean. With dots alone, any capitalized part may be an outer class."""
    if ":" in alias:
        yield lasting_name(alias)
        return
    parts = _dotted(alias).split(".")
    for n in range(1, len(parts)):
        if n == len(parts) - 1 or parts[n].lstrip("_")[:1].isupper():
            yield f"{'.'.join(parts[:n])}:{'.'.join(parts[n:])}"


def _class_with_alias(path: str) -> type | None:
    """Return the class that has this alias. `@dataclass(slots=True)` may have replaced the one that was registered."""
    cls = _aliases.get(_dotted(path))
    if cls is None or (module := sys.modules.get(cls.__module__)) is None:
        return cls
    rebuilt = _attribute(module, cls.__qualname__)
    return rebuilt if isinstance(rebuilt, type) else cls


def path_of(cls: type) -> str:
    """Return the `module:Name` under which `find` will give the class back. `#` and its type may follow."""
    module = sys.modules.get(cls.__module__)
    if module is None or _attribute(module, cls.__qualname__) is not cls:
        where = "inside a function" if "<locals>" in cls.__qualname__ else f"under another name than {cls.__qualname__}"
        raise PayloadError(
            f"{cls.__name__} is defined {where}, so a worker could not import it. "
            "Define it at the top level of a module."
        )
    name = _script_name(module) if cls.__module__ in ("__main__", "__mp_main__") else cls.__module__
    path = f"{name}:{cls.__qualname__}"
    return f"{path}#{own_type}" if (own_type := type_of(cls)) else STORED_NAMES.get(path, path)


@lru_cache(maxsize=1024)
def short_name(path: str) -> str:
    """Return the type in a stored path, or else the name of its class."""
    return path.partition("#")[2] or path.rpartition(":")[2].rpartition(".")[2]


def lasting_name(path: str) -> str:
    """Return the name for keys, which is the same whether the class's file was run as a script or imported."""
    module, _, name = path.partition("#")[0].partition(":")
    return f"{module.removeprefix(_SCRIPT)}:{name}"


def find(path: str, *, may_import: bool = True) -> type:
    path, _, own_type = path.partition("#")
    module_name, _, name = LOCATIONS.get(path, path).partition(":")
    module = trusted_module(module_name, may_import)
    found = module and _attribute(module, name)
    if own_type and not (isinstance(found, type) and type_of(found) == own_type):
        found = _types.get(own_type, found)
    if found is None:
        found = _class_with_alias(path)
    if found is None and own_type:
        raise UnknownClass(
            f"This process has no class with type={own_type!r}, which was {path}. "
            "Import it from the module that --app names."
        )
    if found is None:
        raise UnknownClass(
            f"This process has no {path}. Import it from the module that --app names. If it has moved or been renamed, "
            f"list its old path: aliases=[{_dotted(path)!r}] for a job, a notification or a Notifiable, "
            f"or @notify.aliases({_dotted(path)!r}) above any other class."
        )
    if not isinstance(found, type):
        raise PayloadError(f"A payload names {path}, which is not a class.")
    return found


def trusted_module(name: str, may_import: bool) -> ModuleType | None:
    """Return the module if it is loaded, or if a payload may import it."""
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
    return _SCRIPT + _stem(getattr(main, "__file__", None) or "interactive")


@lru_cache(maxsize=16)
def _stem(file: str) -> str:
    return Path(file).stem


def _attribute(module: ModuleType, qualified_name: str) -> Any:
    found: Any = module
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    # An @job function stands where its class would.
    return found if isinstance(found, type) else getattr(found, "__dict__", {}).get("job_class", found)
