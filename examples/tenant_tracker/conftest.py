"""The tests move the clock, so they get a database of their own, beside the one that DATABASE_URL names."""

import os

from sqlalchemy import NullPool, create_engine, make_url

url = make_url(os.environ.get("DATABASE_URL", "postgresql+psycopg:///tracker"))
server = create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool)
name = f"tracker_test_{os.urandom(4).hex()}"


def pytest_configure():
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    os.environ["DATABASE_URL"] = url.set(database=name).render_as_string(hide_password=False)
    os.environ.pop("MAIL_URL", None)


def pytest_unconfigure():
    with server.connect() as connection:
        connection.exec_driver_sql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
