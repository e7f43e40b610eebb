"""Loads a model by a key that was typed."""

from contextlib import suppress
from typing import Any

from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError
from sqlalchemy import inspect
from sqlalchemy.exc import SQLAlchemyError

from notify.errors import NotFound, StoreError, UsageError
from notify.orm.adapter import Workspace
from notify.store.database import first_line


def load_model(cls: type, key: str, workspace: Workspace) -> Any:
    """`key` has commas between the parts of a composite one."""
    columns: Any = inspect(cls).primary_key
    parts = key.split(",") if len(columns) > 1 else [key]
    try:
        typed = tuple(_typed(part, column) for part, column in zip(parts, columns, strict=True))
        model = workspace.session.get(cls, typed)
    except (ValidationError, ValueError, OverflowError):
        names = ",".join(column.name for column in columns)
        raise UsageError(f"{key!r} is not a key of {cls.__name__}. Give its {names}.") from None
    except SQLAlchemyError as error:
        raise StoreError(
            f"{cls.__name__} cannot be loaded: {first_line(error)}. "
            "If the models live in another database, set session_factory."
        ) from None
    if model is None:
        raise NotFound(f"There is no {cls.__name__} with the key {key!r}.")
    return model


def _typed(text: str, column: Any) -> Any:
    with suppress(NotImplementedError, PydanticSchemaGenerationError):  # a type of the user's own
        return TypeAdapter(column.type.python_type).validate_python(text)
    return text
