import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.shop import Customer, Note
from tests.support.workers import environment

PAGE = {"origin": "https://app.example", "sec-fetch-site": "cross-site"}


@pytest.fixture(params=["fastapi", "flask", "django"])
def client(request, starts_processes, app, database_url):
    command = [sys.executable, Path(__file__).with_name("bearer_sites.py"), request.param]
    variables = environment(database=database_url, sandbox="1")
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as site:
        url = site.stdout.readline().strip()
        with httpx.Client(base_url=f"{url}/notify", headers=PAGE, trust_env=False, timeout=30) as client:
            yield client


def test_a_page_of_an_allowed_origin_uses_a_bearer_token(client):
    def readable(response):
        assert response.headers["access-control-allow-origin"] == response.request.headers["origin"]
        return response

    def news(token, last_id=""):
        headers = {"authorization": f"Bearer {token}", "accept": "text/event-stream", "last-event-id": last_id}
        with client.stream("GET", "/stream", headers=headers) as response:
            text = ""
            for chunk in readable(response).iter_text():
                if "unseen" in (text := text + chunk):
                    break
            return text

    asked = {"access-control-request-method": "PATCH"}
    asked["access-control-request-headers"] = "authorization,content-type,last-event-id"
    for origin in ("https://app.example", "capacitor://localhost"):
        assert readable(client.options("/preferences.json", headers=asked | {"origin": origin})).status_code == 200
    assert readable(client.get("/inbox")).status_code == 403
    assert readable(client.get("/stream", headers={"authorization": "Bearer expired"})).status_code == 401
    assert readable(client.get("/openapi.json")).json()["servers"] == [{"url": "/notify"}]

    last_id = re.search(r"id: (\S+)", news("Customer:1"))[1]
    Customer(1).notify_now(Note("for the first", "database", "broadcast"))
    assert re.search(r'(?s)for the first.*"unread":1', news("Customer:1", last_id))
    assert re.search(r'^id: \S+\s+event: inbox\s+data: {"unread":0', news("Customer:2", last_id))

    client.headers["authorization"] = "Bearer Customer:1"
    device = {"platform": "fcm", "token": "an-fcm-token-of-the-usual-kind"}
    assert readable(client.patch("/preferences.json", json={"quiet_hours": {"start": "22:00", "end": "07:00"}}))
    assert readable(client.post("/devices", json=device)).status_code == 200
    assert Customer(1).notification_preferences.choices().quiet and Customer(1).devices.all()

    client.headers["origin"] = "https://other.example"
    refused = [client.options("/devices", headers=asked), client.request("DELETE", "/devices", json=device)]
    assert [each.status_code for each in refused] == [400, 403]
    assert not any("access-control-allow-origin" in each.headers for each in [*refused, client.get("/inbox")])
    client.headers["origin"] = PAGE["origin"]
    assert readable(client.request("DELETE", "/devices", json=device)).json() == {"removed": True}
