"""Events, and functions that tests register as listeners."""

from dataclasses import dataclass

from sqlalchemy import JSON, String
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from notify import EmitsEvents, Event, current_job, listen

heard = []


class Base(DeclarativeBase):
    pass


class Order(EmitsEvents, Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(String(20), default="new")
    extras = mapped_column(JSON)


class Parcel(EmitsEvents, Base):
    __tablename__ = "parcels"

    id: Mapped[int] = mapped_column(primary_key=True)


@dataclass
class OrderEvent(Event):
    order: object = 1


class Shipped(OrderEvent):
    pass


@dataclass(frozen=True, slots=True)
class Paid(Event):
    amount: int = 5


def keep(event):
    heard.append(event)


async def keep_async(event):
    heard.append((event, current_job().attempt))
    if current_job().attempt == 1:
        raise ValueError("again")


class Audit:
    def __init__(self, name="audit"):
        self.name = name

    def shipped(self, event: Shipped):
        heard.append((self.name, "shipped"))

    @listen(Paid, queued=True, queue="low")
    def paid(self, event):
        heard.append((self.name, "paid"))

    def _private(self, event: Shipped):
        heard.append("private")

    def unrelated(self, number: int):
        heard.append("unrelated")
