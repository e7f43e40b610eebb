"""One table of scenarios runs through a worker, `notify_now` and the fake, and all must end the same way."""

from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pytest

from notify import (
    DeliveryError,
    InvalidRoute,
    Notification,
    NotificationSending,
    Recipient,
    Topic,
    Via,
    current_locale,
    listen,
)
from tests.support.shop import Customer, Note

seen = []


class Localized(Note):
    def to_push(self, user):
        return current_locale()


class Unwanted(Note):
    def should_send(self, user, channel):
        return channel != "mail"


@contextmanager
def noting(name):
    seen.append(name)
    yield


class Wrapped(Note):
    def middleware(self, user, channel):
        return [noting(f"middleware {channel}")]


class Hooked(Wrapped):
    def after_sending(self, user, channel, receipt):
        seen.append(f"sent {channel} in {current_locale()}")

    def on_failure(self, user, channel, error):
        seen.append(f"failed {channel} in {current_locale()}")


def opt_out(app, recipient):
    recipient.notification_preferences.disable("news", "mail")


def suppress_address(app, recipient):
    app.suppressions.add(recipient.email)


def opt_out_by_address(app, recipient):
    opt_out(app, Recipient(mail=recipient.email))


def suppress_and(choose):
    return lambda app, recipient: (suppress_address(app, recipient), choose(app, recipient))


def veto(app, recipient):
    @listen(NotificationSending)
    def no_mail(event):
        return event.channel != "mail"


@dataclass
class Scenario:
    via: list
    ends: dict[str, str]
    """By channel: `sent`, `failed`, or the reason for the skip."""
    asked: list[str] | None = None
    """The channels that `NotificationSending` is dispatched for. By default, those that were sent."""
    given: Callable = lambda app, recipient: None
    cls: type = Note
    recipient: Callable = Customer
    options: dict = field(default_factory=dict)
    calls: int = 1
    capped: int = 0
    """So many more mails are skipped for their cap."""
    pushed: str = "hi"
    hooks: list[str] = field(default_factory=list)
    """What hooks and middleware note. The fake runs neither."""


BOTH, OR_PUSH, NEWS = ["mail", "push"], [Via("mail", fallback="push")], {"category": "news"}
SCENARIOS = {
    "plain": Scenario([*BOTH, "database"], {"mail": "sent", "push": "sent", "database": "sent"}),
    "opt-out": Scenario(BOTH, {"mail": "opted_out", "push": "sent"}, given=opt_out, options=NEWS),
    "opt-out without a category": Scenario(["mail"], {"mail": "sent"}, given=opt_out),
    "suppression": Scenario(BOTH, {"mail": "suppressed", "push": "sent"}, given=suppress_address),
    "opt-out by address": Scenario(BOTH, {"mail": "opted_out", "push": "sent"}, given=opt_out_by_address, options=NEWS),
    "suppression before an opt-out": Scenario(
        ["mail"], {"mail": "suppressed"}, given=suppress_and(opt_out), options=NEWS
    ),
    "suppression before an opt-out by address": Scenario(
        ["mail"], {"mail": "suppressed"}, given=suppress_and(opt_out_by_address), options=NEWS
    ),
    "opt-out with a route of its own": Scenario(
        [Via("mail", route="b@example.com")], {"mail": "opted_out"}, given=suppress_and(opt_out), options=NEWS
    ),
    "fallback for an opt-out by address": Scenario(
        OR_PUSH, {"mail": "opted_out", "push": "sent"}, given=opt_out_by_address, options=NEWS
    ),
    "veto": Scenario(BOTH, {"mail": "vetoed", "push": "sent"}, asked=BOTH, given=veto),
    "should_send": Scenario(BOTH, {"mail": "should_send", "push": "sent"}, cls=Unwanted),
    "no route": Scenario(BOTH, {"mail": "no_route", "push": "sent"}, recipient=lambda: Customer(email=" ")),
    "own route": Scenario([Via("mail", route="b@example.com")], {"mail": "sent"}, given=suppress_address),
    "no inbox": Scenario(
        ["database", "push"], {"database": "no_inbox", "push": "sent"}, recipient=lambda: Recipient(push="phone")
    ),
    "recipient's locale": Scenario(
        ["push"], {"push": "sent"}, cls=Localized, recipient=lambda: Customer(locale="ru"), pushed="ru"
    ),
    "call's locale": Scenario(
        ["push"],
        {"push": "sent"},
        cls=Localized,
        recipient=lambda: Customer(locale="ru"),
        options={"locale": "de"},
        pushed="de",
    ),
    "failure": Scenario(["mail"], {"mail": "failed"}, recipient=lambda: Customer(email="nobody")),
    "fallback unused": Scenario(OR_PUSH, {"mail": "sent"}),
    "fallback for no route": Scenario(
        OR_PUSH, {"mail": "no_route", "push": "sent"}, recipient=lambda: Customer(email=None)
    ),
    "fallback for an opt-out": Scenario(OR_PUSH, {"mail": "opted_out", "push": "sent"}, given=opt_out, options=NEWS),
    "fallback for a suppression": Scenario(OR_PUSH, {"mail": "suppressed", "push": "sent"}, given=suppress_address),
    "no fallback for a veto": Scenario(OR_PUSH, {"mail": "vetoed"}, asked=["mail"], given=veto),
    "no fallback for should_send": Scenario(OR_PUSH, {"mail": "should_send"}, cls=Unwanted),
    "shared fallback": Scenario(
        [*OR_PUSH, Via("sms", fallback="push")],
        {"mail": "no_route", "sms": "no_route", "push": "sent"},
        recipient=lambda: Recipient(push="phone"),
    ),
    "idempotency key": Scenario(BOTH, {"mail": "sent", "push": "sent"}, options={"idempotency_key": "k"}, calls=2),
    "under a cap": Scenario([Via("push", cap="1/hour")], {"push": "sent"}),
    "over a cap": Scenario([Via("mail", cap="1/hour")], {"mail": "sent"}, calls=3, capped=2),
    "no fallback for a cap": Scenario(
        [Via("mail", cap="1/hour", fallback="push")], {"mail": "sent"}, calls=2, capped=1
    ),
    "middleware": Scenario(["push"], {"push": "sent"}, cls=Wrapped, hooks=["middleware push"]),
    "no middleware for an opt-out": Scenario(["mail"], {"mail": "opted_out"}, cls=Wrapped, given=opt_out, options=NEWS),
    "after_sending": Scenario(
        ["push"], {"push": "sent"}, cls=Hooked, options={"locale": "ru"}, hooks=["middleware push", "sent push in ru"]
    ),
    "on_failure": Scenario(
        ["mail"],
        {"mail": "failed"},
        cls=Hooked,
        recipient=lambda: Customer(email="nobody", locale="ru"),
        hooks=["middleware mail", "failed mail in ru"],
    ),
}


