"""A class that is renamed or moved keeps its jobs and its keys."""

import subprocess
import sys
from itertools import pairwise, permutations

import pytest

from notify import DeliveryError, Fail, OptionError, batch, chain, send_to_many
from notify.jobs import keys
from notify.jobs.envelope import read_envelope
from notify.notifications import digests
from notify.store import tables
from tests.jobs.samples import Task, Unique, ran, rows
from tests.support.releases import deployed
from tests.support.shop import Customer

APP = """
@dataclass
class Paid{n}(Notification, aliases={Paid}):
    text: str = "paid"
    window: float = 0
    def via(self, user): return [Via("push", digest=self.window)] if self.window else ["push"]
    def to_push(self, user): return self.text
    @classmethod
    def summarize(cls, items): return cls("+".join(item.text for item in items))

@dataclass
class Export{n}(Job, aliases={Export}):
    def handle(self): ran.append("export")

Paid, Export = Paid{n}, Export{n}
"""
HISTORY = {1: [], 2: [1], 3: [1, 2]}
KEYS_OF_0_1_0 = {
    "once:6608785650006e976898e64c1c6460e5:0c192a6ee7034fdffbb786c8506c6137",
    "once:6608785650006e976898e64c1c6460e5:2ddc6497424e300f6b099b1e045faae4",
    "once:6608785650006e976898e64c1c6460e5:98cf078fc970bd298dff524cf70544ca",
    "once:fe863ae7df634c34cf66be28f9db5838:1c32a67bbb1446d03e64488f5a421b97",
    "unique:5875924bf99286d1a80a68ed87493fd3",
}


def version(n, former=None):
    former = HISTORY[n] if former is None else former
    paths = {name: [f"billing.{name}{old}" for old in former] for name in ("Paid", "Export")}
    return deployed(APP.format(n=n, **paths))


CALLS = {
    "notify": lambda code: Customer().notify(code.Paid(), idempotency_key="k").queued,
    "send_to_many": lambda code: send_to_many([Customer(2)], code.Paid(), idempotency_key="k").queued,
    "job": lambda code: code.Export().dispatch(idempotency_key="k").queued,
    "unique": lambda code: code.Export().dispatch(unique=True).queued,
    "chain": lambda code: chain([code.Export()]).dispatch(idempotency_key="k").queued,
    "batch": lambda code: batch([code.Export(), Task()]).dispatch(idempotency_key="k").queued // 2,
}


def calls(call, *versions):
    results = []
    for each in versions:
        with each as code:
            results.append(call(code))
    return results


@pytest.mark.parametrize("order", list(permutations(HISTORY)), ids=str)
def test_every_version_sees_the_keys_of_every_other(app, order):
    for name, call in CALLS.items():
        assert (name, calls(call, *map(version, order))) == (name, [1, 0, 0])


@pytest.mark.databases
def test_keys_under_the_current_name_alone_or_under_the_last_alias_alone_count(app):
    for name, call in CALLS.items():
        assert (name, calls(call, version(2, []), version(2), version(3, [2]))) == (name, [1, 0, 0])


def test_a_class_without_aliases_has_the_keys_of_the_first_release(app):
    with version(1) as code:
        for name in CALLS.keys() - {"send_to_many"}:
            CALLS[name](code)
    assert {row.name for row in rows(app, tables.keys)} == KEYS_OF_0_1_0


@pytest.mark.parametrize(("first", "second"), [(1, 2), (3, 1), (2, 3)])
def test_notify_now_is_not_repeated(app, push, first, second):
    with version(first) as code:
        Customer(1).notify_now(code.Paid("now"), idempotency_key="k")
        Customer(2).notify(code.Paid("queued"), idempotency_key="k")
    with version(second) as code:
        for customer in (Customer(1), Customer(2)):
            customer.notify_now(code.Paid("again"), idempotency_key="k")
            assert customer.notify(code.Paid("again"), idempotency_key="k").queued == 0
    assert push.messages == ["now"]


def test_a_failed_notify_now_frees_all_its_names(app, push):
    push.script.append(Fail("no"))
    with version(3) as code, pytest.raises(DeliveryError):
        Customer().notify_now(code.Paid(), idempotency_key="k")
    assert rows(app, tables.keys) == []


@pytest.mark.databases
def test_a_unique_job_frees_all_its_names(app):
    with version(3) as code:
        code.Export().dispatch(unique=True)
        app.drain()
    assert (ran, rows(app, tables.keys)) == (["export"], [])


