"""Optional dependencies."""

from importlib.util import find_spec

from notify.errors import ConfigurationError


def require(module: str, extra: str, user: str) -> None:
    if find_spec(module) is None:
        raise ConfigurationError(f"{user} needs {module}. Install it with: pip install 'notify-via[{extra}]'")
