// Warns before a change after which no owner could sign.

import { Resource } from "../client/resource.js";
import { code } from "../text/untrusted.js";
import { notice } from "../ui/components.js";
import { resourceView } from "../ui/resource-view.js";

/** @import { PrincipalInfo, PrincipalList } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { View } from "../ui/dom.js" */

/**
 * @param {Session} session
 * @param {AbortSignal} signal
 * @param {string} name The principal that would change.
 * @param {(owner: PrincipalInfo) => PrincipalInfo} change Returns the principal as the change would leave it.
 * @returns {View}
 */
export function lockoutWarning(session, signal, name, change) {
  // Only an owner can lock the owners out.
  if (!session.hasTenantWideRole("owner")) return () => null;

  /** @type {Resource<PrincipalList>} */
  const owners = new Resource(signal, () => session.get("/principals?role=owner"));
  return () =>
    resourceView(owners, ({ principals, next }) => {
      if (next || principals.some((owner) => canAdminister(owner.name === name ? change(owner) : owner))) return null;
      return notice(
        "bad",
        ["After this, no owner can sign. Only ", code("countersign recover")],
        " on the node's machine would let one back in. Add another device or owner first.",
      );
    });
}

/**
 * @param {PrincipalInfo} principal
 * @param {string[]} ids
 */
export function withoutCredentials(principal, ids) {
  return { ...principal, credentials: principal.credentials.filter(({ id }) => !ids.includes(id)) };
}

/** @param {PrincipalInfo} principal */
function canAdminister({ roles, namespaces, credentials }) {
  const canSign = credentials.some(({ state, signing }) => state === "active" && signing !== "none");
  return roles.includes("owner") && namespaces.includes("*") && canSign;
}
