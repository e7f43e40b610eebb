"""A shop on FastAPI and AsyncSession, with the inbox bell and the dashboard. In this folder:

pip install fastapi python-multipart aiosqlite
uvicorn shop:site
notify work --app shop
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, FastAPI, Form, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from sqlalchemy import ForeignKey
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from starlette.middleware.sessions import SessionMiddleware

from notify import MailMessage, Notifiable, Notification, configure
from notify.web import dashboard, portal

engine = create_async_engine(os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///shop.db"))
sessions = async_sessionmaker(engine)
notify = configure(database=engine, sandbox=True, app_name="Tea Shop")


class Base(DeclarativeBase):
    pass


class Customer(Notifiable, Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey(Customer.id))
    tea: Mapped[str]


@dataclass
class OrderPlaced(Notification):
    order: Order

    def via(self, customer: Customer) -> list[str]:
        return ["mail", "database"]

    def to_mail(self, customer: Customer) -> MailMessage:
        return MailMessage().line(f"Your {self.order.tea} is on its way.")

    def to_database(self, customer: Customer) -> dict[str, str]:
        return {"title": f"Order {self.order.id} is placed"}


@asynccontextmanager
async def lifespan(site: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    notify.migrate()
    yield
    await engine.dispose()


async def open_session() -> AsyncIterator[AsyncSession]:
    async with sessions() as session:
        yield session


def signed_in(request: Request) -> str | None:
    return f"customers:{request.session['id']}" if "id" in request.session else None


Session = Annotated[AsyncSession, Depends(open_session)]
site = FastAPI(lifespan=lifespan)
site.add_middleware(SessionMiddleware, secret_key=os.environ.get("SECRET_KEY") or os.urandom(32).hex())
site.mount("/notify", portal(authenticate=signed_in))
site.mount("/ops", dashboard(authorize=lambda request: request.session.get("id") == 1))  # the first customer's


@site.get("/", response_class=HTMLResponse)
def home(request: Request) -> str:
    if not signed_in(request):
        return '<form method="post" action="/join"><input name="email" type="email"><button>Join</button></form>'
    return """<script type="module" src="/notify/inbox.js"></script><notify-inbox></notify-inbox>
    <form method="post" action="/orders"><input name="tea" value="Assam"><button>Order</button></form>"""


@site.post("/join")
async def join(request: Request, email: Annotated[str, Form()], session: Session) -> RedirectResponse:
    session.add(customer := Customer(email=email))
    await session.flush()
    request.session["id"] = customer.id
    await session.commit()
    return RedirectResponse("/", 303)


@site.post("/orders")
async def order(request: Request, tea: Annotated[str, Form()], session: Session) -> RedirectResponse:
    if (customer := await session.get(Customer, request.session.get("id", 0))) is None:
        raise HTTPException(401)
    session.add(order := Order(customer_id=customer.id, tea=tea))
    await customer.anotify(OrderPlaced(order))
    if tea == "Silver Needle":
        await session.rollback()  # which takes the notification with it
        raise HTTPException(409, "Sold out.")
    await session.commit()
    return RedirectResponse("/", 303)
