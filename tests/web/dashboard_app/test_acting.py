"""What an operator sees while the page refreshes, and before and after an action."""

import re
import time

import pytest
from playwright.sync_api import expect

from notify import Fail, Mention, Mrkdwn, SlackMessage, Tenancy, Via, batch, send_to_many
from notify.web.dashboard_app import jobs, sandbox
from tests.support.shop import Customer, Note
from tests.web.dashboard_app.test_pages import Import, OnlyImport

pytestmark = pytest.mark.processes
PHONE = {"width": 390, "height": 700}


class Export(Import):
    pass


class Later(Import, delay=600):
    pass


@pytest.fixture
def visit(page, dashboard_url):
    """Opens a page whose time stands still."""
    page.clock.pause_at(time.time() + 3600)
    page.add_init_script("window.updates = 0; addEventListener('updated', () => updates++)")
    return lambda path: page.goto(dashboard_url + path)


def refresh(page):
    updates = page.evaluate("updates")
    page.clock.run_for(3000)
    page.wait_for_function("before => updates > before", arg=updates)


def fail(app, *failing):
    for job in failing:
        job.dispatch()
        app.drain(advance=1)
        app.clock.advance(1)


def press(page, button, *, agree=True):
    """Returns the question that was asked."""
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept() if agree else dialog.dismiss()))
    if agree:
        with page.expect_navigation():
            button.click()
    else:
        button.click()
    return asked[0]


def named(page, name):
    return page.get_by_role("button", name=name, exact=True)


def leads(page):
    return page.locator("tbody .lead")


def expect_outcome(page, tone, text):
    expect(page.locator(f"#outcome.{tone}")).to_contain_text(text)


def test_rows_stay_under_the_pointer_and_a_click_deletes_the_group_that_it_names(app, page, visit):
    fail(app, Export("No disk."), Export("No disk."), Import("No file."), Import("No file."))
    visit("/failed")
    button = named(page, "Forget all").first
    button.hover()
    place = button.bounding_box()
    fail(app, Export("No disk."), OnlyImport("No row."))
    refresh(page)
    expect(leads(page)).to_have_text(["Import", "Export"])
    expect(page.locator("tbody .badge")).to_have_text(["2", "3"])
    expect(page.locator("#paused")).to_contain_text("Updates are paused. Rows keep their places", use_inner_text=True)
    assert button.bounding_box() == place
    page.mouse.move(0, 0)
    refresh(page)
    expect(leads(page)).to_have_text(["OnlyImport", "Export", "Import"])
    expect(page.locator("#paused")).to_be_hidden()
    question = press(page, named(page, "Forget everything"), agree=False)
    assert question.splitlines() == [
        "Delete all 6 failed jobs for good?",
        "",
        "• 1 OnlyImport: No row.",
        "• 3 Export: No disk.",
        "• 2 Import: No file.",
    ]
    question = press(page, named(page, "Forget all").last)
    assert question == "Delete 2 failed Import jobs for good?\n\nLatest error, in the lane jobs: No file."
    expect_outcome(page, "good", "Deleted 2 jobs")
    assert {job.name for job in app.failed.list()} == {"OnlyImport", "Export"}


def test_a_row_that_has_gone_keeps_its_place_and_retrying_it_is_no_success(app, page, visit):
    fail(app, Import("No file."))
    visit("/failed")
    named(page, "Retry it").hover()
    app.failed.flush()
    refresh(page)
    expect(page.locator("tr.gone")).to_contain_text("No file.")
    press(page, named(page, "Retry it"))
    expect_outcome(page, "warn", "Nothing was queued")


def test_rows_with_buttons_never_move_on_a_touch_screen(app, page, visit):
    page.context.new_cdp_session(page).send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    fail(app, Import("No file."))
    visit("/failed")
    fail(app, Export("No disk."))
    refresh(page)
    expect(leads(page)).to_have_text(["Import"])
    named(page, "Update now").click()
    expect(leads(page)).to_have_text(["Export", "Import"])


def test_a_refresh_keeps_ticks_and_focus_and_retry_stays_in_the_group(app, page, visit):
    fail(app, *(Import(f"Row {n} is empty.") for n in range(3)))
    visit(f"/failed?cause={app.failed.list()[0].cause}")
    address = page.url
    named(page, "Retry selected").click()
    expect_outcome(page, "warn", "no job was selected")
    page.mouse.move(0, 0)
    box = page.locator("tr", has_text="Row 1").get_by_role("checkbox")
    box.press("Space")
    app.clock.advance(120)
    refresh(page)
    expect(page.locator("time").first).to_have_text("2m ago")  # focus freezes nothing
    expect(page.locator("#paused")).to_be_hidden()
    fail(app, Import("Row 3 is empty."))
    refresh(page)
    expect(page.locator("#paused")).to_contain_text("1 new")
    named(page, "Update now").dispatch_event("click")
    expect(page.get_by_role("checkbox")).to_have_count(4)
    expect(box).to_be_focused()
    expect(page.locator("tr:has(:checked)")).to_contain_text("Row 1")
    question = press(page, named(page, "Forget selected"), agree=False)
    assert question == "Delete 1 selected job for good?\n\n• Import: Row 1 is empty."
    with page.expect_navigation():
        named(page, "Retry selected").click()
    expect_outcome(page, "good", "Queued 1 job again.")
    expect(page).to_have_url(address)
    assert [job.error[:5] for job in app.failed.list()] == ["Row 3", "Row 2", "Row 0"]


