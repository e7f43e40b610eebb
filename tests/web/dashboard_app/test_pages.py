import re
from dataclasses import dataclass

import pytest

from notify import Fail, Job, Notification, Recipient, Via, batch, schedule
from notify.monitoring import search
from notify.store import tables
from notify.web.dashboard_app import failures
from tests.support.forum import News
from tests.support.shop import Customer, Note

MARKUP = "<script>alert(1)</script>"
PAGES = ("/", "/deliveries", "/jobs", "/jobs?state=delayed", "/failed", "/batches", "/schedule", "/sandbox")


@dataclass
class Import(Job):
    problem: str = ""

    def handle(self):
        if self.problem:
            raise Fail(self.problem)


@dataclass
class Code(Notification, encrypted=True, tags=["login"]):
    digits: str

    def via(self, user):
        return ["push"]

    def to_push(self, user):
        raise Fail(f"Cannot show {self.digits}")


def crawl(operator):
    """The text of every page that links lead to."""
    prefix, waiting, pages = operator.base_url.path.rstrip("/"), list(PAGES), {}
    while waiting:
        if (path := waiting.pop()) not in pages:
            answer = operator.get(path)
            assert answer.status_code == 200, path
            pages[path] = answer.text
            links = re.findall(rf'<a [^>]*href="{prefix}([^"#]*)"', answer.text)
            waiting += [link.replace("&amp;", "&") for link in links]
    return pages


def listed(operator, **query):
    return re.findall(r'/deliveries/([\w.-]+)">', operator.get("/deliveries", params=query).text)


def test_an_empty_store_has_every_page(app, operator):
    assert "No worker is running." in crawl(operator)["/"]


@pytest.mark.databases
def test_stored_text_stays_text_and_secrets_stay_hidden(make_app, operator, push):
    app = make_app(secret_key="k" * 32, app_name=MARKUP, mail_from="shop@example.com", sms_from="Shop")
    push.script.append(Fail(MARKUP))
    routes = [Via("slack", route="#ops"), Via("sms", route="+14155550100")]
    Customer().notify(Note(MARKUP, "mail", "database", "push", *routes))
    Customer().notify(Code("sesame-739215"))
    batch([Import(MARKUP), Import(MARKUP), Import()], name=MARKUP, allow_failures=True).dispatch()
    schedule.job(Import()).name(MARKUP).daily()
    app.drain()
    Customer().notify(Code("sesame-739215"), delay=60)
    pages = crawl(operator)
    assert sum(path.startswith("/sandbox/") for path in pages) == 3
    assert sum(path.startswith("/failed/job/") for path in pages) == 4
    assert sum("&lt;script&gt;alert(1)" in text for text in pages.values()) == len(pages)
    assert [path for path, text in pages.items() if MARKUP in text or "739215" in text] == []


@pytest.mark.databases
def test_one_box_finds_by_whatever_the_operator_has(app, operator):
    grace = Customer()
    sent = grace.notify(Note("hello", "mail", Via("sms", route="+14155550100")))
    grace.notification_preferences.disable("news")
    skipped = grace.notify(News("Spring", "mail"))
    other = Recipient(mail="alan@example.com").notify(Note("hi", "mail"))
    app.drain()
    own = {f"{sent.id}.mail", f"{sent.id}.sms", f"{skipped.id}.mail"}
    for text in ("grace@example.com", " Grace@Example.com ", grace.notifiable_key()):
        assert set(listed(operator, q=text)) == own, text
    assert listed(operator, q="+1 (415) 555-0100") == [f"{sent.id}.sms"]  # a Via's route may be anyone's
    assert listed(operator, q="alan@example.com") == listed(operator, q=other.id) == [f"{other.id}.mail"]
    assert listed(operator, q="news") == listed(operator, state="skipped") == [f"{skipped.id}.mail"]
    assert listed(operator, q="grace@example.com", channel="sms", notification="Note") == [f"{sent.id}.sms"]
    assert listed(operator, q="nobody@example.com") == listed(operator, q="%") == listed(operator, tag="none") == []


def test_a_mistyped_address_is_found_too(app, operator):
    sent = Customer(email="ken@example").notify(Note("hello", "mail"))
    app.drain()
    assert listed(operator, q="ken@example") == [f"{sent.id}.mail"]


def test_what_has_not_been_tried_yet_is_found_in_the_queue(app, operator):
    Customer().notify(Note(), delay=600)
    assert "Still in the queue" in operator.get("/deliveries", params={"q": Customer().notifiable_key()}).text


def test_paging_reaches_every_match_however_old(app, operator, monkeypatch):
    monkeypatch.setattr(search, "PAGE", 3)
    monkeypatch.setattr(search, "ROWS_SEARCHED", 5)
    wanted = []
    for n in range(30):
        channel = "database" if n < 9 or n == 20 else "push"
        sent = Customer().notify_now(Note("hello", channel))
        wanted += [f"{sent.id}.database"] * (channel == "database")
    found, before = [], ""
    while before is not None:
        found += listed(operator, channel="database", before=before)
        older = re.search(r"before=([\w.-]+)", operator.get(f"/deliveries?channel=database&before={before}").text)
        before = older and older[1]
    assert found == sorted(wanted, reverse=True)


