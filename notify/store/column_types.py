"""These column types behave alike on every database."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import DateTime, Dialect, String, Text, TypeDecorator
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.compiler import compiles

_MYSQL = ("mysql", "mariadb")
LongText = Text().with_variant(mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"), *_MYSQL)


class _ExactVarchar(mysql.VARCHAR):
    """utf8mb4_bin ignores trailing spaces, and the two servers have different names for the collation that does not."""


@compiles(_ExactVarchar)
def _compile_exact(type_: _ExactVarchar, compiler: Any, **_options: Any) -> str:
    collation = "utf8mb4_nopad_bin" if compiler.dialect.is_mariadb else "utf8mb4_0900_bin"
    return f"VARCHAR({type_.length}) CHARACTER SET utf8mb4 COLLATE {collation}"


def key_text(length: int) -> String:
    """Return a text type that compares byte by byte, which ranges over id prefixes rely on."""
    return (
        String(length)
        .with_variant(String(length, collation="C"), "postgresql")
        .with_variant(_ExactVarchar(length), *_MYSQL)
    )


class Moment(TypeDecorator[datetime]):
    """A moment is an aware datetime, stored as UTC without a zone: SQLite would drop an offset without converting."""

    impl = DateTime().with_variant(mysql.DATETIME(fsp=6), *_MYSQL)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)
