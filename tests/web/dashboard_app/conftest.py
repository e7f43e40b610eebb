import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from notify.web import dashboard
from tests.support.web import serving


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
