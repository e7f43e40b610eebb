import uuid

from django.db import models

from notify import EmitsEvents, Notifiable


class Client(Notifiable, models.Model):
    email = models.CharField(max_length=100, default="ada@example.com")
    locale = models.CharField(max_length=10, null=True)


class Regular(Client):
    class Meta:
        proxy = True


class Supplier(Notifiable, models.Model):
    EMAIL_FIELD = "contact"
    contact = models.CharField(max_length=100)


class Wholesaler(Supplier):
    class Meta:
        proxy = True

    def route_for_mail(self, notification):
        return "orders@example.com"


class Parcel(EmitsEvents, models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    client = models.ForeignKey(Client, models.CASCADE)
    place = models.CharField(max_length=20, default="depot")


class Guest(Notifiable, models.Model):
    """Its table has no AUTOINCREMENT on SQLite."""

    name = models.CharField(max_length=20, default="Ada")

    class Meta:
        managed = False


class Ticket(models.Model):
    place = models.CharField(max_length=20)

    class Meta:
        managed = False


class Adult(Notifiable, models.Model):
    """A view of the guests."""

    class Meta:
        managed = False
