"""Real `gunicorn -k gevent` servers, where threads are greenlets of one thread."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.databases import free_port
from tests.support.smtp_server import SmtpServer
from tests.support.workers import WorkCommand, environment, wait_until

pytestmark = pytest.mark.processes

SITES = Path(__file__).with_name("gevent_sites")


class Gunicorn(WorkCommand):
    program = ("gunicorn", "--worker-class", "gevent", "--pythonpath", str(SITES))


@pytest.mark.databases("postgres")
@pytest.mark.parametrize("start", ["plain", "preload", "patch and preload"])
@pytest.mark.parametrize("site", ["flask_site", "django_wsgi"])
def test_every_way_to_send_works_and_leaves_the_worker_usable(site, start, database_url, tmp_path):
    port = free_port()
    if "patch" in start:
        (tmp_path / "gunicorn.conf.py").write_text("from gevent import monkey\nmonkey.patch_all()\n")
    arguments = ["--bind", f"127.0.0.1:{port}", *["--preload"] * ("preload" in start), site]
    paths = [f"{how}/{how}{number}" for number in range(3) for how in ("now", "sync", "deferred", "async")]

    def is_listening():
        assert server.process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with SmtpServer(tls="starttls") as smtp, httpx.Client(trust_env=False, timeout=40) as client:
        settings = {"mail_url": smtp.url, "mail_from": "shop@example.com"}
        server = Gunicorn(arguments, tmp_path, settings, {"SITE_DATABASE": database_url, "HOME": str(tmp_path)})
        try:
            wait_until(is_listening, "gunicorn")
            with ThreadPoolExecutor(6) as visitors:
                answers = list(visitors.map(lambda path: client.get(f"http://127.0.0.1:{port}/{path}").text, paths))
            assert answers == ["1"] * len(paths)
            smtp.wait_for(len(paths))
            assert server.terminate().wait() == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
            print(server.output)
    subjects = sorted(mail.parsed["Subject"] for mail in smtp.messages)
    assert subjects == sorted(f"{path.partition('/')[2]} of 1" for path in paths)
    assert "Traceback" not in server.output


GREENLETS = """
from gevent import monkey
monkey.patch_all()
import asyncio, gevent
from notify._util import aio
from notify._util.threads import LoopThread

def where():
    return aio.can_await(), asyncio._get_running_loop()

def bridged():
    before, spawned = where(), gevent.spawn(where).get()
    aio.off_loop(gevent.sleep, 0.01)
    return before, spawned, where(), aio.off_loop(where)

one, other = LoopThread("one"), LoopThread("other")
for thread in (one, other):
    inside, outside = (True, thread.loop), (False, None)
    assert thread.submit(aio.as_async(bridged)).result(30) == (inside, outside, inside, outside)
    assert where() == gevent.spawn(where).get() == outside
"""


def test_gevents_greenlets_are_not_taken_for_async_variants_and_see_no_loop_of_ours():
    subprocess.run([sys.executable, "-c", GREENLETS], env=environment(), check=True, timeout=60)
