// The inbox in the browser: a store for any front end, and <notify-inbox>, a bell that is built on it.
// It is one file with no imports, so that a page can load it and a project can copy it. Its types are in inbox.d.ts.
const SCRIPT = import.meta.url; // bundlers take `new URL(…, import.meta.url)` for a file to include
const LARGEST_PAGE = 100;
const RECONNECT_MS = 5000;
const NEW_VISITOR_MS = 100;
const FILTERS = ["type", "category", "tenant", "unread", "archived"];
const NO_ITEMS = { items: [], hasMore: false, loading: true };
const NO_VISITOR = { ...NO_ITEMS, visitor: null, unread: 0, unseen: 0 };

export function createInbox(options = {}) {
  return new InboxStore(options);
}

export function contentOf({ type, data }) {
  const [title, body] = [data.title, data.message, data.text, data.body].filter((text) => typeof text === "string" && text);
  const link = typeof data.url === "string" && data.url && URL.parse(data.url, location.href);
  return {
    title: title ?? type.replace(/([a-z0-9])([A-Z])/g, "$1 $2"),
    body: body ?? null,
    url: link && ["http:", "https:"].includes(link.protocol) ? link.href : null,
  };
}

function refuseUnknown(kind, given, known) {
  const name = Object.keys(given).find((name) => !known.includes(name));
  if (name) throw new TypeError(`The inbox has no ${kind} "${name}". It has ${known.join(", ")}.`);
}

function checkedFilter(filter) {
  refuseUnknown("filter", filter, FILTERS);
  return Object.fromEntries(Object.entries(filter).filter(([, value]) => value != null));
}

// A listener's error is the page's, and must not look like an outage.
function tell(listener, value) {
  try {
    listener(value);
  } catch (error) {
    reportError(error);
  }
}

// EventSource cannot send a token, so the portal's events are read from a fetch. Each of their fields is one line.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const blocks = (rest + chunk.value.replaceAll("\r", "")).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) yield Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s)));
  }
}

// Its methods are bound, so that they can be passed as callbacks.
class InboxStore {
  #token;
  #pageSize;
  #wanted; // how many items to list
  #state;
  #subscribers = new Set();
  #connection = null; // an AbortController, while the stream is followed
  #position = ""; // the last event's id: its visitor's id, a dot and a number
  #loads = 0;
  #retry;

  constructor(options) {
    refuseUnknown("option", options, ["url", "token", "filter", "pageSize"]);
    const { url = new URL(".", SCRIPT), token, filter = {}, pageSize = 15 } = options;
    if (!(Number.isInteger(pageSize) && pageSize > 0)) throw new TypeError("pageSize is a whole number from 1 up.");
    this.url = String(url).replace(/\/$/, "");
    this.usesToken = "token" in options; // even one that is not there yet, or someone else's cookie could stand in for it
    this.#token = token;
    this.#wanted = this.#pageSize = pageSize;
    this.#state = { ...NO_VISITOR, status: "connecting", error: null, filter: checkedFilter(filter) };
  }

  getState = () => this.#state;
  subscribe = (onState, { items = true } = {}) => this.#add({ onState, items });
  onBroadcast = (onBroadcast) => this.#add({ onBroadcast });

  markRead = (id) => this.#change("POST", id, "read");
  markUnread = (id) => this.#change("POST", id, "unread");
  markSeen = (id) => this.#change("POST", id, "seen");
  archive = (id) => this.#change("POST", id, "archive");
  unarchive = (id) => this.#change("POST", id, "unarchive");
  delete = (id) => this.#change("DELETE", id);
  markAllRead = () => this.#change("POST", "read-all");
  markAllSeen = () => this.#change("POST", "seen-all");

  setFilter = (filter) => {
    this.#wanted = this.#pageSize;
    this.#set({ ...NO_ITEMS, filter: checkedFilter(filter) });
    return this.#load();
  };

