"""The one suite, against every driver."""

import secrets

import pytest

from notify.testing import QueueConformance
from notify.testing.conformance.base import LEASE
from tests.support.brokers import new_prefix, redis_cluster
from tests.support.celery_apps import Fleet


class TestDatabase(QueueConformance):
    @pytest.fixture
    def queue_url(self):
        return "database"


@pytest.mark.databases("postgres", "mariadb")  # the others have SQLite as their store
class TestRedis(QueueConformance):
    @pytest.fixture
    def queue_settings(self, redis, database_url):
        return {"queue_url": redis.url(), "database": database_url}


class TestRedisCluster(QueueConformance):
    @pytest.fixture(scope="class")
    @staticmethod
    def cluster_url(starts_processes):
        with redis_cluster() as (_, url):
            yield url

    @pytest.fixture
    def queue_url(self, cluster_url):
        return f"{cluster_url}?prefix={new_prefix()}"


class TestBeanstalkd(QueueConformance):
    @pytest.fixture
    def queue_url(self, beanstalkd):
        return beanstalkd.url()


class TestSqs(QueueConformance):
    @pytest.fixture(params=["", "&fifo=true"], ids=["standard", "fifo"])
    def queue_url(self, moto, request):
        return moto.url(request.param)


class TestCelery(QueueConformance):
    @pytest.fixture(scope="class", params=["rabbitmq", "redis"])
    @staticmethod
    def fleet(starts_processes, request, tmp_path_factory):
        folder, broker = tmp_path_factory.mktemp("fleet"), request.getfixturevalue(request.param).url()
        settings = {"database": f"sqlite:///{folder / 'shop.db'}", "sandbox": "1", "lease": LEASE}
        settings["secret_key"] = secrets.token_urlsafe()
        with Fleet(folder, broker, "notify.testing.conformance.samples", **settings) as fleet:
            command = fleet.start("--concurrency", 2).wait_for("ready.")
            yield fleet
            assert "Traceback" not in command.output

    @pytest.fixture
    def queue_settings(self, fleet):
        return {"queue_url": fleet.queue(), **{name: fleet.settings[name] for name in ("database", "secret_key")}}
