"""What `via` sets on a notification reaches the renderer, however it is sent."""

from dataclasses import dataclass, field

import pydantic
import pytest

from notify import Notification, PayloadError, Via, send_to_many
from notify.payload.change_detector import ChangeDetector
from notify.payload.codec import Encoder
from tests.support.shop import Customer, Note


@dataclass(slots=True)
class Slotted:
    code: object = None


class Form(pydantic.BaseModel, validate_assignment=True, extra="allow"):
    code: int = 0
    _hidden: int = 0


CHANGES = {
    "new field": lambda self, id: setattr(self, "code", id),
    "equal value": lambda self, id: setattr(self, "flag", [1, True, 1.0][id]),
    "list": lambda self, id: self.items[0].append(id),
    "moved item": lambda self, id: self.items[(id + 1) % 2].append(self.items[id % 2].pop()),
    "dict": lambda self, id: self.data["nested"][0].update(code=id),
    "dict key": lambda self, id: self.keyed.update({str(id): self.keyed.popitem()[1]}),
    "set": lambda self, id: self.members.add(id),
    "slots": lambda self, id: setattr(self.slotted, "code", id),
    "pydantic": lambda self, id: setattr(self.form, "code", id),
    "pydantic extra": lambda self, id: setattr(self.form, "extra", id),
    "pydantic private": lambda self, id: setattr(self.form, "_hidden", id),
}


@dataclass
class Coded(Notification):
    change: str
    flag: object = 0
    items: list = field(default_factory=lambda: [["x"], []])
    data: dict = field(default_factory=lambda: {"nested": ({},)})
    keyed: dict = field(default_factory=lambda: {"": None})
    members: set = field(default_factory=set)
    slotted: Slotted = field(default_factory=Slotted)
    form: Form = field(default_factory=Form)

    def via(self, user):
        CHANGES[self.change](self, user.id)
        return ["push"]

    def to_push(self, user):
        return f"{vars(self)} {self.form._hidden}"


class Personal(Notification):
    def via(self, user):
        self.user = user
        return ["push"]

    def to_push(self, user):
        return self.user.name


class Grouped(Personal):
    def via(self, user):
        self.user = user
        return [Via("push", digest=60)]

    def digest_key(self):
        return self.user.name

    @classmethod
    def summarize(cls, items):
        return Note("+".join(item.user.name for item in items))


@dataclass
class Catalogue(Notification):
    items: list

    def via(self, user):
        return ["push"]

    def to_push(self, user):
        return str(len(self.items))


LISTED = []


class GrowingCatalogue(Catalogue):
    def via(self, user):
        LISTED.append(user.id)
        return ["push"]


class Unstorable(Note):
    def via(self, user):
        self.client = object()
        return ["push"]


@pytest.mark.parametrize("change", CHANGES)
def test_every_way_of_sending_renders_the_same(app, push, change):
    customers = [Customer(id) for id in range(3)]
    ways = [
        lambda notification: [customer.notify_now(notification) for customer in customers],
        lambda notification: [customer.notify(notification) for customer in customers],
        lambda notification: send_to_many(customers, notification),
        lambda notification: send_to_many(customers, notification, snapshot=True),
    ]
    sent = []
    for send in ways:
        send(Coded(change))
        app.drain()
        sent.append(sorted(push.sent))
        push.sent.clear()
    assert len({message for _, message in sent[0]}) > 1
    assert sent[1:] == [sent[0]] * 3


def test_a_model_that_via_sets_is_loaded_by_the_worker(app, push, user):
    user.notify(Personal())
    app.drain()
    assert push.messages == ["Ada"]


def test_a_digest_key_sees_the_state_of_its_own_recipient(app, push):
    send_to_many([Customer(1, "a"), Customer(2, "b")], Grouped())
    Customer(1, "a").notify(Grouped())
    app.drain(), app.drain(advance=61)
    assert sorted(push.messages) == ["a+a", "b"]


def test_the_fake_keeps_each_recipients_state(app):
    with Notification.fake() as fake:
        send_to_many([Customer(1, "a"), Customer(2, "b")], Personal())
    assert [send.notification.user.name for send in fake.sent()] == ["a", "b"]


def test_state_that_cannot_be_stored_is_refused_at_the_call(app):
    with pytest.raises(PayloadError, match=r"Unstorable\.client"):
        Customer().notify(Unstorable())


def test_a_notification_whose_via_only_returns_channels_is_not_searched_for_changes(app, push, monkeypatch):
    monkeypatch.delattr(ChangeDetector, "has_changed")
    send_to_many([Customer(id) for id in range(3)], Catalogue(list(range(3000))))
    app.drain()
    assert push.messages == ["3000"] * 3


def test_a_change_that_via_makes_without_self_is_seen(app, push):
    LISTED.clear()
    send_to_many([Customer(id) for id in range(3)], GrowingCatalogue(LISTED))
    app.drain()
    assert sorted(push.messages) == ["1", "2", "3"]


def test_a_notification_that_via_leaves_alone_is_encoded_once(app, monkeypatch):
    encoded, encode = [], Encoder.json
    monkeypatch.setattr(Encoder, "json", lambda self, value: encoded.append(type(value)) or encode(self, value))
    send_to_many([Customer(id) for id in range(5)], Note([{"a": Slotted()}, Form()]))
    assert encoded.count(Note) == 1
