"""Tells from a statement's text whether it changes anything."""

import re
from enum import Flag, auto
from functools import lru_cache


class Effect(Flag):
    NONE = 0
    WRITES = auto()
    CALLS_FUNCTION = auto()
    """Only the database can say whether it wrote."""
    LOCKS_ROWS = auto()
    DELETES = auto()
    """Beside WRITES, for a write that may remove rows."""
    CONFIGURES = auto()
    """It changes a setting of the connection, on which row-level security may rest."""
    UNSEEN = auto()
    """Statements that ran before anyone was watching."""


_MAY_DELETE = Effect.WRITES | Effect.DELETES
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|`[^`]*`|--[^\n]*|/\*.*?\*/", re.DOTALL)
_LOCKING = re.compile(r"\bFOR\s+(?:NO\s+KEY\s+|KEY\s+)?(?:UPDATE|SHARE)\b", re.IGNORECASE)
_CHANGE = r"(?:INSERT|UPDATE|DELETE|MERGE|REPLACE(?!\s*\())\b"
_WRITE = re.compile(
    rf"(?:^|;)[\s(]*(?:{_CHANGE}|(?:CREATE|ALTER|DROP|TRUNCATE|CALL|DO|COPY|LOAD|REFRESH)\b|WITH\b.*\b{_CHANGE})",
    re.IGNORECASE | re.DOTALL,
)
_SETTING = re.compile(r"\s*(?:SET\b(?!\s+TRANSACTION)|SELECT\s+(?:pg_catalog\.)?set_config\b)", re.IGNORECASE)
_CALL = re.compile(r"\b(?!count\()\w+\(", re.IGNORECASE)
_LONGEST_CACHED = 10_000


def effect_of(statement: str) -> Effect:
    if statement.startswith(("INSERT INTO", "UPDATE")):
        return Effect.WRITES
    if statement.startswith("DELETE"):
        return _MAY_DELETE
    return _parse(statement) if len(statement) <= _LONGEST_CACHED else _parse.__wrapped__(statement)


@lru_cache(maxsize=512)
def _parse(statement: str) -> Effect:
    text, locks = _LOCKING.subn(" ", _QUOTED.sub(" ", statement))
    if _WRITE.search(text):
        return _MAY_DELETE
    if _SETTING.match(text):
        return Effect.CONFIGURES
    return (Effect.LOCKS_ROWS if locks else Effect.NONE) | (
        Effect.CALLS_FUNCTION if _CALL.search(text) else Effect.NONE
    )
