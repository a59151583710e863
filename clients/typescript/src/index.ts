// The TypeScript client of countersign. A gated call runs only with a receipt, and at most once.

export { AdminClient, type AdminOptions, type Change, type Vote } from "./admin.js";
export type * as api from "./api.js";
export { type ApprovalOptions, type Call, Client, type Release, type Request, releaseOf } from "./client.js";
export {
  AlreadyUsed,
  BadReceipt,
  Changed,
  Closed,
  CountersignError,
  Erased,
  Indeterminate,
  NotJson,
  Pending,
  Refused,
  SimulateOnly,
  Unavailable,
} from "./errors.js";
export { gated, type GatedOptions } from "./gated.js";
export { callDigest, canonicalJson, parseJson } from "./json.js";
export { type CheckOptions, type Receipt, ReceiptChecker, type ReceiptStore } from "./receipts.js";
export { ed25519Signer, generateSigningKey, hmacSigner, type Signer } from "./signing.js";
export type { StreamEvent } from "./stream.js";
export type { ConnectionOptions } from "./transport.js";
