// Redeems an invite, which registers a new key of this browser as a credential.

import { base64url, hex } from "../text/encoding.js";
import { deleteDevice, keyPairFor, selectDevice } from "./devices.js";
import { fetchFromNode, readJson } from "./http.js";

/** @import { Device } from "./devices.js" */

/**
 * Stores the new device, and returns the tenant that it belongs to.
 * @param {string} code The invite's code.
 * @param {string} label A name for the device.
 */
export async function enrolDevice(code, label) {
  const enrolment = `enrolment ${hex(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(code)))}`;
  const keyPair = await keyPairFor(enrolment).catch((cause) => {
    throw new Error(
      `This browser cannot make and keep an Ed25519 key (${cause}). The invite is unspent: open it in a current browser.`,
    );
  });
  const { tenant } = await enrolKey("/console/device/enrol", keyPair, { code, label });
  await deleteDevice(enrolment);
  return tenant;
}

/**
 * Registers a key at the route `path`, and makes it the device in use.
 * @param {string} path
 * @param {CryptoKeyPair} keyPair
 * @param {Record<string, string>} fields The rest of the body.
 */
export async function enrolKey(path, keyPair, fields, isFromSso = false) {
  const publicKey = await crypto.subtle.exportKey("raw", keyPair.publicKey);
  const body = JSON.stringify({ ...fields, public_key: base64url(publicKey) });
  const response = await fetchFromNode(path, { method: "POST", body });
  /** @type {Pick<Device, "tenant" | "principal" | "credential">} */
  const enrolled = await readJson(response);

  await selectDevice({ ...enrolled, key: keyPair.privateKey, isFromSso });
  // Ask the browser not to evict the key when it runs short of space.
  void navigator.storage?.persist?.();
  return enrolled;
}

/**
 * Whom an invite is for. This does not use it up.
 * @param {string} code
 * @returns {Promise<Pick<Device, "tenant" | "principal">>}
 */
export async function previewInvite(code) {
  return readJson(await fetchFromNode("/console/device/invite", { method: "POST", body: JSON.stringify({ code }) }));
}
