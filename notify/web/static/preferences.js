// Someone with no quiet hours yet is offered the browser's own zone.
const zones = document.querySelector("#timezone[data-guess]");
const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (zones && own) {
  if (![...zones.options].some((option) => option.value === own)) zones.add(new Option(own.replaceAll("_", " "), own));
  zones.value = own;
}

// Typing hours turns them on. The server does that itself for a form without `has_script`.
const form = document.querySelector("form");
form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "has_script" }));
form.querySelector(".hours").addEventListener("input", () => (form.elements.quiet.checked = true));

// Back and Reload then ask for the page anew: they neither post a refused form again nor say "saved" again.
history.replaceState(null, "", location.pathname);

// The back/forward cache may show this page to whoever signs in next.
addEventListener("pagehide", (event) => event.persisted && form.remove());
addEventListener("pageshow", (event) => event.persisted && location.replace(location.pathname));
