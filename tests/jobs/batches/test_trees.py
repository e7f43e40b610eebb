"""Random trees of chains and batches, with random endings."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notify import Fail, Release, batch, chain, current_job
from notify.jobs.batches import state
from notify.store import tables
from tests.jobs.samples import Callback, Task, drain_together, ran, reset, rows, script, seen

FATES = {
    "done": [],
    "retried": [ValueError(), Release(after=0)],
    "failed": [Fail("no")],
    "cancels": [lambda _: current_job().batch.cancel()],
    "expired": [],
}


class Expired(Task, expires=0):
    pass


@dataclass
class Node:
    kind: str
    children: list = field(default_factory=list)
    name: str = ""

    def all(self):
        return [self, *(node for child in self.children for node in child.all())]

    def leaves(self):
        return [node for node in self.all() if node.kind in FATES]

    def calls(self, callback):
        return ran.count(f"{self.name} {callback}")

    def failure_gets_out(self):
        if self.kind in FATES:
            return self.kind == "failed" and self.name in ran
        return self.kind != "lenient" and self.is_told_of_failure()

    def is_told_of_failure(self):
        return any(child.failure_gets_out() for child in self.children)


def build(tree, names):
    name = str(next(names))
    if isinstance(tree, str):
        script[name] = list(FATES[tree])
        return Node(tree, name=name), (Expired if tree == "expired" else Task)(name)
    kind, children = tree
    built = [build(child, names) for child in children]
    node, steps = Node(kind, [node for node, _ in built], name), [step for _, step in built]
    then, catch, last = (Callback(f"{name} {callback}") for callback in ("then", "catch", "finally"))
    if kind == "chain":
        return node, chain(steps, catch=catch)
    return node, batch(steps, then=then, catch=catch, finally_=last, allow_failures=kind == "lenient")


def check(node):
    leaves = node.leaves()
    attempted = [leaf for leaf in leaves if leaf.name in ran]
    assert node.calls("catch") == node.is_told_of_failure()
    if node.kind == "chain":
        order = [place for name in ran for place, step in enumerate(node.children) if name in names_in(step)]
        assert order == sorted(order)
        for place, step in enumerate(node.children):
            assert not step.failure_gets_out() or max(order) == place
    elif node.kind not in FATES:
        assert node.calls("then") + node.calls("catch") <= 1
        assert node.calls("then") <= node.calls("finally") <= 1
        assert node.calls("finally") or not attempted
        if node.calls("finally"):
            _, status = seen[f"{node.name} finally"]
            failed = sum(leaf.kind == "failed" for leaf in attempted)
            assert (status.total, status.pending, status.failed, status.finished) == (len(leaves), 0, failed, True)
            ended_well = sum(
                ran.count(leaf.name) >= {"failed": 2, "retried": 3}.get(leaf.kind, 1) for leaf in attempted
            )
            assert 0 <= status.succeeded - ended_well <= sum(leaf.kind == "expired" for leaf in leaves)
            assert node.calls("then") or status.failed or status.cancelled_jobs or status.cancelled or cancels(node)
            assert not (node.calls("then") and status.cancelled)
            assert not names_in(node).intersection(ran[ran.index(f"{node.name} finally") :])


def names_in(node):
    return {leaf.name for leaf in node.leaves()}


def cancels(node):
    return any(leaf.kind == "cancels" for leaf in node.leaves())


kinds = st.sampled_from(["chain", "strict", "lenient"])
trees = st.recursive(
    st.sampled_from(["done", "done", "done", *FATES]),
    lambda inner: st.tuples(kinds, st.lists(inner, max_size=4)),
    max_leaves=12,
)


@pytest.fixture
def apps(make_app):
    return [make_app(), make_app()]


@pytest.mark.databases
@settings(max_examples=25)
@given(tree=st.tuples(st.sampled_from(["strict", "lenient"]), st.lists(trees, min_size=1, max_size=4)))
def test_every_tree_settles_in_order_with_each_callback_once(apps, tree):
    reset()
    root, flow = build(tree, count())
    flow.dispatch(backoff=0)
    while rows(apps[0]):
        drain_together(apps)
    assert root.calls("finally") == 1
    for node in root.all():
        check(node)
    assert all(times == 1 or root.all()[int(name)].kind == "retried" for name, times in Counter(ran).items())
    if all(leaf.kind in ("done", "retried") for leaf in root.leaves()):
        assert names_in(root) <= set(ran)
    apps[0].failed.flush()
    assert rows(apps[0], tables.steps) == []
    apps[0].store.transact(lambda connection: state.prune(connection, 1e12))
    assert rows(apps[0], tables.groups) == []


@pytest.mark.databases
@settings(max_examples=25)
@given(
    tree=st.tuples(st.sampled_from(["strict", "lenient"]), st.lists(trees, min_size=1, max_size=4)),
    seed=st.integers(0, 99),
)
def test_retries_in_any_order_repeat_nothing_and_keep_the_counts(apps, tree, seed):
    reset()
    random = Random(seed)
    app, (root, flow) = apps[0], build(tree, count())
    handle, forgotten = flow.dispatch(backoff=0), 0
    while rows(app) or app.failed.count():
        while rows(app):
            drain_together(apps)
        failed = sorted(job.id for job in app.failed.list())
        for id in failed[: random.randint(1, 3)]:
            if random.random() < 0.15:
                forgotten += 1
                app.failed.forget(id)
            else:
                app.failed.retry(id)
    most = {leaf.name: len(FATES[leaf.kind]) + 1 for leaf in root.leaves() if leaf.kind in ("retried", "failed")}
    assert all(times <= most.get(name, 1) for name, times in Counter(ran).items())
    status, unrun = handle.status(), [leaf for leaf in root.leaves() if leaf.name not in ran]
    assert (status.finished, status.pending, rows(app, tables.steps)) == (True, 0, [])
    assert status.cancelled_jobs >= sum(leaf.kind != "expired" for leaf in unrun)
    assert cancels(root) or status.failed == forgotten
    kinds = {node.kind for node in root.all()}
    if not forgotten and kinds.isdisjoint(["strict", "cancels", "expired"]):
        assert (unrun, status.succeeded, root.calls("then")) == ([], status.total, 1)
