// The part of the Account page that turns Web Push on and off.

import { isPushSupported, storedPushChoice, turnPushOff, turnPushOn } from "../client/push.js";
import { Resource } from "../client/resource.js";
import { Action } from "../ui/action.js";
import { h } from "../ui/dom.js";
import { resourceView } from "../ui/resource-view.js";

/** @import { Detail, PushInfo } from "../api.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { View } from "../ui/dom.js" */

const UNSUPPORTED =
  "This browser has no push. On an iPhone or iPad, choose Share and Add to Home Screen, and sign in from there.";

/**
 * @param {ViewContext} context
 * @returns {View}
 */
export function pushControls({ session, signal }) {
  if (!session.hasRole("viewer")) return () => null;
  if (!isPushSupported) return () => h("p.muted", UNSUPPORTED);

  /** @type {Resource<PushInfo>} */
  const known = new Resource(signal, () => session.get("/push"));
  const action = new Action();

  /**
   * @param {string} label
   * @param {Detail | null} detail
   */
  const button = (label, detail) =>
    action.button("button", label, () =>
      action.run(() => (detail ? turnPushOn(session, detail) : turnPushOff(session))),
    );

  /** @param {PushInfo} info */
  function render({ detail }) {
    if (!detail || !storedPushChoice(session)) {
      return [
        h("p", "Push is off. It tells this device when a request needs your vote, even while the console is closed."),
        h("div.buttons", button("Turn on push", "metadata")),
      ];
    }
    const showsCall = detail === "call";
    return [
      h("p", `Push is on. It shows ${showsCall ? "the call, also on a locked screen" : "the risk, but not the call"}.`),
      h(
        "div.buttons",
        button("Turn off push", null),
        showsCall ? button("Hide the call", "metadata") : button("Show the call", "call"),
      ),
    ];
  }

  return () => [resourceView(known, render), action.status()];
}
