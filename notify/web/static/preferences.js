// Someone with no quiet hours yet is offered the browser's own zone.
const zones = document.querySelector("#timezone[data-guess]");
const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (zones && own) {
  if (![...zones.options].some((option) => option.value === own)) zones.add(new Option(own.replaceAll("_", " "), own));
  zones.value = own;
}

// The back/forward cache may show this page to whoever signs in next.
addEventListener("pagehide", (event) => event.persisted && document.querySelector("form").remove());
addEventListener("pageshow", (event) => event.persisted && location.replace(location.pathname));
