// Stores this browser's credentials, called devices, in IndexedDB. Their private keys are
// non-extractable: a script can sign with a key, but cannot read it.

import { TENANT_IN_URL } from "./http.js";

/**
 * @typedef {object} Device
 * @property {string} tenant
 * @property {string} principal
 * @property {string} credential The credential's id.
 * @property {CryptoKey} key The private key.
 * @property {boolean} [isFromSso]
 * @property {number} chosenAt When the user last selected this device. The console uses the latest one.
 */

const STORE_NAME = "devices";

/** @returns {Promise<IDBDatabase>} */
function openDatabase() {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open("countersign", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE_NAME, { keyPath: "credential" });
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
}

/**
 * Runs `operation` in a transaction, and resolves once the transaction is on disk.
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => IDBRequest<T>} operation
 * @returns {Promise<T>}
 */
async function inTransaction(mode, operation) {
  const database = await openDatabase();
  return new Promise((resolve, reject) => {
    const transaction = database.transaction(STORE_NAME, mode, { durability: "strict" });
    const request = operation(transaction.objectStore(STORE_NAME));
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
    // The connection closes only after the transaction has finished.
    database.close();
  });
}

/** @returns {Promise<Device[]>} The stored devices, with the most recently selected one first. */
export async function listDevices() {
  const records = await inTransaction("readonly", (store) => store.getAll());
  return records.filter((record) => record.chosenAt).sort((a, b) => b.chosenAt - a.chosenAt);
}

/**
 * The first device that belongs to the tenant in the URL, or the first of all if the URL has no tenant.
 * @param {Device[]} devices
 */
export function deviceForThisPage(devices) {
  return devices.find((device) => !TENANT_IN_URL || device.tenant === TENANT_IN_URL);
}

/**
 * Stores `device`, and makes it the one in use for its tenant.
 * @param {Omit<Device, "chosenAt">} device
 */
export async function selectDevice(device) {
  await inTransaction("readwrite", (store) => store.put({ ...device, chosenAt: Date.now() }));
}

/** @param {string} credential */
export async function deleteDevice(credential) {
  await inTransaction("readwrite", (store) => store.delete(credential));
}

/**
 * The key pair for an enrolment, which is stored before the invite is used. The key therefore survives a lost
 * response, and a retry presents the same one. `deleteDevice` removes it again.
 * @param {string} id Identifies the enrolment.
 * @returns {Promise<CryptoKeyPair>}
 */
export async function keyPairFor(id) {
  const stored = await inTransaction("readonly", (store) => store.get(id));
  if (stored) return stored.keyPair;

  const keyPair = /** @type {CryptoKeyPair} */ (await crypto.subtle.generateKey("Ed25519", false, ["sign"]));
  await inTransaction("readwrite", (store) => store.add({ credential: id, keyPair }));
  return keyPair;
}
