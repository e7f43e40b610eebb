"""From an event, through a queued listener, to a mail. Run it: python examples/order_shipped.py"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ForeignKey, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from notify import Event, MailMessage, Notifiable, Notification, configure, listen


class Base(DeclarativeBase):
    pass


class Customer(Notifiable, Base):
    __tablename__ = "customers"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    email: Mapped[str]


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    tracking_code: Mapped[str | None]
    customer_id: Mapped[int] = mapped_column(ForeignKey(Customer.id))
    customer: Mapped[Customer] = relationship()


@dataclass
class OrderShipped(Event):
    order: Order


@dataclass
class OnItsWay(Notification):
    order: Order

    def via(self, customer: Customer) -> list[str]:
        return ["mail"]

    def to_mail(self, customer: Customer) -> MailMessage:
        return (
            MailMessage()
            .greeting(f"Hello {customer.name},")
            .line(f"Order {self.order.id} is on its way.")
            .action("Track it", f"https://example.com/track/{self.order.tracking_code}")
        )


@listen(queued=True, tries=3)
def tell_customer(event: OrderShipped) -> None:
    event.order.customer.notify(OnItsWay(event.order))


def main(folder: Path) -> None:
    engine = create_engine(f"sqlite:///{folder / 'shop.db'}")
    Base.metadata.create_all(engine)
    app = configure(database=engine, sandbox=True, sandbox_folder=folder, app_name="Shop")
    with Session(engine) as session, session.begin():
        session.add(order := Order(customer=Customer(name="Ada", email="ada@example.com"), tracking_code="ZX81"))
        OrderShipped(order).dispatch()  # the listener's job is a row of this transaction
    app.drain()  # in production: notify work
    print(app.sandbox.messages()[0].text)
    app.close()
    engine.dispose()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
