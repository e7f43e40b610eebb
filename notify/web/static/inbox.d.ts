// The types of inbox.js. Keep the two files in one folder.

/** An item of the `database` channel. Times are in ISO 8601. */
export interface InboxItem<Data = Record<string, unknown>> {
  readonly id: string;
  readonly type: string;
  /** What `to_database` returned. */
  readonly data: Data;
  readonly category: string | null;
  readonly tenant: string | null;
  readonly created_at: string;
  readonly seen_at: string | null;
  readonly read_at: string | null;
  readonly archived_at: string | null;
}

export interface Broadcast {
  readonly id: string;
  readonly type: string;
  readonly data: Record<string, unknown>;
  readonly tenant?: string;
}

/** `type`, `category` and `tenant` also narrow the counts, `markAllRead` and `markAllSeen`. */
export interface InboxFilter {
  type?: string | null;
  category?: string | null;
  tenant?: string | number | null;
  /** True lists only unread items. */
  unread?: boolean | null;
  /** Default: false. */
  archived?: boolean | "all" | null;
}

/** A state never changes. Each change makes a new one. */
export interface InboxState<Data = Record<string, unknown>> {
  /** Unless it is "ready", there are no items and the counts are 0. */
  readonly status: "connecting" | "ready" | "signed-out" | "error";
  /** The cause of "signed-out" or "error", for the developer. */
  readonly error: string | null;
  /** An id that changes when someone else signs in. */
  readonly visitor: string | null;
  readonly unread: number;
  readonly unseen: number;
  /** Newest first. */
  readonly items: readonly InboxItem<Data>[];
  readonly hasMore: boolean;
  /** True until the first page, or the one that `loadMore` asked for, is there. */
  readonly loading: boolean;
  readonly filter: Readonly<InboxFilter>;
}

export type Token = string | null | undefined;

export interface InboxOptions {
  /** Where the portal is mounted. Default: the folder from which inbox.js was loaded. */
  url?: string | URL;
  /** A bearer token, sent in place of cookies. A function is called before every request. */
  token?: Token | (() => Token | Promise<Token>);
  filter?: InboxFilter;
  /** Default: 15. */
  pageSize?: number;
}

/** The store follows the portal while it has a subscriber. A change resolves to false if it was not made. */
export interface InboxStore<Data = Record<string, unknown>> {
  readonly url: string;
  readonly usesToken: boolean;
  getState: () => InboxState<Data>;
  /** Returns a function that unsubscribes. With `items: false` the listener needs only the counts. */
  subscribe: (listener: (state: InboxState<Data>) => void, options?: { items?: boolean }) => () => void;
  /** Returns a function that unsubscribes. */
  onBroadcast: (listener: (broadcast: Broadcast) => void) => () => void;
  /** Replaces the filter. */
  setFilter: (filter: InboxFilter) => Promise<void>;
  loadMore: () => Promise<void>;
  /** Empties the store and connects again, as is due after a sign-in or sign-out. */
  refresh: () => void;
  markRead: (id: string) => Promise<boolean>;
  markUnread: (id: string) => Promise<boolean>;
  markSeen: (id: string) => Promise<boolean>;
  archive: (id: string) => Promise<boolean>;
  unarchive: (id: string) => Promise<boolean>;
  delete: (id: string) => Promise<boolean>;
  markAllRead: () => Promise<boolean>;
  markAllSeen: () => Promise<boolean>;
}

export function createInbox<Data = Record<string, unknown>>(options?: InboxOptions): InboxStore<Data>;

/** The heading, text and link that the bell shows for an item. The link is http or https. */
export function contentOf(item: InboxItem<object>): { title: string; body: string | null; url: string | null };

export interface NotifyInboxElement extends HTMLElement {
  store: InboxStore<object>;
  refresh: () => void;
}

declare global {
  interface HTMLElementTagNameMap {
    "notify-inbox": NotifyInboxElement;
  }
  interface GlobalEventHandlersEventMap {
    "notify-broadcast": CustomEvent<Broadcast>;
  }
}
