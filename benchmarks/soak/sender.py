"""The sender makes the plan's sends. After an error it makes the same call again, in the two ways that are safe."""

import time

from sqlalchemy import insert, select
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateSchema

from benchmarks.soak import shop
from benchmarks.soak.plan import TENANTS
from benchmarks.soak.shop import Order, User
from notify import PartialSend, StoreError, Topic, send_to_many

_TOPIC = "news"


class Sender:
    def __init__(self, app, patience):
        self._session = app.settings.session_factory
        self._patience = patience
        self.errors = []

    def add_users(self, plan):
        for tenant in TENANTS:
            with shop.inside(tenant), self._session() as session:
                session.execute(CreateSchema(tenant))
                shop.Base.metadata.create_all(session.connection())
                rows = [
                    {"id": id, "name": f"{tenant}-{id}", "email": f"user{id}@{tenant}.example"} for id in plan.users
                ]
                session.execute(insert(User), rows)
                session.commit()
                Topic(_TOPIC).subscribe(select(User).where(User.id.in_(plan.subscribers[tenant])), session=False)

    def make(self, send):
        deadline = time.monotonic() + self._patience
        while True:
            try:
                with shop.inside(send.tenant):
                    return self._try(send)
            except (StoreError, PartialSend, DBAPIError) as error:
                self.errors.append(f"{send.number}: {error!r}")
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def _try(self, send):
        numbers, keyed = [send.number], {"session": False, "idempotency_key": send.number}
        if send.kind == "news":
            Topic(_TOPIC).notify(shop.News(numbers), **keyed)
            return
        users = select(User).where(User.id >= send.users.start, User.id < send.users.stop)
        if send.kind == "alert":
            send_to_many(users, shop.Alert(numbers), **keyed)
            return
        with self._session() as session:
            order = postgresql.insert(Order).values(number=send.number).on_conflict_do_nothing()
            if session.scalar(order.returning(Order.number)) is None:
                return
            if send.kind == "receipt":
                for user in session.scalars(users).all():
                    user.notify(shop.Message(numbers))
            else:
                send_to_many(
                    users, (shop.Comment if send.kind == "comment" else shop.Message)(numbers), session=session
                )
            if send.rolls_back:
                session.rollback()
            else:
                session.commit()
