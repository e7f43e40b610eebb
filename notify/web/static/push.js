// Web Push for whoever is signed in. Add it to every page with <script type="module" src="…/push.js"></script>.
const BASE = new URL(".", import.meta.url).href;
const CONSENT = `notify-push ${BASE}`; // localStorage has the visitor id of whoever subscribed last
const BUTTONS = "[data-notify-push]";

export const isSupported = "serviceWorker" in navigator && "PushManager" in globalThis && "Notification" in globalThis;

// Call it from a click. It gives false if the browser cannot, or its user will not.
export async function subscribe(options = {}) {
  if (!isSupported || (await Notification.requestPermission()) !== "granted") return false;
  return inTurn(async () => {
    const account = await request("GET", "devices", options);
    if (!account) throw new Error("Sign in to get push notifications.");
    if (!account.vapid_public_key) throw new Error("Web Push is not set up. Add a webpush:// URL to push_url.");
    const registration = await register(options);
    await dropUnlessOwn(registration, account, options);
    await add(registration, account, options);
    localStorage.setItem(CONSENT, account.visitor);
    return true;
  });
}

// It needs neither the portal nor a session. A device that stays stored is dropped when its next push is refused.
export async function unsubscribe(options = {}) {
  if (!isSupported) return;
  await inTurn(async () => {
    localStorage.removeItem(CONSENT);
    const subscription = await drop(await findRegistration());
    if (subscription) await request("DELETE", "devices", options, { token: subscription.endpoint }).catch(() => {});
  });
}

// Ends a subscription whose user is not signed in, and resumes it when that user is back.
export async function refresh(options = {}) {
  const registration = isSupported && (await findRegistration());
  if (!registration) return false;
  return inTurn(async () => {
    const account = await request("GET", "devices", options);
    if (await dropUnlessOwn(registration, account, options)) return true;
    if (!account?.vapid_public_key || localStorage.getItem(CONSENT) !== account.visitor) return false;
    if (Notification.permission !== "granted") return false;
    await add(registration, account, options);
    return true;
  });
}

// Tabs share the subscription, so one must not judge it while another is still registering it.
const inTurn = (work) => navigator.locks.request(CONSENT, work);
const settingsOf = (registration) => new URL(registration.active?.scriptURL ?? BASE).searchParams;

// It gives null if nobody is signed in, which an app may say by a redirect.
async function request(method, path, options, body) {
  const hasToken = "token" in options;
  const token = typeof options.token === "function" ? await options.token() : options.token;
  if (hasToken && !token) return null;
  const response = await fetch(BASE + path, {
    method,
    headers: { ...(body && { "Content-Type": "application/json" }), ...(token && { Authorization: `Bearer ${token}` }) },
    body: body && JSON.stringify(body),
    credentials: hasToken ? "omit" : "include",
    redirect: "manual",
  });
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return null;
  if (!response.ok) throw new Error(`${method} ${path} got ${response.status}: ${await response.text()}`);
  return response.json();
}

async function findRegistration() {
  return (await navigator.serviceWorker.getRegistrations()).find((each) => settingsOf(each).get("portal") === BASE);
}

async function register(options) {
  const url = new URL(options.worker ?? `${BASE}push-worker.js`, location.href);
  if (url.origin !== location.origin) {
    throw new Error(`A service worker must have the page's origin. Serve a file with importScripts("${BASE}push-worker.js"), and pass its path as the option worker.`);
  }
  url.searchParams.set("portal", BASE);
  if (!("token" in options)) url.searchParams.set("cookies", "yes");
  if (options.privateTitle) url.searchParams.set("title", options.privateTitle);
  // A scope of its own keeps it from replacing the app's service worker.
  const registration = await navigator.serviceWorker.register(url, { scope: new URL("notify-push/", url).href });
  const worker = registration.installing ?? registration.waiting;
  while (worker && !["activated", "redundant"].includes(worker.state)) {
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
  return registration;
}

// A subscription never passes to the next user, since the push service may still hold messages for it.
async function dropUnlessOwn(registration, account, options) {
  const subscription = await registration.pushManager.getSubscription();
  if (!subscription) return false;
  const key = btoa(String.fromCharCode(...new Uint8Array(subscription.options.applicationServerKey)));
  const hasKey = key.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "") === account?.vapid_public_key;
  const isOwn = account && (await request("POST", "devices/check", options, { token: subscription.endpoint }))?.registered;
  if (isOwn && hasKey) return true;
  await drop(registration);
  if (isOwn) await request("DELETE", "devices", options, { token: subscription.endpoint });
  return false;
}

async function drop(registration) {
  const subscription = await registration?.pushManager.getSubscription();
  await subscription?.unsubscribe();
  for (const shown of (await registration?.getNotifications()) ?? []) shown.close();
  navigator.clearAppBadge?.().catch(() => {});
  return subscription;
}

async function add(registration, account, options) {
  const subscription = await registration.pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: account.vapid_public_key });
  const device = await request("POST", `devices?visitor=${account.visitor}`, options, { platform: "web", token: subscription });
  if (!device) throw new Error("The portal refused this device. Sign in, and check that this origin is in its origins.");
}

// A page that uses a token calls refresh() itself, since only it has the token.
async function start() {
  const registration = await findRegistration();
  const isOn = Boolean(registration && settingsOf(registration).has("cookies") && (await refresh()));
  const buttons = document.querySelectorAll(BUTTONS);
  if (!buttons.length) return;
  const isOffered = isOn || (Notification.permission !== "denied" && (await request("GET", "devices", {}))?.vapid_public_key);
  for (const button of buttons) Object.assign(button, { hidden: !isOffered, ariaPressed: String(isOn) });
}

async function toggle(event) {
  const button = event.target.closest?.(BUTTONS);
  if (!button) return;
  event.preventDefault();
  try {
    await (button.ariaPressed === "true" ? unsubscribe() : subscribe({ ...button.dataset }));
  } finally {
    await start();
  }
}

if (isSupported) {
  const look = () => start().catch((error) => console.warn("Push notifications could not be checked.", error));
  document.addEventListener("click", toggle);
  document.addEventListener("visibilitychange", () => document.hidden || look());
  look();
}
