"""Each test fails when SQLAlchemy drops or changes a private part that the library uses."""

import ast
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from sqlalchemy import event, inspect, text
from sqlalchemy.orm import Session

from notify.orm.sqlalchemy import compat
from tests.support.shop import Base, Invoice, User


def test_sqlalchemy_2_0_is_allowed():
    """`make test-lowest` runs on 2.0 only as long as this holds."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    [ours] = (each for each in map(Requirement, project["dependencies"]) if each.name == "sqlalchemy")
    assert "2.0.99" in ours.specifier


def test_a_mapped_class_is_told_from_its_base():
    assert [compat.is_mapped(cls) for cls in (User, Base, dict)] == [True, False, False]


def test_a_flush_and_its_deletes_are_seen(session, save):
    gone, kept = save(User(), User())
    session.delete(gone)
    kept.name = "Grace"
    seen = []

    @event.listens_for(session, "after_flush")
    def look(session, flush):
        seen.extend([compat.is_flushing(session), *(compat.is_deleted_by(flush, inspect(u)) for u in (gone, kept))])

    assert (list(compat.pending_deletes(session)), compat.is_flushing(session)) == ([inspect(gone)], False)
    session.flush()
    assert seen == [True, True, False]


def test_a_sessions_binds_and_connections_are_listed(engine):
    with Session(binds={User: engine}) as session, session.begin() as transaction:
        assert (compat.binds_of(session)[User], compat.connections_of(transaction)) == (engine, set())
        connection = session.connection(bind_arguments={"mapper": User})
        assert compat.connections_of(transaction) == {connection}
    session = Session(engine)
    assert not compat.binds_of(session)
    compat.set_binds(session, {User: (other := engine.execution_options())})
    assert session.get_bind(User) is other


def test_unflushed_changes_are_seen_also_after_closing(engine, save):
    save(User())
    changes = [lambda s, u: setattr(u, "name", u.name), lambda s, u: setattr(u, "name", "Grace")]
    changes += [lambda s, u: s.add(User()), lambda s, u: s.delete(u)]
    seen = []
    for change in changes:
        with Session(engine) as session:
            has_changes = compat.watch_changes(session)
            change(session, user := session.get(User, 1))
        seen.append(has_changes())
    assert (seen, user.id) == ([False, True, True, True], 1)


def test_a_clean_session_is_told_from_one_with_any_change(engine, save):
    save(User())
    changes = [lambda s, u: u.name, lambda s, u: setattr(u, "name", "Grace")]
    changes += [lambda s, u: s.add(User()), lambda s, u: s.delete(u)]
    seen = []
    for change in changes:
        with Session(engine) as session:
            change(session, session.get(User, 1))
            seen.append(compat.is_clean(session))
    assert seen == [True, False, False, False]


@pytest.mark.parametrize("name", ["checkout", "engine_connect", "begin"])
def test_hooks_that_run_before_a_session_has_its_connection_are_seen(engine, name):
    assert not compat.has_checkout_hooks(engine)
    event.listen(engine, name, lambda *_: None)
    assert compat.has_checkout_hooks(engine)


def test_an_attached_model_loads_lazily_and_begins_no_transaction(engine, session, save):
    save(Invoice(user=User(name="Grace")))
    with Session(engine) as first:
        invoice = first.get(Invoice, 1)
    with Session(engine) as second:
        compat.attach(second, inspect(invoice))
        assert invoice in second and not second.in_transaction()
        assert invoice.user.name == "Grace"


def test_statements_that_load_attributes_are_told_from_queries(session, save):
    invoice, seen = save(Invoice(user=User())), []
    session.expunge_all()
    event.listen(session.connection(), "before_cursor_execute", lambda *a: seen.append(compat.loads_attributes(a[4])))
    invoice = session.get(Invoice, 1)
    session.refresh(invoice, ["total"])
    assert invoice.user.id == 1
    session.execute(text("SELECT 1"))
    session.connection().exec_driver_sql("SELECT 1")
    assert seen == [False, True, True, False, False]


def test_a_refresh_is_announced(save):
    user, heard = save(User()), []

    def hear(model, _context, names):
        heard.append((model, names))

    event.listen(User, "refresh", hear)
    try:
        compat.announce_refresh(inspect(user), ["name"])
    finally:
        event.remove(User, "refresh", hear)
    assert heard == [(user, ["name"])]


def test_a_listener_follows_one_statement_whose_rows_can_still_be_read(session):
    heard, connection = [], session.connection()

    def before(_connection, _cursor, _statement, _parameters, context, _many):
        compat.after_statement(context, lambda: heard.append(compat.has_after_statement(context)))

    event.listen(connection, "before_cursor_execute", before, once=True)
    assert connection.scalars(text("INSERT INTO invoices (total) VALUES ('1'), ('2') RETURNING id")).all() == [1, 2]
    assert heard == [False]


def test_a_mapper_is_listed_and_makes_a_model_of_a_key(session, user):
    assert inspect(User) in compat.all_mappers()
    model = compat.with_key_only(inspect(User), user.id)
    assert (model.id, inspect(model).key, inspect(model).detached) == (user.id, inspect(user).key, True)


def test_no_other_module_of_the_adapter_reads_a_private_attribute():
    found = []
    for path in set(Path(compat.__file__).parent.glob("*.py")) - {Path(compat.__file__)}:
        attributes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Attribute)]
        found += [
            (path.name, node.attr)
            for node in attributes
            if node.attr[0] == "_" and node.attr[1] != "_" and getattr(node.value, "id", "") != "self"
        ]
    assert found == []


def test_sessions_and_their_hooks_are_listed(session):
    def hook(*_):
        pass

    for name in ("do_orm_execute", "after_begin"):
        event.listen(session, name, hook)
    assert session in compat.all_sessions()
    assert compat.hooks_of(session).count(hook) == 2


RUNS_ITS_OWN_STATEMENTS = """
from sqlalchemy import Engine, create_engine, event, text
from sqlalchemy.orm import Session

@event.listens_for(Engine, "do_execute")
def run(cursor, statement, parameters, context):
    cursor.execute(statement, parameters)
    return True

from notify import configure
from tests.support.shop import Base, Customer, Note, Push

Base.metadata.create_all(engine := create_engine("sqlite:///app.db"))
app = configure(database="sqlite:///notify.db", channels={"push": (push := Push())})
with Session(engine) as session:
    session.execute(text("INSERT INTO invoices (total) VALUES ('1')"))
    Customer().notify(Note())
    session.rollback()
app.drain()
print(push.messages)
"""


def test_statements_are_seen_ahead_of_an_older_listener_that_runs_them(starts_processes):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", RUNS_ITS_OWN_STATEMENTS]
    assert subprocess.check_output(command, env=environment, text=True) == "[]\n"
