// Desktop notifications for new requests. They name the action and the agent, but never show arguments.

import { escapeText } from "../text/untrusted.js";
import { h, redraw } from "./dom.js";
import { navigate, reviewLink } from "./router.js";

/** @import { FrameData } from "../api.js" */

const STORAGE_KEY = "notify";
/** Notifications within one period share a tag, so each replaces the previous one instead of piling up. */
const GROUPING_PERIOD_MS = 10_000;

function areNotificationsOn() {
  return (
    "Notification" in window && Notification.permission === "granted" && localStorage.getItem(STORAGE_KEY) === "on"
  );
}

/**
 * Shows one notification for the latest of `frames`, unless the user is already looking at this tab.
 * @param {string} tenant
 * @param {FrameData[]} frames
 */
export function notifyOfRequests(tenant, frames) {
  const latest = frames.at(-1);
  if (!latest || !areNotificationsOn() || document.hasFocus()) return;

  const others = frames.length > 1 ? `, and ${frames.length - 1} more are waiting` : "";
  const notification = new Notification(`Approval needed in ${tenant}`, {
    body: escapeText(`${latest.agent_id} asks for ${latest.action_type ?? ""}`) + others,
    tag: `${tenant} ${Math.floor(Date.now() / GROUPING_PERIOD_MS)}`,
  });
  notification.onclick = () => {
    window.focus();
    navigate(reviewLink(latest.pending_id));
  };
}

/** The checkbox that turns notifications on and off. */
export function notificationToggle() {
  let isOn = areNotificationsOn();
  let isRefused = false;

  async function toggle() {
    isOn = !isOn;
    isRefused = false;
    try {
      if (isOn) {
        const permission = await Notification.requestPermission();
        if (permission !== "granted") throw new Error("they are blocked for this site");
        // Phones grant the permission, but then throw from this constructor.
        new Notification("Notifications are on");
      }
      localStorage.setItem(STORAGE_KEY, isOn ? "on" : "off");
    } catch {
      isOn = false;
      isRefused = true;
    }
    redraw();
  }

  const refusal = "This browser refuses. Allow notifications for this site or, on a phone, use push.";
  return () =>
    h(
      "div",
      h(
        "label.check",
        h("input", { type: "checkbox", checked: isOn, onchange: toggle }),
        "Notify me of new requests while a tab is open",
      ),
      h("small", { role: "status" }, isRefused && refusal),
    );
}
