// Turns Web Push on and off for this browser.
//
// The choice is stored for each principal. Browsers replace their subscriptions without notice, and each single
// sign-on is a new credential, so every page load gives the node the subscription again if it has changed.

/** @import { Approval, Detail, PushInfo } from "../api.js" */
/** @import { Session } from "./session.js" */

/** The content security policy lets this one URL become a script. */
const workerUrl = () => "service-worker.js";
const scriptPolicy = Reflect.get(window, "trustedTypes")?.createPolicy("service-worker", {
  createScriptURL: workerUrl,
});

export const isPushSupported = "serviceWorker" in navigator && "PushManager" in window;

/** @param {Session} session */
const storageKey = ({ me }) => `push ${me.tenant} ${me.principal}`;

/**
 * @param {Session} session
 * @returns {{detail: Detail, endpoint: string} | null}
 */
export function storedPushChoice(session) {
  const isPermitted = isPushSupported && Notification.permission === "granted";
  return isPermitted ? JSON.parse(localStorage.getItem(storageKey(session)) ?? "null") : null;
}

/**
 * Call this directly from a click, because browsers ask for the permission only then.
 * @param {Session} session
 * @param {Detail} detail
 */
export async function turnPushOn(session, detail) {
  if ((await Notification.requestPermission()) !== "granted") {
    throw new Error("Notifications are blocked for this site. Allow them in the browser's settings.");
  }
  await subscribe(session, detail);
}

/** @param {Session} session */
export async function turnPushOff(session) {
  await session.send("/push", { method: "DELETE" });
  localStorage.removeItem(storageKey(session));
}

/**
 * Renews the subscription, and closes the notifications of requests that no longer need the user. Some push
 * services deliver nothing that only closes one.
 * @param {Session} session
 */
export async function refreshPush(session) {
  const choice = storedPushChoice(session);
  if (!choice) return;

  const registration = await subscribe(session, choice.detail);
  for (const notification of await registration.getNotifications()) {
    /** @type {Approval | undefined} */
    const request = await session.find(`/approvals/${encodeURIComponent(notification.tag)}`);
    if (!request?.can_approve) notification.close();
  }
}

/**
 * @param {Session} session
 * @param {Detail} detail
 */
async function subscribe(session, detail) {
  /** @type {PushInfo} */
  const known = await session.get("/push");
  await navigator.serviceWorker.register(scriptPolicy?.createScriptURL("") ?? workerUrl());
  const registration = await navigator.serviceWorker.ready;

  const options = { userVisibleOnly: true, applicationServerKey: known.public_key };
  const subscription = await registration.pushManager.subscribe(options).catch(async (error) => {
    // A tenant that was deleted and created again has another key.
    const outdated = await registration.pushManager.getSubscription();
    if (await outdated?.unsubscribe()) return registration.pushManager.subscribe(options);
    throw new Error(`This browser cannot reach its push service (${error.message}).`);
  });

  const { endpoint, keys } = subscription.toJSON();
  if (known.detail !== detail || storedPushChoice(session)?.endpoint !== endpoint) {
    await session.send("/push", { method: "PUT", body: JSON.stringify({ endpoint, keys, detail }) });
    localStorage.setItem(storageKey(session), JSON.stringify({ detail, endpoint }));
  }
  return registration;
}
