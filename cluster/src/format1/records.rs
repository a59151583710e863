//! The rows of format 1. Their keys are the same as today. Never change these types.

use std::collections::BTreeMap;

use bytes::Bytes;
use countersign_core::base::encoding::encode;
use countersign_core::model::StoredLeaf;
use countersign_core::state::{self, Key, tenant_of};
use countersign_core::{Digest, Id, MasterKey, Result, TenantId};
use minicbor::Encode;
use minicbor::encode::{Encoder, Error as EncodeError, Write};
use serde::Deserialize;

use super::values::{Array, Context, Encrypted, Timestamp, Variant, frozen_types, read, unreadable};

/// Converts the value of the row at `key`.
pub fn convert_value(master_key: &MasterKey, key: &[u8], value: &[u8]) -> Result<Vec<u8>> {
    let (Some(tenant), Some(&table_tag)) = (tenant_of(key), key.get(size_of::<TenantId>())) else {
        return Err(unreadable("its key is too short"));
    };
    let context = Context { master_key: master_key.clone(), tenant };
    match table_tag {
        0x00 => context.convert(&read::<Placement>(value)?),
        0x01 => context.convert(&read::<Tenant>(value)?),
        0x02 => context.convert(&read::<TenantCounters>(value)?),
        0x03 => context.convert(&read::<StoredPolicy>(value)?),
        0x10 => context.convert(&read::<Principal>(value)?),
        0x11 => context.convert(&read::<Credential>(value)?),
        0x13 => context.convert(&read::<PrincipalRef>(value)?),
        0x14 => context.convert(&read::<Invite>(value)?),
        0x16 => context.convert(&read::<Option<Id>>(value)?),
        0x20 | 0x80 => context.convert(&read::<Request>(value)?),
        0x23 => context.convert(&read::<u64>(value)?),
        0x24 => context.convert(&read::<Proposal>(value)?),
        0x25 => context.convert(&read::<Visibility>(value)?),
        0x30 => context.convert(&read::<Grant>(value)?),
        0x40 => context.convert(&read::<Webhook>(value)?),
        0x41 => context.convert(&read::<Peer>(value)?),
        0x50 | 0x52 => context.convert(&read::<DirectoryEntry>(value)?),
        0x51 | 0x53 | 0x81 => context.convert(&read::<String>(value)?),
        0x54 => context.convert(&read::<ClusterPlan>(value)?),
        0x82 => context.convert(&read::<IdempotentSubmit>(value)?),
        0x83 => context.convert(&read::<Trail>(value)?),
        0x84 => context.convert(&read::<Event>(value)?),
        0x85 => context.convert(&read::<StoredResult>(value)?),
        0x86 => context.convert(&read::<Id>(value)?),
        0x87 => context.convert(&read::<[u64; 6]>(value)?),
        0x91 => context.convert(&read::<Digest>(value)?),
        0xa0 => context.convert(&read::<Delivery>(value)?),
        0xa2 => context.convert(&read::<QueuedMessage>(value)?),
        0x12 | 0x15 | 0x21 | 0x22 | 0x31 | 0xa1 => context.convert(&read::<()>(value)?),
        0x90 => Ok(encode(&StoredLeaf::Json(read(value)?)).into()),
        _ => Err(unreadable(format!("there is no table {table_tag}"))),
    }
}

/// A row inside a command or a backup.
#[derive(Deserialize)]
pub struct Row(Key, Bytes);

impl Row {
    pub fn convert(&self, master_key: &MasterKey) -> Result<state::Row> {
        Ok((self.0.clone(), convert_value(master_key, &self.0, &self.1)?.into()))
    }
}

impl<C: AsMut<Context>> Encode<C> for Row {
    fn encode<W: Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), EncodeError<W::Error>> {
        let (key, value) = self.convert(&context.as_mut().master_key).map_err(EncodeError::message)?;
        encoder.array(2)?.bytes(&key)?.bytes(&value)?.ok()
    }
}

/// It is stored under the tenant `default`, but its secret is encrypted for the tenant that it describes.
#[derive(Deserialize)]
pub struct DirectoryEntry(DirectoryFields);

impl<C: AsMut<Context>> Encode<C> for DirectoryEntry {
    fn encode<W: Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), EncodeError<W::Error>> {
        self.0.encode(encoder, &mut Context { tenant: self.0.id, ..context.as_mut().clone() })
    }
}

