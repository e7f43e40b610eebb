import email
import json
import re
from contextlib import contextmanager
from importlib.resources import files

import httpx
import pytest
from starlette.exceptions import HTTPException

from notify import ConfigurationError, Recipient, Tenancy
from notify.web import portal
from tests.support.forum import News, states
from tests.support.shop import Customer, Note, User
from tests.support.web import serving


@pytest.fixture
def app(make_app, portal_url):
    return make_app(portal_url=portal_url, secret_key="k" * 20)


@contextmanager
def events(client, **headers):
    def parsed(lines):
        event = {}
        for line in lines:
            if line:
                event.update([line.split(": ", 1)])
            elif "event" in event:
                yield event["event"], event["id"], json.loads(event["data"])
                event = {}

    with client.stream("GET", "/stream", headers=headers) as response:
        yield parsed(response.iter_lines())


def visitor_of(client):
    return client.get("/inbox").json()["visitor"]


def link_for(app, recipient):
    recipient.notify_now(News("a", "mail"))
    return email.message_from_bytes(app.sandbox.messages()[0].files["eml"].read_bytes())["List-Unsubscribe"].strip(
        "<> \r\n"
    )


def test_the_inbox_is_paged_and_changed(app, user, client):
    ids = [user.notify_now(Note(str(number), "database")).id for number in range(3)]
    first = client.get("/inbox?limit=2").json()
    assert ([item["data"]["text"] for item in first["items"]], first["unread"]) == (["2", "1"], 3)
    assert client.get(f"/inbox?before={first['next']}").json()["next"] is None
    assert client.post(f"/inbox/{ids[0]}/read").json() == {"unread": 2, "unseen": 2}
    assert len(client.get("/inbox?unread=1").json()["items"]) == 2
    assert client.delete(f"/inbox/{ids[1]}").json() == {"unread": 1, "unseen": 1}
    assert client.post("/inbox/read-all").json() == {"marked": 1, "unread": 0, "unseen": 0}
    assert [client.get(f"/inbox?{query}").status_code for query in ("limit=0", "limit=x", "before=%00")] == [400] * 3


def test_nobody_reaches_anothers_inbox(app, user, client):
    other = Customer(2)
    id = other.notify_now(Note("private", "database")).id
    assert client.get(f"/inbox?recipient=Customer:2&before={'f' * 26}").json()["items"] == []
    assert [client.post(f"/inbox/{id}/read").status_code, client.delete(f"/inbox/{id}").status_code] == [404, 404]
    client.post("/inbox/read-all")
    assert other.inbox.unread_count() == 1
    client.cookies.clear()
    requests = [
        ("GET", "/inbox"),
        ("GET", "/stream"),
        ("GET", "/preferences"),
        ("POST", "/preferences"),
        ("POST", "/inbox/read-all"),
    ]
    assert {client.request(*request).status_code for request in requests} == {401}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site", "origin": "https://blog.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-origin"}, 200),
        ({"sec-fetch-site": "cross-site", "origin": "https://app.example"}, 200),
    ],
)
def test_changes_from_other_sites(app, user, client, headers, status):
    user.notify_now(Note("a", "database"))
    assert (client.post("/inbox/read-all", headers=headers).status_code, user.inbox.unread_count()) == (
        status,
        status == 403,
    )
    form = {"visitor": visitor_of(client)}
    assert client.post("/preferences", data=form, headers=headers, follow_redirects=True).status_code == status


@pytest.mark.databases
def test_the_stream_tells_of_the_inbox_and_resumes_after_a_drop(app, user, client):
    own = visitor_of(client)
    with events(client) as stream:
        assert next(stream) == ("inbox", f"{own}.0", {"unread": 0, "unseen": 0})
        Customer(2).notify_now(Note("another's", "database", "broadcast"))
        sent = user.notify(Note("first", "broadcast"))
        app.drain()
        assert next(stream) == ("notification", f"{own}.1", {"id": sent.id, "type": "Note", "data": {"text": "first"}})
        assert (next(stream), user.inbox.all()) == (("inbox", f"{own}.1", {"unread": 0, "unseen": 0}), [])
    for number in range(120):
        user.notify(Note(str(number), "broadcast"))
    id = user.notify(Note("kept", "database")).id
    app.drain()
    with events(client, **{"last-event-id": f"{own}.1"}) as stream:
        assert sorted(int(next(stream)[2]["data"]["text"]) for _ in range(120)) == list(range(120))
        assert next(stream) == ("inbox", f"{own}.122", {"unread": 1, "unseen": 1})
        user.inbox.mark_read(id)
        assert next(stream) == ("inbox", f"{own}.123", {"unread": 0, "unseen": 0})
        app.forget(user)
        assert list(stream) == []


