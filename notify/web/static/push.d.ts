export interface PushOptions {
  /** The bearer token, or a function that gives the current one. With this option no cookies are sent. */
  token?: string | null | (() => string | null | undefined | Promise<string | null | undefined>);
  /** The path of a service worker on the page's origin that imports the portal's `push-worker.js`. */
  worker?: string;
  /** This is shown in place of a push when the portal cannot say that its user is signed in. */
  privateTitle?: string;
}

export const isSupported: boolean;
/** Ask for permission and register this browser. It gives false if the browser cannot, or its user will not. */
export function subscribe(options?: PushOptions): Promise<boolean>;
/** End this browser's subscription. */
export function unsubscribe(options?: PushOptions): Promise<void>;
/** Follow a sign-in or a sign-out. It gives whether the current user gets pushes in this browser. */
export function refresh(options?: PushOptions): Promise<boolean>;
