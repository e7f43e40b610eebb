import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from notify.web import dashboard
from tests.support.web import new_page, serving


def is_operator(request):
    return request.cookies.get("role") == "operator"


@pytest.fixture
def dashboard_url():
    with serving(Starlette(routes=[Mount("/ops/queues", dashboard(authorize=is_operator))])) as url:
        yield f"{url}/ops/queues"


@pytest.fixture
def operator(dashboard_url):
    options = {"cookies": {"role": "operator"}, "trust_env": False, "timeout": 30, "follow_redirects": True}
    with httpx.Client(base_url=dashboard_url, **options) as client:
        yield client


@pytest.fixture
def page(browser, dashboard_url):
    """An operator's tab. `page.clock.run_for(3000)` brings the next refresh, without the wait."""
    with new_page(browser) as page:
        page.context.add_cookies([{"name": "role", "value": "operator", "url": dashboard_url.partition("/ops")[0]}])
        page.clock.install()
        yield page
