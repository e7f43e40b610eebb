"""This module finds the driver for a connection's URL, and parses the parts of a URL that drivers share."""

import re
from collections.abc import Collection
from importlib import import_module
from importlib.metadata import entry_points
from typing import NamedTuple, cast
from urllib.parse import parse_qsl, unquote

from notify._util.project import require
from notify._util.text import suggestion
from notify.errors import ConfigurationError
from notify.queues.broker import Broker

ENTRY_POINTS = "notify.queues"
WITHOUT_BROKER = ("database", "sync", "deferred")
REDIS_SCHEMES = [
    f"{name}{tls}{mode}" for name in ("redis", "valkey") for tls in ("", "s") for mode in ("", "+sentinel", "+cluster")
]
# The driver, the module that it needs, and the extra that has it.
_BUILT_IN = {
    **dict.fromkeys(REDIS_SCHEMES, ("redis:RedisBroker", "redis", "redis")),
    "sqs": ("sqs:SqsBroker", "boto3", "sqs"),
    "beanstalk": ("beanstalk:BeanstalkBroker", "greenstalk", "beanstalk"),
}
_PREFIX = re.compile(r"[A-Za-z0-9_]+(-[A-Za-z0-9_]+)*")
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?")


def broker_for(url: str) -> Broker:
    scheme, is_url, _ = url.partition("://")
    if is_url and scheme.lower() in _BUILT_IN:
        path, module, extra = _BUILT_IN[scheme.lower()]
        require(module, extra, f"A {scheme}:// connection")
        home, _, name = path.partition(":")
        return cast(Broker, getattr(import_module(f"notify.queues.drivers.{home}"), name)(url))
    installed = {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}
    if is_url and scheme in installed:
        return cast(Broker, installed[scheme].load()(url))
    if scheme in ("amqp", "amqps", "pyamqp"):
        raise ConfigurationError("RabbitMQ is reached through Celery: give CeleryQueue(celery_app).")
    known = [*WITHOUT_BROKER, *(f"{name}://" for name in ("redis", "rediss", "sqs", "beanstalk", *installed))]
    given = f"{scheme}://" if is_url else scheme
    shown = repr(given) if re.fullmatch(r"[\w+-]{1,30}(://)?", given) else "that"  # the rest may be a password
    raise ConfigurationError(f"No driver takes {shown}. {suggestion(given, known)}")


class BrokerUrl(NamedTuple):
    """A broker URL is a connection's URL, split into its parts."""

    scheme: str
    user: str | None
    password: str | None
    hosts: list[tuple[str, int | None]]
    path: list[str]
    options: dict[str, str]

    @property
    def prefix(self) -> str:
        """The prefix separates apps that share a server."""
        return self.options.get("prefix", "notify")

    @property
    def shown(self) -> str:
        hosts = ",".join(f"{host}:{port}" if port else host for host, port in self.hosts)
        return f"{self.scheme}://{'/'.join([hosts, *self.path])}"


def parse(url: str, options: Collection[str]) -> BrokerUrl:
    """Parse the URL, which no error quotes. The last `@` ends the password, so `@`, `/` and `#` need no escaping."""
    scheme, _, rest = url.partition("://")
    login, _, rest = rest.rpartition("@")
    user, _, password = login.partition(":")
    place, _, query = rest.partition("?")
    hosts, *path = place.split("/")
    found = [_HOST.fullmatch(host) for host in hosts.split(",") if host]
    if not all(host and int(host[3] or 1) in range(1, 65536) for host in found):
        raise ConfigurationError(f"The URL must look like {scheme}://host:port; an @ after the host is written %40.")
    given = dict(parse_qsl(query, keep_blank_values=True))
    for name in given.keys() - {"prefix", *options}:
        raise ConfigurationError(f"{scheme}:// has no option {name[:30]!r}. {suggestion(name, ['prefix', *options])}")
    if not _PREFIX.fullmatch(prefix := given.get("prefix", "notify")) or len(prefix) > 24:
        raise ConfigurationError("prefix takes up to 24 letters, digits, '_' and single '-' between them.")
    return BrokerUrl(
        scheme.lower(),
        unquote(user) or None,
        unquote(password) or None,
        [(host[1] or host[2], int(host[3]) if host[3] else None) for host in found if host],
        [unquote(part) for part in path if part],
        given,
    )