def test_a_refresh_keeps_selected_text_and_the_row_being_read(app, page, visit):
    send_to_many(map(Customer, range(50)), Note())
    app.drain()
    visit("/deliveries")
    row = page.locator("#" + page.locator("tbody tr").nth(30).get_attribute("id").replace(".", r"\."))
    row.scroll_into_view_if_needed()
    place = row.bounding_box()
    app.clock.advance(1)
    send_to_many(map(Customer, range(50, 80)), Note())
    app.drain()
    refresh(page)
    assert row.bounding_box() == place
    expect(page.locator("#paused")).to_contain_text("30 new, 30 no longer on this page")
    page.evaluate("scrollTo(0, 0)")
    refresh(page)
    expect(row).to_have_count(0)
    page.locator("time").first.select_text()
    selected = page.evaluate("String(getSelection())")
    app.clock.advance(120)
    refresh(page)
    assert page.evaluate("String(getSelection())") == selected != ""
    expect(page.locator("time").last).to_have_text("2m ago")
    expect(page.locator("#paused")).to_contain_text("Selected text is not updated")


def test_a_button_stays_under_the_pointer_while_what_is_above_it_grows_or_shrinks(app, page, visit):
    page.set_viewport_size({"width": 1200, "height": 3000})
    visit("/")
    button = named(page, "Pause default")
    for change in ("insertAdjacentHTML('afterend', '<p>A problem that has passed</p>')", "remove()"):
        page.evaluate(f"document.querySelector('.banner').{change}")  # the refresh undoes it
        button.hover()
        place = button.bounding_box()
        refresh(page)
        assert button.bounding_box() == pytest.approx(place, abs=1)


def test_a_server_that_hangs_or_refuses_is_told_until_it_answers(app, page, visit):
    visit("/jobs")
    stale, hanging = page.get_by_role("alert"), []
    page.route("**/jobs", lambda route: hanging.append(route))
    with page.expect_request("**/jobs"):
        page.clock.run_for(3000)
    expect(stale).to_be_hidden()
    page.clock.run_for(5000)
    expect(stale).to_contain_text("The server is not answering. This page shows what was true at")
    expect(page.locator("#jobs")).to_have_css("filter", "grayscale(1)")
    with page.expect_event("requestfailed"):
        page.clock.run_for(25_000)
    page.route("**/jobs", lambda route: route.fulfill(status=503), times=1)
    page.clock.run_for(3000)
    expect(stale).to_contain_text("error 503")
    page.route("**/jobs", lambda route: route.continue_())
    refresh(page)
    expect(stale).to_be_hidden()


def test_a_failed_job_leads_to_its_delivery_and_recipient_and_retry_stays_on_it(app, push, page, visit):
    push.script.append(Fail("The device is gone."))
    id = f"{Customer().notify(Note()).id}.push"
    app.drain()
    visit(f"/failed/job/{id}")
    address = page.url
    assert "/recipient?key=" in page.locator(".facts").get_by_role("link").get_attribute("href")
    assert page.get_by_role("link", name="Note").get_attribute("href").endswith(f"/deliveries/{id}")
    question = press(page, named(page, "Forget"), agree=False)
    assert question == "Delete the failed Note job for good?\n\nThe device is gone."
    with page.expect_navigation():
        named(page, "Retry").click()
    expect_outcome(page, "good", "Queued 1 job again.")
    expect(page).to_have_url(address)
    app.drain()
    refresh(page)
    expect(page.locator("#logged .badge")).to_have_text("sent")


def test_the_page_of_a_retried_job_outlasts_a_reload(app, page, visit):
    fail(app, Import("No file."))
    visit(f"/failed/job/{app.failed.list()[0].id}")
    with page.expect_navigation():
        named(page, "Retry").click()
    expect(page).to_have_url(re.compile(r"^[^?]+$"))
    assert page.reload().status == 200
    expect(page.locator("h1")).to_have_text("This job is not in the failed list")


def test_a_batch_counts_what_ran_and_only_a_running_one_is_cancelled(app, page, visit):
    large = batch([Import()] * 10 + [Later()] * 90, name="Large").dispatch()
    small = send_to_many([Customer()], Note(), batch=True)
    visit("/batches")
    app.drain()
    row = page.locator(f"#batch-{large.id}")
    press(page, page.locator(f"#batch-{small.id} button"))
    expect_outcome(page, "warn", "Nothing was cancelled: the batch had already finished.")
    assert not small.cancelled
    assert press(page, row.get_by_role("button")) == "Cancel the batch “Large”, which has 90 jobs left?"
    expect_outcome(page, "good", "The batch is cancelled.")
    app.drain()
    refresh(page)
    expect(row.locator("td")).to_have_text(["Large", "cancelled", "10 of 100 ran", "90 never ran", ""])
    expect(row.locator("progress")).to_have_js_property("position", 0.1)


