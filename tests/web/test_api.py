"""Every request of these tests, and its response, is held to the OpenAPI document."""

import json
import re

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from starlette.routing import Route

from notify import Category, Tenancy
from notify.web import portal
from tests.support.forum import CATEGORIES, Commented, News, states
from tests.support.shop import Customer, Note

TOKEN = "an-fcm-token-of-the-usual-kind"
NOT_JSON = re.compile(r"/preferences|/(unsubscribe|resubscribe|unfollow|receipts)/.*|/[\w-]+\.js|/openapi\.json")


class Digested(Commented, category="replies"):
    pass


@pytest.fixture
def app(make_app):
    categories = CATEGORIES | {"replies": Category(channels=["mail"])}
    return make_app(categories=categories, channels={}, tenancy=Tenancy(current=lambda: "acme", shared_users=True))


@pytest.fixture
def document(app, client):
    return client.get("/openapi.json").json()


@pytest.fixture
def used():
    return set()


@pytest.fixture
def api(client, document, used):
    components = json.loads(json.dumps(document["components"]))
    for schema in components["schemas"].values():
        schema["additionalProperties"] = False

    def hold(body, described):
        schema = {**described["content"]["application/json"]["schema"], "components": components}
        Draft202012Validator(schema).validate(json.loads(body))

    def check(response):
        request, method = response.request, response.request.method.lower()
        path = re.sub(r"/[0-9a-f]{26}", "/{id}", request.url.path.removeprefix(document["servers"][0]["url"]))
        operation = document["paths"][path][method]
        assert response.headers["content-type"] == "application/json"
        hold(response.read(), operation["responses"][str(response.status_code)])
        if response.is_success:
            used.add(operation["operationId"])
            assert set(request.url.params) <= {parameter["name"] for parameter in operation["parameters"]}
            if request.content:
                hold(request.content, operation["requestBody"])

    client.event_hooks["response"] = [check]
    return client


def choice(preferences, category, channel):
    return next(each for each in preferences["choices"] if (each["category"], each["channel"]) == (category, channel))


def patch(api, *choices, **more):
    listed = [{"category": category, "channel": channel, **change} for category, channel, change in choices]
    return api.patch("/preferences.json", json={"choices": listed, **more})


def test_the_document_is_valid_and_lists_every_route_that_is_no_page(document):
    validate(document)
    routes = [each for each in portal(authenticate=bool).routes if isinstance(each, Route)]
    served = {(r.path, m.lower()) for r in routes if not NOT_JSON.fullmatch(r.path) for m in r.methods - {"HEAD"}}
    assert served == {(path, method) for path, methods in document["paths"].items() for method in methods}


def test_every_operation_answers_as_documented_and_only_to_its_own_user(user, api, document, used):
    id = user.notify_now(News("a", "database")).id
    bodies = {"addDevice": {"platform": "fcm", "token": TOKEN}, "changePreferences": {}}
    operations = [(m, path, each) for path, methods in document["paths"].items() for m, each in methods.items()]
    for method, path, operation in operations[1:]:
        url = path.replace("{id}", id)
        body = bodies.get(operation["operationId"], {"token": TOKEN}) if "requestBody" in operation else None
        assert api.request(method, url, json=body, headers={"cookie": ""}).status_code == 401
        assert api.request(method, url, json=body, params={"visitor": "someone else"}).status_code == 409
        if method != "get":
            assert api.request(method, url, json=body, headers={"origin": "https://other.example"}).status_code == 403
        if "{id}" in path:
            assert api.request(method, url, headers={"cookie": "who=users:2"}).status_code == 404
        if body is not None:
            assert api.request(method, url, content=json.dumps(body)).status_code == 415
            assert api.request(method, url, json="x" * 300_000).status_code == 413
            for bad in (b"", b"[]", b'{"token": "\xff", "choices": 1}', b'{"token": {"a":' + b"[" * 100_000):
                headers = {"content-type": "application/json"}
                assert api.request(method, url, content=bad, headers=headers).status_code == 400
        assert api.request(method, url, json=body).status_code == 200
    assert {each["operationId"] for _, _, each in operations} - used == {"stream"}


def test_items_are_seen_archived_and_filtered(user, api):
    news, note = (user.notify_now(kind("a", "database")).id for kind in (News, Note))

    def listed(query=""):
        return [item["id"] for item in api.get(f"/inbox?{query}").json()["items"]]

    assert [listed(each) for each in ("type=Note", "category=news", "tenant=other")] == [[note], [news], []]
    assert api.post("/inbox/seen-all?category=news").json() == {"marked": 1, "unread": 1, "unseen": 0}
    assert api.get("/inbox/counts").json() == {"unread": 2, "unseen": 1}
    assert api.post(f"/inbox/{note}/seen").json() == {"unread": 2, "unseen": 0}
    assert api.post(f"/inbox/{note}/archive").json() == {"unread": 1, "unseen": 0}
    assert [listed(f"archived={each}") for each in ("", "true", "all")] == [[news], [note], [note, news]]
    assert api.post(f"/inbox/{note}/unarchive").json()["unread"] == 2
    for bad in ("archived=maybe", "type=%00", "type=a&type=b", "limit=101"):
        assert bad.partition("=")[0] in api.get(f"/inbox?{bad}").json()["error"]