def test_failures_are_grouped_and_handled_by_group_or_one_by_one(app, operator):
    for problem in ("Row 1 is empty.", "Row 22 is empty.", "Row 333 is empty.", "The file is gone."):
        Import(problem).dispatch()
    app.drain()
    (rows, count), (_, other) = sorted(app.failed.groups(10), key=lambda group: -group[1])
    assert (count, other) == (3, 1)
    as_of = re.search(r'name="as_of" value="([^"]+)"', operator.get("/failed").text)[1]
    app.clock.advance(5)
    late = Import("Row 4 is empty.").dispatch()
    app.drain()
    operator.post("/failed/forget", data={"id": [rows.id, "gone"]})
    operator.post("/failed/retry", data={"as_of": as_of, "cause": rows.cause})
    assert (app.failed.count(), app.queues.status()[0].waiting) == (2, 2)
    operator.post("/failed/forget", data={"as_of": as_of})
    assert [job.id for job in app.failed.list()] == [late.id]  # nobody had seen it
    operator.post("/failed/forget")
    assert app.failed.count() == 1


def test_paging_reaches_every_job_that_failed_in_one_moment(app, operator, monkeypatch):
    monkeypatch.setattr(failures, "_PAGE", 3)
    ids = [Import("No.").dispatch().id for _ in range(10)]
    app.drain()
    [latest] = app.failed.list(limit=1)
    app.store.transact(lambda c: c.execute(tables.failed_jobs.update().values(failed_at=latest.failed_at)))
    pages = [text for path, text in crawl(operator).items() if path.startswith("/failed?cause=")]
    assert sorted(re.findall(r'name="id" value="(\w+)"', "".join(pages))) == sorted(ids)


class OnlyImport(Import, unique=True):
    pass


def test_a_job_that_cannot_be_retried_does_not_stop_the_other_selected_ones(app, operator):
    ids = [OnlyImport("No.").dispatch().id, Import("No.").dispatch().id]
    app.drain()
    OnlyImport("No.").dispatch()
    assert "Queued 1 job again" in operator.post("/failed/retry", data={"id": ids}).text
    assert (
        "Nothing was queued. 1 job stayed in the failed list, since a duplicate"
        in operator.post("/failed/retry", data={"id": ids}).text
    )


def test_a_form_that_is_too_large_is_explained(app, operator):
    answer = operator.post("/failed/retry", data={"id": ["x" * 400] * 700})
    assert (answer.status_code, "too large" in answer.text) == (413, True)


def test_the_sandbox_shows_a_post_to_a_slack_webhook(app, operator):
    sent = Customer().notify(Note("hello", Via("slack", route="https://hooks.slack.com/services/T0/B0/sesame")))
    app.drain()
    text = crawl(operator)[f"/sandbox/{sent.id}.slack"]
    assert "hello" in text
    assert "sesame" not in text


def test_pause_resume_cancel_and_unsuppress(app, operator):
    running = batch([Import(), Import()], name="Imports").dispatch()
    assert "Resume default" in operator.post("/queues/default/pause").text
    assert app.drain() == 0
    assert "Pause default" in operator.post("/queues/default/resume").text
    assert "cancelled" in operator.post(f"/batches/{running.id}/cancel").text
    assert running.status().cancelled
    app.suppressions.add("grace@example.com", channel="mail")
    assert "is suppressed" in operator.get("/deliveries?q=grace@example.com").text
    assert "is suppressed" not in operator.post("/suppressions/remove", data={"id": "mail:grace@example.com"}).text


def test_each_suppression_of_an_address_is_shown_and_lifted_by_itself(app, operator):
    for scope in ({"scope": "categories"}, {"sender": "A&B"}):
        app.suppressions.add("+14155550100", **scope)
    page = operator.get("/deliveries", params={"q": "+14155550100"}).text
    assert ("nothing from A&amp;B is sent" in page, "nothing that has a category is sent" in page) == (True, True)
    operator.post("/suppressions/remove", data={"id": "sms:+14155550100", "scope": "sender", "sender": "A&B"})
    assert [each.scope for each in app.suppressions.list()] == ["categories"]


def test_jobs_in_redis_are_listed(make_app, operator, redis):
    app = make_app(queue_url=redis.url())
    Import().dispatch()
    assert ">Import<" in operator.get("/jobs").text
    assert app.drain() == 1
    assert "No job is waiting" in operator.get("/jobs").text


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/?range=9y", 400),
        ("/jobs?state=lost", 400),
        ("/deliveries?q=%00", 400),
        ("/failed?cause=x&until=soon", 400),
        ("/failed?cause=x&until=2027-01-01", 400),
        ("/deliveries/none", 404),
        ("/sandbox/none", 404),
        ("/sandbox/..%2Fapp.db/html", 404),
    ],
)
def test_a_bad_address_is_explained(app, operator, path, status):
    assert operator.get(path).status_code == status
