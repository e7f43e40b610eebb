"""This module translates a database URL's options, as hosts and other drivers spell them, for libpq and PyMySQL.

Where options disagree about TLS, the strictest counts. Translating a result again changes nothing.
"""

import atexit
import math
import os
import re
import ssl
import tempfile
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from notify.errors import ConfigurationError

_Query = dict[str, tuple[str, ...]]


class _Tls(IntEnum):
    DISABLE = 0
    ALLOW = 1
    PREFER = 2
    REQUIRE = 3
    VERIFY_CA = 4
    VERIFY_FULL = 5

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


_TLS_OPTIONS = {  # what each asks for when it is true, and when it is false
    "ssl": (_Tls.REQUIRE, _Tls.DISABLE),
    "sslmode": (_Tls.REQUIRE, _Tls.DISABLE),
    "ssl_mode": (_Tls.REQUIRE, _Tls.DISABLE),
    "usessl": (_Tls.REQUIRE, _Tls.DISABLE),
    "requiressl": (_Tls.REQUIRE, _Tls.PREFER),
    "tls": (_Tls.VERIFY_FULL, _Tls.DISABLE),
    "sslaccept": (_Tls.VERIFY_FULL, _Tls.REQUIRE),
    "sslfactory": (_Tls.VERIFY_FULL, _Tls.REQUIRE),
    "ssl_disabled": (_Tls.DISABLE, _Tls.PREFER),
    "ssl_verify_cert": (_Tls.VERIFY_CA, _Tls.PREFER),
    "ssl_verify_mode": (_Tls.VERIFY_CA, _Tls.REQUIRE),
    "verifyservercertificate": (_Tls.VERIFY_CA, _Tls.PREFER),
    "ssl_verify_identity": (_Tls.VERIFY_FULL, _Tls.PREFER),
    "ssl_check_hostname": (_Tls.VERIFY_FULL, _Tls.REQUIRE),
}
_TRUE, _FALSE = ("true", "1", "yes", "on", "required"), ("false", "0", "no", "off", "none")
_TLS_WORDS = {mode.name.lower(): mode for mode in _Tls} | {
    "disabled": _Tls.DISABLE,
    "preferred": _Tls.PREFER,
    "no_verify": _Tls.REQUIRE,
    "skip_verify": _Tls.REQUIRE,
    "accept_invalid_certs": _Tls.REQUIRE,
    "{rejectunauthorized:false}": _Tls.REQUIRE,
    "org.postgresql.ssl.nonvalidatingfactory": _Tls.REQUIRE,
    "verify_identity": _Tls.VERIFY_FULL,
    "strict": _Tls.VERIFY_FULL,
    "{rejectunauthorized:true}": _Tls.VERIFY_FULL,
    "org.postgresql.ssl.defaultjavasslfactory": _Tls.VERIFY_FULL,
}
# These tune another client's pool, caches or conversions. The store has its own.
_IGNORED = re.compile(
    "pgbouncer|supa|workaround|pool|pool_?timeout|connection_?limit|max_(idle_)?connection_lifetime|(auto)?reconnect"
    "|(prepared_)?statement_cache_size|prepared_statements|prepare_?threshold|(cache|useserver)prepstmts"
    "|rewritebatched(statements|inserts)|interpolateparams|parsetime|loc|(server|connection)?timezone"
    "|uselegacydatetimecode|zerodatetimebehavior|useunicode|(character)?encoding|allowpublickeyretrieval"
    "|tcpkeepalive|uselibpqcompat"
)
_LIBPQ_NAMES = {
    "ssl_ca": "sslrootcert",
    "ssl_cert": "sslcert",
    "ssl_key": "sslkey",
    "applicationname": "application_name",
    "channelbinding": "channel_binding",
    "currentschema": "schema",
    "search_path": "schema",
}
_PYMYSQL_NAMES = {
    "sslca": "ssl_ca",
    "sslrootcert": "ssl_ca",
    "sslcert": "ssl_cert",
    "sslkey": "ssl_key",
    "ssl_key_password": "sslpassword",  # refused under this name, since SQLAlchemy would drop it
    "socket": "unix_socket",
}
_PYMYSQL_TLS = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_cipher")


def translated(url: URL, *, jdbc: bool = False) -> URL:
    """Return the URL with the options of its driver. Those that are unknown stay, for the engine to refuse."""
    is_postgres = url.get_backend_name() == "postgresql"
    given = {name: name.lower().replace("-", "_") for name in url.query}
    names = dict(_LIBPQ_NAMES if is_postgres else _PYMYSQL_NAMES)
    if "sslaccept" in given.values() and "sslkey" not in given.values():  # Prisma's sslcert is the server's
        names["sslcert"] = names["ssl_ca" if is_postgres else "sslca"]
    query: _Query = {}
    asked = []
    for spelled, name in given.items():
        values = tuple(url.normalized_query[spelled])
        if name in _TLS_OPTIONS:
            asked += [_tls_of(spelled, name, value) for value in values]
        elif name in ("timeout", "connecttimeout", "logintimeout"):
            per_second = 1000 if name == "connecttimeout" and not is_postgres else 1
            query["connect_timeout"] = (_seconds(spelled, values[-1], per_second),)
        elif not (_IGNORED.fullmatch(name) or (name in ("enabledtlsprotocols", "tlsversions") and "1.2" in values[-1])):
            query[names.get(name, name if name in _PYMYSQL_TLS else spelled)] = values
    tls = max(asked, default=None)
    if not is_postgres:
        return url.set(query=_flat(_for_pymysql(query, tls)))
    if jdbc and tls is _Tls.REQUIRE and not {"sslmode", "sslfactory"} & {*given.values()}:
        tls = _Tls.VERIFY_FULL  # which its ssl=true means, where libpq's means require
    return url.set(query=_flat(_for_libpq(query, tls, is_pooled=url.query.get("pgbouncer") == "true")))


