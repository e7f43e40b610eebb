import pytest

from notify import Event, PayloadError, UsageError, listen, subscribe
from tests.events.conftest import heard  # noqa: F401
from tests.events.samples import Audit, OrderEvent, Paid, Shipped, keep


def test_faked_events_are_recorded_and_the_others_run():
    ran = []
    listen(Event)(ran.append)
    with Event.fake(OrderEvent) as fake:
        Shipped(1).dispatch(), Shipped(2).dispatch(), Paid().dispatch()
    Shipped(3).dispatch()
    assert (ran, fake.dispatched(Shipped)) == ([Paid(), Shipped(3)], [Shipped(1), Shipped(2)])
    fake.assert_dispatched(OrderEvent, times=1, where=lambda event: event.order == 2)
    fake.assert_not_dispatched(Shipped, where=lambda event: event.order == 3)
    with pytest.raises(UsageError, match="does not cover Paid"):
        fake.assert_not_dispatched(Paid)


@pytest.mark.parametrize(
    "check",
    [
        lambda fake: fake.assert_dispatched(Shipped),
        lambda fake: fake.assert_dispatched(Paid, times=2),
        lambda fake: fake.assert_not_dispatched(Paid),
        lambda fake: fake.assert_nothing_dispatched(),
    ],
)
def test_a_failure_shows_what_was_dispatched(event_fake, check):
    event_fake.assert_nothing_dispatched()
    Paid().dispatch()
    with pytest.raises(AssertionError, match="Dispatched:\n  Paid"):
        check(event_fake)


def test_assert_listening(event_fake):
    listen(OrderEvent)(keep)
    audit = subscribe(Audit())
    for listener in (keep, audit, Audit, audit.shipped, Audit.shipped):
        event_fake.assert_listening(Shipped, listener)
    with pytest.raises(AssertionError, match=r"Its listeners: tests\.events\.samples\.Audit\.paid"):
        event_fake.assert_listening(Paid, keep)


def test_what_a_queued_listener_could_not_be_given_fails_the_test(event_fake):
    listen(Shipped, queued=True)(keep)
    with pytest.raises(PayloadError):
        Shipped(object()).dispatch()
