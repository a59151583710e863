// The parts of the node's replies that the console reads. `core/src/*/wire.rs` defines them.

/** An integer that a double would round is a bigint. */
export type Json = null | boolean | number | bigint | string | Json[] | JsonObject;
export interface JsonObject { [key: string]: Json }
export type Count = number | bigint;

export type Role = "agent" | "viewer" | "operator" | "approver" | "auditor" | "owner";
export type Status = "pending" | "approved" | "denied" | "expired" | "cancelled" | "consumed";
export type Mode = "execute" | "simulate";
export type Remember = "once" | "session" | "forever";

export interface Me { tenant: string; principal: string; credential: string; roles: Role[]; namespaces: string[] }

export interface Row {
  id: string;
  status: Status;
  action: string;
  namespace: string;
  summary: string | null;
  mode: Mode;
  session: string;
  correlation_id: string | null;
  tenant: string;
  requested_by: string;
  agent_id: string;
  digest: string;
  rule: string;
  rule_reason: string | null;
  action_class: string;
  risk_tier: string;
  amount: Count | null;
  remember_limit: Remember;
  shape: string[] | null;
  policy_version: number;
  drifted: boolean;
  quorum: {
    required: number;
    received: number;
    roles: Role[];
    including: string[];
    candidates: string[];
    reason: string | null;
  };
  can_approve: boolean;
  can_deny: boolean;
  effective_mode: Mode;
  created_at: string;
  expires_at: string;
  decided_by: string | null;
  decided_at: string | null;
  reason: string | null;
  outcome: { state: string; detail?: string } | null;
  origin: { peer: string; id: string; agent_id: string; status: Status; answerable: boolean } | null;
}

export interface Approval extends Row { arguments: Json; salt: string; votes: Vote[] }

export interface Vote {
  by: string;
  decision: "approve" | "deny";
  mode: Mode | null;
  remember: Remember;
  reason: string | null;
  at: string;
  counts: boolean;
}

export interface ApprovalList {
  requests: Row[];
  counts: Record<Status, number>;
  matched: number;
  next: string | null;
  integrity: { ok: boolean; reasons: string[] };
}

export interface Ballot { decision: "approve" | "deny"; mode?: Mode; remember?: Remember; reason?: string }
export interface Decided { status: Status; remember: Remember; votes: number; quorum: number }
export interface BatchResult { id: string; ok: boolean; code?: string; error?: string; status?: Status }
export interface Frame { event?: string; pending_id?: string; action_type?: string; agent_id?: string }

/** The reply to a change, which holds its proposal if it has to wait. */
export type Changed = { approval?: Row } | null;

export interface Grant {
  id: string;
  status: string;
  effect: "allow" | "deny";
  rule: string;
  principal: string;
  action: string;
  namespace: string;
  mode: Mode;
  max_amount: Count | null;
  max_total: Count | null;
  max_calls: Count | null;
  not_before: string | null;
  expires_at: string | null;
  used_calls: Count;
  used_total: Count;
  approvers: string[];
  request_id: string | null;
  shape: string[] | null;
  session: string | null;
}

export interface Verdict {
  effect: "allow" | "deny" | "ask";
  rule: string;
  action_class: string;
  risk_tier: string;
  amount: Count | null;
  quorum: { required: number; roles: Role[]; voters: string[]; including: string[] };
  reason: string | null;
}

export interface Credential {
  id: string;
  signing: "none" | "hmac" | "ed25519";
  label: string | null;
  issued_by: string;
  created_at: string;
  expires_at: string | null;
  state: string;
}

export interface Principal {
  name: string;
  roles: Role[];
  namespaces: string[];
  acts_as: string[];
  credentials: Credential[];
}

export interface Entry {
  index: number;
  event: string;
  at: string;
  request_id: string | null;
  by?: string;
  decision?: string;
  mode?: Mode;
  principal?: string;
  action?: string;
  outcome?: string;
  cause?: string;
  channel?: string;
}

export interface Point { at: string; approved: number; denied: number; expired: number; cancelled: number }

export interface Summary {
  since: string;
  until: string;
  requests: number;
  time_to_decide: { median_ms: number; p90_ms: number } | null;
  expiry_rate: number;
  events: Record<string, number | undefined>;
  voters: { name: string; approvals: number; denials: number }[];
  releases: number;
  releases_without_outcome: number;
  without_outcome: string[];
  step: "hour" | "day";
  series: Point[];
}

export interface Delivery {
  id: string;
  request_id: string;
  event: string;
  state: string;
  channel: string | null;
  attempts: number;
  error: string | null;
  created_at: string;
}

export interface Webhook { name: string; origin: string; format: string; events: string[] }

export interface Peer {
  name: string;
  addresses: string[];
  roles: Role[];
  connected: boolean;
  backlog: number;
  last_error: string | null;
}

export interface Cluster {
  nodes: { id: Count; address: string | null; reachable: boolean; error: string | null }[];
  shards: { id: number; leader: Count | null; members: Count[]; tenants: number }[];
}
