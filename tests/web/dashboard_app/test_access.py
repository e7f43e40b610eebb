import re

import httpx
import pytest
from starlette.responses import RedirectResponse
from starlette.routing import Route

from notify import ConfigurationError
from notify.web import dashboard
from tests.support.web import serving
from tests.support.workers import WorkCommand


class DashboardCommand(WorkCommand):
    program = ("notify", "dashboard")


def test_mounting_needs_authorize():
    with pytest.raises(TypeError, match="authorize"):
        dashboard()
    with pytest.raises(ConfigurationError, match="authorize must be a function"):
        dashboard(authorize=True)


def test_every_route_refuses_a_stranger(app, dashboard_url):
    routes = [route for route in dashboard(authorize=bool).routes if isinstance(route, Route)]
    assert len(routes) > 15
    for path, method in [*((route.path, min(route.methods)) for route in routes), ("/static/live.js", "GET")]:
        answer = httpx.request(method, dashboard_url + re.sub(r"\{\w+\}", "default", path), trust_env=False)
        assert answer.status_code == 403, path
    assert [queue.name for queue in app.queues.status() if queue.paused] == []


async def _async_yes(request):
    return True


@pytest.mark.parametrize(
    ("authorize", "status"),
    [
        (_async_yes, 200),
        (lambda request: None, 403),
        (lambda request: "anonymous", 403),
        (lambda request: RedirectResponse("/login"), 307),
    ],
)
def test_only_true_lets_in(app, authorize, status):
    with serving(dashboard(authorize=authorize)) as url:
        assert httpx.get(url, trust_env=False).status_code == status


@pytest.mark.parametrize(
    "headers",
    [{"origin": "https://other.example"}, {"sec-fetch-site": "cross-site"}, {"sec-fetch-site": "same-site"}],
)
def test_another_site_cannot_change_anything(app, operator, headers):
    assert operator.post("/queues/default/pause", headers=headers).status_code == 403
    assert operator.get("/queues/default/pause").status_code == 405
    assert not any(queue.paused for queue in app.queues.status())


@pytest.mark.processes
def test_the_command_binds_to_loopback_and_wants_its_token(app, database_url, tmp_path):
    command = DashboardCommand(["--port", 0], tmp_path, {"database": database_url})
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+/\?token=\S{32}", command.wait_for("token=").output)[0]
        base, token = url.split("?token=")
        with httpx.Client(trust_env=False, follow_redirects=True, timeout=30) as browser:
            assert browser.get(base).status_code == browser.get(f"{base}?token=é").status_code == 403
            assert browser.get(f"{base}metrics", headers={"authorization": f"Bearer {token}"}).status_code == 200
            assert browser.get(url).url == base
            assert "No job has failed" in browser.get(f"{base}failed").text
    finally:
        command.kill()