def _flat(query: _Query) -> dict[str, str | tuple[str, ...]]:
    return {name: values[0] if len(values) == 1 else values for name, values in query.items()}


def _tls_of(spelled: str, name: str, value: str) -> _Tls:
    word = re.sub(r"[\s\"']", "", value).lower().replace("-", "_")
    if word in _TRUE + _FALSE:
        return _TLS_OPTIONS[name][word in _FALSE]
    if word not in _TLS_WORDS:
        modes = ", ".join(map(str, _Tls))
        raise ConfigurationError(f"The value of {spelled} in `database` is unknown. Write sslmode= one of: {modes}.")
    return _TLS_WORDS[word]


def _seconds(name: str, value: str, per_second: int) -> str:
    try:
        return str(math.ceil(float(value) / per_second))
    except (ValueError, OverflowError):
        raise ConfigurationError(f"The option {name} in `database` must be a number.") from None


def _for_libpq(query: _Query, tls: _Tls | None, *, is_pooled: bool) -> _Query:
    # libpq's own "system" is a folder of the machine that built psycopg's wheel.
    if query.get("sslrootcert") == ("system",) or (tls is _Tls.VERIFY_FULL and not _libpq_has_authorities(query)):
        tls, query["sslrootcert"] = _Tls.VERIFY_FULL, (_system_authorities(),)
    if tls is not None:
        query["sslmode"] = (str(tls),)
    if (schemas := query.pop("schema", ("public",))[-1]) != "public":
        if is_pooled:
            raise ConfigurationError(
                "PgBouncer cannot keep the schema that `database` names. Leave that option out, and run "
                "ALTER ROLE ... SET search_path for its user."
            )
        path = ",".join('"{}"'.format(schema.strip().replace('"', "")) for schema in schemas.split(","))
        escaped = re.sub(r"[\s\\]", r"\\\g<0>", path)
        query["options"] = (" ".join([*query.get("options", ()), f"-csearch_path={escaped}"]),)
    return query


def _libpq_has_authorities(query: _Query) -> bool:
    named = {"sslrootcert", "service", "PGSSLROOTCERT", "PGSERVICE"} & {*query, *os.environ}
    return bool(named) or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))  # noqa: PTH110, PTH111


def _for_pymysql(query: _Query, tls: _Tls | None) -> _Query:
    """Through SQLAlchemy, any of its TLS options requires TLS, and an authority turns verification on."""
    if tls is _Tls.DISABLE:
        return {name: values for name, values in query.items() if name not in _PYMYSQL_TLS} | {"ssl_disabled": ("1",)}
    has_authorities = "ssl_ca" in query or "ssl_capath" in query
    if tls is None:
        tls = _Tls.VERIFY_FULL if has_authorities else _Tls.PREFER
    if query.get("ssl_ca") == ("system",) or (tls >= _Tls.VERIFY_CA and not has_authorities):
        # With the name too, since anyone can have a certificate from a public authority.
        tls, query["ssl_ca"] = _Tls.VERIFY_FULL, (_system_authorities(),)
    if tls >= _Tls.REQUIRE or query.keys() & _PYMYSQL_TLS:
        query["ssl_check_hostname"] = ("true" if tls is _Tls.VERIFY_FULL else "false",)
    return query


def _system_authorities() -> str:
    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()


def tls_options(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return the URL options that ask for the same TLS as these arguments of a driver's `connect`."""
    options = {name: value for name, value in arguments.items() if name.startswith(("ssl", "channel_binding"))}
    match options.pop("ssl", None):
        case True:
            options["sslmode"] = _Tls.VERIFY_FULL
        case Mapping() as parts:
            options |= {f"ssl_{name}": value for name, value in parts.items()}
        case ssl.SSLContext(verify_mode=ssl.CERT_NONE):
            options["sslmode"] = _Tls.REQUIRE
        case ssl.SSLContext() as context:
            options["sslmode"] = _Tls.VERIFY_FULL if context.check_hostname else _Tls.VERIFY_CA
            options["sslrootcert"] = _authorities_of(context)
        case mode:
            options["ssl"] = getattr(mode, "name", mode)  # asyncpg has an enum
    return {name: str(value) for name, value in options.items() if value is not None}


@cache
def _authorities_of(context: ssl.SSLContext) -> str:
    """Write the certificates that the context trusts to a file, which lasts as long as this process."""
    if not (certificates := context.get_ca_certs(binary_form=True)):  # it looks them up in the system's folder
        return "system"
    with tempfile.NamedTemporaryFile("w", prefix="notify-ca-", suffix=".pem", delete=False) as file:
        file.writelines(map(ssl.DER_cert_to_PEM_cert, certificates))
    owner = os.getpid()
    atexit.register(lambda: Path(file.name).unlink(missing_ok=True) if os.getpid() == owner else None)
    return file.name