@pytest.mark.parametrize("n", HISTORY)
def test_names_that_a_worker_of_the_first_release_leaves_behind_hold_nothing_up(app, n):
    calls(CALLS["unique"], version(3))
    [row] = rows(app)
    app.store.transact(lambda connection: keys.release(connection, [(read_envelope(row.envelope).unique, row.id)]))
    assert calls(CALLS["unique"], version(n), version(n)) == [1, 0]


def test_duplicates_in_one_batch_both_yield_to_a_job_of_the_former_name(app):
    calls(CALLS["unique"], version(1))
    with version(2) as code:
        assert batch([code.Export(), code.Export()]).dispatch(unique=True).queued == 0
    assert len(rows(app, tables.keys)) == 1


def test_dispatch_now_yields_to_a_duplicate_of_the_former_name(app):
    source = "class Sync{}(Job, unique=True, aliases={}):\n def handle(self): return 'ran'"
    with deployed(source.format(1, [])) as code:
        code.Sync1().dispatch()
    with deployed(source.format(2, ["billing:Sync1"])) as code:
        assert code.Sync2().dispatch_now() is None
        app.drain()
        assert (code.Sync2().dispatch_now(), rows(app, tables.keys)) == ("ran", [])


def test_two_classes_that_claim_one_alias_do_not_drop_each_others_jobs(app):
    source = "class {}(Job, unique=True, aliases=['billing.Both']):\n def handle(self): pass\n"
    with deployed(source.format("Left") + source.format("Right")) as code:
        assert [job().dispatch().queued for job in (code.Left, code.Right)] == [1, 1]


@pytest.mark.databases
@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 2)], ids=str)
def test_an_open_digest_takes_the_items_of_every_version(app, push, order):
    for n in order:
        with version(n) as code:
            Customer().notify(code.Paid(str(n), window=900))
        with version(3):
            app.drain()
    with version(3):
        app.drain(advance=901)
    assert push.messages == ["+".join(map(str, order))]
    with version(1) as code:
        Customer().notify(code.Paid("later", window=900))
        app.drain(), app.drain(advance=901)
    app.store.transact(lambda connection: digests.prune(connection, app.clock.now() + 2 * 86400))
    assert (push.messages[1:], rows(app, tables.digests)) == (["later"], [])


def test_a_repeated_send_to_many_continues_its_batch(app):
    ids = []
    for n in HISTORY:
        with version(n) as code:
            sent = send_to_many(list(map(Customer, range(n))), code.Paid(), idempotency_key="k", batch=True)
            ids.append(sent.id)
    assert (len(set(ids)), sent.status().total) == (1, 3)


VALUES = {
    "dataclass": "@dataclass(frozen=True, slots=True)\nclass {0}:\n x: int\nvalue = {0}(1)",
    "enum": "class {0}(enum.Enum):\n A = 1\nvalue = {0}.A",
    "named tuple": "class {0}(typing.NamedTuple):\n x: int\nvalue = {0}(1)",
    "pydantic": "class {0}(pydantic.BaseModel, frozen=True):\n x: int\nvalue = {0}(x=1)",
}


@pytest.mark.parametrize("kind", VALUES)
def test_a_value_is_found_by_its_alias_and_keeps_unique_keys(app, kind):
    other = "@dataclass(frozen=True)\nclass Middle: pass\n"  # the renamed class sorts before it, then after it
    with deployed(other + VALUES[kind].format("Before")) as code:
        Unique(value={code.value, code.Middle()}).dispatch()
    with deployed(other + "@aliases('billing.Before')\n" + VALUES[kind].format("Then")) as code:
        assert Unique(value={code.value, code.Middle()}).dispatch().queued == 0
        app.drain()
    assert ran == ["task"]


def test_many_classes_that_move_together_keep_their_key(app):
    names = [f"Step{n}" for n in range(20)]
    source = "class {0}(Job, aliases={1}):\n def handle(self): pass\n"
    queued = []
    for former, module in pairwise([None, "first", "second"]):
        with deployed("".join(source.format(n, [f"{former}.{n}"] if former else []) for n in names), module) as code:
            queued.append(chain([getattr(code, name)() for name in names]).dispatch(idempotency_key="k").queued)
    assert queued == [20, 0]


def test_a_nested_class_has_a_dotted_alias(app):
    source = "class {}:\n class Run(Job, unique=True, aliases={}):\n  def handle(self): pass"
    with deployed(source.format("Old", [])) as code:
        code.Old.Run().dispatch()
    with deployed(source.format("New", ["billing.Old.Run"])) as code:
        assert code.New.Run().dispatch().queued == 0


