"""The tests of a module share one browser, and each has a profile of its own."""

import pytest
from playwright.sync_api import expect

from tests.support.web import browser_page


@pytest.fixture(scope="module")
def browser(starts_processes):
    with browser_page() as first:
        yield first.context.browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        context.on("weberror", lambda each: errors.append(each.error))
        context.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        expect.set_options(timeout=30_000)
        yield context.new_page()
    assert errors == []
