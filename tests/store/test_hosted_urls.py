"""Database URLs as hosts hand them out, against real servers with and without TLS."""

import ssl

import pymysql
import pytest
import trustme
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import create_async_engine

from notify import ConfigurationError, StoreError
from notify.store.database import Store
from notify.store.engines import sync_url
from tests.integrations.test_django import run
from tests.support.databases import MariaDB, Postgres

PLAIN, ENCRYPTED, SIGNED, NAMED = "plain", "encrypted", "signed by a trusted authority", "signed for this host"


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def servers(authority):
    with Postgres(authority=authority) as postgres, MariaDB(authority=authority) as mariadb:
        yield {"postgres": postgres, "mariadb": mariadb}


@pytest.fixture
def trust(tmp_path, monkeypatch):
    """Makes an authority the one in `ca.pem`, and with `system` the machine's too."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def trust(authority, *, system):
        authority.cert_pem.write_to_path("ca.pem")
        (authority if system else trustme.CA()).cert_pem.write_to_path("system.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))

    return trust


def ask(database, query):
    store = Store(database)
    try:
        store.version()  # it raises StoreError if it cannot connect
        with store.engine.connect() as connection:
            return connection.execute(text(query)).one()[-1]
    finally:
        store.close()


def is_encrypted(database):
    """None if it does not connect."""
    is_mysql = sync_url(database).get_backend_name() != "postgresql"
    query = "SHOW STATUS LIKE 'Ssl_cipher'" if is_mysql else "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    try:
        return bool(ask(database, query))
    except StoreError:
        return None


@pytest.fixture
def protection(request, servers, authority, trust):
    """What a setting insists on, told by which servers it refuses. `make` builds it from a server's address."""

    def measure(kind, make, *, system):
        def connects(server, host="127.0.0.1"):
            url = make_url(server.url(server.admin_database))
            return is_encrypted(make(f"{url.username}@{host}:{url.port}/{url.database}"))

        trust(authority, system=system)
        encrypted = connects(servers[kind])
        assert encrypted is not None
        if connects(request.getfixturevalue(kind)) is not None:
            return PLAIN
        assert encrypted
        if connects(servers[kind], "localhost") is None:
            return NAMED
        trust(trustme.CA(), system=system)
        return ENCRYPTED if connects(servers[kind]) else SIGNED

    return measure


@pytest.mark.parametrize(
    ("scheme", "options", "expected"),
    [
        ("mysql", "reconnect=true", PLAIN),
        ("mysql2", "reconnect=true&pool=5&encoding=utf8", PLAIN),
        ("mysql", "ssl-mode=DISABLED", PLAIN),
        ("mysql", "ssl-mode=PREFERRED", PLAIN),
        ("mysql", "ssl-mode=REQUIRED", ENCRYPTED),
        ("mysql+aiomysql", "ssl=true", ENCRYPTED),
        ("mysql", "ssl-mode=REQUIRED&ssl_disabled=false", ENCRYPTED),
        ("mysql", "ssl-mode=VERIFY_CA&ssl-ca=ca.pem", SIGNED),
        ("mysql", "ssl_ca=ca.pem&ssl_check_hostname=false", SIGNED),
        ("mysql", "ssl_ca=ca.pem", NAMED),
        ("mysql", "ssl_ca=ca.pem&ssl_verify_cert=true&ssl_verify_identity=true", NAMED),
        ("mysql", "ssl_check_hostname=true", NAMED),
        ("mariadb", "ssl_mode=VERIFY_IDENTITY", NAMED),
        ("mysql", 'ssl={"rejectUnauthorized":true}', NAMED),
        ("mysql", 'ssl={"rejectUnauthorized":false}', ENCRYPTED),
        ("mysql", "sslaccept=strict&connection_limit=1", NAMED),
        ("mysql", "sslaccept=strict&sslcert=ca.pem", NAMED),
        ("mysql", "tls=true&interpolateParams=true&parseTime=true", NAMED),
        ("jdbc:mysql", "useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC&characterEncoding=UTF-8", PLAIN),
        ("jdbc:mysql", "useSSL=true&verifyServerCertificate=false&connectTimeout=2500", ENCRYPTED),
        ("jdbc:mysql", "useSSL=true&requireSSL=true&verifyServerCertificate=true", NAMED),
        ("jdbc:mysql", "sslMode=VERIFY_IDENTITY&enabledTLSProtocols=TLSv1.2,TLSv1.3", NAMED),
        ("postgres", "pgbouncer=true&connection_limit=1&pool_timeout=0&schema=public", PLAIN),
        ("postgresql+asyncpg", "ssl=false&statement_cache_size=0&timeout=2.5", PLAIN),
        ("postgres", "sslmode=require&supa=base-pooler.x", ENCRYPTED),
        ("postgresql+asyncpg", "ssl=true", ENCRYPTED),
        ("postgres", "sslmode=no-verify", ENCRYPTED),
        ("postgres", "sslmode=disable&ssl=true", ENCRYPTED),
        ("postgres", "sslmode=verify-ca&sslrootcert=ca.pem", SIGNED),
        ("postgresql+asyncpg", "ssl=require&sslmode=verify-full&sslrootcert=ca.pem", NAMED),
        ("postgresql+asyncpg", "ssl=verify-full", NAMED),
        ("postgres", "sslrootcert=system", NAMED),
        ("postgres", "sslmode=require&sslaccept=strict&sslcert=ca.pem", NAMED),
        ("jdbc:postgresql", "ssl=true&ApplicationName=shop&prepareThreshold=0", NAMED),
        ("jdbc:postgresql", "ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", ENCRYPTED),
    ],
)
@pytest.mark.processes
def test_a_url_connects_with_the_protection_that_it_asks_for(protection, scheme, options, expected):
    kind = "postgres" if "postgres" in scheme else "mariadb"
    system = "ca.pem" not in options
    assert protection(kind, lambda address: f"{scheme}://{address}?{options}", system=system) == expected
    once = sync_url(f"{scheme}://u@db/shop?{options}")
    assert sync_url(once) == once


