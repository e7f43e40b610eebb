"""What a page leaves out can be reached, or the page says that it was left out."""

import html
import re

import pytest

from notify import Fail, Job, Via
from notify.monitoring import listings
from notify.monitoring import search as searching
from notify.web.dashboard_app import failures
from tests.support.shop import Customer, Note
from tests.web.dashboard_app.test_pages import listed

NO_MATCH = "No delivery matches"


class Member(Customer):
    def notifiable_key(self):
        return f"acme/members:{self.id}"


class Broken(Job):
    def __init__(self, problem):
        self.problem = problem

    def handle(self):
        raise Fail(self.problem)


def search(operator, text, **query):
    return operator.get("/deliveries", params={"q": text, **query}).text


def following(operator, text, label):
    """That page, and those that the link with this label leads to."""
    pages = [text]
    while found := re.search(rf'href="([^"]+)">{label}</a>', pages[-1]):
        pages.append(operator.get(operator.base_url.join(html.unescape(found[1]))).text)
    return pages


def test_a_queued_delivery_is_found_by_a_key_of_any_form_and_by_its_id(app, operator):
    sent = Member().notify(Note(), delay=600)
    for text in ("acme/members:1", sent.id, f"{sent.id}.push"):
        page = search(operator, text)
        assert (f'title="{sent.id}.push"' in page, NO_MATCH in page) == (True, False), text
    assert NO_MATCH in search(operator, "acme/members:2")


@pytest.mark.databases
def test_every_queued_delivery_can_be_reached(app, operator, monkeypatch):
    monkeypatch.setattr(listings, "_JOBS_SEARCHED", 4)
    monkeypatch.setattr(listings, "PAGE", 2)
    wanted = [f"{Customer(1).notify(Note(), delay=600).id}.push" for _ in range(5)]
    app.clock.advance(1)
    for _ in range(6):
        Customer(2).notify(Note(), delay=600)
    pages = following(operator, search(operator, "Customer:1"), "Search older jobs")
    assert not any(NO_MATCH in page for page in pages)
    assert sorted(re.findall(r'title="(\w+\.push)"', "".join(pages))) == sorted(wanted)


def test_jobs_in_redis_are_searched_and_a_longer_queue_is_owned_up_to(make_app, operator, redis, monkeypatch):
    make_app(queue_url=redis.url())
    sent = Customer(1).notify(Note())
    Customer(2).notify(Note())
    assert f'title="{sent.id}.push"' in search(operator, "Customer:1")
    assert NO_MATCH in search(operator, "Customer:3")
    monkeypatch.setattr(listings, "_BROKER_JOBS_SEARCHED", 1)
    page = search(operator, "Customer:2")
    assert ("could not all be searched" in page, NO_MATCH in page) == (True, False)


def test_a_broker_that_cannot_list_its_jobs_is_owned_up_to(make_app, operator, beanstalkd):
    make_app(queue_url=beanstalkd.url())
    Customer().notify(Note())
    page = search(operator, "Customer:1")
    assert ("could not all be searched" in page, NO_MATCH in page) == (True, False)


@pytest.mark.databases
def test_a_tag_is_found_as_it_is_spelled_even_if_it_looks_like_a_key(app, operator):
    ids = {tag: f"{Customer().notify_now(Note(), tags=[tag]).id}.push" for tag in ("incident:7", "VIP", "vip")}
    assert listed(operator, q="incident:7") == [ids["incident:7"]]
    assert listed(operator, tag="VIP") == listed(operator, q="VIP") == [ids["VIP"]]


def test_the_last_page_does_not_deny_the_earlier_ones(app, operator, monkeypatch):
    monkeypatch.setattr(searching, "ROWS_SEARCHED", 2)
    for channel in ("push", "push", "push", "push", "database"):
        app.clock.advance(1)
        Customer().notify_now(Note("a", channel))
    pages = following(operator, search(operator, "", channel="database"), "Older")
    assert (len(pages), any(NO_MATCH in page for page in pages)) == (2, False)


@pytest.mark.databases
def test_an_address_finds_all_its_owners_or_says_that_there_are_more(app, operator, monkeypatch):
    monkeypatch.setattr(searching, "PAGE", 3)
    ids = [Customer(id).notify_now(Note("a", "mail", "push")).id for id in range(1, 8)]
    pages = following(operator, search(operator, "grace@example.com", channel="push"), "Older")
    assert set(re.findall(r'/deliveries/(\w+)\.push">', "".join(pages))) == set(ids)
    assert "latest owners" not in pages[0]
    monkeypatch.setattr(searching, "_MOST_OWNERS", 6)
    assert "latest owners" in search(operator, "grace@example.com")


def test_a_search_by_address_does_not_deny_what_it_cannot_see(app, operator):
    Customer().notify_now(Note("a", Via("mail", route=["ada@example.com", "second@example.com"])))
    Customer(email="later@example.com").notify(Note("a", "mail"), delay=600)
    assert not any(NO_MATCH in search(operator, text) for text in ("second@example.com", "later@example.com"))


def test_every_group_of_failures_can_be_reached(app, operator, monkeypatch):
    monkeypatch.setattr(failures, "_PAGE", 2)
    problems = [f"The {what} is gone." for what in ("file", "row", "key", "host", "disk")]
    for problem in problems:
        Broken(problem).dispatch()
        app.drain(advance=1)
    pages = following(operator, operator.get("/failed").text, "Older")
    assert sorted(re.findall(r">(The \w+ is gone\.)<", "".join(pages))) == sorted(problems)


def test_a_mail_is_found_by_its_message_id(app, operator):
    wanted, other = (Customer(id).notify(Note("Hello", "mail")).id for id in (1, 2))
    app.drain()
    page = search(operator, f"<{wanted}.mail@example.com>")
    assert (f"/{wanted}.mail" in page, other in page) == (True, False)
