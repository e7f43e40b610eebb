// Keeps the page current by fetching it again and swapping its [data-live] parts.
const EVERY_MS = 3000;
const stale = document.getElementById("stale");
let isPressing = false;

function isInUse(part) {
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && part.contains(selection.anchorNode);
  return isPressing || hasSelection || part.querySelector("input:checked, :focus-visible");
}

async function update() {
  const response = await fetch(location.href, { headers: { accept: "text/html" }, redirect: "error" });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const newer = fresh.getElementById(part.id);
    if (!newer || newer.innerHTML === part.innerHTML || isInUse(part)) continue;
    const scrolled = [...part.querySelectorAll(".scrolls")].map((box) => box.scrollLeft);
    part.replaceChildren(...newer.childNodes);
    part.querySelectorAll(".scrolls").forEach((box, place) => (box.scrollLeft = scrolled[place] ?? 0));
  }
  dispatchEvent(new Event("updated"));
}

async function keepUpdating() {
  if (!document.hidden) stale.hidden = await update().then(() => true, () => false);
  setTimeout(keepUpdating, EVERY_MS);
}

addEventListener("pointerdown", () => (isPressing = true));
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => setTimeout(() => (isPressing = false)));
addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// What an action did is said once, and not again on a reload.
const address = new URL(location.href);
if (address.searchParams.has("did")) {
  for (const name of ["did", "count"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}
if (document.querySelector("[data-live]")) setTimeout(keepUpdating, EVERY_MS);
