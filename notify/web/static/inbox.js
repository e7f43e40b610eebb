// <notify-inbox>: a bell with its count and list. Add it with <script type="module" src="…/inbox.js"></script>.
const BASE = new URL(".", import.meta.url);
const PAGE = 15;
const RECONNECT_MS = 5000;
const NEW_VISITOR_MS = 100;
const WORDS = {
  "text-title": "Notifications",
  "text-unread": "unread",
  "text-empty": "Nothing here yet.",
  "text-mark-read": "Mark as read",
  "text-mark-unread": "Mark as unread",
  "text-mark-all": "Mark all as read",
  "text-more": "Show older",
  "text-preferences": "Preferences",
  "text-error": "Notifications are not available just now.",
};
const UNITS = [["year", 31536000], ["month", 2592000], ["day", 86400], ["hour", 3600], ["minute", 60]];

// Adopted, so that a page's policy against inline styles does not matter.
const sheet = new CSSStyleSheet();
sheet.replaceSync(`
  :host {
    position: relative; display: inline-block;
    --accent: var(--notify-accent, light-dark(#3b55d9, #8fa2ff));
    --card: var(--notify-background, light-dark(#fff, #1b1e28));
    --text: var(--notify-text, light-dark(#1c2030, #e7e9f0));
    --muted: light-dark(#5d6475, #9ba2b2); --line: light-dark(#e3e6ed, #303544);
  }
  * { box-sizing: border-box; }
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
    position: fixed; inset: auto; margin: 0; padding: 0; width: min(390px, 100vw - 16px); overflow: hidden;
    border: 1px solid var(--line); border-radius: 12px; background: var(--card); color: var(--text);
    box-shadow: 0 12px 36px #0003; font-size: 14px; font-weight: 400; line-height: 1.45; text-align: start;
  }
  .panel:popover-open { display: flex; flex-direction: column; outline: 0; }
  header, footer { display: flex; justify-content: space-between; align-items: center; gap: 12px; padding: 10px 12px; }
  header { padding-inline-start: 16px; border-bottom: 1px solid var(--line); }
  footer { border-top: 1px solid var(--line); }
  h2 { margin: 0; font-size: 15px; }
  header button, footer > * { padding: 4px; color: var(--accent); font-size: 13px; font-weight: 550; text-decoration: none; }
  header button[aria-disabled="true"] { color: var(--muted); cursor: default; }
  ul { margin: 0; padding: 0; list-style: none; overflow-y: auto; }
  li { display: flex; gap: 8px; padding: 12px 8px 12px 16px; }
  li + li { border-top: 1px solid var(--line); }
  li.unread { background: color-mix(in srgb, var(--accent) 7%, transparent); }
  li > div { flex: 1; min-width: 0; overflow-wrap: anywhere; }
  .title { color: inherit; text-decoration: none; }
  .title[href]:hover { text-decoration: underline; }
  .unread .title { font-weight: 620; }
  li p { margin: 2px 0 0; color: var(--muted); }
  time { display: block; margin-top: 3px; color: var(--muted); font-size: 12px; }
  .dot { flex: none; display: grid; place-items: center; width: 32px; height: 32px; margin-top: -5px; }
  .dot::before { content: ""; width: 8px; height: 8px; border: 1.5px solid var(--muted); border-radius: 50%; }
  .unread .dot::before { border-color: var(--accent); background: var(--accent); }
  .message { margin: 0; padding: 36px 16px; color: var(--muted); text-align: center; }
  .unseen { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%); white-space: nowrap; }
`);