def test_an_event_id_resumes_only_the_stream_of_its_own_user(app, user, client):
    other = Customer(2)
    with events(client) as stream:
        _, last_id, _ = next(stream)
    client.cookies.set("who", "Customer:2")
    with events(client) as stream:
        next(stream)
    other.notify_now(Note("heard in another tab", "broadcast"))
    with events(client, **{"last-event-id": last_id}) as stream:
        assert next(stream)[0] == "inbox"


@pytest.mark.parametrize("accept", ["*/*", "text/event-stream"])
@pytest.mark.parametrize("successor", [None, "Customer:2"])
def test_an_open_stream_tells_nothing_once_its_session_has_ended(app, user, accept, successor):
    session = {"who": "users:1"}
    with (
        serving(portal(authenticate=lambda _: session["who"])) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=30) as client,
        events(client, accept=accept) as stream,
    ):
        next(stream)
        session["who"] = successor
        user.notify_now(Note("private", "broadcast"))
        assert next(stream, None) is None


def test_a_request_that_names_another_visitor_is_refused(app, user, client):
    other, stale = Customer(2), {"visitor": visitor_of(client)}
    id = other.notify_now(Note("a", "database")).id
    client.cookies.set("who", "Customer:2")
    requests = [("GET", ""), ("POST", "/read-all"), ("POST", f"/{id}/read"), ("POST", f"/{id}/unread")]
    requests.append(("DELETE", f"/{id}"))
    assert {client.request(method, f"/inbox{path}", params=stale).status_code for method, path in requests} == {409}
    assert other.inbox.unread_count() == 1
    assert client.post("/inbox/read-all", params={"visitor": visitor_of(client)}).json()["marked"] == 1


def test_a_form_is_not_saved_onto_the_next_owner_of_its_key(app, user, client, session, save):
    form = {"visitor": visitor_of(client), "was_on": "mail:news"}
    session.delete(user)
    session.commit()
    successor = save(User())
    assert successor.notifiable_key() == "users:1"
    assert client.post("/preferences", data=form).status_code == 409
    assert successor.notification_preferences.allows("news", "mail")


@pytest.mark.databases
def test_without_a_secret_key_a_visitors_id_still_cannot_be_worked_out(make_app, client, tmp_path):
    ids = []
    for settings in ({}, {}, {"database": f"sqlite:///{tmp_path / 'another.db'}"}):
        make_app(**settings)
        ids.append(visitor_of(client))
    assert ids[0] == ids[1] != ids[2]


def test_no_cache_may_keep_what_is_a_visitors_own(app, client):
    for path in ("/inbox", "/preferences", "/stream"):
        with client.stream("GET", path) as response:
            assert response.headers["cache-control"] == "private, no-store"


@pytest.mark.parametrize("stored", [True, False])
def test_one_click_stops_that_category_and_no_password_reset(app, user, stored):
    recipient = user if stored else Recipient(mail="ada@example.com")
    url = link_for(app, recipient)
    assert [httpx.request(method, url, trust_env=False).status_code for method in ("GET", "HEAD")] == [200, 200]
    assert recipient.notification_preferences.allows("news", "mail")
    for body in ({"data": {"List-Unsubscribe": "One-Click"}}, {"files": {"List-Unsubscribe": (None, "One-Click")}}):
        assert (
            httpx.post(url, headers={"origin": "https://webmail.example"}, trust_env=False, **body).status_code == 200
        )
    ids = [recipient.notify(notification).id for notification in (News("b", "mail"), Note("reset", "mail"))]
    app.drain()
    assert [states(app, notification_id=id)["mail"] for id in ids] == [("skipped", "opted_out"), ("sent", None)]
    httpx.post(url.replace("/unsubscribe/", "/resubscribe/"), trust_env=False)
    assert recipient.notification_preferences.allows("news", "mail")


