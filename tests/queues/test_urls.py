import sys

import pytest

from notify import CeleryQueue, ConfigurationError, configure
from notify.queues.broker import Broker
from notify.queues.urls import parse


class Carrier(Broker):
    def __init__(self, url):
        self.name = url


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("redsi://:hunter22@host", "redis://"),
        ("hunter22@host:6379", "No driver takes that"),
        ("amqp://guest:hunter22@host", "CeleryQueue"),
        ("redis://:hunter22@host/zero", "database's number"),
        ("redis://:hunter22@host:99999", "host:port"),
        ("redis://:hunter22@a,b", "redis\\+sentinel"),
        ("redis+sentinel://:hunter22@a,b", "Name the master"),
        ("redis://:hunter22@host?prefx=a", "prefix"),
        ("redis://:hunter22@host?prefix={a}", "prefix takes"),
        ("redis://:hunter22@host?ca=ca.pem", "rediss"),
        ("sqs://key:hunter22@eu-central-1", "Keys do not go in the URL"),
        ("sqs://sqs.eu-central-1.example.com/1/name", "sqs://REGION"),
        ("beanstalk://:hunter22@host", "no login"),
    ],
)
def test_a_wrong_url_is_named_without_its_password(url, words):
    with pytest.raises(ConfigurationError, match=words) as raised:
        configure(queue_url=url)
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize("typed", ["p@s/s#?:", "p%40s%2Fs%23%3F%3A"])
def test_a_password_works_as_typed_or_encoded(typed):
    url = parse(f"valkeys://me:{typed}@[::1]:7000/2", ())
    assert (url.user, url.password, url.hosts, url.path) == ("me", "p@s/s#?:", [("::1", 7000)], ["2"])


def test_urls_come_from_the_environment_and_open_no_connection(monkeypatch):
    monkeypatch.setenv("NOTIFY_QUEUE_URL", " redis://127.0.0.1:1 ")
    monkeypatch.setenv("NOTIFY_CONNECTIONS", '{"tubes": "beanstalk://127.0.0.1:1"}')
    assert [client.broker.name for client in configure().queue.clients] == [
        "redis://127.0.0.1:1",
        "beanstalk://127.0.0.1:1",
    ]


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "greenstalk", None)
    with pytest.raises(ConfigurationError, match=r"pip install 'notify-via\[beanstalk\]'"):
        configure(queue_url="beanstalk://127.0.0.1")


def test_built_in_names_and_other_objects_are_refused():
    with pytest.raises(ConfigurationError, match="queue_url"):
        configure(connections={"default": "sync"})
    with pytest.raises(ConfigurationError, match="takes your Celery app"):
        CeleryQueue("amqp://127.0.0.1")


def test_a_package_registers_a_driver_by_entry_point(tmp_path, monkeypatch):
    (folder := tmp_path / "carrier-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: carrier\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(f"[notify.queues]\npigeon = {__name__}:Carrier\n")
    monkeypatch.syspath_prepend(tmp_path)
    broker = configure(queue_url="pigeon://loft").queue.broker_of("default")
    assert (type(broker), broker.name) == (Carrier, "pigeon://loft")
