"""A sender whose models are in another database than the store. It reports its progress, and pauses where told."""

import os
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import create_engine, event, select
from sqlalchemy.orm import sessionmaker

from benchmarks.chaos.shop import Order, Receipt, User
from notify import configure, send_to_many

COMMIT_POINTS = ("after the send", "before COMMIT", "after COMMIT", "before the release", "in the release")
ROLLBACK_POINTS = ("before ROLLBACK", "after ROLLBACK")


@dataclass(frozen=True)
class Transaction:
    """A transaction sends to each of its users, who are in no other."""

    shape: str
    ids: range
    commits: bool
    pause: str | None = None


def _write_then_send(session, users, _report):
    session.add(Order(user_id=users[0].id))
    session.flush()
    users[0].notify(Receipt())


def _add_then_send(session, users, _report):
    session.add(Order(user_id=users[0].id))
    users[0].notify(Receipt())


def _send_then_write(session, users, report):
    _only_read(session, users, report)
    session.add(Order(user_id=users[0].id))
    session.flush()
    report("wrote")


def _only_read(_session, users, report):
    users[0].notify(Receipt())
    report("sent")


def _savepoints(session, users, report):
    outer, released, undone = users
    _write_then_send(session, [outer], report)
    with session.begin_nested():
        _write_then_send(session, [released], report)
    savepoint = session.begin_nested()
    _write_then_send(session, [undone], report)
    savepoint.rollback()


def _many(session, users, _report):
    session.add_all(Order(user_id=user.id) for user in users)
    session.flush()
    send_to_many(select(User).where(User.id.between(users[0].id, users[-1].id)), Receipt())


SHAPES = {
    "write, send": (_write_then_send, 1),
    "add, send": (_add_then_send, 1),
    "send, write": (_send_then_write, 1),
    "savepoints": (_savepoints, 3),
    "many": (_many, 4),
    "only read": (_only_read, 1),
}
"""Each shape has its function and its number of users."""


class _Sender:
    def __init__(self, pipe, models_url):
        self._pipe, self._transaction, self._pause, self._has_committed = pipe, None, None, False
        engine = create_engine(models_url)
        self._sessions = sessionmaker(engine)
        store = configure(session_factory=self._sessions).store.engine
        self._surround(engine.dialect, "do_commit", "before COMMIT", "after COMMIT")
        self._surround(engine.dialect, "do_rollback", "before ROLLBACK", "after ROLLBACK")
        event.listen(self._sessions, "after_commit", self._after_commit)
        event.listen(store, "commit", lambda _: self._has_committed and self._reach("in the release"))
        event.listen(store, "handle_error", lambda _: self._report("store error"))

    def _surround(self, dialect, method, before, after):
        call_driver = getattr(dialect, method)

        def surrounded(connection):
            self._reach(before)
            call_driver(connection)
            self._reach(after)

        setattr(dialect, method, surrounded)

    def _after_commit(self, _session):
        self._has_committed = True
        self._reach("before the release")

    def _report(self, step):
        self._pipe.send((self._transaction, step))

    def _reach(self, point):
        if point == self._pause:
            self._pause = None
            self._report("paused")
            self._pipe.recv()

    def run(self, transaction):
        self._transaction = transaction
        self._report("began")
        with self._sessions() as session:
            users = session.scalars(select(User).where(User.id.in_(transaction.ids)).order_by(User.id)).all()
            SHAPES[transaction.shape][0](session, users, self._report)
            # Not sooner, since savepoints and the pool commit and roll back too.
            self._pause, self._has_committed = transaction.pause, False
            self._reach("after the send")
            session.commit() if transaction.commits else session.rollback()
        self._report("ended")


def main(pipe, folder, variables, models_url, transactions):
    """The process stays alive after its last transaction, until the pipe is closed."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sender = _Sender(pipe, models_url)
    for transaction in transactions:
        sender.run(transaction)
    with suppress(EOFError):
        pipe.recv()
