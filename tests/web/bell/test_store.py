"""The store of inbox.js, in a page on another origin that signs in with a bearer token."""

import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from notify.web import portal
from tests.support.databases import require_program, unavailable
from tests.support.shop import Customer, Note
from tests.support.web import serving
from tests.test_docs import BLOCK, ROOT

ADA, BOB = Customer(1), Customer(2)
TOKENS = {"Bearer ada": ADA, "Bearer bob": BOB}
FRONTEND = Path(__file__).parents[1] / "frontend"
EXAMPLES = {name: code for name, _, _, code in BLOCK.findall((ROOT / "docs" / "bell.md").read_text("utf-8"))}
MAIN = """
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Notifications } from "./Notifications";

createRoot(document.querySelector("main")).render(<StrictMode><Notifications /></StrictMode>);
"""
ON_A_SERVER = """
import { renderToString } from "react-dom/server";
import { Notifications } from "./Notifications";

console.log(renderToString(<Notifications />));
"""
WATCH = """async ([url, options]) => {
  window.inbox = (await import(`${url}/inbox.js`)).createInbox({ token: () => sessionStorage.token, ...options });
  inbox.subscribe((state) => (window.state = state));
}"""


class Offer(Note, category="news"):
    pass


def by_token_or_cookie(request):
    return TOKENS.get(request.headers.get("authorization")) or request.cookies.get("who")


@pytest.fixture
def site_url(tmp_path):
    (tmp_path / "index.html").write_text("<!DOCTYPE html><main></main>")
    with serving(Starlette(routes=[Mount("", StaticFiles(directory=tmp_path, html=True))])) as url:
        yield url


@pytest.fixture
def portal_url(app, site_url):
    mounted = portal(authenticate=by_token_or_cookie, origins=[site_url])
    with serving(Starlette(routes=[Mount("/notify", mounted)])) as url:
        yield f"{url}/notify"


@pytest.fixture
def page(page, site_url, portal_url):
    """The page is signed in by Ada's token, and also has a cookie of Bob's, which must never count."""
    page.context.add_cookies([{"name": "who", "value": BOB.notifiable_key(), "url": portal_url}])
    page.goto(site_url)
    page.evaluate("sessionStorage.token = 'ada'")
    return page


@pytest.fixture
def run_tool(starts_processes, tmp_path, portal_url):
    """Runs a tool in a project that is set up as docs/bell.md says."""
    require_program("node", "nodejs")
    if not (FRONTEND / "node_modules").exists():
        unavailable("React and TypeScript are not installed (make tests/web/frontend/node_modules)")
    (tmp_path / "node_modules").symlink_to(FRONTEND / "node_modules")
    for name in ("inbox.js", "inbox.d.ts"):
        (tmp_path / name).write_bytes(httpx.get(f"{portal_url}/static/{name}", trust_env=False).content)
    (tmp_path / "Notifications.tsx").write_text(EXAMPLES["Notifications.tsx"])
    (tmp_path / "session.ts").write_text(
        f'export const apiUrl = "{portal_url.removesuffix("/notify")}";\n'
        'export const accessToken = async () => sessionStorage.getItem("token");'
    )

    def run(tool, *arguments):
        program = shutil.which(tool, path=FRONTEND / "node_modules" / ".bin") or tool
        result = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def settle(page, texts, **values):
    page.wait_for_function(
        """([texts, values]) => window.state?.loading === false
          && state.items.map((item) => item.data.text).join() == texts
          && Object.entries(values).every(([name, value]) => state[name] === value)""",
        arg=[",".join(texts), values],
    )


def test_the_react_example_lists_reads_archives_and_follows_the_token(page, run_tool, tmp_path):
    for number in range(16):
        ADA.notify_now(Note(f"Order {number}", "database"))
    BOB.notify_now(Note("For Bob", "database"))
    (tmp_path / "main.jsx").write_text(MAIN)
    run_tool("esbuild", "main.jsx", "--bundle", "--format=esm", "--jsx=automatic", "--outfile=main.js")
    page.add_script_tag(url="main.js", type="module")
    heading, items = page.get_by_role("heading"), page.get_by_role("paragraph")
    expect(heading).to_have_text("16 unread")
    page.get_by_role("button", name="Show older").click()
    expect(items).to_have_count(16)
    items.first.get_by_role("button", name="Mark as read").click()
    expect(heading).to_have_text("15 unread")
    items.last.get_by_role("button", name="Archive").click()
    expect(heading).to_have_text("14 unread")
    assert [item.data["text"] for item in ADA.inbox.all(archived=True)] == ["Order 0"]
    ADA.notify_now(Note("Just now", "database"))
    expect(items.first).to_contain_text("Just now")
    page.evaluate("sessionStorage.token = 'bob'")
    ADA.notify_now(Note("Too late", "database"))
    expect(items).to_have_text(["For BobMark as readArchive"])


