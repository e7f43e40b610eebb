"""Reads FIELD=VALUE words by the type hints of the class or function that takes them."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from sqlalchemy.orm import Session

from notify.context import current_app
from notify.errors import UsageError
from notify.orm.adapter import Workspace
from notify.spelling import suggestion

_USE_A_FUNCTION = "Preview a function that builds the notification."


def arguments_for(maker: Callable[..., Any], fields: Sequence[str], workspace: Workspace) -> dict[str, Any]:
    owner = getattr(maker, "__name__", "It")
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(maker).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    hints = {name: _hint(maker, parameter) for name, parameter in parameters.items()}
    arguments = {}
    for field in fields:
        name, equals, text = field.partition("=")
        if not equals:
            raise UsageError(f"Write {field!r} as FIELD=VALUE, such as {next(iter(parameters), 'invoice')}=7.")
        if name not in parameters:
            raise UsageError(f"{owner} has no field {name!r}. {suggestion(name, parameters) if parameters else ''}")
        arguments[name] = _value(name, text, hints[name], workspace)
    for name, hint in hints.items():
        if name not in arguments and not isinstance(maker, type) and (hint is Session or name == "session"):
            arguments[name] = workspace.session
    missing = [name for name, p in parameters.items() if p.default is p.empty and name not in arguments]
    if missing:
        wanted = " ".join(f"{name}={'KEY' if _is_model(_required(hints[name])) else 'VALUE'}" for name in missing)
        raise UsageError(f"{owner} needs {wanted} after its name. Or preview a function that builds it.")
    return arguments


def _hint(maker: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One at a time, so that a name imported only for type checkers spoils no other. Such a one stays a str."""
    if parameter.annotation is parameter.empty:
        return str if parameter.default in (None, parameter.empty) else type(parameter.default)
    holder: Any = SimpleNamespace(__annotations__={"value": parameter.annotation})
    for source in getattr(maker, "__mro__", [maker]):
        with suppress(NameError):
            return get_type_hints(holder, vars(sys.modules[source.__module__]))["value"]
    return str(parameter.annotation)


def _required(hint: Any) -> Any:
    """X, of `X | None`."""
    choices = [choice for choice in get_args(hint) if choice is not NoneType]
    return choices[0] if get_origin(hint) in (Union, UnionType) and len(choices) == 1 else hint


def _value(name: str, text: str, hint: Any, workspace: Workspace) -> Any:
    required = _required(hint)
    if required is not hint and text in ("", "null", "None"):
        return None
    if _is_model(required):
        return current_app().orm.find(required, text, workspace)
    if get_origin(required) in (list, Sequence) and _is_model(model := next(iter(get_args(required)), None)):
        return [current_app().orm.find(model, key.strip(), workspace) for key in text.split(",") if key.strip()]
    if isinstance(hint, str):
        raise UsageError(f"{name} is a {hint}, which its module does not import at run time. {_USE_A_FUNCTION}")
    try:
        adapter = TypeAdapter(required)
        with suppress(ValidationError):
            return adapter.validate_python(text)
        return adapter.validate_json(text) if text.lstrip().startswith(("[", "{")) else adapter.validate_strings(text)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, (name, *problem["loc"])))
        as_json = " Write a list or an object as JSON." if problem["type"].endswith("_type") else ""
        raise UsageError(f"{text!r} will not do for {place}. {problem['msg']}.{as_json}") from None
    except PydanticUserError:
        raise UsageError(f"{name} cannot be made from text. {_USE_A_FUNCTION}") from None


def _is_model(hint: object) -> bool:
    return isinstance(hint, type) and current_app().orm.is_model_class(hint)
