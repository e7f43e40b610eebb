// The service worker shows pushes. push.js registers it, with its settings in the query.
{
  const settings = new URLSearchParams(location.search);
  const PATIENCE_MS = 10_000;

  // It gives undefined if nobody is signed in, or the portal does not answer.
  const isForCurrentUser = async (subscription) => {
    if (!settings.has("cookies")) return true; // only the page has the token
    try {
      const response = await fetch(`${settings.get("portal")}devices/check`, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify({ token: subscription.endpoint }),
        credentials: "include",
        redirect: "error",
        signal: AbortSignal.timeout(PATIENCE_MS),
      });
      return (await response.json()).registered;
    } catch {
      return undefined;
    }
  };

  const show = async ({ id, title, body, url, image, badge, tag, data }) => {
    const subscription = await registration.pushManager.getSubscription();
    const isOwn = subscription ? await isForCurrentUser(subscription) : false;
    if (isOwn === false) {
      await subscription?.unsubscribe();
      for (const shown of await registration.getNotifications()) shown.close();
    } else if (isOwn) {
      // A repeat replaces itself silently, and a newer push with the same collapse key alerts again.
      const [earlier] = tag ? await registration.getNotifications({ tag }) : [];
      const renotify = Boolean(earlier && earlier.data?.id !== id);
      await registration.showNotification(title, { body, image, tag: tag ?? id, renotify, data: { id, url, data } });
      if (badge !== undefined) await navigator.setAppBadge?.(badge).catch(() => {});
    } else {
      await registration.showNotification(settings.get("title") ?? "You have a new notification", { tag: "notify-private", renotify: true });
    }
  };

  const open = async (url) => {
    const { href } = new URL(url ?? "/", location.origin);
    const tabs = await clients.matchAll({ type: "window", includeUncontrolled: true });
    await (tabs.find((tab) => tab.url === href)?.focus() ?? clients.openWindow(href));
  };

  addEventListener("install", () => skipWaiting());
  addEventListener("push", (event) => event.waitUntil(show(event.data.json())));
  addEventListener("notificationclick", (event) => {
    event.notification.close();
    event.waitUntil(open(event.notification.data?.url));
  });
}
