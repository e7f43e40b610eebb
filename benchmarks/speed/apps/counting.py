"""A notification whose channel only notes each arrival, so that the cost of the ORM shows."""

from benchmarks.speed.arrivals import Arrivals
from notify import Channel, Notification

arrivals = Arrivals.of_this_trial()


class Counter(Channel):
    route_attribute = "email"

    async def send(self, route, message, delivery):
        arrivals.note(message)


CHANNELS = {"counter": Counter()}


class Reminder(Notification):
    def via(self, user):
        return ["counter"]

    def to_counter(self, user):
        return user.id
