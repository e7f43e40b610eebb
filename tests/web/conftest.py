import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route

from notify.web import portal
from tests.support.web import chromium, new_page, serving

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


@pytest.fixture(scope="module")
def browser(starts_processes):
    """It does not outlive a module, since Playwright's event loop would keep other tests from running theirs."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, portal_url):
    with new_page(browser, timezone_id="Asia/Tokyo") as page:
        yield page
