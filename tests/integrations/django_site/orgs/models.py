from django.db import models

from notify import Notifiable
from orgs.tenants import org


class OfTenant(models.Manager):
    def get_queryset(self):
        layout, _, name = (org.get() or "").partition("-")
        rows = super().get_queryset()
        return rows.filter(org=name) if layout == "filter" else rows


class Member(Notifiable, models.Model):
    org = models.CharField(max_length=20)
    email = models.CharField(max_length=100)
    objects = OfTenant()

    class Meta:
        base_manager_name = "objects"


class Order(models.Model):
    member = models.ForeignKey(Member, models.CASCADE)
    org = models.CharField(max_length=20)
