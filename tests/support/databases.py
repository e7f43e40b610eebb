"""Throwaway database servers on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError


def free_port():
    """A port that stays free while its server starts or restarts, since the system hands out only higher ones."""
    for port in range(20000, 32768):
        with socket.socket(type=socket.SOCK_DGRAM) as claim, socket.socket() as probe, suppress(OSError):
            claim.bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            claim.detach()  # the UDP port stays bound, which keeps other calls and test processes off the number
            return port
    raise RuntimeError("No port is free.")


def require_program(name, package, *folders):
    """A program's path."""
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if not found:
        unavailable(f"{name} is not installed (on Debian: apt-get install {package})")
    return Path(found).resolve()


def unavailable(message):
    """A newcomer's test is skipped, and CI's fails."""
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


class _Server:
    account = None
    """Neither server runs as root."""

    def __init__(self, *, authority=None):
        """With a `trustme` authority it offers TLS, under the name 127.0.0.1 alone."""
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="notify-test-db-"))
        self._user = self.account if os.geteuid() == 0 else None
        self._process = None
        if self._user:
            shutil.chown(self.folder, self._user)
        self._certificate = authority and self._issue(authority)

    def _issue(self, authority):
        path = self.folder / "server.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        path.chmod(0o600)
        if self._user:
            shutil.chown(path, self._user)
        return path

    def __enter__(self):
        subprocess.run(self._setup(), user=self._user, cwd=self.folder, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(self._command(), user=self._user, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while True:
            try:
                return self._administer("SELECT 1")
            except DBAPIError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((self.folder / "log").read_text()) from None
                time.sleep(0.05)

    def stop(self):
        if self._process is not None:
            self._process.send_signal(self.stop_signal)
            self._process.wait(60)
            self._process = None

    def new_database(self):
        name = f"test_{uuid.uuid4().hex[:12]}"
        self._administer(f"CREATE DATABASE {name}")
        return self.url(name)

    def _administer(self, statement):
        engine = create_engine(self.url(self.admin_database), isolation_level="AUTOCOMMIT")
        try:
            with engine.connect() as connection:
                connection.execute(text(statement))
        finally:
            engine.dispose()


class Postgres(_Server):
    account = "postgres"
    admin_database = "postgres"
    stop_signal = 2  # "fast": it drops its clients

    def __init__(self, *, durable=False, authority=None):
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._bin = require_program("initdb", "postgresql", *folders).parent
        self._durable = durable
        super().__init__(authority=authority)

    def url(self, name):
        return f"postgresql+psycopg://postgres@127.0.0.1:{self.port}/{name}"

    def _setup(self):
        return [self._bin / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]

    def _command(self):
        options = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=300"]
        options += [] if self._durable else ["fsync=off"]
        if self._certificate:
            options += ["ssl=on", f"ssl_cert_file={self._certificate}", f"ssl_key_file={self._certificate}"]
        return [self._bin / "postgres", "-D", "data", "-p", str(self.port), *(f"--{option}" for option in options)]

    def drop_database(self, url):
        self._administer(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class PgBouncer(_Server):
    """In transaction mode. It wipes the session after each transaction, so that relying on one fails every time."""

    account = "postgres"
    admin_database = "postgres"
    stop_signal = 3  # it does not wait for its clients
    url = Postgres.url

    def __init__(self, postgres):
        self._program = require_program("pgbouncer", "pgbouncer", "/usr/sbin")
        super().__init__()
        (self.folder / "users").write_text('"postgres" ""\n')
        settings = ["listen_addr=127.0.0.1", f"listen_port={self.port}", "unix_socket_dir=", "auth_type=trust"]
        settings += ["auth_file=users", "pool_mode=transaction", "server_reset_query_always=1"]
        lines = ["[databases]", f"*=host=127.0.0.1 port={postgres.port}", "[pgbouncer]", *settings, ""]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))

    def _setup(self):
        return [self._program, "--version"]

    def _command(self):
        return [self._program, "pgbouncer.ini"]

    def before(self, url):
        """The URL of the same database through this pooler."""
        return self.url(url.rpartition("/")[2])


class MariaDB(_Server):
    account = "mysql"
    admin_database = "mysql"
    stop_signal = 15

    def __init__(self, *, durable=False, authority=None):
        self._durable = durable
        self._server = require_program("mariadbd", "mariadb-server", "/usr/sbin")
        self._install = require_program("mariadb-install-db", "mariadb-server")
        super().__init__(authority=authority)

    def url(self, name):
        return f"mysql+pymysql://root@127.0.0.1:{self.port}/{name}"

    def _options(self):
        unsynced = ["--debug-no-sync", "--innodb-flush-log-at-trx-commit=2", "--innodb-flush-method=nosync"]
        folders = [f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}"]
        return ["--no-defaults", *folders, *([] if self._durable else unsynced), "--innodb-file-per-table=0"]

    def _setup(self):
        return [self._install, *self._options(), "--auth-root-authentication-method=normal", "--skip-test-db"]

    def _command(self):
        network = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder / 'socket'}"]
        tls = [f"--ssl-{part}={self._certificate}" for part in ("cert", "key")] if self._certificate else ["--skip-ssl"]
        return [self._server, *self._options(), *network, *tls, "--max-connections=300"]

    def drop_database(self, url):
        """Left to the end of the run: a connection that a test has leaked would block it."""
