import httpx
import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route

from notify.web import portal
from tests.support.web import browser_page, serving

SHOP_PAGE = """<!DOCTYPE html><html lang="en"><meta name="viewport" content="width=device-width"><title>Shop</title>
<script type="module" src="/notify/inbox.js"></script><notify-inbox></notify-inbox>"""


def by_cookie(request):
    return request.cookies.get("who")


@pytest.fixture
def portal_url():
    """The cookie `who` holds the key of whoever is signed in."""
    mounted = portal(authenticate=by_cookie, origins=["https://app.example"])
    with serving(Starlette(routes=[Route("/", lambda _: HTMLResponse(SHOP_PAGE)), Mount("/notify", mounted)])) as url:
        yield f"{url}/notify"


@pytest.fixture
def client(portal_url):
    with httpx.Client(base_url=portal_url, cookies={"who": "users:1"}, trust_env=False, timeout=30) as client:
        yield client


@pytest.fixture
def page(starts_processes, portal_url):
    with browser_page(timezone_id="Asia/Tokyo") as page:
        page.set_default_timeout(30_000)
        expect.set_options(timeout=30_000)
        yield page
