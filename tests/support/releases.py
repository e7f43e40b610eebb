"""Runs an app's successive versions in one process, each with only its own classes."""

import sys
from contextlib import contextmanager
from types import ModuleType
from unittest.mock import patch

from notify.payload import classes

IMPORTS = """
import enum, typing, pydantic
from dataclasses import dataclass, field
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from notify import *
from notify.payload.classes import aliases
from tests.jobs.samples import ran
"""


@contextmanager
def deployed(source, module="billing"):
    code = ModuleType(module)
    sys.modules[module] = code
    try:
        with patch.dict(classes._aliases):
            exec(IMPORTS + source, vars(code))
            yield code
    finally:
        sys.modules.pop(module, None)
