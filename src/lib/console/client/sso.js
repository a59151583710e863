// Signs in with the tenant's OpenID Connect provider, by the code flow with PKCE.
//
// The browser makes its key first, and asks for a token whose nonce commits to that key. The node redeems the code
// and enrols the key, so the page never sees the token, and the node never sees the private key.

import { base64url, pathSegment } from "../text/encoding.js";
import { deleteDevice, keyPairFor, listDevices } from "./devices.js";
import { enrolKey } from "./enrol.js";
import { fetchFromNode, hasErrorCode, readJson } from "./http.js";

/** @import { SsoProvider } from "../api.js" */

/**
 * What a tab remembers while it is at the provider.
 * @typedef {object} Attempt
 * @property {string} tenant
 * @property {string} issuer
 * @property {string} state
 * @property {string} verifier
 * @property {string} label A name for the device.
 * @property {string} page The relative URL to return to.
 */

const ATTEMPT_KEY = "single sign-on";

const randomText = () => base64url(crypto.getRandomValues(new Uint8Array(32)).buffer);

/** @param {string} text */
const hashOf = async (text) => base64url(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text)));

/** @param {string} state */
const keyId = (state) => `sign-in ${state}`;

/**
 * The tenant's provider, or `null` if it has none.
 * @param {string} tenant
 * @returns {Promise<SsoProvider | null>}
 */
export async function findProvider(tenant) {
  try {
    return await readJson(await fetchFromNode(`/api/v1/tenants/${pathSegment(tenant)}/sso`, { method: "GET" }));
  } catch (error) {
    if (hasErrorCode(error, "not_found")) return null;
    throw error;
  }
}

/**
 * Leaves for the provider.
 * @param {SsoProvider} provider
 * @param {Pick<Attempt, "tenant" | "label" | "page">} details
 */
export async function startSignIn(provider, details) {
  // A key belongs to its origin, so the sign-in must start where it will end.
  if (new URL(provider.redirect_uri).origin !== location.origin) {
    location.assign(new URL(`./${details.page}`, provider.redirect_uri));
    return;
  }

  /** @type {Attempt} */
  const attempt = { ...details, issuer: provider.issuer, state: randomText(), verifier: randomText() };
  const { publicKey } = await keyPairFor(keyId(attempt.state));
  const encodedKey = base64url(await crypto.subtle.exportKey("raw", publicKey));
  sessionStorage.setItem(ATTEMPT_KEY, JSON.stringify(attempt));

  const url = new URL(provider.authorization_endpoint);
  const parameters = {
    response_type: "code",
    client_id: provider.client_id,
    redirect_uri: provider.redirect_uri,
    scope: provider.scope,
    state: attempt.state,
    nonce: await hashOf(`countersign sso v1\n${attempt.tenant}\n${encodedKey}`),
    code_challenge: await hashOf(attempt.verifier),
    code_challenge_method: "S256",
  };
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  location.assign(url);
}

/**
 * Takes the attempt that the provider's response in `query` belongs to. A link that someone else started has none.
 * @param {URLSearchParams} query
 * @returns {Attempt | undefined}
 */
export function takeAttempt(query) {
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT_KEY) ?? "null");
  sessionStorage.removeItem(ATTEMPT_KEY);
  return attempt && attempt.state === query.get("state") ? attempt : undefined;
}

/**
 * Stores the new device, in place of this browser's earlier single sign-ons as the same principal.
 * @param {Attempt | undefined} attempt
 * @param {URLSearchParams} query
 */
export async function finishSignIn(attempt, query) {
  if (!attempt) throw new Error("This sign-in was not started in this tab, or has already ended. Sign in again.");
  const { tenant, issuer, state, verifier, label } = attempt;
  try {
    const code = query.get("code");
    if (!code) throw new Error(`The provider refused: ${query.get("error_description") ?? query.get("error")}`);
    if ((query.get("iss") ?? issuer) !== issuer) throw new Error("The response is from another provider.");

    const path = `/w/${pathSegment(tenant)}/console/device/sso`;
    const enrolled = await enrolKey(
      path,
      await keyPairFor(keyId(state)),
      { code, code_verifier: verifier, label },
      true,
    );
    for (const { credential, isFromSso, ...owner } of await listDevices()) {
      const isSamePerson = owner.tenant === tenant && owner.principal === enrolled.principal;
      if (isFromSso && isSamePerson && credential !== enrolled.credential) await deleteDevice(credential);
    }
  } finally {
    await deleteDevice(keyId(state));
  }
}