def test_a_token_is_good_only_as_signed_and_only_for_its_own_recipient(app, make_app, user, client, session, save):
    url, others = link_for(app, user), link_for(app, Customer(2))
    forged = f"{others.rpartition('.')[0]}.{url.rpartition('.')[2]}"
    assert [client.post(each).status_code for each in (forged, url[:-3])] == [404] * 2
    make_app(secret_key="n" * 20, old_secret_keys=["k" * 20])
    assert client.get(url).status_code == 200
    session.delete(user)
    session.commit()
    successor = save(User())
    assert (client.post(url).status_code, successor.notification_preferences.allows("news", "mail")) == (404, True)


def test_the_form_changes_only_what_was_changed_and_shows_text_as_text(app, user, client):
    chosen = user.notification_preferences
    chosen.disable("<script>x</script>", "mail")
    assert "<script>x" not in (page := client.get("/preferences").text)
    assert re.search(r'name="was_off" value="mail:&lt;script', page)
    chosen.disable("news", "database")
    own = {"visitor": visitor_of(client)}
    form = {**own, "was_on": ["mail:news", "database:news", "mail:unknown"], "on": "database:news"}
    client.post(
        "/preferences", data={**form, "quiet": "on", "start": "21:30", "end": "06:00", "timezone": "Asia/Tokyo"}
    )
    assert [chosen.allows(*case) for case in (("news", "mail"), ("news", "database"), ("unknown", "mail"))] == [
        False,
        False,
        True,
    ]
    assert chosen.choices().quiet.timezone == "Asia/Tokyo"
    refused = client.post("/preferences", data={**own, "quiet": "on", "start": "", "end": "06:00"})
    assert (refused.status_code, "quiet hours were not saved" in refused.text) == (400, True)


def test_authenticate_may_be_async_and_a_wrong_answer_opens_nothing(app, user, caplog):
    answers = [user, True]

    async def authenticate(request):
        return answers.pop(0)

    with serving(portal(authenticate=authenticate, app=app)) as url:
        assert [httpx.get(f"{url}/inbox", trust_env=False).status_code for _ in range(2)] == [200, 503]
    assert "authenticate must return" in caplog.text
    with pytest.raises(ConfigurationError, match="exact origins"):
        portal(authenticate=authenticate, origins=["*"])


def test_a_challenge_that_authenticate_raises_keeps_its_headers(make_app):
    def authenticate(request):
        raise HTTPException(401, headers={"www-authenticate": "Bearer"})

    with serving(portal(authenticate=authenticate, app=make_app())) as url:
        response = httpx.get(f"{url}/inbox", trust_env=False)
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


def test_a_catalog_made_from_the_template_leaves_no_english(make_app, portal_url, client, tmp_path):
    template = (files("notify") / "i18n/builtin/portal.pot").read_text("utf-8")
    (folder := tmp_path / "translations/he/LC_MESSAGES").mkdir(parents=True)
    (folder / "messages.po").write_text(template.replace('msgstr ""', 'msgstr "שלום"'), "utf-8")
    app = make_app(portal_url=portal_url, secret_key="k" * 20, locale="he", channels={})
    link = link_for(app, Customer())
    client.headers["accept"] = "text/html"
    pages = [
        client.get("/preferences?saved"),
        client.post("/preferences", data={"visitor": visitor_of(client), "quiet": "on", "start": "06:00"}),
        client.post("/preferences"),
        client.post("/preferences", headers={"sec-fetch-site": "cross-site"}),
        client.get(link),
        client.post(link),
        client.get(link[:-3]),
        client.get("/nowhere"),
    ]
    client.cookies.clear()
    for page in (*pages, client.get("/preferences"), client.post("/preferences")):
        # The zones' names and the categories' labels are not the portal's words.
        text = re.sub(
            r'(?s)<select.*?</select>|<label for="frequency-.*?</label>|<th scope="row">.*?</th>|<.*?>', " ", page.text
        )
        assert (set(text.split()), 'dir="rtl"' in page.text) == ({"שלום"}, True)


def test_a_shared_users_inbox_is_filtered_by_tenant(make_app, client):
    app = make_app(tenancy=Tenancy(shared_users=True))
    client.cookies.set("who", "Customer:1")
    for tenant in ("acme", "globex"):
        Customer().notify(Note(tenant, "database"), tenant=tenant)
    app.drain()
    answer = client.get("/inbox?tenant=acme").json()
    assert ([item["tenant"] for item in answer["items"]], answer["unread"]) == (["acme"], 1)
    assert client.get("/inbox?tenant=%07").status_code == 400
