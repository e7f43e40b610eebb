from dataclasses import dataclass

from notify import Job, MailMessage, Notification, asend_to_many
from orgs.models import Member


@dataclass
class Reset(Notification):
    why: str = "asked"

    def via(self, member):
        return ["database"]

    def to_database(self, member):
        return {"why": self.why, "for": member.org, "orders": [order.org for order in member.order_set.all()]}


class Offer(Notification, category="offers"):
    def via(self, member):
        return ["mail"]

    def to_mail(self, member):
        return MailMessage().line("Half price.")


class ResetAll(Job):
    async def handle(self):
        await (await Member.objects.aget()).anotify(Reset("async job"))
        await asend_to_many(Member.objects.all(), Reset("async job, many"))


class Abandoned(Job, tries=1):
    async def handle(self):
        await (await Member.objects.aget()).anotify(Reset("abandoned"))
        raise ValueError
