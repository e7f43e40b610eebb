"""The Django app of `django_app`."""

import os

from sqlalchemy import make_url


def databases():
    url = make_url(os.environ["BENCH_DATABASE"])
    backend = "sqlite3" if url.get_backend_name() == "sqlite" else "postgresql"
    database = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port, "CONN_MAX_AGE": None}
    return {"default": {"ENGINE": f"django.db.backends.{backend}", **database}}