def context(*, check_hostname=True, verify_mode=ssl.CERT_REQUIRED):
    made = ssl.create_default_context(cafile="ca.pem")
    made.check_hostname, made.verify_mode = check_hostname, verify_mode
    return made


@pytest.mark.parametrize(
    ("driver", "arguments", "system", "expected"),
    [
        ("asyncpg", lambda: {"statement_cache_size": 0}, False, PLAIN),
        ("asyncpg", lambda: {"ssl": "require"}, False, ENCRYPTED),
        ("asyncpg", lambda: {"ssl": True}, True, NAMED),
        ("asyncpg", lambda: {"ssl": context(check_hostname=False, verify_mode=ssl.CERT_NONE)}, False, ENCRYPTED),
        ("asyncpg", lambda: {"ssl": context(check_hostname=False)}, False, SIGNED),
        ("asyncpg", lambda: {"ssl": context()}, False, NAMED),
        ("psycopg", lambda: {"sslmode": "verify-ca", "sslrootcert": "ca.pem"}, False, SIGNED),
    ],
)
@pytest.mark.processes
def test_an_async_engines_tls_arguments_are_kept(protection, driver, arguments, system, expected):
    def make(address):
        return create_async_engine(f"postgresql+{driver}://{address}", connect_args=arguments())

    assert protection("postgres", make, system=system) == expected


def test_an_older_pymysql_does_not_fall_back_to_plain_text(mariadb, monkeypatch):
    never = property(lambda _: False, lambda *_: None)
    monkeypatch.setattr(pymysql.connections.Connection, "_ssl_required", never, raising=False)
    with pytest.raises(StoreError, match="offers no TLS"):
        ask(f"{mariadb.url('mysql')}?ssl-mode=REQUIRED", "SELECT 1")


def test_djangos_tls_options_are_kept(mariadb):
    code = """
import ssl
from django.conf import settings
from notify.orm.django.databases import url_of
from notify.store.engines import sync_url
settings.DATABASES["default"]["OPTIONS"]["ssl"] = ssl.create_default_context()
print(sync_url(url_of("default")))
"""
    assert "ssl_check_hostname=true" in run(mariadb.url("mysql"), "django", "shell", "-c", code)


@pytest.mark.parametrize("options", ["schema=Shop A", "currentSchema=%22Shop A%22", "schema=Shop A&options=-cjit=off"])
def test_a_schema_is_used(postgres, options):
    assert ask(f"{postgres.url('postgres')}?{options}", "SHOW search_path") == '"Shop A"'


def test_a_login_among_the_options(postgres):
    assert ask(f"jdbc:postgresql://127.0.0.1:{postgres.port}/postgres?user=postgres", "SELECT user") == "postgres"


def test_a_sync_engines_url_is_left_to_its_own_hooks():
    assert sync_url(create_engine("postgresql+psycopg://u@db/shop?ssl=ours")).query == {"ssl": "ours"}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql://?ssl-mode=REQIURED", "ssl-mode.*require, verify-ca"),
        ('mysql://?ssl={"ca":"hunter22"}', "ssl.*require, verify-ca"),
        ("mysql://?trustCertificateKeyStoreUrl=file:a.jks&trustCertificateKeyStorePassword=hunter22", "KeyStoreUrl"),
        ("mysql://?enabledTLSProtocols=TLSv1.3", "enabledTLSProtocols"),
        ("mysql://?ssl_ca=missing.pem", "missing.pem"),
        ("mysql://?connectTimeout=soon", "connectTimeout.*number"),
        ("postgres://?sslidentity=client.p12&sslpassword=hunter22", "sslidentity"),
        ("postgres://?sslmdoe=require", "sslmdoe.*sslmode"),
        ("postgres://?pgbouncer=true&schema=shop", "ALTER ROLE"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_named(url, message, postgres):
    with pytest.raises(ConfigurationError, match=message) as raised:
        Store(url.replace("://", f"://u:hunter22@127.0.0.1:{postgres.port}/shop", 1)).migrate()
    assert "hunter22" not in str(raised.value)
