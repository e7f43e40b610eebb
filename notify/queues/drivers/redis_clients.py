"""This module builds, from a URL, a client of one server, of a Sentinel's master, or of a cluster."""

from typing import Any

from notify.errors import ConfigurationError
from notify.queues.urls import BrokerUrl, parse

_TIMEOUT = 3.0
_TLS_OPTIONS = {"ca": "ssl_ca_certs", "cert": "ssl_certfile", "key": "ssl_keyfile"}


def checked_url(text: str) -> BrokerUrl:
    url = parse(text, [*_TLS_OPTIONS, "sentinel_password"])
    mode = url.scheme.partition("+")[2]
    database = url.path[1:] if mode == "sentinel" else url.path
    if mode == "sentinel" and not url.path:
        raise ConfigurationError(f"Name the master, as in {url.scheme}://host1:26379,host2:26379/mymaster.")
    if not url.hosts or (len(url.hosts) > 1 and not mode):
        raise ConfigurationError("Give one host; several need redis+sentinel:// or redis+cluster://.")
    if (
        len(database) > 1
        or not all(map(str.isdecimal, database))
        or (mode == "cluster" and database not in ([], ["0"]))
    ):
        raise ConfigurationError("The URL's path is the database's number, such as /0; a cluster has only that one.")
    if url.options.keys() & _TLS_OPTIONS and not _has_tls(url):
        raise ConfigurationError("ca, cert and key are for TLS, so the URL must begin with rediss.")
    return url


def connect(url: BrokerUrl) -> Any:
    from redis import Redis, RedisCluster, Sentinel
    from redis.backoff import NoBackoff
    from redis.cluster import ClusterNode
    from redis.retry import Retry

    # One retry, for a kept connection that a restart has closed. Every command of ours may be repeated.
    common: dict[str, Any] = {"socket_timeout": _TIMEOUT, "socket_connect_timeout": _TIMEOUT, "socket_keepalive": True}
    common["retry"] = Retry(NoBackoff(), 1)
    if _has_tls(url):
        common |= {"ssl": True, "ssl_cert_reqs": "required", "ssl_check_hostname": True}
        common |= {option: url.options[name] for name, option in _TLS_OPTIONS.items() if name in url.options}
    own = {**common, "username": url.user, "password": url.password}
    match url.scheme.partition("+")[2]:
        case "cluster":
            return RedisCluster(startup_nodes=[ClusterNode(host, port or 6379) for host, port in url.hosts], **own)  # type: ignore[no-untyped-call,unused-ignore]
        case "sentinel":
            hosts = [(host, port or 26379) for host, port in url.hosts]
            sentinel: Any = Sentinel
            watchers = sentinel(hosts, sentinel_kwargs={**common, "password": url.options.get("sentinel_password")})
            return watchers.master_for(url.path[0], db=int([*url.path, "0"][1]), **own)
    [(host, port)] = url.hosts
    return Redis(host, port or 6379, int([*url.path, "0"][0]), **own)


def server_info(client: Any) -> list[dict[str, Any]]:
    """Return the INFO of each node that holds keys. Hosted servers often forbid CONFIG."""
    if is_cluster(client):
        return [client.info(target_nodes=node) for node in client.get_primaries()]
    return [client.info()]


def refuse_replica(client: Any) -> None:
    from redis import ReadOnlyError

    if not is_cluster(client) and client.info("replication").get("role") == "slave":
        raise ReadOnlyError("this server is a read-only replica. Give the address of the primary")


def is_from_replica(error: Exception) -> bool:
    from redis import ReadOnlyError, ResponseError

    # Redis 6 puts a script's refusal inside another error.
    return isinstance(error, ReadOnlyError) or (isinstance(error, ResponseError) and "-READONLY" in str(error))


def close_idle(client: Any) -> None:
    """Close the idle connections. Commands that other threads have under way are left to finish."""
    if not is_cluster(client):
        client.connection_pool.disconnect(inuse_connections=False)


def is_cluster(client: Any) -> bool:
    return hasattr(client, "get_primaries")


def _has_tls(url: BrokerUrl) -> bool:
    return url.scheme.partition("+")[0] in ("rediss", "valkeys")