def every_page(page, cells):
    texts = page.locator(cells).all_inner_texts()
    while (older := page.get_by_role("link", name="Older")).count():
        with page.expect_navigation():
            older.click()
        texts += page.locator(cells).all_inner_texts()
    expect(page.get_by_role("link", name="Newest")).to_be_visible()
    return texts


def test_each_list_is_filtered_by_tenant_and_paged_to_its_end(make_app, push, page, visit, monkeypatch):
    app = make_app(tenancy=Tenancy(shared_users=True))
    monkeypatch.setattr(jobs, "_BATCHES_A_PAGE", 2)
    monkeypatch.setattr(sandbox, "_PAGE", 2)
    for n in range(3):
        for tenant, kind in (("acme", Import), (7, Export)):
            batch([kind("No.")], name=f"{tenant} finished {n}").dispatch(tenant=tenant)
            batch([kind()], name=f"{tenant} running {n}").dispatch(tenant=tenant, delay=600)
            Customer(email=f"{n}@{tenant}.example.com").notify(Note("hello", "mail"), tenant=tenant)
        app.drain(advance=1)
    send_to_many([Customer()], Note(), batch=True, tenant=7, delay=600)
    visit("/jobs?state=delayed")
    page.get_by_role("searchbox", name="Tenant").fill("acme")
    with page.expect_navigation():
        named(page, "Filter").click()
    expect(leads(page)).to_have_text(["Import"] * 3)

    def go_to(name):
        with page.expect_navigation():
            page.get_by_role("link", name=name, exact=True).click()

    go_to("Failed")
    expect(leads(page)).to_have_text(["Import"])
    go_to("Batches")
    assert every_page(page, ".lead") == [f"acme {state} {n}" for state in ("running", "finished") for n in (2, 1, 0)]
    go_to("Sandbox")
    assert every_page(page, ".wraps a") == [f"{n}@acme.example.com" for n in (2, 1, 0)]
    visit("/batches?tenant=7")
    expect(leads(page)).to_have_text(["Note", "7 running 2"])


class Alert(Note):
    def to_slack(self, user):
        styled = "{} *Disk _full_* on `db-1` :fire: :+1::skin-tone-3: ~ok~ :ours:\n> {}\n```a *b* <!here>```"
        accessory = {"type": "button", "style": "danger", "text": {"type": "plain_text", "text": "Stop :x:"}}
        return (
            SlackMessage()
            .section(Mrkdwn(styled).format(Mention("here"), self.text))
            .blocks({"type": "section", "text": Mrkdwn("Ask <@U123> in <#C1|ops>"), "accessory": accessory})
            .section(self.text)
            .button("Open", "https://example.com", style="primary")
        )


def test_the_slack_preview_draws_the_markup_and_leaves_users_text_as_text(app, page, visit):
    typed = "*not* _this_ <!channel> <img src=x> &copy;"
    sent = Customer().notify(Alert(typed, Via("slack", route="#ops")))
    app.drain()
    page.set_viewport_size(PHONE)
    visit(f"/sandbox/{sent.id}.slack")
    post = page.locator(".section").first
    expect(post).to_contain_text("@here Disk full on db-1 🔥 👍🏼 ok :ours:")
    for tag, text in {"b": "Disk full", "i": "full", "s": "ok", "code": "db-1", "pre": "a *b* @here"}.items():
        expect(post.locator(tag)).to_have_text(text)
    assert post.locator("blockquote").inner_text().replace("\xad", "").strip() == typed
    expect(page.locator(".section").last).to_have_text(typed)
    expect(page.locator(".mention")).to_have_text(["@here", "@here", "@U123", "#ops"])
    expect(page.locator(".section .button")).to_have_text("Stop ❌")
    expect(page.locator(".section .button")).to_have_css("background-color", "rgb(224, 30, 90)")
    expect(page.locator(".actions .button")).to_have_css("background-color", "rgb(0, 122, 90)")


CLIPPED = """() => [...document.querySelectorAll("main :is(td, th, button, input, .tiles b)")]
  .filter((each) => each.getBoundingClientRect().right > 390 || each.scrollWidth > each.clientWidth + 1)
  .map((each) => each.outerHTML)"""


def test_no_button_or_number_is_cut_off_on_a_phone(make_app, page, visit):
    app = make_app(tenancy=Tenancy(shared_users=True))
    fail(app, Import("x" * 200), Import("x" * 200))
    batch([Import()], name="y" * 100).dispatch(queue="q" * 60)
    page.set_viewport_size(PHONE)
    for path in ("/", "/jobs", "/failed", f"/failed?cause={app.failed.list()[0].cause}", "/batches"):
        visit(path)
        assert page.evaluate(CLIPPED) == [], path
