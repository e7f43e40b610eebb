// Reloads a preview when a template or catalog has been saved.
const EVERY_MS = 500;
const { version } = document.querySelector("script[data-version]").dataset;

async function check() {
  const response = await fetch("/version").catch(() => null);
  document.getElementById("stale").hidden = Boolean(response?.ok);
  if (response?.ok && (await response.text()) !== version) location.reload();
  else setTimeout(check, EVERY_MS);
}

setTimeout(check, EVERY_MS);
