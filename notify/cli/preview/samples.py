"""A preview's notification and recipient are built from the command's arguments, or from samples."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, TypeGuard, Union, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from sqlalchemy.orm import Session

from notify._util.objects import subclasses_of
from notify._util.text import suggestion
from notify.app import App
from notify.cli.loading import import_users_module, module_name_of, split_attribute
from notify.context import current_app
from notify.errors import UsageError
from notify.notifications.notification import Notification
from notify.notifications.recipients import Notifiable
from notify.orm.base import JobSession


class SampleLacks(UsageError, AttributeError):
    """This error is also an AttributeError, so that `getattr(user, name, default)` works."""


class Sample(Notifiable):
    id = 1
    name = "Ada Lovelace"
    first_name = "Ada"
    last_name = "Lovelace"
    email = "ada@example.com"
    phone = "+14155550100"
    slack = "#general"
    locale = None

    def __init__(self, own_channels: list[str]) -> None:
        for channel in own_channels:
            setattr(self, f"route_for_{channel}", lambda _notification: "sample")

    def __getattr__(self, name: str) -> Any:
        raise SampleLacks(
            f"The sample recipient has no {name!r}. Name a stored one, as in --to users:42, "
            "or preview a function that returns (recipient, notification)."
        )


_USE_A_FUNCTION = "Preview a function that builds the notification."


def _parameters(maker: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return {
        name: parameter
        for name, parameter in inspect.signature(maker).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def fields_of(maker: Any) -> dict[str, bool]:
    """Return the names that FIELD=VALUE may have, and whether each is needed."""
    parameters = _parameters(maker).values() if callable(maker) else ()
    return {each.name: each.default is each.empty for each in parameters if not _takes_session(maker, each)}


def _takes_session(maker: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    return not isinstance(maker, type) and (parameter.name == "session" or _hint(maker, parameter) is Session)


def arguments_for(maker: Callable[..., Any], fields: Sequence[str], job_session: JobSession) -> dict[str, Any]:
    owner = getattr(maker, "__name__", "It")
    parameters = _parameters(maker)
    hints = {name: _hint(maker, parameter) for name, parameter in parameters.items()}
    arguments = {}
    for field in fields:
        name, equals, text = field.partition("=")
        if not equals:
            raise UsageError(f"Write {field!r} as FIELD=VALUE, such as {next(iter(parameters), 'invoice')}=7.")
        if name not in parameters:
            raise UsageError(f"{owner} has no field {name!r}. {suggestion(name, parameters) if parameters else ''}")
        arguments[name] = _value(name, text, hints[name], job_session)
    for name, parameter in parameters.items():
        if name not in arguments and _takes_session(maker, parameter):
            arguments[name] = job_session.session
    missing = [name for name, p in parameters.items() if p.default is p.empty and name not in arguments]
    if missing:
        wanted = " ".join(f"{name}={'KEY' if _is_model(_required(hints[name])) else 'VALUE'}" for name in missing)
        raise UsageError(f"{owner} needs {wanted} after its name. Or preview a function that builds it.")
    return arguments


def _hint(maker: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Hints are read one at a time, so that a name imported only for type checkers spoils no other."""
    if parameter.annotation is parameter.empty:
        return str if parameter.default in (None, parameter.empty) else type(parameter.default)
    holder: Any = SimpleNamespace(__annotations__={"value": parameter.annotation})
    for source in getattr(maker, "__mro__", [maker]):
        with suppress(NameError):
            return get_type_hints(holder, vars(sys.modules[source.__module__]))["value"]
    return str(parameter.annotation)


def _required(hint: Any) -> Any:
    """Return the `X` of `X | None`."""
    choices = [planned for planned in get_args(hint) if planned is not NoneType]
    return choices[0] if get_origin(hint) in (Union, UnionType) and len(choices) == 1 else hint


def _value(name: str, text: str, hint: Any, job_session: JobSession) -> Any:
    required = _required(hint)
    if required is not hint and text in ("", "null", "None"):
        return None
    if _is_model(required):
        return current_app().orm.find(required, text, job_session)
    if get_origin(required) in (list, Sequence) and _is_model(model := next(iter(get_args(required)), None)):
        return [current_app().orm.find(model, key.strip(), job_session) for key in text.split(",") if key.strip()]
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


def _is_model(hint: object) -> TypeGuard[type]:
    return isinstance(hint, type) and current_app().orm.is_model_class(hint)


