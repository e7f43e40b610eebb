"""A shop on FastAPI and AsyncSession, with the inbox bell and the dashboard. In this folder:

pip install fastapi python-multipart aiosqlite
uvicorn shop:site
notify work --app shop

Signing in takes only an address. The first customer also sees the dashboard and the mail that was sent.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Form, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.templating import Jinja2Templates
from sqlalchemy import ForeignKey, select
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from starlette.middleware.sessions import SessionMiddleware

from notify import Category, MailMessage, Notifiable, Notification, configure
from notify.web import dashboard, portal

URL = f"http://{os.environ.get('SERVER_NAME', '127.0.0.1:8000')}"
SECRET_KEY = os.environ.get("SECRET_KEY", "for trying this example only")  # sessions and links last as long as it does

engine = create_async_engine(os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///shop.db"))
sessions = async_sessionmaker(engine)
notify = configure(
    database=engine,
    sandbox=True,
    app_name="Tea Shop",
    url=URL,
    secret_key=SECRET_KEY,
    categories={"orders": Category("Order updates")},
)
templates = Jinja2Templates(Path(__file__).with_name("templates"))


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
class OrderPlaced(Notification, category="orders"):
    order: Order

    @property
    def url(self) -> str:
        return f"{URL}/#order-{self.order.id}"

    def via(self, customer: Customer) -> list[str]:
        return ["mail", "database"]

    def to_mail(self, customer: Customer) -> MailMessage:
        return MailMessage().line(f"Your {self.order.tea} is on its way.").action("See your order", self.url)

    def to_database(self, customer: Customer) -> dict[str, str]:
        return {"title": f"Order {self.order.id} is placed", "body": self.order.tea, "url": self.url}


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
site.add_middleware(SessionMiddleware, secret_key=SECRET_KEY)
site.mount("/notify", portal(authenticate=signed_in))
site.mount("/ops", dashboard(authorize=lambda request: request.session.get("id") == 1))  # the first customer's


@site.get("/")
async def home(request: Request, session: Session) -> HTMLResponse:
    customer = await session.get(Customer, id := request.session.get("id", 0))
    orders = await session.scalars(select(Order).filter_by(customer_id=id))
    return templates.TemplateResponse(request, "page.html", {"customer": customer, "orders": orders})


@site.post("/join")
async def join(request: Request, email: Annotated[str, Form()], session: Session) -> RedirectResponse:
    customer = await session.scalar(select(Customer).filter_by(email=email)) or Customer(email=email)
    session.add(customer)
    await session.flush()
    request.session["id"] = customer.id
    await session.commit()
    return RedirectResponse("/", 303)


@site.post("/sign-out")
def sign_out(request: Request) -> RedirectResponse:
    request.session.clear()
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
