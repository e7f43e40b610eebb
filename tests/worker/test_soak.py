"""Each check of `python -m benchmarks.soak` can fail, and a tiny run passes them all."""

import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from benchmarks.chaos.findings import Findings
from benchmarks.soak import faults, ledger
from benchmarks.soak.ledger import Ledger, Mail, judge_memory
from benchmarks.soak.plan import SHARES, Plan, Send
from tests.support.databases import Postgres
from tests.support.workers import ROOT, environment

SENDS = [
    Send(0, "announcement", "hooli", range(40)),
    Send(1, "alert", "hooli", range(1)),
    Send(2, "receipt", "hooli", range(1), rolls_back=True),
]
KILLED, STEADY = 100, 200


def mail(user, send=0, **changes):
    people = "shop@hooli.example", f"user{user}@hooli.example"
    usual = Mail("app", "smtp", *people, f"<{send}.{user}>", STEADY, ((send, "hooli", user),), ("hooli",), at=5.0)
    return replace(usual, **changes)


def item(user, send=0):
    return f"tenant:hooli/users:{user}", "hooli", f"ref-{send}-hooli-{user}"


MAILS = [*map(mail, range(40)), mail(0, send=1)]
ITEMS = [*map(item, range(40))]


def broken_in(findings):
    return {figure.name: figure.value for figure in findings.figures if not figure.kept}


def broken(mails=MAILS, items=ITEMS, kills=1):
    book = Ledger(SENDS)
    for _ in range(kills):
        book.note_crash(KILLED, 6.0, 6.0)
    for each in mails:
        book.note_mail(each)
    for each in items:
        book.note_item(*each)
    return broken_in(book.close())


def test_a_faultless_record_passes():
    assert broken() == {}


def test_a_loss_is_found():
    assert broken(mails=MAILS[1:]) == {ledger.LOST_MAIL: 1}
    assert broken(items=ITEMS[1:]) == {ledger.LOST_ITEM: 1}


@pytest.mark.parametrize(
    ("changes", "check"),
    [
        ({"to": "user0@stark.example"}, ledger.WRONG_TENANT),
        ({"sender": "shop@stark.example"}, ledger.WRONG_TENANT),
        ({"brands": ("hooli", "stark")}, ledger.WRONG_TENANT),
        ({"account": "acme"}, ledger.WRONG_TENANT),
        ({"references": ((0, "stark", 0),)}, ledger.WRONG_TENANT),
        ({"to": "user1@hooli.example"}, ledger.WRONG_PERSON),
        ({"to": "user40@hooli.example", "references": ((0, "hooli", 40),)}, ledger.WRONG_PERSON),
        ({"references": ((2, "hooli", 0),)}, ledger.UNSENT),
        ({"references": ((3, "hooli", 0),)}, ledger.UNSENT),
        ({"references": ()}, ledger.UNSENT),
        ({"message_id": "<new>", "pid": KILLED}, ledger.NEW_ID),
        ({}, ledger.UNEXPLAINED),
    ],
)
def test_a_wrong_mail_is_found(changes, check):
    assert broken(mails=[*MAILS, mail(0, **changes)]) == {check: 1}


@pytest.mark.parametrize(
    ("extra", "check"),
    [
        (item(0), ledger.DOUBLED),
        (("tenant:stark/users:0", "hooli", "ref-0-hooli-0"), ledger.WRONG_TENANT),
        (("tenant:hooli/users:0", "stark", "ref-0-hooli-0"), ledger.WRONG_TENANT),
        (("tenant:hooli/users:10", "hooli", "ref-0-hooli-0"), ledger.WRONG_PERSON),
        (item(0, send=1), ledger.UNSENT),
        (item(0, send=2), ledger.UNSENT),
    ],
)
def test_a_wrong_inbox_item_is_found(extra, check):
    assert broken(items=[*ITEMS, extra]) == {check: 1}


def test_a_bounce_calls_for_one_fallback():
    mails, fallback = [*MAILS[:-1], mail(0, send=1, bounced=True)], item(0, send=1)
    assert broken(mails) == {ledger.LOST_ITEM: 1}
    assert broken(mails, [*ITEMS, fallback]) == {}
    assert broken(mails, [*ITEMS, fallback, fallback]) == {ledger.DOUBLED: 1}


def test_a_crash_explains_one_repeat_for_each_slot():
    cut_off = [mail(user, pid=KILLED) for user in range(17)]
    assert broken([*cut_off[:16], *MAILS]) == {}
    assert broken([*cut_off, *MAILS]) == {ledger.BEYOND_BOUND: 1}
    assert broken([*cut_off, *MAILS], kills=2) == {}


def test_a_dropped_reply_explains_one_repeat():
    dropped = mail(0, lost_reply=True)
    assert broken([dropped, *MAILS]) == {}
    assert broken([dropped, *MAILS, mail(0)]) == {ledger.UNEXPLAINED: 1}


def test_growth_is_found_but_warming_up_is_not():
    def broken_by(megabytes, mails=100_000):
        samples = [(sent, megabytes(sent)) for sent in range(0, mails + 1, 1000)]
        judge_memory(findings := Findings(), "worker", samples, required=True)
        return list(broken_in(findings))

    assert broken_by(lambda sent: min(60 + sent / 100, 110)) == []
    assert broken_by(lambda sent: 100 + sent / 5000) == ["growth of the worker's memory in %"]
    assert broken_by(lambda sent: 100, mails=9000) == ["mails over which the worker's memory was measured"]


def test_the_seed_fixes_the_sends_and_the_faults():
    def planned(seed):
        plan = Plan(20_000, seed)
        while not plan.is_complete:
            plan.extend()
        assert (plan.counts.total(), plan.counts.keys()) == (20_000, SHARES.keys())
        return plan.sends, [(due, name, random.random()) for due, name, random in faults.schedule(50, seed)]

    assert planned(1) == planned(1) != planned(2)
    assert {name for _, name, _ in planned(1)[1]} == faults.KINDS.keys()


@pytest.mark.timeout(600)
@pytest.mark.processes
def test_a_tiny_run_keeps_every_promise():
    shutil.rmtree(Postgres().folder)  # building one skips the test if it is not installed
    command = [
        sys.executable,
        "-m",
        "benchmarks.soak",
        "--notifications=400",
        "--faults=4",
        "--workers=2",
        "--lease=30",
    ]
    run = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "| faults applied | = 4 | 4 |" in run.stdout
    assert "| mails lost | = 0 | 0 |" in run.stdout