def really(app, push, send):
    with suppress(DeliveryError):
        send()
    app.drain()
    return [(row.channel, row.reason if row.state == "skipped" else row.state) for row in app.deliveries()], [
        *push.messages
    ]


def faked(fake, send):
    ends = []
    try:
        send()
    except DeliveryError as error:
        ends += [(channel, "failed") for channel in error.errors]
    except InvalidRoute:  # under the fake, a queued send raises what a worker would log
        ends.append(("mail", "failed"))
    ends += [(channel, "sent") for sent in fake.sent() for channel in sent.channels]
    ends += [(skip.channel, skip.reason) for skip in fake.skipped]
    return ends, [sent.messages["push"] for sent in fake.sent() if "push" in sent.channels]


@pytest.mark.parametrize("path", ["notify", "notify_now", "topic", "fake notify", "fake notify_now", "fake topic"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_every_path_ends_the_same_way(app, push, monkeypatch, name, path):
    scenario, asked = SCENARIOS[name], []
    fake = Notification.fake() if path.startswith("fake") else None
    seen.clear()

    @listen(NotificationSending)
    def note(event):
        asked.append(event.channel)

    recipient = scenario.recipient()
    scenario.given(app, recipient)

    if path.endswith("topic"):
        Topic("all").subscribe(recipient)
        monkeypatch.setattr(scenario.cls, "via", lambda self, user: scenario.via)  # a worker asks it

    def send():
        call = Topic("all").notify if path.endswith("topic") else getattr(recipient, path.split()[-1])
        for _ in range(scenario.calls):
            call(scenario.cls("hi", *scenario.via), **scenario.options)
            if scenario.capped:
                app.drain()

    ends, pushed = faked(fake, send) if fake else really(app, push, send)
    sent = [channel for channel, end in scenario.ends.items() if end == "sent"]
    assert sorted((channel, end.split()[0]) for channel, end in ends) == sorted(
        [*scenario.ends.items(), *[("mail", "capped")] * scenario.capped]
    )
    assert sorted(asked) == sorted(scenario.asked or sent)
    assert pushed == [scenario.pushed] * sent.count("push")
    assert seen == ([] if fake else scenario.hooks)


@pytest.mark.parametrize("is_faked", [False, True])
def test_notify_now_with_the_same_key_tries_only_what_failed(app, is_faked):
    fake, note = Notification.fake() if is_faked else None, Note("hi", *BOTH)
    with pytest.raises(DeliveryError, match="mail: "):
        Customer(email="nobody").notify_now(note, idempotency_key="k")
    for _ in range(2):
        Customer().notify_now(note, idempotency_key="k")
    logged = [row.channel for row in app.deliveries(state="sent")]
    assert sorted([name for sent in fake.sent() for name in sent.channels] if fake else logged) == BOTH
