"""The overview says whether notifications are flowing, in a browser and against a real SMTP server."""

import pytest
from playwright.sync_api import expect

from notify import Fail, Report, Retry, Tenancy, Tenant, Throttled
from tests.monitoring.test_health import LATER, MAIL, NEVER, Scripted, mailing, send, server  # noqa: F401
from tests.support.shop import Customer

pytestmark = pytest.mark.processes

expect.set_options(timeout=40_000)


def test_stuck_mail_keeps_it_red_until_one_goes(mailing, server, page, dashboard_url, operator):  # noqa: F811
    app = mailing()
    server.reply("MAIL", LATER, times=None)
    send(app, 40)
    for hours in (0, 2):
        app.drain(advance=hours * 3600)
        page.goto(dashboard_url)
        expect(page.locator(".banner.bad")).to_contain_text("mail through smtp (mail_url) has been failing")
        expect(page.locator(".banner.bad")).to_contain_text(LATER)
        expect(page.locator(".tiles")).to_contain_text("40 waiting")
        expect(page.locator(".tiles")).to_contain_text("40 of them retrying")
        answer = operator.get("/health")
        assert (answer.status_code, answer.json()["details"][0]["providers"]) == (503, ["smtp"])
        assert answer.json()["channels"] == ["mail"]
    server.behave()
    app.drain(advance=3600)
    page.clock.run_for(3000)
    expect(page.locator(".banner.good")).to_have_text("Notifications are flowing")
    expect(page.get_by_role("link", name="0 waiting", exact=True)).to_be_visible()
    assert operator.get("/health").json() == {"ok": True, "problems": []}


def test_mail_that_is_refused_for_good_turns_it_red(mailing, server, page, dashboard_url):  # noqa: F811
    app = mailing()
    server.reply("body", f"{NEVER} <b>now</b>", times=None)
    send(app, 9)
    app.clock.advance(3 * 86400)
    page.goto(dashboard_url)
    expect(page.locator(".banner.bad")).to_contain_text("mail through smtp (mail_url) has been failing for 3d")
    expect(page.locator("#providers .why")).to_contain_text(f"{NEVER} <b>now</b>")


def test_the_banner_says_that_the_sandbox_sends_nothing(app, operator):
    assert "is on, so messages are kept there and not sent." in operator.get("/").text


def test_each_provider_has_a_row(mailing, server, page, dashboard_url):  # noqa: F811
    app = mailing(mail_url=[server.url, second := Scripted()])
    server.reply("MAIL", LATER, times=None)
    ids = [f"{Customer().notify(MAIL).id}.mail" for _ in range(7)]
    second.errors = [Throttled("key-of-the-account is too fast.", after=0.01)]
    app.drain()
    app.drain(advance=60)
    states = ["delivered"] * 3 + ["failed"] * 2 + ["complained"]  # which has arrived too
    app.report("mail", [Report(id, state) for id, state in zip(ids, states, strict=False)])
    app.tally.write()
    page.goto(dashboard_url)
    expect(page.locator(".banner.warn")).to_contain_text("another provider takes its messages")
    smtp, scripted = page.locator("#providers tbody tr").all()
    expect(smtp.locator(".badge")).to_have_text("failing")
    for label, text in {"Accepted": "7", "Delivered": "4", "Bounced": "2", "Complaints": "1"}.items():
        expect(scripted.locator(f"[data-label={label}]")).to_have_text(text)
    expect(scripted.locator("[data-label=Limit]")).to_contain_text("at once")
    expect(scripted.locator(".why")).to_contain_text("*** is too fast.")
    assert "key-of-the-account" not in page.content()


def test_tenants_own_failing_providers_are_listed_and_filtered(mailing, page, dashboard_url):  # noqa: F811
    own = {"acme": Scripted(*[Retry("Busy.")] * 3), "globex": Scripted(*[Fail("No credit.")] * 3)}
    app = mailing(tenancy=Tenancy(profile=lambda tenant: Tenant(mail_url=own[tenant], mail_from="a@example.com")))
    page.goto(dashboard_url)
    expect(page.get_by_role("searchbox", name="Tenant")).to_have_count(0)
    for tenant in own:
        send(app, 3, tenant=tenant, backoff=3600)
    page.reload()
    expect(page.locator(".banner.good")).to_contain_text("Failing among tenants' own providers: 2")
    page.get_by_role("searchbox", name="Tenant").fill("globex")
    page.keyboard.press("Enter")
    expect(page.locator("#tenants tbody .lead")).to_have_text(["globex"])


def test_pause_keeps_the_view_and_fits_a_phone_with_the_numbers(mailing, server, page, dashboard_url):  # noqa: F811
    app = mailing()
    server.reply("MAIL", LATER, times=None)
    send(app, 3)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{dashboard_url}/?range=24h&by=queue")
    page.evaluate("document.querySelectorAll('td[data-label].end, .tiles b').forEach(e => e.textContent = '1,234,567')")
    clipped = """all => all.filter(e => e.getBoundingClientRect().right > 390 || e.scrollWidth > e.clientWidth + 1)
        .map(e => e.outerHTML)"""
    assert page.locator("main :is(td, td button, tbody th, .tiles b, .scrolls)").evaluate_all(clipped) == []
    page.get_by_role("button", name="Pause default").click()
    expect(page.get_by_role("button", name="Resume default")).to_be_visible()
    expect(page.locator(".tabs [aria-current]")).to_have_text(["By queue", "24h"])
