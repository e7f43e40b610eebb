// Keeps the page current by fetching it again and morphing its [data-live] parts.
const EVERY_MS = 3000;
const LATE_MS = 5000;
const GIVE_UP_MS = 30000;
const [stale, paused] = ["stale", "paused"].map((id) => document.getElementById(id));
const main = document.querySelector("main");
const cannotHover = matchMedia("(hover: none)");
let latest, timer;
let isFetching = false;
let updatedAt = new Date();

const rowsOf = (part) => [...part.querySelectorAll("tbody tr")];
const keyOf = (row) => row.id || row.cells[0].textContent;
const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

// A table is in use while it is pointed at, focused, ticked, selected or scrolled into. A finger gives no warning.
function isInUse(table) {
  const { top, bottom } = table.getBoundingClientRect();
  const mayBeTapped = cannotHover.matches && table.querySelector("button, input");
  return (top < 0 && bottom > 0) || mayBeTapped || isSelected(table) || table.matches(":hover") || table.querySelector(":checked, :focus-visible");
}

// Returns whether a change was left out because its text is selected.
function morph(old, fresh) {
  let isBehind = false;
  const callbacks = {
    beforeNodeMorphed(node, newer) {
      if (node.nodeType !== Node.TEXT_NODE || node.data === newer.data || !isSelected(node)) return true;
      isBehind = true;
      return false;
    },
    beforeAttributeUpdated: (name, node) =>
      !(["checked", "selected", "open"].includes(name) || (name === "value" && node.matches("textarea, input:not([type=hidden], [type=checkbox])"))),
  };
  Idiomorph.morph(old, fresh.cloneNode(true), { callbacks });
  return isBehind;
}

// Returns what keeps the part from being current, if anything does.
function updatePart(part, fresh, mayMove) {
  const [rows, freshRows] = [rowsOf(part), rowsOf(fresh)];
  const [keys, freshKeys] = [rows.map(keyOf), freshRows.map(keyOf)];
  if (mayMove || keys.join("\n") === freshKeys.join("\n") || ![...part.querySelectorAll("table")].some(isInUse)) {
    return morph(part, fresh) ? "Selected text is not updated." : "";
  }
  for (const row of rows.filter((each) => each.id)) {
    const newer = freshRows[freshKeys.indexOf(row.id)];
    if (newer) morph(row, newer);
    else row.classList.add("gone");
  }
  const counts = { new: freshKeys.filter((key) => !keys.includes(key)).length, "no longer on this page": keys.filter((key) => !freshKeys.includes(key)).length };
  const changes = Object.entries(counts).filter(([, count]) => count).map(([what, count]) => `${count} ${what}`);
  return `Rows keep their places while you use the list${changes.length ? `: ${changes.join(", ")}` : ""}.`;
}

// Makes a change without moving the row in use on the screen, whatever grows or shrinks above it.
function keepingPlace(change) {
  const anchor =
    main.querySelector("tbody tr:hover") ??
    (scrollY > 0 ? rowsOf(main).find((row) => row.getBoundingClientRect().bottom > 0) : null);
  const before = anchor?.getBoundingClientRect().top;
  main.style.marginTop = document.body.style.minHeight = "";
  change();
  if (!anchor?.isConnected || before > innerHeight) return;
  const wanted = scrollY + anchor.getBoundingClientRect().top - before;
  if (wanted < 0) main.style.marginTop = `${-wanted}px`;
  else document.body.style.minHeight = `${wanted + innerHeight}px`;
  if (wanted !== scrollY) scrollTo(scrollX, wanted);
}

function show(mayMove = false) {
  const reasons = new Set();
  keepingPlace(() => {
    for (const part of document.querySelectorAll("[data-live]")) {
      const fresh = latest.getElementById(part.id);
      if (fresh) reasons.add(updatePart(part, fresh, mayMove));
    }
  });
  reasons.delete("");
  const words = paused.querySelector("span");
  const text = `Updates are paused. ${[...reasons].join(" ")}`;
  if (words.textContent !== text) words.textContent = text; // a screen reader would say it again
  paused.hidden = !reasons.size;
  dispatchEvent(new Event("updated"));
}

function sayStale(why) {
  const text = `${why} This page shows what was true at ${updatedAt.toLocaleTimeString()}.`;
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = false;
}

async function refresh() {
  if (document.hidden || isFetching) return;
  clearTimeout(timer);
  isFetching = true;
  const request = new AbortController();
  const deadlines = [setTimeout(() => sayStale("The server is not answering."), LATE_MS), setTimeout(() => request.abort(), GIVE_UP_MS)];
  try {
    const response = await fetch(location.href, { headers: { accept: "text/html" }, redirect: "manual", signal: request.signal });
    if (!response.ok) return sayStale(response.status ? `The server answers with error ${response.status}.` : "You may have been signed out.");
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.querySelector("[data-live]")) return sayStale("The server answers with another page.");
    latest = fresh;
  } catch {
    return sayStale("The server is not answering.");
  } finally {
    deadlines.forEach(clearTimeout);
    isFetching = false;
    timer = setTimeout(refresh, EVERY_MS);
  }
  updatedAt = new Date();
  stale.hidden = true;
  show();
}

// A question about ticked boxes lists them, by their data-name.
function questionOf({ dataset, form }) {
  if (!dataset.confirmTicked) return dataset.confirm;
  const names = [...form.querySelectorAll("input:checked")].map((box) => `• ${box.dataset.name}`);
  const more = names.length > 10 ? [`and ${names.length - 10} more`] : [];
  const question = dataset.confirmTicked.replace("{}", `${names.length} selected job${names.length === 1 ? "" : "s"}`);
  return names.length ? [question, "", ...names.slice(0, 10), ...more].join("\n") : "";
}

addEventListener("submit", (event) => {
  const question = event.submitter && questionOf(event.submitter);
  if (question && !confirm(question)) event.preventDefault();
});

// What an action did is said once, and not again on a reload.
const address = new URL(location.href);
if (address.searchParams.has("did")) {
  for (const name of ["did", "count", "left"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}

if (document.querySelector("[data-live]")) {
  timer = setTimeout(refresh, EVERY_MS);
  document.addEventListener("visibilitychange", refresh);
  paused.querySelector("button").addEventListener("click", () => {
    getSelection().removeAllRanges();
    show(true);
  });
}
