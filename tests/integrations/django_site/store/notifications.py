from dataclasses import dataclass

from django.db import transaction
from django.utils import translation

from notify import Job, MailMessage, Notification, PushMessage, Via, gettext
from store.models import Client


@dataclass
class Told(Notification):
    what: object = "hello 🌍"

    def via(self, client):
        return ["database"]

    def to_database(self, client):
        return {"what": str(getattr(self.what, "place", self.what))}


class Pushed(Told):
    def via(self, client):
        return [Via("push", fallback="database")]

    def to_push(self, client):
        return PushMessage(translation.gettext_lazy("Monday"), self.what)


class Translated(Notification):
    def via(self, client):
        return ["mail", "database", Via("sms", route="+14155550100"), Via("slack", route="#a")]

    def to_sms(self, client):
        return translation.gettext_lazy("Tuesday")

    to_slack = to_sms

    def to_database(self, client):
        return {"what": self.to_sms(client)}

    def to_mail(self, client):
        return (
            MailMessage()
            .subject(translation.gettext_lazy("Monday"))
            .line(translation.gettext_lazy("Friday"))
            .line(gettext("Sunday"))
        )


class Enrol(Job):
    def handle(self):
        Client.objects.create().notify(Told())


class AsyncEnrol(Job):
    async def handle(self):
        await (await Client.objects.acreate()).anotify(Told())


class ToldAtomically(Told):
    def middleware(self, *_):
        return [transaction.atomic()]


class AsyncEnrolAtomically(AsyncEnrol):
    def middleware(self):
        return [transaction.atomic()]


class EnrolAtomically(Enrol):
    def middleware(self):
        return [transaction.atomic()]


class Capped(Told):
    def via(self, client):
        return [Via("database", cap="2/hour")]


class Greeted(Notification):
    def via(self, client):
        return ["mail"]

    def to_mail(self, client):
        return MailMessage().line("Hello.")
