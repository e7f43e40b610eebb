"""The users that everyone mails. Free of notify, whose session listeners must not slow the peers."""

import os
from functools import cache

from sqlalchemy import NullPool, String, create_engine, insert
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

_CHUNK = 20_000


class UserColumns:
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    name: Mapped[str] = mapped_column(String(100))
    email: Mapped[str] = mapped_column(String(100))
    phone: Mapped[str] = mapped_column(String(100))


class Base(DeclarativeBase):
    pass


class User(UserColumns, Base):
    pass


def user_values(id):
    return {"id": id, "name": f"Customer {id}", "email": f"user{id}@example.com", "phone": "+14155550100"}


def create(url, users):
    with create_engine(url, poolclass=NullPool).begin() as connection:
        if url.startswith("sqlite"):
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        Base.metadata.create_all(connection)
        for start in range(0, users, _CHUNK):
            connection.execute(insert(User), [user_values(id) for id in range(start, min(start + _CHUNK, users))])
    return url


@cache
def engine():
    return create_engine(os.environ["BENCH_DATABASE"], pool_size=32)


def load_user(id):
    with Session(engine()) as session:
        return session.get_one(User, id)
