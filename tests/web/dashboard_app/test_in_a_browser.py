import pytest
from playwright.sync_api import expect

from notify import MailMessage, Via
from tests.support.shop import Customer, Note
from tests.support.smtp_server import SmtpServer
from tests.support.web import browser_page
from tests.support.workers import Workers
from tests.web.dashboard_app.test_pages import crawl

pytestmark = pytest.mark.processes

expect.set_options(timeout=40_000)
REPLY = "550 5.7.1 Rejected by the policy of example.com"


def sign_in(page, url):
    page.context.add_cookies([{"name": "role", "value": "operator", "url": url.partition("/ops")[0]}])
    page.goto(url)


def test_a_refused_mail_is_found_by_its_recipient_and_delivered_by_a_retry(
    make_app, database_url, dashboard_url, tmp_path
):
    with SmtpServer() as server, browser_page() as page:
        settings = {"mail_url": server.url, "mail_from": "shop@example.com"}
        make_app(sandbox=False, **settings)
        server.reply("body", REPLY)
        sign_in(page, dashboard_url)
        expect(page.get_by_text("No worker is running.")).to_be_visible()
        with Workers(tmp_path, database=database_url, app="tests.support.shop", **settings) as workers:
            workers.start()
            Customer().notify(Note("Your invoice", "mail"))
            expect(page.get_by_role("link", name="1 in the failed list")).to_be_visible()  # without a reload
            page.get_by_role("searchbox").fill("grace@example.com")
            page.keyboard.press("Enter")
            page.get_by_role("link", name="Note").click()
            expect(page.locator(".timeline")).to_contain_text(REPLY)
            assert server.messages == []
            page.get_by_role("button", name="Retry").click()
            expect(page.get_by_role("heading", level=1)).to_contain_text("sent")
            expect(page.locator(".timeline")).to_contain_text(REPLY)
        assert [mail.recipients for mail in server.messages] == [["grace@example.com"]]


class Scripted(Note):
    def to_mail(self, user):
        return MailMessage().subject("Scripted").template("scripted.html")


def test_every_page_fits_a_phone_draws_its_charts_and_runs_no_script_of_a_mail(app, dashboard_url, operator):
    app.templates.mkdir()
    (app.templates / "scripted.html").write_text("<p>Plain</p><script>document.body.innerText = 'Ran'</script>")
    Customer(email="a-very-long-address-" * 3 + "@example.com").notify(Note("Hello " * 40, "mail"))
    Customer(email="mistyped").notify(Note("hello", "mail", Via("sms", route="+14155550100"), Via("slack", route="#a")))
    scripted = Customer().notify(Scripted("", "mail"))
    app.drain()
    with browser_page(viewport={"width": 375, "height": 700}) as page:
        sign_in(page, dashboard_url)
        expect(page.locator("[data-chart] canvas")).to_have_count(4)
        for path in crawl(operator):
            page.goto(dashboard_url + path)
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
        page.goto(f"{dashboard_url}/sandbox/{scripted.id}.mail")
        expect(page.frame_locator(".phone iframe").locator("body")).to_have_text("Plain", use_inner_text=True)
        page.goto(f"{dashboard_url}/sandbox/{scripted.id}.mail/html")
        expect(page.locator("body")).to_have_text("Plain", use_inner_text=True)