MODELS = """
class Base(DeclarativeBase): pass
class {user}({bases}):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    def route_for_push(self, notification): return type(self).__name__
{decorator}
class {invoice}(Base):
    __tablename__ = "invoices"
    id: Mapped[int] = mapped_column(primary_key=True)
@dataclass
class Paid(Notification):
    invoice: object
    def via(self, user): return ["push"]
    def to_push(self, user): return type(self.invoice).__name__
"""


@pytest.mark.parametrize("bases", ["Notifiable, Base", "Base, Notifiable"])
def test_renamed_models_are_found_by_following_the_errors_advice(app, push, save, bases):
    with deployed(MODELS.format(user="User", invoice="Invoice", bases=bases, decorator="")) as code:
        user, invoice = code.User(id=1), code.Invoice(id=1)
        code.Base.metadata.drop_all(app.store.engine), code.Base.metadata.create_all(app.store.engine)
        save(user, invoice)
        user.notify(code.Paid(invoice))
    names = {"user": "Member", "invoice": "Bill"}
    with deployed(MODELS.format(**names, bases=bases, decorator="")):
        app.drain()
    assert "aliases=['billing.User']" in rows(app)[0].history
    bases += ", aliases=['billing.User']"
    with deployed(MODELS.format(**names, bases=bases, decorator="")):
        app.drain(advance=20)
    assert "@notify.aliases('billing.Invoice')" in rows(app)[0].history
    with deployed(MODELS.format(**names, bases=bases, decorator="@aliases('billing.Invoice')")):
        app.drain(advance=60)
    assert push.sent == [("Member", "Bill")]


DJANGO = """
import sys, django
from django.conf import settings
settings.configure(
    INSTALLED_APPS=["notify.integrations.django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}},
    SECRET_KEY="a key for these tests alone",
    NOTIFY={"sandbox": True},
)
django.setup()
from django.db import connection, models
from notify import Notifiable, job
from notify.context import current_app
from notify.payload.classes import aliases

@job
def show(*found): print(*found)

if sys.argv[1] == "before":
    class User(Notifiable, models.Model):
        class Meta: app_label, db_table = "shop", "users"
    class Invoice(models.Model):
        class Meta: app_label, db_table = "shop", "invoices"
    with connection.schema_editor() as editor:
        editor.create_model(User), editor.create_model(Invoice)
    current_app().migrate()
    show.dispatch(User.objects.create(), Invoice.objects.create())
else:
    class Member(Notifiable, models.Model, aliases=["shop.User"]):
        class Meta: app_label, db_table = "shop", "users"
    @aliases("shop.Invoice")
    class Bill(models.Model):
        class Meta: app_label, db_table = "shop", "invoices"
    current_app().drain()
"""


@pytest.mark.processes
def test_renamed_django_models_are_found(tmp_path):
    (tmp_path / "shop.py").write_text(DJANGO)
    subprocess.run([sys.executable, "shop.py", "before"], check=True)
    assert subprocess.check_output([sys.executable, "shop.py", "after"]) == b"Member object (1) Bill object (1)\n"


def test_a_renamed_plain_recipient_keeps_its_key_and_so_its_opt_outs(app):
    source = "@dataclass(slots=True)\nclass {}(Notifiable, aliases={}):\n id: int\nclass Other({}): pass"
    with deployed(source.format("Guest", [], "Guest")) as code:
        code.Guest(1).notification_preferences.disable(category="offers")
    with deployed(source.format("Caller", ["billing.Guest", "billing.Visitor"], "Caller")) as code:
        assert not code.Caller(1).notification_preferences.allows("offers", "mail")
        assert [cls(1).notifiable_key() for cls in (code.Caller, code.Other)] == ["Guest:1", "Other:1"]


@pytest.mark.parametrize(
    "source",
    ["class A(Notifiable, aliases=[1]): pass", "@aliases\nclass A: pass", "@aliases('a.b')\ndef f(): pass"],
)
def test_wrong_aliases_are_refused(source):
    with pytest.raises(OptionError, match="aliases"), deployed(source):
        pass


def test_a_retried_unique_job_yields_to_a_duplicate_of_the_former_name(app):
    calls(CALLS["unique"], version(2))
    [line], runner = app.queue.heads(), app.runner()
    [job] = app.queue.claim(line, 1, app.clock.now(), "token", 30)
    runner.settle([runner.conclude(runner.open(job), Fail("no"))])
    assert (calls(CALLS["unique"], version(1)), app.failed.retry_all()) == ([1], 0)
