"""A real Postfix on loopback. It asks no DNS server, has no SMTP client, and discards every mail that it accepts.

with Postfix(smtpd_client_connection_count_limit=3) as server:
    ...  # send to server.url
    assert server.wait_for(1) == ["ada@example.com"]
"""

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.databases import free_port, require_program, unavailable
from tests.support.workers import wait_until

_QUEUES = "incoming active deferred defer bounce corrupt flush hold private public saved trace maildrop"
_SERVICES = """\
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
proxymap unix - - n - - proxymap
error unix - - n - - error
retry unix - - n - - error
discard unix - - n - - discard
anvil unix - - n - 1 anvil
postlog unix-dgram n - n - 1 postlogd
"""
# Postfix starts only as root. It ends when this script's input closes, so it cannot outlive the tests.
_SCRIPT = """
chown postfix data queue/* && mkdir queue/pid || exit
"$1" -c "$PWD/conf" -d &
read -r _
kill $!
wait
rm -rf data queue
"""


class Postfix:
    """`settings` go into main.cf. The addresses in `unknown` are refused with 550 5.1.1."""

    def __init__(self, *, unknown=(), **settings):
        self._master = require_program("master", "postfix", "/usr/lib/postfix/sbin")
        self._as_root = [] if os.geteuid() == 0 else ["sudo", "-n"]
        if self._as_root and not (shutil.which("sudo") and subprocess.call([*self._as_root, "true"]) == 0):
            unavailable("Postfix needs root, or sudo without a password")
        self.port = free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self._unknown = unknown
        self._settings = settings

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="notify-test-postfix-"))
        self._configure()
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*self._as_root, "sh", "-c", _SCRIPT, "sh", self._master],
                cwd=self._folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        try:
            # Not by connecting, which would count against the limits under test.
            wait_until(self._is_up, "Postfix to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.stdin.close()
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    @property
    def delivered(self):
        """The addresses that have got a mail, each as often as it has."""
        return re.findall(r"to=<([^>]*)>.*status=sent", self.log)

    @property
    def refused_connections(self):
        return self.log.count("Connection concurrency limit exceeded")

    def wait_for(self, count):
        """The delivered addresses, once there are at least `count`."""
        wait_until(lambda: len(self.delivered) >= count, f"{count} mails")
        return self.delivered

    def _is_up(self):
        log = self.log
        assert self._process.poll() is None, log
        assert "fatal:" not in log, log
        return "daemon started" in log

    def _configure(self):
        folder = self._folder
        for name in ("", "conf", "data", "queue", *(f"queue/{queue}" for queue in _QUEUES.split())):
            (folder / name).mkdir(exist_ok=True)
            (folder / name).chmod(0o755)
        main = {
            "compatibility_level": "3.6",
            "queue_directory": folder / "queue",
            "data_directory": folder / "data",
            "meta_directory": folder / "conf",
            "maillog_file": folder / "log",
            "maillog_file_prefixes": folder,
            "myhostname": "mx.shop.test",
            "mydestination": "",
            "mynetworks": "127.0.0.0/8",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            **{f"{kind}_transport": "discard" for kind in ("default", "relay", "local", "virtual")},
            "smtp_dns_support_level": "disabled",
            "smtpd_peername_lookup": "no",
            "alias_maps": "",
            "alias_database": "",
            "in_flow_delay": 0,
            "smtpd_error_sleep_time": 0,
            "smtpd_client_event_limit_exceptions": "",  # or no limit would apply to loopback
            "smtpd_recipient_restrictions": f"check_recipient_access texthash:{folder}/conf/unknown",
            **self._settings,
        }
        files = {
            "main.cf": "".join(f"{name} = {value}\n" for name, value in main.items()),
            "master.cf": f"127.0.0.1:{self.port} inet n - n - - smtpd\n{_SERVICES}",
            "dynamicmaps.cf": "",
            "unknown": "".join(f"{address} 550 5.1.1 User unknown\n" for address in self._unknown),
        }
        for name, text in files.items():
            (path := folder / "conf" / name).write_text(text)
            path.chmod(0o644)
            os.utime(path, (time.time() - 10,) * 2)  # Postfix waits for a fresh file to settle
