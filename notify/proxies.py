"""Web frameworks hand out stand-ins, such as `request.user`, `current_user` and lazily translated text."""

from typing import Any


def resolved(value: Any) -> Any:
    """What `value` stands for. Told by module name, so that no framework is imported."""
    cls = type(value)
    if cls.__module__ == "django.utils.functional":
        if cls.__name__ != "SimpleLazyObject":
            return str(value)
        rebuild, arguments = value.__reduce__()  # it pickles as the object that it wraps
        return resolved(rebuild(*arguments))
    if cls.__module__ == "django.utils.safestring":
        return str.__str__(value)
    if cls.__module__ == "werkzeug.local":
        return resolved(value._get_current_object())
    return str(value) if cls.__module__ == "flask_babel.speaklater" else value
