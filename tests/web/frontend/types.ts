// The compiler holds these names to inbox.d.ts, and a browser holds them to inbox.js.
import * as exported from "./inbox.js";
import { createInbox, type InboxFilter, type InboxItem, type InboxState, type InboxStore } from "./inbox.js";

const keys = <Type>(all: Record<keyof Type, 1>) => Object.keys(all).sort();

export const declared = {
  exports: keys<typeof exported>({ contentOf: 1, createInbox: 1 }),
  store: keys<InboxStore>({
    url: 1, usesToken: 1, getState: 1, subscribe: 1, onBroadcast: 1, setFilter: 1, loadMore: 1, refresh: 1, markRead: 1,
    markUnread: 1, markSeen: 1, archive: 1, unarchive: 1, delete: 1, markAllRead: 1, markAllSeen: 1,
  }),
  state: keys<InboxState>({ status: 1, error: 1, visitor: 1, unread: 1, unseen: 1, items: 1, hasMore: 1, loading: 1, filter: 1 }),
  item: keys<InboxItem>({ id: 1, type: 1, data: 1, category: 1, tenant: 1, created_at: 1, seen_at: 1, read_at: 1, archived_at: 1 }),
};

export async function actual(url: string, token: string) {
  const filter: Required<InboxFilter> = { type: "Note", category: null, tenant: null, unread: true, archived: "all" };
  const store = createInbox({ url, token, filter, pageSize: 1 });
  const state = await new Promise<InboxState>((resolve) => store.subscribe((state) => state.loading || resolve(state)));
  const found = { exports: exported, store, state, item: state.items[0] };
  return Object.fromEntries(Object.entries(found).map(([name, value]) => [name, Object.keys(value).sort()]));
}

export function onlyCompiled() {
  interface Invoice { total: number }
  const store = createInbox<Invoice>({ token: async () => null });
  store.getState().items[0].data.total satisfies number;
  document.querySelector("notify-inbox")!.store = store;
  addEventListener("notify-broadcast", ({ detail }) => detail.type satisfies string);
  // @ts-expect-error: there is no such filter
  store.setFilter({ kind: "Note" });
  // @ts-expect-error: it takes an id
  store.markRead(store.getState().items[0]);
  // @ts-expect-error: a state is not to be changed
  store.getState().items.pop();
}
