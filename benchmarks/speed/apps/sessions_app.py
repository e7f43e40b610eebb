"""An app's own SQLAlchemy work, which sends nothing. It imports notify only if BENCH_WITH_NOTIFY is set."""

import os
import sys
from functools import partial

from sqlalchemy import create_engine, delete, func, insert, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from benchmarks.speed import cpu
from benchmarks.speed.shop import UserColumns, user_values

_WITH_NOTIFY = "BENCH_WITH_NOTIFY" in os.environ

if _WITH_NOTIFY:
    from benchmarks.speed.apps.counting import CHANNELS, Reminder
    from notify import Notifiable, configure
else:
    Notifiable = type("Notifiable", (), {})

engine = create_engine(os.environ["BENCH_DATABASE"])


class Base(DeclarativeBase):
    pass


class User(Notifiable, UserColumns, Base):
    pass


class Visit(Base):
    __tablename__ = "visits"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    email: Mapped[str]
    phone: Mapped[str]


def set_up():
    """With notify, one job waits, for user 0."""
    Base.metadata.create_all(engine)
    if _WITH_NOTIFY:
        configure(database=engine, channels=CHANNELS).migrate()
        with Session(engine) as session, session.begin():
            session.get_one(User, 0).notify(Reminder(), delay=86400)
    assert ("notify" in sys.modules) == _WITH_NOTIFY


def add_visits(count):
    with engine.begin() as connection:
        connection.execute(insert(Visit), [user_values(id) for id in range(1, count + 1)])


def get(model, id):
    with Session(engine) as session:
        session.get_one(model, id)


def update(model, id):
    with Session(engine) as session:
        session.get_one(model, id).name = "Renamed"
        session.commit()


def remove(model, id):
    with Session(engine) as session:
        session.delete(session.get_one(model, id))
        session.commit()


def time_sessions(count):
    set_up()
    add_visits(count)
    figures = {}
    for model, prefix in ((Visit, ""), (User, "recipient_")):
        figures[f"{prefix}get_us"] = cpu.microseconds(partial(get, model), count)
        figures[f"{prefix}update_us"] = cpu.microseconds(partial(update, model), count)
        with Session(engine) as session:
            assert session.scalar(select(func.count()).where(model.name == "Renamed")) == count
        figures[f"{prefix}delete_us"] = cpu.microseconds(partial(remove, model), count)
    return figures


def time_many_rows(count):
    set_up()
    loads, deletes = cpu.Timer(), cpu.Timer()
    for _ in range(5):
        add_visits(count)
        with Session(engine) as session:
            for _ in loads.each([None]):
                assert len(session.scalars(select(Visit).limit(count // 2)).all()) == count // 2
            for _ in deletes.each([None]):
                assert session.execute(delete(Visit).where(Visit.id > 0)).rowcount == count
                session.commit()
    return {"load_us": loads.microseconds, "delete_us": deletes.microseconds}
