// Shows the node's pushes as notifications, and opens a request when one is tapped. It handles no fetches and
// caches nothing, so the console is never shown out of date.

/**
 * The parts of a service worker's scope that are used here. TypeScript cannot load its types beside the DOM's.
 * @typedef {object} WorkerScope
 * @property {ServiceWorkerRegistration} registration
 * @property {() => Promise<void>} skipWaiting
 * @property {Clients} clients
 * @property {(type: string, listener: (event: WorkerEvent) => void) => void} addEventListener
 *
 * @typedef {object} Clients
 * @property {() => Promise<void>} claim
 * @property {(options: {type: "window"}) => Promise<WindowClient[]>} matchAll
 * @property {(url: string) => Promise<unknown>} openWindow
 *
 * @typedef {{focus(): Promise<unknown>, navigate(url: string): Promise<unknown>}} WindowClient
 * @typedef {{waitUntil(work: Promise<unknown>): void, data: {json(): Push}, notification: Notification}} WorkerEvent
 * @typedef {{id: string, close: true} | {id: string, title: string, body: string}} Push
 */

const worker = /** @type {WorkerScope} */ (/** @type {unknown} */ (self));

/** @param {Push} push */
async function showOrClose(push) {
  // A request has one notification. Closing it before showing the next makes a reminder sound again.
  for (const earlier of await worker.registration.getNotifications({ tag: push.id })) earlier.close();
  if ("close" in push) return;
  await worker.registration.showNotification(push.title, { body: push.body, tag: push.id, icon: "assets/icon.png" });
}

/** @param {string} id */
async function openRequest(id) {
  const url = new URL(`approvals?${new URLSearchParams({ approval: id })}`, worker.registration.scope).href;
  const [open] = await worker.clients.matchAll({ type: "window" });
  if (open) await Promise.allSettled([open.focus(), open.navigate(url)]);
  else await worker.clients.openWindow(url);
}

worker.addEventListener("install", (event) => event.waitUntil(worker.skipWaiting()));
worker.addEventListener("activate", (event) => event.waitUntil(worker.clients.claim()));
worker.addEventListener("push", (event) => event.waitUntil(showOrClose(event.data.json())));
worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(openRequest(event.notification.tag));
});