// Stored text only ever becomes a text node or an attribute's value.
function element(tag, attributes = {}, ...children) {
  const isSvg = tag === "svg" || tag === "path";
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function safeLink(url) {
  const parsed = typeof url === "string" && url && URL.parse(url, location.href);
  return parsed && ["http:", "https:"].includes(parsed.protocol) ? parsed.href : null;
}

function ago(when, language) {
  const seconds = (Date.now() - new Date(when)) / 1000;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? ["second", Infinity];
  return new Intl.RelativeTimeFormat(language, { numeric: "auto" }).format(-Math.floor(Math.max(seconds, 0) / size), unit);
}

class NotifyInbox extends HTMLElement {
  #rows = new Map();
  #shown = PAGE;
  #loads = 0;
  #position = ""; // the last event's id: its visitor's id, a dot and a number
  #visitor = null; // whose count and items are shown, if anyone's
  #hasListed = false; // since the panel was opened
  #parts;
  #stream;
  #retry;

  connectedCallback() {
    this.#parts ??= this.#build();
    this.refresh();
    document.addEventListener("visibilitychange", this.refresh);
  }

  disconnectedCallback() {
    document.removeEventListener("visibilitychange", this.refresh);
    this.#stop();
  }

  // A hidden tab lets its stream go, since a browser allows only six connections to a host. It also shows nothing, since
  // someone else may be signed in when it is back, from another tab or from the back/forward cache.
  refresh = () => {
    if (!this.isConnected) return;
    this.#stop();
    if (!document.hidden) this.#listen();
  };

  #word(name) {
    return this.getAttribute(`text-${name}`) ?? WORDS[`text-${name}`];
  }

  #build() {
    const outline = { fill: "none", stroke: "currentColor", "stroke-width": 1.8, "stroke-linecap": "round", "stroke-linejoin": "round" };
    const icon = element("svg", { viewBox: "0 0 24 24", width: 24, height: 24, "aria-hidden": true, ...outline },
      element("path", { d: "M4.5 17.5h15L17.7 14.5V10a5.7 5.7 0 0 0-11.4 0v4.5zM10 20.6a2.3 2.3 0 0 0 4 0" }));
    const count = element("span", { class: "count", part: "count", "aria-hidden": true, hidden: "" });
    const bell = element("button", { class: "bell", part: "bell", type: "button", popovertarget: "panel",
      "aria-haspopup": "dialog", "aria-label": this.#word("title") }, icon, count);
    const markAll = element("button", { type: "button" }, this.#word("mark-all"));
    const more = element("button", { type: "button", hidden: "" }, this.#word("more"));
    const list = element("ul", { role: "list" });
    const message = element("p", { class: "message", role: "status", hidden: "" });
    const status = element("span", { class: "unseen", role: "status" });
    const panel = element("div", { class: "panel", part: "panel", id: "panel", popover: "", role: "dialog", "aria-labelledby": "title", tabindex: -1, autofocus: "" },
      element("header", {}, element("h2", { id: "title" }, this.#word("title")), markAll), message, list,
      element("footer", {}, element("a", { href: new URL("preferences", BASE) }, this.#word("preferences")), more));
    this.attachShadow({ mode: "open" }).append(bell, panel, status);
    this.shadowRoot.adoptedStyleSheets = [sheet];
    panel.addEventListener("beforetoggle", (event) => (event.newState === "open" ? this.#open() : this.#close()));
    panel.addEventListener("keydown", (event) => event.key === "Escape" && bell.focus());
    panel.addEventListener("keydown", (event) => this.#moveFocus(event));
    markAll.addEventListener("click", () => this.#change("read-all"));
    more.addEventListener("click", () => ((this.#shown += PAGE), panel.focus(), this.#load()));
    return { bell, count, panel, markAll, more, list, message, status };
  }

  #listen() {
    const stream = (this.#stream = new EventSource(new URL(`stream?after=${this.#position}`, BASE), { withCredentials: true }));
    let hasAnswered = false;
    stream.addEventListener("inbox", (event) => {
      const { unread } = JSON.parse(event.data);
      const isNews = this.#position != event.lastEventId || this.getAttribute("unread") != unread;
      hasAnswered = true;
      this.#moveTo(event.lastEventId);
      this.#setCount(unread);
      if (isNews && this.#parts.panel.matches(":popover-open")) this.#load();
    });
    stream.addEventListener("notification", (event) => {
      this.#moveTo(event.lastEventId);
      this.dispatchEvent(new CustomEvent("notify-broadcast", { detail: JSON.parse(event.data), bubbles: true, composed: true }));
    });
    // The server ends each stream soon, and the browser reconnects with its cookies of that moment.
    stream.addEventListener("error", () => {
      if (!hasAnswered) this.#fail();
      hasAnswered = false;
    });
  }

  #moveTo(position) {
    const [visitor] = position.split(".");
    if (!this.#position.startsWith(visitor)) {
      // A click that was aimed at the last visitor's list must not land in the next one's.
      if (this.#hasListed) this.#parts.panel.hidePopover();
      this.#clear();
    }
    this.#position = position;
    this.#visitor = visitor;
  }

  #stop() {
    clearTimeout(this.#retry);
    this.#stream?.close();
    this.#clear();
  }

  // Any failure empties the bell, since a sign-out may look like a redirect or a network error.
  #fail(status) {
    const isNewVisitor = status === 409;
    this.#stop();
    if (!isNewVisitor) this.#say("error");
    this.#retry = setTimeout(this.refresh, isNewVisitor ? NEW_VISITOR_MS : RECONNECT_MS);
  }

  #clear() {
    this.#visitor = null;
    this.#clearList();
    this.#setCount(0);
    this.removeAttribute("unread");
    this.#parts.status.textContent = "";
  }

  #clearList() {
    this.#loads++;
    this.#rows.clear();
    this.#parts.list.replaceChildren();
    this.#parts.more.hidden = true;
    this.#say(null);
  }

  #setCount(unread) {
    const { bell, count, markAll, status } = this.#parts;
    const label = unread ? `${this.#word("title")}: ${unread} ${this.#word("unread")}` : this.#word("title");
    if (this.hasAttribute("unread") && unread > Number(this.getAttribute("unread"))) status.textContent = label;
    this.setAttribute("unread", unread);
    count.textContent = unread > 99 ? "99+" : unread || "";
    count.hidden = !unread;
    bell.setAttribute("aria-label", label);
    markAll.setAttribute("aria-disabled", !unread);
  }

  #open() {
    const bell = this.#parts.bell.getBoundingClientRect();
    const room = document.documentElement.clientWidth;
    const width = Math.min(390, room - 16);
    const below = bell.top < innerHeight / 2;
    Object.assign(this.#parts.panel.style, {
      left: `${Math.max(8, Math.min(bell.left < room / 2 ? bell.left : bell.right - width, room - width - 8))}px`,
      top: below ? `${bell.bottom + 6}px` : "auto",
      bottom: below ? "auto" : `${innerHeight - bell.top + 6}px`,
      maxHeight: `${Math.min(560, (below ? innerHeight - bell.bottom : bell.top) - 16)}px`,
    });
    if (this.#visitor) this.#load();
    else this.refresh();
  }

  #close() {
    this.#hasListed = false;
    this.#clearList();
  }

  // It names the visitor, so the server refuses it if someone else has signed in.
  async #request(path, query, options = {}) {
    const url = new URL(`${path}?${new URLSearchParams({ ...query, visitor: this.#visitor })}`, BASE);
    const response = await fetch(url, { credentials: "include", ...options });
    if (!response.ok) throw Object.assign(new Error(`HTTP ${response.status}`), { status: response.status });
    return response.json();
  }

  async #load() {
    if (!this.#visitor) return;
    const load = ++this.#loads;
    try {
      let page = { next: "" };
      const items = [];
      while (load === this.#loads && page.next !== null && items.length < this.#shown) {
        page = await this.#request("inbox", { limit: Math.min(this.#shown - items.length, 100), before: page.next });
        items.push(...page.items);
      }
      if (load === this.#loads) this.#show(items, page);
    } catch ({ status }) {
      if (load === this.#loads) this.#fail(status);
    }
  }

  async #change(path) {
    if (!this.#visitor) return;
    try {
      await this.#request(`inbox/${path}`, {}, { method: "POST", keepalive: true });
    } catch ({ status }) {
      if (status !== 404) return this.#fail(status); // an item that is gone just leaves the list
    }
    if (this.#parts.panel.matches(":popover-open")) this.#load();
  }

  #say(word) {
    this.#parts.message.hidden = !word;
    this.#parts.message.textContent = word ? this.#word(word) : "";
  }

  // Rows are kept and changed in place, so that the focus stays where it is.
  #show(items, { unread, next }) {
    const { list, more } = this.#parts;
    const rows = new Map(items.map((item) => [item.id, this.#rows.get(item.id) ?? this.#row(item)]));
    for (const [id, row] of this.#rows) if (!rows.has(id)) row.remove();
    this.#rows = rows;
    this.#hasListed = true;
    items.forEach((item, place) => {
      const row = rows.get(item.id);
      if (list.children[place] !== row) list.insertBefore(row, list.children[place] ?? null);
      const action = this.#word(item.read_at ? "mark-unread" : "mark-read");
      row.classList.toggle("unread", !item.read_at);
      row.querySelector("time").textContent = ago(item.created_at, this.closest("[lang]")?.lang || undefined);
      row.querySelector(".dot").title = action;
      row.querySelector(".dot").setAttribute("aria-label", `${action}: ${row.querySelector(".title").textContent}`);
    });
    more.hidden = next === null;
    this.#setCount(unread);
    this.#say(items.length ? null : "empty");
  }

  #row(item) {
    const { title, message, text, body, url } = item.data;
    const [first, second] = [title, message, text, body].filter((value) => typeof value === "string" && value);
    const href = safeLink(url);
    const heading = element(href ? "a" : "span", { class: "title", dir: "auto", ...(href && { href }) },
      first ?? item.type.replace(/([a-z0-9])([A-Z])/g, "$1 $2"));
    const dot = element("button", { class: "dot", type: "button" });
    const details = second ? [element("p", { dir: "auto" }, second)] : [];
    const row = element("li", { part: "item" }, element("div", {}, heading, ...details, element("time", { datetime: item.created_at })), dot);
    dot.addEventListener("click", () => this.#change(`${item.id}/${row.classList.contains("unread") ? "read" : "unread"}`));
    if (href) heading.addEventListener("click", () => this.#change(`${item.id}/read`));
    return row;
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

if (!customElements.get("notify-inbox")) customElements.define("notify-inbox", NotifyInbox);
