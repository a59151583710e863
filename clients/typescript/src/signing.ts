// Signs API calls with the Web Crypto API.

import { base64url } from "jose";

import { hex, utf8 } from "./json.js";

/** Returns the value of the signature header for these bytes. Write your own to keep a key in a KMS. */
export type Signer = (message: Uint8Array<ArrayBuffer>) => Promise<string>;

export function hmacSigner(secret: string): Signer {
  return async (message) => {
    const hash = await crypto.subtle.digest("SHA-256", utf8(secret));
    const key = await crypto.subtle.importKey("raw", hash, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
    return `sha256=${hex(await crypto.subtle.sign("HMAC", key, message))}`;
  };
}

export function ed25519Signer(privateKey: CryptoKey): Signer {
  return async (message) => {
    const signature = await crypto.subtle.sign("Ed25519", privateKey, message);
    return `ed25519=${base64url.encode(new Uint8Array(signature))}`;
  };
}

/** Makes an Ed25519 key. `publicKey` is in the form that the API takes, and `privateKey` can be exported. */
export async function generateSigningKey(): Promise<{ publicKey: string; privateKey: CryptoKey }> {
  const pair = (await crypto.subtle.generateKey("Ed25519", true, ["sign", "verify"])) as CryptoKeyPair;
  const publicKey = new Uint8Array(await crypto.subtle.exportKey("raw", pair.publicKey));
  return { publicKey: base64url.encode(publicKey), privateKey: pair.privateKey };
}

/** The nonce makes the signature differ from that of an identical call in the same second. */
export async function signatureHeaders(
  signer: Signer,
  call: { method: string; target: string; body: string },
  nonce: string | undefined,
): Promise<Record<string, string>> {
  const timestamp = String(Math.floor(Date.now() / 1000));
  const prefix = nonce === undefined ? "" : `v2.${nonce}.`;
  return {
    ...(nonce !== undefined && { "x-ai-memory-nonce": nonce }),
    "x-ai-memory-timestamp": timestamp,
    "x-ai-memory-signature": await signer(utf8(`${prefix}${timestamp}.${call.method}.${call.target}.${call.body}`)),
  };
}
