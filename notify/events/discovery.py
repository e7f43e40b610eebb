"""Discovery imports the app's `listeners` package, since a listener that nobody has imported would silently not run."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

from notify.errors import ConfigurationError

NAME = "listeners"


def import_all(names: Sequence[str]) -> None:
    for name in names:
        try:
            module = import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise ConfigurationError(f"The setting listeners names {name!r}, but there is no such module.") from None
        inside = [found.name for found in pkgutil.iter_modules(getattr(module, "__path__", ()))]
        import_all([f"{name}.{each}" for each in sorted(inside) if not each.startswith(("__", "test_", "conftest"))])


def beside(modules: Sequence[str], root: Path) -> list[str]:
    """Return the modules called `listeners` in the packages around the app's own modules, and at the project's top."""
    found = []
    for module in modules:
        parts = module.split(".")
        for package in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            folders = _folders_of(package)
            if folders and PathFinder.find_spec(NAME, folders):
                found.append(f"{package}.{NAME}")
    script = getattr(sys.modules["__main__"], "__file__", None)
    own = [root, root / "src", *([Path(script).parent] if script and "__main__" in modules else [])]
    # Only what an import would find there: another project's module may have that name too.
    spec = PathFinder.find_spec(NAME)
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    if any(Path(place).resolve().parent in map(Path.resolve, own) for place in places):
        found.append(NAME)
    return list(dict.fromkeys(found))


def _folders_of(package: str) -> list[str]:
    """Return the package's folders without importing it."""
    if package in sys.modules:
        return list(getattr(sys.modules[package], "__path__", ()))
    parent, _, name = package.rpartition(".")
    spec = PathFinder.find_spec(name, _folders_of(parent) if parent else None)
    return list(spec.submodule_search_locations or ()) if spec else []
