"""A snapshot's long values are stored beside its job."""

import random
from email import message_from_bytes, policy

import pytest
from sqlalchemy import NullPool, create_engine, select
from sqlalchemy.orm import Session

from notify import MailMessage, Notification, Recipient, Via, send_to_many
from notify.errors import Fail, PayloadError, RenderError
from notify.store import tables
from tests.support.shop import User

ADA = Recipient(mail="ada@example.com")
KEY = "a key for these tests alone"


def data(size):
    return random.Random(size).randbytes(size)


class Report(Notification, snapshot=True):
    def __init__(self, *sizes, via="mail"):
        self.sizes, self.channel = sizes, via

    def via(self, user):
        return [self.channel]

    def to_mail(self, user):
        message = MailMessage().line("Grüße " * 200)
        for size in self.sizes:
            message.attach_data(data(size), f"{size}.bin")
        return message

    def to_push(self, user):
        return "x" * self.sizes[0]


def files(app):
    mails = (message_from_bytes(m.files["eml"].read_bytes(), policy=policy.default) for m in app.sandbox.messages())
    return [[part.get_content() for part in mail.iter_attachments()] for mail in mails]


def stored(app, column=tables.blobs.c.data):
    return app.store.query(lambda connection: connection.scalars(select(column)).all())


@pytest.mark.databases
def test_a_file_of_several_pieces_arrives_and_is_then_pruned(make_app):
    app = make_app(secret_key=KEY)
    ADA.notify(Report(2_200_000), encrypted=True, delay=1000)
    assert [piece[:6] for piece in stored(app)] == ["gAAAAA"] * 2
    assert len(stored(app, tables.jobs.c.envelope)[0]) < 5000
    app.drain(advance=600)
    assert len(stored(app)) == 2
    app.drain(advance=600)
    assert files(app) == [[data(2_200_000)]]
    assert "Grüße Grüße" in app.sandbox.messages()[0].text
    app.drain(advance=600)
    assert stored(app) == []


def test_many_small_files_fit_too_and_each_recipient_gets_them(app):
    sizes = range(30_000, 30_040)
    send_to_many([ADA, Recipient(mail="bob@example.com")], Report(*sizes))
    app.drain()
    assert files(app) == [[*map(data, sizes)]] * 2


def test_nothing_is_stored_beside_a_small_job_a_duplicate_or_one_that_is_rolled_back(app, session):
    ADA.notify(Report(1000), idempotency_key="one")
    ADA.notify(Report(400_000), idempotency_key="one")
    session.add(user := User())
    user.notify(Report(400_000))
    session.rollback()
    assert stored(app) == []


def test_a_fallback_keeps_its_files(app, user, push, monkeypatch):
    def refuse(*_):
        raise Fail("gone")

    monkeypatch.setattr(app.sandbox, "enabled", False)
    monkeypatch.setattr(type(push), "send", refuse)
    user.notify(Report(400_000, via=Via("push", fallback=Via("mail", delay=1000))))
    app.drain()
    app.drain(advance=600)
    monkeypatch.setattr(app.sandbox, "enabled", True)
    app.drain(advance=600)
    assert files(app) == [[data(400_000)]]


def test_a_failed_job_keeps_its_files_for_a_retry(make_app):
    app = make_app(sandbox=False)
    ADA.notify(Report(400_000))
    app.drain()
    app.drain(advance=600)
    [job] = app.failed.list()
    assert "400000.bin" in str(app.failed.payload(job.id))
    app.sandbox.enabled = True
    app.failed.retry(job.id)
    app.drain()
    assert files(app) == [[data(400_000)]]


def test_forgetting_the_recipient_frees_the_files(app, user):
    user.notify(Report(400_000), delay=9000)
    app.forget(user)
    app.drain(advance=600)
    assert (stored(app), files(app)) == ([], [])


@pytest.mark.databases("mariadb")
def test_a_held_send_that_mysql_would_drop_is_refused_with_the_cause(app, tmp_path):
    limit = app.store.query(lambda connection: connection.exec_driver_sql("SELECT @@max_allowed_packet").scalar())
    elsewhere = create_engine(f"sqlite:///{tmp_path}/other.db", poolclass=NullPool)
    User.metadata.create_all(elsewhere)
    with Session(elsewhere) as session:
        session.add(User())
        session.flush()
        with pytest.raises(PayloadError, match="Raise its max_allowed_packet"):
            ADA.notify(Report(limit * 3 // 4), session=session)
        ADA.notify(Report(400_000), session=session)
        session.commit()
    app.drain()
    assert files(app) == [[data(400_000)]]


def test_the_fake_takes_it_with_no_key(app):
    with Notification.fake() as fake:
        ADA.notify(Report(1_200_000), encrypted=True)
    fake.assert_sent_to(ADA, Report)


def test_what_is_over_the_limits_is_refused_at_the_call(app, user):
    with pytest.raises(RenderError, match="25 MiB"):
        user.notify(Report(26 << 20))
    with pytest.raises(PayloadError, match="40 MiB"):
        user.notify(Report(41 << 20, via="push"))