def subject_of(
    app: App, job_session: JobSession, target: str, made: Any, fields: Sequence[str], to: str | None
) -> tuple[Notifiable, Notification]:
    if isinstance(made, type) and not issubclass(made, Notification):
        raise UsageError(f"{target} is not a Notification.")
    if callable(made):
        made = made(**arguments_for(made, fields, job_session))
        made = asyncio.run(made) if inspect.iscoroutine(made) else made
    elif fields:
        raise UsageError(f"{target} is no class or function, so it takes no FIELD=VALUE.")
    recipient, notification = made if isinstance(made, tuple) and len(made) == 2 else (None, made)
    if not isinstance(notification, Notification) or not isinstance(recipient, Notifiable | None):
        raise UsageError(
            f"{target} must give a notification or (recipient, notification), not a {type(made).__name__}."
        )
    if to is not None:
        recipient = _stored_recipient(app, job_session, to)
    return Sample(list(app.settings.channels)) if recipient is None else recipient, notification


def find(target: str) -> Any:
    place, name = split_attribute(target)
    if not name and target.endswith(".py"):
        raise UsageError(f"Say which class or function of {target} to preview, as in {target}:Welcome.")
    if not name:
        place, _, name = target.rpartition(".")
    if not place:
        return _notification_called(name)
    found: Any = import_users_module(module_name_of(place))
    for part in name.split("."):
        if not hasattr(found, part):
            names = [key for key, value in vars(found).items() if callable(value) and not key.startswith("_")]
            raise UsageError(f"{place} has no {name!r}. {suggestion(part, names) if names else ''}")
        found = getattr(found, part)
    return found


def targets_with(target: str | None) -> dict[str, Any]:
    """Return, by path, what `target` names or the functions of that module, and then every notification class."""
    named: list[Any] = []
    if target and split_attribute(target)[1]:
        return {target: find(target)} | targets_with(None)
    if target and not any(cls.__name__ == target for cls in _notifications()):
        module = import_users_module(module_name_of(target))
        own = [each for _, each in inspect.getmembers(module, inspect.isfunction) if each.__module__ == module.__name__]
        named = [each for each in own if not each.__name__.startswith("_")]
    # A class with no renderer is a base for others.
    classes = [
        cls for cls in _notifications() if not cls.__subclasses__() or any(name.startswith("to_") for name in dir(cls))
    ]
    classes.sort(key=lambda cls: (cls.__name__, cls.__module__))
    return {f"{each.__module__}:{each.__qualname__}": each for each in (*named, *classes)}


def _notifications() -> list[type]:
    return [cls for cls in _subclasses(Notification) if not cls.__module__.startswith("notify.")]


def _notification_called(name: str) -> Callable[..., Any]:
    classes = _notifications()
    found = [cls for cls in classes if cls.__name__ == name]
    if len(found) > 1:
        paths = " or ".join(sorted(f"{cls.__module__}:{cls.__qualname__}" for cls in found))
        raise UsageError(f"Several notifications are called {name}. Write {paths}.")
    if not found:
        hint = f"{suggestion(name, {cls.__name__ for cls in classes})} " if classes else ""
        raise UsageError(
            f"The app has imported no notification called {name!r}. {hint}"
            "Any other is named by its path, as in shop.notifications:Welcome."
        )
    return found[0]


def _stored_recipient(app: App, job_session: JobSession, key: str) -> Notifiable:
    name, colon, primary_key = key.strip().partition(":")
    models = [cls for cls in _subclasses(Notifiable) if app.orm.is_model_class(cls)]
    model = next((cls for cls in models if colon and name in app.orm.names_of(cls)), None)
    if model is None:
        known = f" The app's are: {', '.join(sorted({cls.__name__ for cls in models}))}." if models else ""
        raise UsageError(
            f"--to takes a Notifiable model's table or class and its key, such as users:42.{known} "
            "For anyone else, preview a function that returns (recipient, notification)."
        )
    recipient: Notifiable = app.orm.find(model, primary_key, job_session)
    return recipient


def _subclasses(base: type[Any]) -> list[type]:
    """List importable subclasses, parents first. @dataclass(slots=True) leaves a duplicate class behind."""
    return [
        cls for cls in dict.fromkeys(subclasses_of(base)) if getattr(inspect.getmodule(cls), cls.__name__, None) is cls
    ]
