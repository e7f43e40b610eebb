"""A class's `type` names it in the inbox, the log, keys and queued jobs, wherever it moves."""

import sys
from dataclasses import dataclass
from types import ModuleType

import pytest

from notify import Fail, Notification, OptionError
from notify.payload import classes
from tests.support.shop import Customer

SOURCE = """
from dataclasses import dataclass
from notify import Job, MailMessage, Notification, Via

@dataclass(slots=True)
class {name}(Notification{keyword}):
    by: str = "database"

    def via(self, user):
        return [Via("push", digest=60) if self.by == "digest" else self.by]

    def to_database(self, user):
        return {{}}

    def to_push(self, user):
        return self.by

    def to_mail(self, user):
        return MailMessage().line("Hello.")

    @classmethod
    def summarize(cls, items):
        return cls(f"{{len(items)}} items")

class {name}Job(Job{job_keyword}, unique=True):
    def handle(self):
        pass
"""


@pytest.fixture(autouse=True)
def release(monkeypatch):
    """Defines the classes as one release of an app has them, in place of the release before."""
    loaded = []

    def load(module_name, name, type=None):
        monkeypatch.setattr(classes, "_types", {})
        for former in loaded:
            monkeypatch.delitem(sys.modules, former, raising=False)
        loaded.append(module_name)
        monkeypatch.setitem(sys.modules, module_name, module := ModuleType(module_name))
        keywords = (f", type={type!r}", f", type='{type}.job'") if type else ("", "")
        exec(SOURCE.format(name=name, keyword=keywords[0], job_keyword=keywords[1]), vars(module))
        return getattr(module, name), getattr(module, f"{name}Job")

    monkeypatch.setattr(classes, "_types", {})
    return load


@pytest.mark.parametrize(
    ("before", "after"),
    [(("old", "Pinged"), ("old", "Pinged", "mention")), (("old", "Pinged", "mention"), ("new", "Named", "mention"))],
    ids=["added", "moved"],
)
def test_keys_digests_and_queued_jobs_carry_over(app, push, release, before, after):
    user = Customer()
    cls, job = release(*before)
    user.notify(cls(), idempotency_key=1)
    user.notify(cls("digest"))
    app.drain()
    user.notify(cls("push"), delay=30)
    job().dispatch(delay=30)
    cls, job = release(*after)
    assert (user.notify(cls(), idempotency_key=1).queued, job().dispatch().queued) == (0, 0)
    user.notify_now(cls(), idempotency_key=1)
    user.notify(cls("digest"))
    app.drain()
    app.drain(advance=61)
    assert (sorted(push.messages), len(user.inbox.all()), app.failed.list()) == (["2 items", "push"], 1, [])


def test_the_type_is_the_name_that_is_kept_but_not_the_subject(app, push, release):
    user, (cls, _) = Customer(), release("app_module", "YouWereNamed", "user.mention")
    push.script.append(Fail("no"))
    user.notify_now(cls())
    for channel in ("database", "push", "mail"):
        user.notify(cls(channel))
    app.drain()
    assert [item.type for item in user.inbox.all()] == ["user.mention"] * 2
    assert {row.notification for row in app.deliveries()} == {"user.mention"}
    assert [job.name for job in app.failed.list(name="user.mention")] == ["user.mention"]
    assert [app.failed.count(name=name) for name in ("YouWereNamed", "app_module.YouWereNamed", "mention")] == [1, 1, 0]
    assert "Subject: You Were Named" in next(app.root.rglob("*.eml")).read_text()


def test_a_type_is_not_inherited_and_not_shared():
    class First(Notification, type="mention"):
        type = "a field of the user's own"

    @dataclass(slots=True)
    class Child(First):
        pass

    assert (classes.shown_name(Child), Child.__notify_options__) == ("Child", {})
    with pytest.raises(OptionError, match="First has type='mention' already"):

        class Second(Notification, type="mention"):
            pass

    with pytest.raises(OptionError, match="must be a name"):

        class Third(Notification, type="a#b"):
            pass