frozen_types! {
    enum Change {
        0 SetPolicy { 0 text: String, 1 summary: PolicySummary },
        1 PutPrincipal { 0 name: String, 1 settings: PrincipalSettings },
        2 DeletePrincipal { 0 name: String },
        3 IssueCredential { 0 principal: String, 1 credential: NewCredential },
        4 RevokeCredential { 0 principal: String, 1 id: Id },
        5 Invite { 0 principal: String, 1 id: Id, 2 lifetime: Option<u64> },
        6 CreateGrant(0 NewGrant),
        7 RevokeGrant { 0 id: Id },
        8 PutWebhook { 0 name: String, 1 config: WebhookConfig },
        9 DeleteWebhook { 0 name: String },
        10 PutTenant { 0 name: String, 1 update: TenantUpdate, 2 if_new: Box<DirectoryEntry> },
        11 DeleteTenant { 0 name: String },
        12 PutPeer { 0 name: String, 1 settings: PeerSettings },
        13 DeletePeer { 0 name: String },
        14 PutNode { 0 id: u64, 1 address: String },
        15 DeleteNode { 0 id: u64 },
    }
    struct Proposal { 0 change: Change, 1 proposer: CredentialRef, 2 precondition: Digest }
    struct Event {
        0 kind: Variant, 1 request: Id, 2 at: Timestamp, 3 status: Variant, 4 with_vote: bool,
        5 received: u32, 6 required: u32, 7 effective_mode: Variant, 8 expires_at: Timestamp,
        9 decided_by: Option<String>, 10 remember: Variant,
    }
    struct Request {
        0 id: Id, 1 status: Variant, 2 kind: RequestKind, 3 action: String, 4 namespace: String,
        5 agent_id: String, 6 requester: PrincipalRef, 7 session: String, 8 correlation_id: Option<String>,
        9 summary: Option<String>, 10 mode: Variant, 11 salt: Array<16>, 12 digest: Digest,
        13 fingerprint: Digest, 14 idempotency: Option<Id>, 15 size: u64, 16 policy_version: u64,
        17 verdict: Verdict, 18 votes: Vec<Vote>, 19 authority: Option<Authority>, 20 effective_mode: Variant,
        21 created_at: Timestamp, 22 pending_deadline: Timestamp, 23 expires_at: Timestamp,
        24 scheduled_at: Option<Timestamp>, 25 resolution: Option<Resolution>, 26 release: Option<Release>,
        27 announced: bool, 28 asked_peers: Vec<u64>, 29 logged_replays: u8, 30 trail: Trail,
    }
    enum RequestKind {
        0 Call,
        1 AdminProposal,
        2 GrantProposal { 0 beneficiary: u64 },
        3 Mirror(0 Box<Mirror>),
    }
    struct Mirror { 0 origin: Origin, 1 approval_sent: bool }
    struct Origin {
        0 peer: String, 1 id: Id, 2 agent_id: String, 3 digest: Digest, 4 status: Variant, 5 answerable: bool,
    }
    enum Authority { 0 Policy, 1 Grant(0 Id), 2 Votes, 3 Home }
    struct Resolution { 0 by: String, 1 at: Timestamp, 2 reason: Option<String> }
    struct Release {
        0 attempt: String, 1 at: Timestamp, 2 mode: Variant, 3 approvers: Vec<String>, 4 outcome: Variant,
        5 detail: Option<String>,
    }
    struct Trail { 0 audit: Vec<u64>, 1 feed: Vec<u64> }
    struct Vote {
        0 by: PrincipalRef, 1 credential: CredentialRef, 2 decision: Variant, 3 mode: Variant,
        4 remember: Variant, 5 reason: Option<String>, 6 at: Timestamp, 7 lapses_at: Option<Timestamp>,
        8 lapsed: bool, 9 counts: bool, 10 evidence: SignatureEvidence,
    }
    struct ClusterPlan {
        0 nodes: BTreeMap<u64, String>, 1 removed_nodes: BTreeMap<u64, String>, 2 replicas: usize,
        3 shards: Vec<ShardPlan>, 4 formed: bool,
    }
    struct ShardPlan { 0 nodes: Vec<u64>, 1 founders: BTreeMap<u64, u64> }
    struct Peer {
        0 name: String, 1 settings: PeerSettings, 2 credential: CredentialRef,
        3 last_received: MessageSequence, 4 backlog: u64, 5 last_refusal: Option<String>,
    }
    struct PeerSettings {
        0 addresses: Vec<String>, 1 tenant: String, 2 public_key: Array<32>, 3 roles: Vec<Variant>,
        4 namespaces: Vec<String>,
    }
    struct MessageSequence { 0 epoch: u64, 1 number: u64 }
    struct QueuedMessage { 0 request: Id, 1 update: PeerUpdate }
    enum PeerUpdate { 0 Status(0 Variant), 1 Vote { 0 vote: Variant, 1 reason: Option<String> } }
    struct Grant {
        0 id: Id, 1 effect: Variant, 2 rule: String, 3 principal: PrincipalRef, 4 scope: GrantScope,
        5 mode: Variant, 6 max_amount: Option<u64>, 7 max_total: Option<u64>, 8 max_calls: Option<u64>,
        9 not_before: Option<Timestamp>, 10 expires_at: Option<Timestamp>, 11 used_calls: u64,
        12 used_total: u64, 13 votes: Vec<Vote>, 14 created_at: Timestamp, 15 ended: Option<Variant>,
    }
    enum GrantScope { 0 Patterns { 0 action: String, 1 namespace: String }, 1 Remembered(0 RememberedCall) }
    struct RememberedCall {
        0 request: Id, 1 kind: CallKind, 2 arguments: PinnedArguments, 3 session: Option<String>,
    }
    struct CallKind { 0 action: String, 1 namespace: String, 2 agent_id: String }
    struct PinnedArguments { 0 shape: Option<Vec<String>>, 1 values: Digest }
    struct GrantSnapshot {
        0 id: Id, 1 status: Variant, 2 effect: Variant, 3 rule: String, 4 principal: String, 5 action: String,
        6 namespace: String, 7 mode: Variant, 8 max_amount: Option<u64>, 9 max_total: Option<u64>,
        10 max_calls: Option<u64>, 11 not_before: Option<Timestamp>, 12 expires_at: Option<Timestamp>,
        13 used_calls: u64, 14 used_total: u64, 15 approvers: Vec<String>, 16 created_at: Timestamp,
        17 remember: Option<Variant>, 18 request_id: Option<Id>, 19 agent_id: Option<String>,
        20 shape: Option<Vec<String>>, 21 session: Option<String>,
    }
    struct NewGrant { 0 id: Id, 1 terms: GrantTerms }
    struct GrantTerms {
        0 rule: String, 1 principal: String, 2 action: Option<String>, 3 namespace: Option<String>,
        4 max_amount: Option<u64>, 5 max_total: Option<u64>, 6 max_calls: Option<u64>,
        7 not_before: Option<Timestamp>, 8 expires_at: Timestamp,
    }
    enum VerificationKey { 0 None, 1 Hmac(0 Encrypted<Digest>), 2 Ed25519(0 Array<32>) }
    struct CredentialRef { 0 id: Id, 1 serial: u64 }
    struct Credential {
        0 id: Id, 1 serial: u64, 2 holder: PrincipalRef, 3 key: VerificationKey, 4 label: Option<String>,
        5 provenance: Provenance, 6 created_at: Timestamp, 7 state: Variant, 8 unused: bool,
    }
    struct Provenance { 0 issued_by: String, 1 parent: Option<u64>, 2 expires_at: Option<Timestamp> }
    struct NewCredential { 0 id: Id, 1 key: VerificationKey, 2 label: Option<String> }
    struct Invite {
        0 holder: PrincipalRef, 1 issuer: Option<CredentialRef>, 2 provenance: Provenance,
        3 lifetime: Option<u64>, 4 expires_at: Timestamp,
    }
    struct SecondRange { 0 first: u64, 1 last: u64 }
    struct PrincipalRef { 0 serial: u64, 1 name: String }
    struct Principal {
        0 serial: u64, 1 name: String, 2 roles: Vec<Variant>, 3 namespaces: Vec<String>,
        4 acts_as: Vec<String>,
    }
    struct PrincipalSettings {
        0 roles: Vec<Variant>, 1 namespaces: Option<Vec<String>>, 2 acts_as: Option<Vec<String>>,
    }
    struct SignatureEvidence {
        0 timestamp: u64, 1 method: String, 2 target: String, 3 body: Option<String>, 4 signature: String,
        5 public_key: Option<Array<32>>, 6 issued_by: String,
    }
    struct Webhook { 0 serial: u64, 1 config: WebhookConfig }
    struct WebhookConfig {
        0 settings: WebhookSettings, 1 target: Encrypted<WebhookTarget>, 2 signing_key: Encrypted<Array<32>>,
    }
    struct WebhookSettings {
        0 origin: String, 1 destination: Digest, 2 events: Vec<Variant>, 3 format: Variant,
        4 header_names: Vec<String>,
    }
    struct WebhookTarget { 0 url: String, 1 headers: BTreeMap<String, String> }
    struct Channel { 0 serial: u64, 1 name: String, 2 destination: Digest, 3 events: Vec<Variant> }
    struct Delivery {
        0 state: Variant, 1 channel: String, 2 destination: Digest, 3 attempts: u32,
        4 current_run: Option<AttemptRun>, 5 last_attempt_at: Option<Timestamp>, 6 error: Option<String>,
    }
    struct AttemptRun { 0 started_at: Timestamp, 1 attempts: u32 }
    enum CommandOutput {
        0 Done,
        1 MoreToDo,
        2 Submitted { 0 id: Id, 1 created: bool, 2 released: bool },
        3 Voted(0 VoteOutput),
        4 Changed(0 Box<ChangeOutput>),
        5 Redeemed { 0 principal: String },
        6 Provisioned { 0 owner_issued: bool },
        7 Bootstrapped { 0 agent_issued: bool, 1 invited: bool },
        8 Recovered { 0 principal: String },
    }
    struct VoteOutput {
        0 id: Id, 1 status: Variant, 2 approved: bool, 3 denied: bool, 4 decided_by: Option<String>,
        5 remember: Variant, 6 received: u32, 7 required: u32,
    }
    struct ChangeOutput { 0 effect: ChangeEffect, 1 proposal: Option<Id> }
    enum ChangeEffect {
        0 Done,
        1 Created,
        2 Policy { 0 version: u64 },
        3 Invite { 0 expires_at: Timestamp },
        4 Grant(0 Box<GrantSnapshot>),
        5 Tenant(0 DirectoryEntry),
    }
    struct StoredResult { 0 at: Timestamp, 1 result: Result<CommandOutput, Refusal> }
    struct RuleTerms {
        0 rule: String, 1 action_class: Variant, 2 risk_tier: Variant, 3 approvals: u32,
        4 roles: Vec<Variant>, 5 voters: Vec<String>, 6 including: Vec<String>, 7 ttl: u64, 8 use_within: u64,
        9 remember: Variant, 10 shape: Option<Vec<String>>, 11 reason: Option<String>,
    }
    struct Verdict {
        0 version: u64, 1 effect: Variant, 2 terms: RuleTerms, 3 amount: Option<u64>,
        4 failure: Option<String>,
    }
    struct StoredPolicy { 0 text: String, 1 summary: PolicySummary }
    struct PolicySummary { 0 rules: BTreeMap<String, RuleSummary>, 1 admin: Option<RuleTerms> }
    struct RuleSummary { 0 fingerprint: Digest, 1 has_amount: bool, 2 terms: RuleTerms }
    struct TenantCounters {
        0 last_serial: u64, 1 last_id_tick: u64, 2 requests: [u64; 6], 3 stored_bytes: u64,
        4 submit_rate: SubmitRate, 5 live_grants: u64, 6 last_event: u64, 7 backlog: u64,
        8 audit_log: Frontier, 9 pruned_nonces: Vec<SecondRange>, 10 identity_version: u64,
        11 next_deadline: Option<Timestamp>, 12 next_prune: Option<Timestamp>,
        13 reevaluation: Option<Reevaluation>,
    }
    struct SubmitRate { 0 second: u64, 1 count: u64 }
    struct Reevaluation { 0 round: u64, 1 after: Option<Id> }
    struct DirectoryFields {
        0 id: TenantId, 1 name: String, 2 signing_key: Encrypted<Array<32>>, 3 settings: TenantSettings,
        4 revision: u64, 5 shard: u32, 6 placement_epoch: u64, 7 state: DirectoryState,
    }
    enum DirectoryState {
        0 Serving,
        1 Moving { 0 to: u32 },
        2 Moved { 0 from: u32 },
        3 Deleted { 0 other_shard: Option<u32> },
    }
    struct Placement { 0 epoch: u64, 1 state: PlacementState }
    enum PlacementState { 0 Serving, 1 Frozen, 2 Arriving, 3 Gone }
    struct Tenant {
        0 name: String, 1 signing_key: Encrypted<Array<32>>, 2 settings: TenantSettings, 3 revision: u64,
        4 policy_version: u64, 5 admin_terms: Option<RuleTerms>, 6 channels: Vec<Channel>,
        7 peers: Vec<String>, 8 restore_epoch: u64, 9 bootstrap_credential: Option<Id>,
        10 bootstrap_invite: Option<Id>, 11 claimed: bool,
    }
    struct TenantSettings { 0 quotas: TenantQuotas, 1 retain: Option<u64> }
    struct TenantQuotas {
        0 pending: u64, 1 pending_per_agent: u64, 2 subscribers: u64, 3 submits_per_second: Option<u64>,
        4 stored_bytes: Option<u64>,
    }
    struct TenantUpdate { 0 quotas: Option<QuotaUpdate>, 1 retain: Option<u64>, 2 shard: Option<u32> }
    struct QuotaUpdate {
        0 pending: Option<u64>, 1 pending_per_agent: Option<u64>, 2 subscribers: Option<u64>,
        3 submits_per_second: Option<u64>, 4 stored_bytes: Option<u64>,
    }
    struct Visibility { 0 requester: u64, 1 namespace: String }
    struct IdempotentSubmit { 0 request: Id, 1 contents: Digest }
    struct Frontier { 0 size: u64, 1 peaks: Vec<Digest> }
    struct Refusal { 0 message: String, 1 code: Variant, 2 status: Option<Variant> }
}
