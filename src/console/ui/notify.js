// Desktop notifications of new requests. They name the action and the agent, and hold no arguments.

import { plain } from "../text/visible.js";
import { h } from "./dom.js";
import { go, reviewLink } from "./router.js";

/** @import { Frame } from "../node/wire.js" */

const SETTING = "notify";

const isOn = () => "Notification" in window && Notification.permission === "granted" && localStorage.getItem(SETTING) === "on";

/** @param {string} tenant @param {Frame[]} frames */
export function notify(tenant, frames) {
  const { pending_id: id, action_type: action = "", agent_id: agent = "" } = frames.at(-1) ?? {};
  if (!id || !isOn() || document.hasFocus()) return;
  const body = plain(`${agent} asks for ${action}`) + (frames.length > 1 ? `, and ${frames.length - 1} more are waiting` : "");
  // Under one tag, a burst replaces its own notification instead of piling up.
  const tag = `${tenant} ${Math.floor(Date.now() / 10_000)}`;
  new Notification(`Approval needed in ${tenant}`, { body, tag }).onclick = () => {
    focus();
    go(reviewLink(id));
  };
}

export function notifySwitch() {
  const note = h("small", { role: "status" });
  const box = h("input", { type: "checkbox", checked: isOn(), onchange });
  async function onchange() {
    const wanted = box.checked;
    try {
      if (wanted && (await Notification.requestPermission()) !== "granted") throw new Error("they are blocked for this site");
      // Phones grant the permission, and refuse only here.
      if (wanted) new Notification("Notifications are on");
      localStorage.setItem(SETTING, wanted ? "on" : "off");
      note.textContent = "";
    } catch {
      box.checked = false;
      note.textContent = "This browser refuses. Allow notifications for this site or, on a phone, use a webhook.";
    }
  }
  return h("div", h("label.check", box, "Notify me of new requests while a tab is open"), note);
}