def test_the_react_example_renders_on_a_server(run_tool, tmp_path):
    (tmp_path / "server.jsx").write_text(ON_A_SERVER)
    options = ["--bundle", "--packages=external", "--format=esm", "--jsx=automatic"]
    run_tool("esbuild", "server.jsx", *options, "--outfile=server.mjs")
    assert run_tool("node", "server.mjs") == "<section><h2>0<!-- --> unread</h2></section>\n"


def test_the_types_fit_the_example_and_name_what_the_store_has(page, portal_url, run_tool, tmp_path):
    ADA.notify_now(Note("Paid", "database"))
    shutil.copy(FRONTEND / "types.ts", tmp_path)
    options = ["--strict", "--skipDefaultLibCheck", "--target", "es2022", "--lib", "es2022,dom", "--jsx", "react-jsx"]
    run_tool("tsc", *options, "--module", "preserve", "types.ts", "Notifications.tsx")
    declared, actual = page.evaluate(
        "(url) => import('./types.js').then(async ({ declared, actual }) => [declared, await actual(url, 'ada')])",
        portal_url,
    )
    assert actual == declared


def test_filters_narrow_the_list_the_counts_and_marking_all(page, portal_url):
    ADA.notify_now(Note("note", "database"))
    offer = ADA.notify_now(Offer("offer", "database")).id
    page.evaluate(WATCH, [portal_url, {"filter": {"category": "news", "type": None}}])
    settle(page, ["offer"], unread=1, unseen=1)
    assert page.evaluate("inbox.markAllSeen()")
    settle(page, ["offer"], unread=1, unseen=0)
    assert page.evaluate("inbox.markAllRead()")
    page.evaluate("inbox.setFilter({ unread: true })")
    settle(page, ["note"], unread=1, unseen=1)
    page.evaluate("inbox.markSeen(state.items[0].id)")
    page.evaluate("(id) => inbox.markUnread(id)", offer)
    settle(page, ["offer", "note"], unread=2, unseen=0)
    page.evaluate("(id) => inbox.archive(id)", offer)
    page.evaluate("inbox.setFilter({ archived: true })")
    settle(page, ["offer"], unread=1)
    page.evaluate("(id) => inbox.unarchive(id)", offer)
    settle(page, [], unread=2)
    page.evaluate("inbox.setFilter({ type: 'Offer' })")
    assert [page.evaluate("(id) => inbox.delete(id)", offer) for _ in range(2)] == [True, False]
    settle(page, [], unread=0, status="ready")
    assert [item.data["text"] for item in ADA.inbox.all()] == ["note"]


def test_no_cookie_stands_in_for_a_token_and_a_failure_names_its_cause(page, portal_url):
    BOB.notify_now(Note("For Bob", "database"))
    page.evaluate("sessionStorage.token = 'expired'")
    page.evaluate(WATCH, [portal_url, {}])
    settle(page, [], status="signed-out", error="Sign in to see this.")
    page.evaluate("sessionStorage.clear(), inbox.refresh()")
    settle(page, [], status="signed-out", error="There is no token.")
    assert not page.evaluate("inbox.markAllRead()")
    page.evaluate("sessionStorage.token = 'bob', inbox.refresh()")
    settle(page, ["For Bob"], status="ready", error=None, unread=1)
    with pytest.raises(Exception, match=r'no filter "kind"\. It has type, category'):
        page.evaluate("inbox.setFilter({ kind: 'Note' })")
    with pytest.raises(Exception, match=r'no option "tokens"\. It has url, token'):
        page.evaluate(WATCH, [portal_url, {"tokens": "bob"}])


def test_the_bell_of_the_example_uses_its_token_and_passes_on_a_long_broadcast(page, portal_url, tmp_path):
    ADA.notify_now(Note("For Ada", "database"))
    (tmp_path / "bell.html").write_text(EXAMPLES["bell.html"].replace("https://api.example.com/notify", portal_url))
    page.goto(f"{page.url}bell.html")
    page.evaluate("addEventListener('notify-broadcast', (event) => (window.heard = event.detail.data.text))")
    page.get_by_role("button", name="Notifications: 1 unread").click()
    expect(page.get_by_role("listitem")).to_contain_text("For Ada")
    expect(page.get_by_role("link", name="Preferences")).to_have_count(0)
    text = "data: é\r\n\r\n\u2028🔔" * 5000
    ADA.notify_now(Note(text, "broadcast"))
    assert page.wait_for_function("window.heard").json_value() == text
