"""The scripts and the service worker are real. `PushManager` is replaced, since it would call a push service."""

import json

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from notify.channels.push import vapid
from notify.web import portal
from tests.support.shop import Customer
from tests.support.web import new_page, serving

PAGE = """<!DOCTYPE html><title>Shop</title><script type="module" src="/notify/push.js"></script>
<button data-notify-push hidden>Notify me</button>"""
# Pages and the worker share the subscription through a cache. Nothing is ever sent to its endpoint.
PUSH_MANAGER = """{
  const stored = () => caches.open("push-service");
  PushManager.prototype.getSubscription = async () => {
    const found = await (await (await stored()).match("/subscription"))?.json();
    if (!found) return null;
    const key = Uint8Array.from(atob(found.key.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
    return {
      endpoint: found.endpoint,
      options: { applicationServerKey: key.buffer },
      toJSON: () => ({ endpoint: found.endpoint, keys: { p256dh: found.key, auth: "A".repeat(22) } }),
      unsubscribe: async () => (await stored()).delete("/subscription"),
    };
  };
  PushManager.prototype.subscribe = async function ({ applicationServerKey: key }) {
    const made = Response.json({ key, endpoint: `${location.origin}/push/${crypto.randomUUID()}` });
    if (!(await this.getSubscription())) await (await stored()).put("/subscription", made);
    return this.getSubscription();
  };
}"""
REGISTRATION = "(await navigator.serviceWorker.getRegistrations())[0]"


@pytest.fixture
def app(make_app):
    url = f"webpush://{vapid.new_key()}"
    return make_app(push_url=url, mail_from="shop@example.com", channels={}, webhook_allow=["127.0.0.0/8"])


class Tab:
    def __init__(self, page, eventually):
        self.page, self.eventually, self.registrations = page, eventually, []
        self.devtools = page.context.new_cdp_session(page)
        self.devtools.on(
            "ServiceWorker.workerRegistrationUpdated", lambda e: self.registrations.extend(e["registrations"])
        )
        self.devtools.send("ServiceWorker.enable")

    def sign_in(self, who):
        self.page.evaluate("(who) => (document.cookie = `who=${who}`)", who)

    def endpoint(self):
        return self.page.evaluate(f"async () => (await {REGISTRATION}.pushManager.getSubscription())?.endpoint")

    def shown(self):
        fields = "({ title, body, data }) => [title, body, data?.url]"
        return self.page.evaluate(f"async () => (await {REGISTRATION}.getNotifications()).map({fields})")

    def push(self, **payload):
        """Hands the worker a push, and waits until it has dealt with it."""
        worker = self.page.context.service_workers[-1]
        worker.evaluate(f"""() => {{
          {PUSH_MANAGER}
          self.handled = new Promise((resolve) => {{
            PushEvent.prototype.waitUntil = function (work) {{
              ExtendableEvent.prototype.waitUntil.call(this, work);
              resolve(work);
            }};
          }});
        }}""")
        target = {"origin": self.page.url, "registrationId": self.registrations[-1]["registrationId"]}
        self.devtools.send("ServiceWorker.deliverPushMessage", {**target, "data": json.dumps(payload)})
        worker.evaluate("handled")


@pytest.fixture
def tab(app, browser, eventually):
    with new_page(browser, permissions=["notifications"]) as page:
        page.context.add_init_script(PUSH_MANAGER)
        yield Tab(page, eventually)


@pytest.fixture
def subscribed(tab):
    mounted = portal(authenticate=lambda request: request.cookies.get("who"))
    with serving(Starlette(routes=[Route("/", lambda _: HTMLResponse(PAGE)), Mount("/notify", mounted)])) as url:
        tab.page.context.add_cookies([{"name": "who", "value": "Customer:1", "url": url}])
        tab.page.goto(url)
        tab.page.get_by_role("button", pressed=False).click()
        expect(tab.page.get_by_role("button", pressed=True)).to_be_visible()
        yield tab


def endpoints(customer):
    return [device.token for device in Customer(customer).devices.all()]


def test_the_button_subscribes_and_pushes_are_shown_until_it_is_pressed_again(subscribed):
    tab = subscribed
    assert endpoints(1) == [tab.endpoint()]
    for _ in range(2):
        tab.push(id="1", title="<b>Paid</b>", body="We received $12.00", url="/invoices/7", badge=1)
    assert tab.shown() == [["<b>Paid</b>", "We received $12.00", "/invoices/7"]]
    opened = tab.page.context.service_workers[-1].evaluate("""async () => {
      const [notification] = await registration.getNotifications();
      ExtendableEvent.prototype.waitUntil = () => {};
      return new Promise((resolve) => {
        clients.openWindow = resolve;
        dispatchEvent(new NotificationEvent("notificationclick", { notification }));
      });
    }""")
    assert opened == f"{tab.page.url}invoices/7"
    tab.page.get_by_role("button").click()
    expect(tab.page.get_by_role("button", pressed=False)).to_be_visible()
    assert (endpoints(1), tab.endpoint(), tab.shown()) == ([], None, [])


def test_a_page_ends_the_former_users_subscription_and_resumes_it_when_they_are_back(subscribed):
    tab, first = subscribed, subscribed.endpoint()
    tab.sign_in("")
    tab.page.reload()
    tab.eventually(lambda: tab.endpoint() is None)
    tab.sign_in("Customer:1")
    tab.page.reload()
    expect(tab.page.get_by_role("button", pressed=True)).to_be_visible()
    assert endpoints(1)[0] == tab.endpoint() != first
    tab.sign_in("Customer:2")
    tab.page.reload()
    expect(tab.page.get_by_role("button", pressed=False)).to_be_visible()
    assert (tab.endpoint(), endpoints(2)) == (None, [])


def test_the_worker_shows_no_text_unless_its_user_is_signed_in(subscribed):
    tab = subscribed
    tab.sign_in("")
    tab.push(id="1", title="Private", body="Very", url="/secret")
    assert tab.shown() == [["You have a new notification", "", None]]
    tab.sign_in("Customer:2")
    tab.push(id="2", title="Private", body="Very")
    assert (tab.shown(), tab.endpoint()) == ([], None)


def test_a_page_of_another_origin_subscribes_with_a_token(tab):
    def by_token(request):
        return request.headers.get("authorization", "").removeprefix("Bearer ")

    def worker(_):
        return Response(f'importScripts("{api}/push-worker.js")', media_type="text/javascript")

    def call(name, token):
        script = "async ([url, name, token]) => (await import(url))[name]({ token: () => token, worker: '/sw.js' })"
        return tab.page.evaluate(script, [f"{api}/push.js", name, token])

    site = Starlette(routes=[Route("/", lambda _: HTMLResponse("<title>App</title>")), Route("/sw.js", worker)])
    with serving(site) as url, serving(portal(authenticate=by_token, origins=[url])) as api:
        tab.page.goto(url)
        assert call("subscribe", "Customer:1")
        tab.page.reload()
        assert call("refresh", "Customer:1") and endpoints(1) == [tab.endpoint()]
        tab.push(id="1", title="Paid", body="")
        assert tab.shown() == [["Paid", "", None]]
        assert call("subscribe", "Customer:2")
        assert endpoints(1) != endpoints(2) == [tab.endpoint()] and tab.shown() == []
        call("unsubscribe", None)
        assert (tab.endpoint(), call("refresh", "Customer:2")) == (None, False)
