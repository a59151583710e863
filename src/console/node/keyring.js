// This browser's credentials. Their private keys can sign, but no script can read them.

/**
 * @typedef {object} Device
 * @property {string} tenant
 * @property {string} principal
 * @property {string} credential Its id.
 * @property {CryptoKey} key
 * @property {number} chosenAt The latest of a tenant's is the one in use.
 */

const STORE = "devices";

/**
 * Resolves once the work is on disk.
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => IDBRequest<T>} work
 * @returns {Promise<T>}
 */
async function transact(mode, work) {
  const opening = indexedDB.open("countersign", 1);
  opening.onupgradeneeded = () => opening.result.createObjectStore(STORE, { keyPath: "credential" });
  await new Promise((resolve, reject) => {
    opening.onsuccess = resolve;
    opening.onerror = () => reject(opening.error);
  });
  return new Promise((resolve, reject) => {
    const transaction = opening.result.transaction(STORE, mode, { durability: "strict" });
    const request = work(transaction.objectStore(STORE));
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
    opening.result.close();
  });
}

/** @returns {Promise<Device[]>} The one that was chosen last comes first. */
export async function devices() {
  const kept = await transact("readonly", (store) => store.getAll());
  return kept.sort((a, b) => b.chosenAt - a.chosenAt);
}

/** @param {Omit<Device, "chosenAt">} device */
export const choose = (device) => transact("readwrite", (store) => store.put({ ...device, chosenAt: Date.now() }));

/** @param {string} credential */
export const forget = (credential) => transact("readwrite", (store) => store.delete(credential));

/** A new key pair, which this browser has shown that it can keep. */
export async function newKeys() {
  const pair = /** @type {CryptoKeyPair} */ (await crypto.subtle.generateKey("Ed25519", false, ["sign"]));
  await transact("readwrite", (store) => {
    store.put({ credential: "trial", key: pair.privateKey });
    return store.delete("trial");
  });
  return pair;
}
