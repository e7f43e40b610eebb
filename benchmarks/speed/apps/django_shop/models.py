import os

from django.db import models

if "BENCH_WITH_NOTIFY" in os.environ:
    from notify import Notifiable
else:
    Notifiable = type("Notifiable", (), {})


class User(Notifiable, models.Model):
    name = models.TextField()
    email = models.TextField()
    phone = models.TextField()

    class Meta:
        db_table = "users"
