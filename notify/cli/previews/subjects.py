"""From the command line's words to a recipient and a notification."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from notify.app import App
from notify.cli.loading import import_users_module, module_name_of, split_attribute
from notify.cli.previews.arguments import arguments_for
from notify.cli.previews.sample import Sample
from notify.errors import UsageError
from notify.notifications.base import Notification
from notify.notifications.recipients import Notifiable
from notify.orm.adapter import Workspace
from notify.spelling import suggestion


def subject_of(
    app: App, workspace: Workspace, target: str, fields: Sequence[str], to: str | None
) -> tuple[Notifiable, Notification]:
    made = _find(target.strip())
    if isinstance(made, type) and not issubclass(made, Notification):
        raise UsageError(f"{target} is not a Notification.")
    if callable(made):
        made = made(**arguments_for(made, fields, workspace))
        made = asyncio.run(made) if inspect.iscoroutine(made) else made
    elif fields:
        raise UsageError(f"{target} is no class or function, so it takes no FIELD=VALUE.")
    recipient, notification = made if isinstance(made, tuple) and len(made) == 2 else (None, made)
    if not isinstance(notification, Notification) or not isinstance(recipient, Notifiable | None):
        raise UsageError(
            f"{target} must give a notification or (recipient, notification), not a {type(made).__name__}."
        )
    if to is not None:
        recipient = _stored_recipient(app, workspace, to)
    return Sample(list(app.settings.channels)) if recipient is None else recipient, notification


def _find(target: str) -> Any:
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


def _notification_called(name: str) -> Callable[..., Any]:
    classes = [cls for cls in _subclasses(Notification) if not cls.__module__.startswith("notify.")]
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


def _stored_recipient(app: App, workspace: Workspace, key: str) -> Notifiable:
    name, colon, primary_key = key.strip().partition(":")
    models = [cls for cls in _subclasses(Notifiable) if app.orm.is_model_class(cls)]
    model = next((cls for cls in models if colon and name in app.orm.names_of(cls)), None)
    if model is None:
        known = f" The app's are: {', '.join(sorted({cls.__name__ for cls in models}))}." if models else ""
        raise UsageError(
            f"--to takes a Notifiable model's table or class and its key, such as users:42.{known} "
            "For anyone else, preview a function that returns (recipient, notification)."
        )
    recipient: Notifiable = app.orm.find(model, primary_key, workspace)
    return recipient


def _subclasses(base: type) -> list[type]:
    """Parents first, and only those that can be imported: @dataclass(slots=True) leaves a first draft behind."""

    def below(cls: Any) -> Iterator[type]:
        for child in cls.__subclasses__():
            yield child
            yield from below(child)

    return [cls for cls in dict.fromkeys(below(base)) if getattr(inspect.getmodule(cls), cls.__name__, None) is cls]
