//! The commands of format 1. Never change these types.

use std::collections::BTreeMap;

use countersign_core::{Digest, Id, TenantId};

use super::records::*;
use super::values::{Array, Encrypted, Timestamp, Variant, frozen_types};

frozen_types! {
    struct Command { 0 id: Id, 1 tenant: TenantId, 2 epoch: u64, 3 operation: Operation }
    enum Operation {
        0 Authenticated(0 CredentialRef, 1 Box<AuthenticatedOperation>),
        1 Signed(0 Box<VerifiedSignature>, 1 Box<SignedOperation>),
        2 Redeem(0 Box<Redeem>),
        3 Maintenance(0 Maintenance),
        4 Bootstrap(0 Box<Bootstrap>),
        5 Provision(0 Box<Provision>),
        6 Transfer(0 Transfer),
        7 UpdatePlan(0 PlanUpdate),
        8 Restore(0 Box<Restore>),
        9 Recover(0 Recover),
    }
    enum AuthenticatedOperation {
        0 Submit(0 Box<Submit>),
        1 Consume(0 Box<Consume>),
        2 ReportOutcome(0 ReportOutcome),
        3 Cancel { 0 id: Id, 1 reason: Option<String> },
        4 EndSession(0 String),
        5 MarkUsed,
        6 SignOut,
        7 RetryDelivery(0 DeliveryId),
        8 PeerMessage(0 Box<ReceivedMessage>),
    }
    enum SignedOperation {
        0 Vote(0 Box<CastVote>),
        1 Change { 0 change: Box<Change>, 1 salt: Array<16> },
        2 Refuse(0 Refusal),
    }
    enum Maintenance {
        0 Sweep(0 Sweep),
        1 Reevaluate(0 ReevaluationChunk),
        2 RecordDeliveryAttempt(0 DeliveryAttempt),
        3 AcknowledgePeerMessages { 0 peer: String, 1 through: u64, 2 refusal: Option<String> },
        4 MarkReconciled(0 Box<DirectoryEntry>),
    }
    struct ReportOutcome { 0 id: Id, 1 attempt: String, 2 state: Variant, 3 detail: Option<String> }
    struct Consume {
        0 id: Id, 1 attempt: String, 2 fingerprint: Digest, 3 mode: Variant, 4 verdict: Option<Verdict>,
    }
    struct Submit {
        0 call: Call, 1 summary: Option<String>, 2 session: String, 3 correlation_id: Option<String>,
        4 ttl: Option<u64>, 5 salt: Array<16>, 6 digest: Digest, 7 fingerprint: Digest,
        8 idempotency: Option<Id>, 9 attempt: Option<String>, 10 verdict: Verdict,
    }
    enum PlanUpdate {
        0 Configure { 0 nodes: BTreeMap<u64, String>, 1 replicas: usize, 2 shards: usize },
        1 SetFounders { 0 shard: usize, 1 founders: BTreeMap<u64, u64> },
        2 MarkFormed,
    }
    struct Redeem { 0 invite: Id, 1 credential: NewCredential }
    struct DeliveryAttempt { 0 id: DeliveryId, 1 earlier_attempts: u32, 2 error: Option<String> }
    struct ReceivedMessage { 0 peer: String, 1 sequence: MessageSequence, 2 id: Id, 3 content: Content }
    enum Content {
        0 Pending(0 Box<Submit>, 1 Origin),
        1 Status(0 Variant),
        2 Vote(0 Box<CastVote>, 1 Box<SignatureEvidence>),
        3 Withdrawal(0 Box<SignatureEvidence>),
    }
    struct ReevaluationChunk { 0 progress: Reevaluation, 1 requests: Vec<(Id, Option<Verdict>)> }
    struct Restore { 0 backed_up_at: Timestamp, 1 directory: Option<RestoredDirectory> }
    struct RestoredDirectory { 0 entries: Vec<DirectoryEntry>, 1 member: u64 }
    struct Recover { 0 owner: Option<String>, 1 invite: Id }
    struct Sweep { 0 trusted_now: Timestamp, 1 may_delete_requests: bool, 2 may_prune: bool }
    struct Provision { 0 entry: DirectoryEntry, 1 owner: Option<NewCredential> }
    struct Bootstrap {
        0 member: u64, 1 signing_key: Encrypted<Array<32>>, 2 configured: Option<ConfiguredCredential>,
        3 agent: NewCredential, 4 invite: Id,
    }
    struct ConfiguredCredential { 0 credential: NewCredential, 1 fingerprint: Id }
    enum Transfer { 0 Freeze, 1 Import(0 Vec<Row>), 2 Activate, 3 Purge }
    struct CastVote { 0 id: Id, 1 ballot: Ballot, 2 verdict: Option<Verdict> }
    struct Call {
        0 action: String, 1 arguments: String, 2 namespace: String, 3 agent_id: String,
        4 requested_by: String, 5 mode: Variant, 6 origin: Option<String>,
    }
    struct Ballot {
        0 decision: Variant, 1 mode: Variant, 2 remember: Variant, 3 reason: Option<String>,
        4 digest: Option<Digest>, 5 valid_for: Option<u64>,
    }
    struct Nonce { 0 timestamp: u64, 1 hash: Id }
    struct VerifiedSignature { 0 credential: CredentialRef, 1 nonce: Nonce, 2 evidence: SignatureEvidence }
    struct DeliveryId { 0 position: u64, 1 channel: u64 }
}
