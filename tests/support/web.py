"""A real web server on loopback, and a real browser."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.databases import require_program
from tests.support.workers import wait_until

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# The address bar's pop-ups and a spare renderer are three quarters of a new profile's CPU time. This switch replaces
# Playwright's own, so the later lines repeat what that turns off.
_LEAN = (
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,SpareRendererForSitePerProcess,"
    "AimEnabled,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,LensOverlay,"
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch"
)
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


def launch(browser_type, *, back_forward_cache=False):
    return browser_type.launch(
        executable_path=require_program("chromium", "chromium"),
        args=[*_QUIET, _LEAN, "--disable-gpu", _LOOPBACK_ONLY],
        ignore_default_args=["--disable-back-forward-cache"] * back_forward_cache,
    )


@contextmanager
def chromium():
    """A thread can have only one of these at a time. `launch(browser.browser_type)` gives a second browser."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, launch(playwright.chromium) as browser:
        yield browser


@contextmanager
def new_page(browser, **options):
    """The page has a profile of its own. A script's error or a breach of the content security policy fails the test."""
    problems = []
    with browser.new_context(**options) as context:
        context.on("weberror", lambda each: problems.append(each.error))
        context.on("console", lambda each: "Content Security Policy" in each.text and problems.append(each.text))
        yield context.new_page()
    assert problems == []


@contextmanager
def browser_page(**options):
    with chromium() as browser, new_page(browser, **options) as page:
        yield page
