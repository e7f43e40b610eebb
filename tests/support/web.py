"""A real web server on loopback, and a real browser."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.databases import require_program
from tests.support.workers import wait_until

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def serving(site):
    """Yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(site, log_level="warning", lifespan="off", timeout_graceful_shutdown=0))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_until(lambda: server.started, "the web server")
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(20)


@contextmanager
def browser_page(*, back_forward_cache=False, **options):
    """It fails the test on a script's error or a breach of the content security policy."""
    from playwright.sync_api import sync_playwright

    program, problems = require_program("chromium", "chromium"), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program,
            args=[*_QUIET, _LOOPBACK_ONLY],
            ignore_default_args=["--disable-back-forward-cache"] * back_forward_cache,
        )
        page = browser.new_context(**options).new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
        yield page
        browser.close()
    assert problems == []
