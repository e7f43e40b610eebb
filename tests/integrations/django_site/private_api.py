"""Run by test_django.py in a process of its own. Each test fails when Django changes what `compat` relies on."""

import asyncio
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from queue import SimpleQueue

import django
import pytest

django.setup()

from asgiref.local import Local
from asgiref.sync import sync_to_async
from django.db import connection, connections, transaction
from django.dispatch import Signal
from django.test import TestCase
from django.test.utils import setup_test_environment, teardown_test_environment
from django.utils.functional import SimpleLazyObject
from store.models import Client

from notify._util.objects import resolved
from notify.orm.django import compat


def test_the_test_environment_is_seen():
    assert not compat.is_under_test()
    setup_test_environment()
    assert compat.is_under_test()
    teardown_test_environment()
    assert not compat.is_under_test()


def test_a_catalog():
    assert compat.catalog("de").gettext("Monday") == "Montag"


def test_the_thread_of_async_queries():
    threads = SimpleQueue()
    compat.submit_to_query_thread(lambda: threads.put(threading.get_ident()))
    assert threads.get() == asyncio.run(sync_to_async(threading.get_ident)())


def test_async_queries_can_be_given_a_thread_and_its_variables():
    local, there = Local(), Context()

    async def look(executor):
        with compat.querying_on(executor, there):
            inside = local.tenant, await sync_to_async(threading.get_ident)()
        return *inside, hasattr(local, "tenant")

    with ThreadPoolExecutor(1) as executor:
        executor.submit(there.run, setattr, local, "tenant", "b").result()
        assert asyncio.run(look(executor)) == ("b", executor.submit(threading.get_ident).result(), False)


def test_a_receiver_can_go_first():
    signal, heard = Signal(), []
    signal.connect(lambda **_: heard.append("theirs"), weak=False)
    compat.connect_first(signal, lambda **_: heard.append("ours"))
    signal.send(None)
    assert heard == ["ours", "theirs"]


def test_thread_state_can_be_renewed():
    def state():
        return connections["other"], asyncio.run(sync_to_async(threading.current_thread)())

    old = state()
    compat.renew_thread_state()
    assert not any(map(operator.is_, old, state()))


def test_kinds_of_queryset():
    rows = Client.objects.all()
    assert [compat.yields_models(each) for each in (rows, rows.values(), rows.values_list())] == [True, False, False]
    assert compat.can_filter(rows.distinct())
    assert not any(map(compat.can_filter, (rows[:1], rows.union(rows), rows.distinct("email"))))


def test_states_of_a_transaction():
    def state():
        return compat.in_transaction(connection), compat.reports_commit(connection), compat.atomic_blocks(connection)

    assert state() == (False, False, [])
    outer, inner = transaction.atomic(), transaction.atomic()
    with outer, inner:
        assert state() == (True, True, [outer, inner])
        assert not compat.in_test_case(connection)
        transaction.set_rollback(True)
        with pytest.raises(transaction.TransactionManagementError):
            compat.check_usable(connection)
    transaction.set_autocommit(False)
    assert state() == (True, False, [])
    with outer:
        assert state() == (True, False, [outer])
    transaction.rollback()
    transaction.set_autocommit(True)


def test_the_order_of_callbacks():
    called = []

    class Ours(str):
        def __call__(self):
            called.append(self)

    with transaction.atomic():
        transaction.on_commit(lambda: called.append("theirs"))
        compat.on_commit_first(connection, Ours("first"))
        compat.on_commit_first(connection, Ours("second"))
        assert compat.commit_callbacks(connection)[:2] == ["first", "second"]
    assert called == ["first", "second", "theirs"]


class InATestCase(TestCase):
    def test_the_users_outermost_block_is_told_from_the_tests(self):
        released = []
        compat.after_savepoint_commit(connection, lambda _, savepoint: released.append(savepoint))
        assert compat.in_test_case(connection)
        assert compat.savepoint_under_test(connection) is None
        with transaction.atomic(), transaction.atomic():
            outermost = compat.savepoint_under_test(connection)
        assert len(released) == 2
        assert released[1] == outermost


def test_a_lazy_object_gives_the_very_object():
    client = Client()
    assert resolved(SimpleLazyObject(lambda: SimpleLazyObject(lambda: client))) is client
