"""Optional dependencies."""

from importlib.util import find_spec

from notify.errors import ConfigurationError


def require(module: str, extra: str, user: str, error: type[Exception] = ConfigurationError) -> None:
    if find_spec(module) is None:
        raise error(f"{user} needs {module}. Install it with: pip install 'notify-via[{extra}]'")
