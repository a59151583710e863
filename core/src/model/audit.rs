//! The entries of a tenant's audit log, which is an append-only Merkle tree of JSON leaves.
//!
//! Entries hold digests, attempts and signed votes. They never hold arguments, salts, summaries or secrets.

use serde::{Deserialize, Serialize};

use super::{Decision, Mode, OutcomeState, SignatureEvidence};
use crate::base::PublicKey;
use crate::{Digest, Id, Json, Label, Timestamp};

/// The roots of subtrees of at least this height are stored. A proof that needs a lower subtree hashes
/// its leaves again, of which there are fewer than 16.
pub(crate) const MIN_STORED_HEIGHT: u8 = 4;

crate::string_enum! {
    pub enum AuditEvent {
        RequestCreated = "APPROVAL_REQUEST_CREATED",
        DecisionRecorded = "APPROVAL_DECISION_RECORDED",
        QuorumMet = "APPROVAL_QUORUM_MET",
        QuorumFailed = "APPROVAL_QUORUM_FAILED",
        Denied = "APPROVAL_DENIED",
        Cancelled = "APPROVAL_CANCELLED",
        Expired = "APPROVAL_EXPIRED",
        Consumed = "APPROVAL_CONSUMED",
        ReplayAttempted = "APPROVAL_REPLAY_ATTEMPTED",
        OutcomeReported = "APPROVAL_OUTCOME_REPORTED",
        DeliverySucceeded = "DELIVERY_SUCCEEDED",
        DeliveryFailed = "DELIVERY_FAILED",
        DeliveryRetried = "DELIVERY_RETRIED",
        GrantCreated = "GRANT_CREATED",
        GrantRevoked = "GRANT_REVOKED",
        GrantEnded = "GRANT_ENDED",
        PolicySet = "POLICY_SET",
        PrincipalSet = "PRINCIPAL_SET",
        PrincipalDeleted = "PRINCIPAL_DELETED",
        /// A signed API call issued or revoked credentials. An entry for each credential follows.
        CredentialsChanged = "CREDENTIALS_CHANGED",
        CredentialIssued = "CREDENTIAL_ISSUED",
        CredentialRevoked = "CREDENTIAL_REVOKED",
        CredentialEnded = "CREDENTIAL_ENDED",
        InviteCreated = "INVITE_CREATED",
        WebhookSet = "WEBHOOK_SET",
        WebhookDeleted = "WEBHOOK_DELETED",
        /// The first entry of every log.
        TenantCreated = "TENANT_CREATED",
        SettingsChanged = "SETTINGS_CHANGED",
        /// Appears in the log of `default`, and is about another tenant.
        TenantSet = "TENANT_SET",
        TenantDeleted = "TENANT_DELETED",
        NodeSet = "NODE_SET",
        NodeDeleted = "NODE_DELETED",
        PeerSet = "PEER_SET",
        PeerDeleted = "PEER_DELETED",
        /// A peer withdrew its approval.
        DecisionWithdrawn = "APPROVAL_DECISION_WITHDRAWN",
        /// The tenant was restored from a backup. This log lacks whatever happened after that backup.
        Restored = "TENANT_RESTORED",
        /// The node's operator used the master key to invite an owner.
        OwnerRecovered = "OWNER_RECOVERED",
    }
}

/// Declares [`Entry`] with the given fields. Each is optional, and is left out of the leaf when unset.
macro_rules! entry_with_optional_fields {
    ($($(#[$meta:meta])* $field:ident: $type:ty,)+) => {
        /// One leaf of the audit log.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Entry {
            pub index: u64,
            pub event: AuditEvent,
            pub at: Timestamp,
            pub request_id: Option<Id>,
            $($(#[$meta])*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub $field: Option<$type>,)+
        }

        impl Entry {
            /// The index and the time are set when the entry is appended.
            pub fn new(event: AuditEvent) -> Self {
                Self { index: 0, event, at: Timestamp::default(), request_id: None, $($field: None),+ }
            }
        }
    };
}

entry_with_optional_fields! {
    digest: Digest,
    /// Who acted: a principal, `policy`, `grant:<id>` or `sweeper`.
    by: Label,
    agent_id: Label,
    action: Label,
    namespace: Label,
    rule: Label,
    policy_version: u64,
    decision: Decision,
    mode: Mode,
    /// What an approval or a release rests on: `policy`, `grant:<id>` or `votes`. A mirror that only
    /// follows its home has `home`, which releases nothing.
    authority: Label,
    /// How many approvals the rule required.
    required: u32,
    /// Whose approvals the rule required.
    including: Vec<Label>,
    /// Whose approvals were counted.
    approvers: Vec<Label>,
    attempt: Label,
    outcome: OutcomeState,
    /// A code for why a replay was logged, a grant ended or a delivery failed.
    cause: Label,
    principal: Label,
    credential: Id,
    public_key: PublicKey,
    issued_by: Label,
    grant: Id,
    channel: Label,
    /// The proposal whose votes authorized this change.
    proposal: Id,
    change: Json,
    /// The signature on a vote, or on a change that needed no proposal.
    evidence: SignatureEvidence,
}