def test_a_filter_in_the_body_is_refused_rather_than_mark_every_item(user, api):
    user.notify_now(Note("a", "database"))
    for path in ("/inbox/read-all", "/inbox/seen-all"):
        response = api.post(path, json={"category": "news"})
        assert response.status_code == 400 and "?category=" in response.json()["error"]
    assert user.inbox.counts() == (1, 1)
    api.event_hooks["response"] = []
    assert api.post("/inbox/read-all", json={"csrf": "x"}).json()["marked"] == 1


def test_preferences_show_what_would_happen_and_a_patch_changes_only_what_it_names(app, user, api):
    app.tenant_preferences("acme").disable("news", "database", locked=True)
    shown = api.get("/preferences.json").json()
    assert shown["categories"][0] == {"name": "news", "label": "Product news"}
    assert [(each["category"], each["channel"], each["enabled"], each["locked"]) for each in shown["choices"]] == [
        ("news", "mail", True, False),
        ("news", "database", False, True),
        ("news", "sms", True, False),
        ("offers", "mail", False, False),
        ("security", "mail", True, True),
        ("security", "sms", True, True),
        ("replies", "mail", True, False),
    ]
    hours = {"start": "22:00", "end": "07:00", "timezone": "Europe/Berlin"}
    patch(api, ("offers", "mail", {"enabled": True}), ("replies", "mail", {"frequency": "daily"}), quiet_hours=hours)
    shown = patch(api, ("news", "mail", {"enabled": False}), quiet_hours={"end": "08:00"}).json()
    assert shown == api.get("/preferences.json").json()
    assert (choice(shown, "offers", "mail")["enabled"], shown["quiet_hours"]) == (True, hours | {"end": "08:00"})
    assert choice(shown, "replies", "mail")["frequency"] == "daily"
    assert choice(shown, "news", "mail")["reason"] == "opted_out"
    assert states(app, notification_id=user.notify_now(News("a", "mail")).id) == {"mail": ("skipped", "opted_out")}
    shown = patch(api, ("replies", "mail", {"frequency": None}), quiet_hours=None).json()
    assert (shown["quiet_hours"], choice(shown, "replies", "mail")["frequency"]) == (None, None)


def test_a_patch_with_one_bad_change_saves_nothing(user, api):
    before, good = api.get("/preferences.json").json(), ("news", "mail", {"enabled": False})
    hours = {"start": "22:00", "end": "07:00"}
    for bad, quiet, cause in [
        (("security", "mail", {"enabled": False}), hours, "locked"),
        (("offers", "database", {"enabled": True}), hours, "not offered"),
        (("news", "database", {"frequency": "daily"}), hours, "frequency"),
        (("news", "mail", {"enabld": True}), hours, "enabld"),
        (("news", "mail", {"enabled": "false"}), hours, "bool"),
        (good, {"start": "22:00"}, "an end"),
        (good, hours | {"end": "25:00"}, "25:00"),
        (good, hours | {"timezone": "../Mars\0"}, "Mars"),
    ]:
        response = patch(api, good, bad, quiet_hours=quiet)
        assert response.status_code == 400 and cause in response.json()["error"]
    assert api.get("/preferences.json").json() == before


def test_a_listed_origin_may_send_any_header_and_another_origin_none(app, client):
    asked = {"access-control-request-method": "PATCH", "access-control-request-headers": "x-api-key, sentry-trace"}
    listed, other = (
        client.options("/preferences.json", headers={**asked, "origin": origin})
        for origin in ("https://app.example", "https://other.example")
    )
    assert (listed.status_code, listed.headers["access-control-allow-headers"]) == (200, "x-api-key, sentry-trace")
    assert (other.status_code, other.headers.get("access-control-allow-origin")) == (400, None)


def test_the_page_refuses_json(user, client):
    response = client.post("/preferences", json={"visitor": client.get("/inbox").json()["visitor"]})
    assert response.status_code == 415 and response.json()["error"].startswith("Nothing was saved")


def test_a_device_belongs_to_whoever_added_it_last(app, user, api):
    other, named = {"cookie": "who=Customer:2"}, {"token": TOKEN}
    added = api.post("/devices", json={"platform": "fcm", **named}).json()
    assert api.get("/devices").json()["devices"] == [added] and TOKEN not in str(added)
    assert api.request("DELETE", "/devices", json=named, headers=other).json() == {"removed": False}
    assert [api.post("/devices/check", json=named, headers=h).json()["registered"] for h in ({}, other)] == [1, 0]
    api.post("/devices", json={"platform": "fcm", **named}, headers=other)
    assert (user.devices.all(), [device.token for device in Customer(2).devices.all()]) == ([], [TOKEN])
    assert api.request("DELETE", "/devices", json={"token": added["id"]}, headers=other).json() == {"removed": True}
    for platform, cause in [("apns", "hexadecimal"), ("web", "subscription"), ("pager", "platform")]:
        response = api.post("/devices", json={"platform": platform, **named})
        assert response.status_code == 400 and cause in response.json()["error"]


def test_a_device_past_the_limit_is_refused_with_the_cause(user, api):
    for number in range(50):
        user.devices.add("fcm", f"{TOKEN}-{number}")
    response = api.post("/devices", json={"platform": "fcm", "token": TOKEN})
    assert (response.status_code, "50 devices" in response.json()["error"], len(user.devices.all())) == (400, True, 50)