  loadMore = async () => {
    if (!this.#state.hasMore || this.#state.loading) return;
    this.#wanted += this.#pageSize;
    this.#set({ loading: true });
    await this.#load();
  };

  // A hidden tab lets its stream go, since a browser allows only six connections to a host. It also holds nothing, since
  // someone else may be signed in when it is back, from another tab or from the back/forward cache.
  refresh = () => {
    this.#disconnect();
    if (this.#subscribers.size && !document.hidden) this.#follow((this.#connection = new AbortController()).signal);
    this.#set({ ...NO_VISITOR, ...(this.#state.error ? { loading: false } : { status: "connecting" }) });
  };

  get #isListing() {
    return [...this.#subscribers].some((each) => each.items);
  }

  #add(subscriber) {
    const wasListing = this.#isListing;
    this.#subscribers.add(subscriber);
    document.addEventListener("visibilitychange", this.refresh);
    if (!this.#connection) this.refresh();
    else if (subscriber.items && !wasListing) this.#load();
    return () => this.#remove(subscriber);
  }

  #remove(subscriber) {
    if (!this.#subscribers.delete(subscriber) || this.#isListing) return;
    this.#wanted = this.#pageSize;
    if (this.#subscribers.size) return this.#set(NO_ITEMS);
    document.removeEventListener("visibilitychange", this.refresh);
    this.refresh();
  }

  #set(changes) {
    this.#state = { ...this.#state, ...changes };
    for (const { onState } of this.#subscribers) if (onState) tell(onState, this.#state);
  }

  #disconnect() {
    clearTimeout(this.#retry);
    this.#connection?.abort();
    this.#connection = null;
    this.#loads++;
  }

  // Any failure empties the store, since a sign-out may look like a redirect or a network error.
  #fail(error) {
    const isNewVisitor = error?.status === 409;
    const status = error?.status === 401 ? "signed-out" : "error";
    this.#disconnect();
    this.#retry = setTimeout(this.refresh, isNewVisitor ? NEW_VISITOR_MS : RECONNECT_MS);
    const outcome = isNewVisitor ? { status: "connecting", error: null } : { status, error: error?.message || status, loading: false };
    this.#set({ ...NO_VISITOR, ...outcome });
  }

  async #fetch(path, { headers = {}, ...options }) {
    if (this.usesToken) {
      const token = await (typeof this.#token === "function" ? this.#token() : this.#token);
      if (!token) throw Object.assign(new Error("There is no token."), { status: 401 });
      headers.Authorization = `Bearer ${token}`;
    }
    const response = await fetch(`${this.url}/${path}`, { credentials: this.usesToken ? "omit" : "include", headers, ...options });
    if (response.ok) return response;
    const answer = await response.json().catch(() => null);
    throw Object.assign(new Error(answer?.error ?? `HTTP ${response.status}`), { status: response.status });
  }

  // It names the visitor, so the server refuses it if someone else has signed in.
  async #request(path, query, options = {}) {
    const { filter, visitor } = this.#state;
    return (await this.#fetch(`${path}?${new URLSearchParams({ ...filter, ...query, visitor })}`, options)).json();
  }

  // The server ends each stream soon, and the next request has the cookies or the token of its own moment.
  async #follow(signal) {
    let pause = RECONNECT_MS;
    let lastCounts;
    while (!signal.aborted) {
      let hasAnswered = false;
      try {
        const headers = { Accept: "text/event-stream", ...(this.#position && { "Last-Event-ID": this.#position }) };
        for await (const { event, id, data, retry } of eventsOf(await this.#fetch("stream", { headers, signal }))) {
          if (signal.aborted) return;
          if (retry) pause = Number(retry);
          if (id) this.#moveTo(id);
          if (event === "notification") {
            for (const { onBroadcast } of this.#subscribers) if (onBroadcast) tell(onBroadcast, JSON.parse(data));
          } else if (event === "inbox" && !signal.aborted) {
            hasAnswered = true;
            if (lastCounts !== id + data) this.#takeCounts(JSON.parse(data));
            lastCounts = id + data;
          }
        }
        if (!hasAnswered) throw new Error(`${this.url}/stream sent no events. Is the portal mounted there?`);
      } catch (error) {
        if (!hasAnswered && !signal.aborted) return this.#fail(error);
      }
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  #moveTo(position) {
    const [visitor] = position.split(".");
    this.#position = position;
    if (visitor === this.#state.visitor) return;
    this.#loads++;
    this.#set({ ...NO_VISITOR, visitor, ...(!this.#state.error && { status: "connecting" }) });
  }

  // The stream's counts are those of the whole inbox.
  #takeCounts({ unread, unseen }) {
    if (this.#isListing || Object.keys(this.#state.filter).length) return this.#load();
    this.#loads++;
    this.#set({ status: "ready", error: null, unread, unseen });
  }

  async #load() {
    if (!this.#state.visitor) return;
    const load = ++this.#loads;
    const wanted = this.#isListing ? this.#wanted : 1;
    const items = [];
    let page = { next: "" };
    try {
      while (page.next !== null && items.length < wanted) {
        page = await this.#request("inbox", { limit: Math.min(wanted - items.length, LARGEST_PAGE), before: page.next });
        if (load !== this.#loads) return;
        items.push(...page.items);
      }
    } catch (error) {
      if (load === this.#loads) this.#fail(error);
      return;
    }
    const list = this.#isListing && { items, hasMore: page.next !== null, loading: false };
    this.#set({ status: "ready", error: null, unread: page.unread, unseen: page.unseen, ...list });
  }

  async #change(method, ...path) {
    if (!this.#state.visitor) return false;
    const connection = this.#connection;
    let failure;
    try {
      await this.#request(["inbox", ...path].map(encodeURIComponent).join("/"), {}, { method, keepalive: true });
    } catch (error) {
      failure = error ?? {};
    }
    if (connection === this.#connection) {
      if (failure && failure.status !== 404) this.#fail(failure); // an item that is gone just leaves the list
      else await this.#load();
    }
    return !failure;
  }
}

const WORDS = {
  "text-title": "Notifications",
  "text-unread": "unread",
  "text-empty": "Nothing here yet.",
  "text-mark-read": "Mark as read",
  "text-mark-unread": "Mark as unread",
  "text-mark-all": "Mark all as read",
  "text-expand": "Show the whole text",
  "text-more": "Show older",
  "text-preferences": "Preferences",
  "text-error": "Notifications are not available just now.",
};
const UNITS = [["year", 31536000], ["month", 2592000], ["day", 86400], ["hour", 3600], ["minute", 60]];
const MIDDLE_BUTTON = 1;
const LONGEST_LABEL = 120;
const STYLE = `
  :host {
    position: relative; display: inline-block;
    --card: var(--notify-background, light-dark(#fff, #1b1e28));
    /* The other colours follow the background's lightness, so that they can be read on a page's own. */
    --text: var(--notify-text, oklch(from var(--card) clamp(0.24, (0.62 - l) * 999, 0.94) 0.02 273));
    --accent: var(--notify-accent, oklch(from var(--card) clamp(0.48, (0.62 - l) * 999, 0.77) clamp(0.12, l - 0.5, 0.2) 270));
    --muted: color-mix(in srgb, var(--text) 78%, var(--card));
    --line: color-mix(in srgb, var(--text) 13%, var(--card));
  }
  * { box-sizing: border-box; }
  .frame { display: contents; }
  [hidden] { display: none !important; }
  button { padding: 0; border: 0; background: none; color: inherit; font: inherit; cursor: pointer; }
  :focus-visible { outline: 2px solid var(--accent); outline-offset: -2px; border-radius: 6px; }
  .bell { position: relative; display: grid; place-items: center; width: 40px; height: 40px; border-radius: 50%; }
  .bell:hover { background: color-mix(in srgb, currentColor 10%, transparent); }
  .count {
    position: absolute; top: 1px; inset-inline-start: 20px; min-width: 18px; padding: 0 5px; border-radius: 9px;
    background: #d12f3c; color: #fff; font: 650 11px/18px system-ui, sans-serif;
  }
  .panel {
    position: fixed; inset: auto; margin: 0; padding: 0; overflow: hidden;
    border: 1px solid var(--line); border-radius: 12px; background: var(--card); color: var(--text);
    box-shadow: 0 12px 36px #0003; font-size: 14px; font-weight: 400; line-height: 1.45; text-align: start;
  }
  .panel:popover-open { display: flex; flex-direction: column; outline: 0; }
  header, footer { display: flex; justify-content: space-between; align-items: center; gap: 12px; padding: 10px 12px; }
  header { padding-inline-start: 16px; border-bottom: 1px solid var(--line); }
  footer { border-top: 1px solid var(--line); }
  footer:not(:has(> :not([hidden]))) { display: none; }
  h2 { margin: 0; font-size: 15px; }
  header button, footer > * { padding: 4px; color: var(--accent); font-size: 13px; font-weight: 550; text-decoration: none; }
  button[aria-disabled="true"] { color: var(--muted); cursor: default; }
  ul { position: relative; margin: 0; padding: 0; list-style: none; overflow-y: auto; overscroll-behavior: contain; }
  li { display: flex; gap: 8px; padding-block: 12px; padding-inline: 16px 8px; }
  li + li { border-top: 1px solid var(--line); }
  li.unread { background: color-mix(in srgb, var(--accent) 7%, transparent); }
  .content { flex: 1; min-width: 0; overflow-wrap: anywhere; }
  .title, li p { display: -webkit-box; -webkit-box-orient: vertical; overflow: hidden; white-space: pre-line; unicode-bidi: plaintext; }
  li:not(.expanded) .title { -webkit-line-clamp: 2; }
  li:not(.expanded) p { -webkit-line-clamp: 3; }
  .title { color: inherit; text-decoration: none; }
  .title[href]:hover { text-decoration: underline; }
  .unread .title { font-weight: 620; }
  li p { margin: 2px 0 0; color: var(--muted); }
  time { display: block; margin-top: 3px; color: var(--muted); font-size: 12px; }
  .actions { margin-block: -5px; }
  .actions button { display: grid; place-items: center; width: 32px; height: 32px; color: var(--muted); }
  .expanded .expand svg { rotate: 180deg; }
  .dot::before { content: ""; width: 8px; height: 8px; border: 1.5px solid var(--muted); border-radius: 50%; }
  .unread .dot::before { border-color: var(--accent); background: var(--accent); }
  @media (forced-colors: active) { .unread .dot::before { background: Highlight; } }
  .message { margin: 0; padding: 36px 16px; color: var(--muted); text-align: center; }
  .unseen { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%); white-space: nowrap; }
`;

// Stored text only ever becomes a text node or an attribute's value.
function element(tag, attributes = {}, ...children) {
  const isSvg = tag === "svg" || tag === "path";
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function icon(size, shape) {
  const outline = { fill: "none", stroke: "currentColor", "stroke-width": 1.8, "stroke-linecap": "round", "stroke-linejoin": "round" };
  return element("svg", { viewBox: "0 0 24 24", width: size, height: size, "aria-hidden": true, ...outline }, element("path", { d: shape }));
}

// Pages often hold a POSIX locale, such as en_US.UTF-8, which Intl refuses.
function timeFormat(language = "") {
  try {
    return new Intl.RelativeTimeFormat(language.trim().replace(/[.@].*/, "").replaceAll("_", "-"), { numeric: "auto" });
  } catch {
    return new Intl.RelativeTimeFormat(undefined, { numeric: "auto" });
  }
}

function ago(when, format) {
  const seconds = (Date.now() - new Date(when)) / 1000;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? ["second", Infinity];
  return format.format(-Math.floor(Math.max(seconds, 0) / size), unit);
}

// A server that renders pages imports this file too, and has no elements.
class NotifyInbox extends (globalThis.HTMLElement ?? Object) {
  #store = createInbox();
  #parts;
  #rows = new Map();
  #connected; // an AbortController, while the element is in a page
  #opened; // and one while the panel is open
  #listedFor = null; // the visitor whose items were shown since the panel was opened
  #lastBeforeMore = null; // the last row, while older ones are awaited
  #isMarkingSeen = false;

  get store() {
    return this.#store;
  }

  set store(store) {
    const wasConnected = this.#connected;
    if (wasConnected) this.disconnectedCallback();
    this.#store = store;
    if (wasConnected) this.connectedCallback();
  }

  refresh = () => this.#store.refresh();

  connectedCallback() {
    if (Object.hasOwn(this, "store")) { // it was set before this script was loaded
      this.#store = this.store;
      delete this.store;
    }
    this.#parts ??= this.#build();
    const store = this.#store;
    const preferences = this.getAttribute("preferences") ?? (store.usesToken ? "" : `${store.url}/preferences`);
    Object.assign(this.#parts.link, { href: preferences, hidden: !preferences });
    const announce = (detail) => this.dispatchEvent(new CustomEvent("notify-broadcast", { detail, bubbles: true, composed: true }));
    this.#connected = new AbortController();
    this.#connected.signal.addEventListener("abort", store.subscribe(this.#render, { items: false }));
    this.#connected.signal.addEventListener("abort", store.onBroadcast(announce));
    this.#render();
  }

  disconnectedCallback() {
    this.#parts.panel.hidePopover();
    this.#close();
    this.#connected.abort();
    this.#connected = null;
  }

  #word(name) {
    return this.getAttribute(`text-${name}`) ?? WORDS[`text-${name}`];
  }

  #build() {
    const count = element("span", { class: "count", part: "count", "aria-hidden": true, hidden: "" });
    const bell = element("button", { class: "bell", part: "bell", type: "button", popovertarget: "panel", "aria-haspopup": "dialog" },
      icon(24, "M4.5 17.5h15L17.7 14.5V10a5.7 5.7 0 0 0-11.4 0v4.5zM10 20.6a2.3 2.3 0 0 0 4 0"), count);
    const markAll = element("button", { type: "button" }, this.#word("mark-all"));
    const more = element("button", { type: "button", hidden: "" }, this.#word("more"));
    const link = element("a", {}, this.#word("preferences"));
    const list = element("ul", { role: "list" });
    const message = element("p", { class: "message", role: "status", dir: "auto", hidden: "" });
    const status = element("span", { class: "unseen", role: "status" });
    const panel = element("div", { class: "panel", part: "panel", id: "panel", popover: "", role: "dialog", "aria-labelledby": "title", tabindex: -1, autofocus: "" },
      element("header", {}, element("h2", { id: "title" }, this.#word("title")), markAll), message, list, element("footer", {}, link, more));
    // The direction is that of the bell's own title, whatever the page's is.
    this.attachShadow({ mode: "open" }).append(element("div", { class: "frame", dir: "auto" }, bell, panel, status));
    const sheet = new CSSStyleSheet(); // adopted, so that a page's policy against inline styles does not matter
    sheet.replaceSync(STYLE);
    this.shadowRoot.adoptedStyleSheets = [sheet];
    panel.addEventListener("beforetoggle", (event) => (event.newState === "open" ? this.#open() : this.#close()));
    panel.addEventListener("keydown", (event) => event.key === "Escape" && bell.focus());
    panel.addEventListener("keydown", (event) => this.#moveFocus(event));
    markAll.addEventListener("click", () => this.#store.markAllRead());
    more.addEventListener("click", () => ((this.#lastBeforeMore = list.lastChild), this.#store.loadMore()));
    new ResizeObserver(() => this.#offerExpanding()).observe(list);
    return { bell, count, panel, markAll, more, link, list, message, status };
  }

  #open() {
    const { signal } = (this.#opened = new AbortController());
    for (const type of ["resize", "scroll"]) addEventListener(type, this.#place, { capture: true, signal });
    signal.addEventListener("abort", this.#store.subscribe(() => {})); // the store lists items while a subscriber wants them
    this.#place();
    this.#render();
  }

  #close() {
    const opened = this.#opened;
    this.#opened = this.#listedFor = null;
    opened?.abort();
    this.#render();
  }

  #place = () => {
    const bell = this.#parts.bell.getBoundingClientRect();
    const room = document.documentElement.clientWidth;
    const { style } = this.#parts.panel;
    const below = bell.top < innerHeight / 2;
    const gap = Math.max(8, (below ? bell.bottom : innerHeight - bell.top) + 6);
    const width = Math.min(390, room - 16);
    Object.assign(style, {
      width: `${width}px`,
      left: `${Math.max(8, Math.min(bell.left < room / 2 ? bell.left : bell.right - width, room - width - 8))}px`,
      top: below ? `${gap}px` : "auto",
      bottom: below ? "auto" : `${gap}px`,
      maxHeight: `${Math.min(560, innerHeight - gap - 10)}px`,
    });
  };

  #render = () => {
    const state = this.#store.getState();
    const { panel, more, message } = this.#parts;
    // A click that was aimed at the last visitor's list must not land in the next one's.
    if (this.#listedFor && state.visitor && state.visitor !== this.#listedFor) return panel.hidePopover();
    const isListed = this.#opened && state.status === "ready" && !state.loading;
    const word = state.error ? "error" : isListed && !state.items.length && "empty";
    const text = word ? this.#word(word) : "";
    const focused = this.shadowRoot.activeElement;
    if (message.textContent !== text) message.textContent = text; // a screen reader would repeat it
    message.hidden = !text;
    more.hidden = !state.hasMore;
    more.setAttribute("aria-disabled", state.loading);
    this.#renderCount(state);
    this.#renderItems(this.#opened ? state.items : []);
    if (this.#opened && focused?.checkVisibility() === false) panel.focus();
    if (!isListed) return;
    this.#listedFor = state.visitor;
    this.#showOlder();
    if (state.unseen) this.#markSeen();
  };

  #renderCount({ status: connection, unread, unseen }) {
    const { bell, count, markAll, status } = this.#parts;
    const label = unread ? `${this.#word("title")}: ${unread} ${this.#word("unread")}` : this.#word("title");
    const badge = this.getAttribute("badge") === "unseen" ? unseen : unread;
    if (connection === "ready") {
      if (this.hasAttribute("unread") && unread > Number(this.getAttribute("unread"))) status.textContent = label;
      this.setAttribute("unread", unread);
    } else {
      status.textContent = "";
      this.removeAttribute("unread");
    }
    count.textContent = badge > 99 ? "99+" : badge || "";
    count.hidden = !badge;
    bell.setAttribute("aria-label", label);
    markAll.setAttribute("aria-disabled", !unread);
  }

  // Rows are kept and changed in place, so that the focus stays where it is.
  #renderItems(items) {
    const { list } = this.#parts;
    const format = timeFormat(this.closest("[lang]")?.lang);
    const rows = new Map(items.map((item) => [item.id, this.#rows.get(item.id) ?? this.#row(item)]));
    for (const [id, row] of this.#rows) if (!rows.has(id)) row.remove();
    this.#rows = rows;
    items.forEach((item, place) => {
      const row = rows.get(item.id);
      if (list.children[place] !== row) list.insertBefore(row, list.children[place] ?? null);
      row.classList.toggle("unread", !item.read_at);
      row.querySelector("time bdi").textContent = ago(item.created_at, format);
      this.#label(row, ".dot", item.read_at ? "mark-unread" : "mark-read");
    });
    this.#offerExpanding();
  }

  #row(item) {
    const { title, body, url } = contentOf(item);
    const heading = element(url ? "a" : "span", { class: "title", ...(url && { href: url }) }, title.trim());
    const details = body ? [element("p", { dir: "auto" }, body.trim())] : [];
    const dot = element("button", { class: "dot", type: "button" });
    const expand = element("button", { class: "expand", type: "button", "aria-expanded": false, hidden: "" }, icon(18, "M6 9l6 6 6-6"));
    const row = element("li", { part: "item" },
      element("div", { class: "content", dir: "auto" }, heading, ...details, element("time", { datetime: item.created_at }, element("bdi"))),
      element("div", { class: "actions" }, dot, expand));
    this.#label(row, ".expand", "expand");
    dot.addEventListener("click", () => this.#store[row.classList.contains("unread") ? "markRead" : "markUnread"](item.id));
    expand.addEventListener("click", () => expand.setAttribute("aria-expanded", row.classList.toggle("expanded")));
    if (url) heading.addEventListener("click", () => this.#store.markRead(item.id));
    if (url) heading.addEventListener("auxclick", (event) => event.button === MIDDLE_BUTTON && this.#store.markRead(item.id));
    return row;
  }

  #label(row, selector, word) {
    const button = row.querySelector(selector);
    button.title = this.#word(word);
    button.setAttribute("aria-label", `${button.title}: ${row.querySelector(".title").textContent.slice(0, LONGEST_LABEL)}`);
  }

  #offerExpanding() {
    const rows = [...this.#parts.list.querySelectorAll("li:not(.expanded)")];
    // Half a line's allowance, since tall letters reach out of their line.
    const isCut = (text) => text.scrollHeight > text.clientHeight + 10;
    const cut = rows.map((row) => [...row.querySelectorAll(".title, p")].some(isCut));
    rows.forEach((row, place) => (row.querySelector(".expand").hidden = !cut[place]));
  }

  #showOlder() {
    const first = this.#lastBeforeMore?.nextSibling;
    this.#lastBeforeMore = null;
    if (!first) return;
    first.querySelector("a, button").focus({ preventScroll: true });
    this.#parts.list.scrollTop = first.offsetTop - 40; // the end of the last row stays in view
  }

  async #markSeen() {
    if (this.#isMarkingSeen) return;
    this.#isMarkingSeen = true;
    const isDone = await this.#store.markAllSeen();
    this.#isMarkingSeen = false;
    if (isDone) this.#render(); // more may have come meanwhile
  }

  #moveFocus(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const rows = [...this.#parts.list.children];
    const place = rows.findIndex((row) => row.contains(this.shadowRoot.activeElement));
    rows[Math.max(place + step, 0)]?.querySelector("a, button").focus();
  }
}

if (globalThis.customElements && !customElements.get("notify-inbox")) customElements.define("notify-inbox", NotifyInbox);
