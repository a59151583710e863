//! The entries of a tenant's audit log, which is an append-only Merkle tree of JSON leaves.
//!
//! Entries hold digests, attempts and signed votes. They never hold arguments, salts, summaries or secrets.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Decision, Mode, OutcomeState, SignatureEvidence};
use crate::base::PublicKey;
use crate::base::encoding::shared_bytes;
use crate::{Digest, Id, Json, Label, Timestamp};

/// The roots of subtrees of at least this height are stored. A proof that needs a lower subtree hashes
/// its leaves again, of which there are fewer than 16.
pub(crate) const MIN_STORED_HEIGHT: u8 = 4;

/// An entry whose JSON is larger than this, such as one with a policy, counts against `stored_bytes`.
pub const MAX_ORDINARY_ENTRY_SIZE: usize = 4 << 10;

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
        /// An owner erased the contents of a closed request.
        Erased = "APPROVAL_ERASED",
        /// The tenant's signing key was replaced. The old key signs the new one.
        KeyRotated = "KEY_ROTATED",
        PrincipalSuspended = "PRINCIPAL_SUSPENDED",
        PrincipalResumed = "PRINCIPAL_RESUMED",
        /// Every agent of the tenant was suspended.
        TenantSuspended = "TENANT_SUSPENDED",
        TenantResumed = "TENANT_RESUMED",
        /// A device outlived the credential that invited it, which `change` names.
        CredentialKept = "CREDENTIAL_KEPT",
        CredentialLabelled = "CREDENTIAL_LABELLED",
        InviteWithdrawn = "INVITE_WITHDRAWN",
        /// Only webhooks get this event. It changes nothing, so it is not logged.
        Reminder = "APPROVAL_REMINDER",
        Escalated = "APPROVAL_ESCALATED",
        /// The receiver answered 410.
        WebhookDisabled = "WEBHOOK_DISABLED",
        WebhookSecretRotated = "WEBHOOK_SECRET_ROTATED",
        SsoSet = "SSO_SET",
        SsoDeleted = "SSO_DELETED",
        SsoLinked = "SSO_LINKED",
        SsoUnlinked = "SSO_UNLINKED",
        /// A person signed in, and was given what their token's groups are mapped to.
        SsoSignIn = "SSO_SIGN_IN",
        /// The node's operator let a restored tenant send webhooks, pushes and peer messages again.
        Activated = "TENANT_ACTIVATED",
        /// Appears in the log of `default`: a deleted tenant was brought back from a backup.
        TenantImported = "TENANT_IMPORTED",
        /// Appears in the log of `default`, before the backup reads anything.
        BackupStarted = "BACKUP_STARTED",
    }
}

/// Declares [`Entry`] with the given numbered fields. Each is optional, and is left out when unset.
macro_rules! entry_with_optional_fields {
    ($($(#[$meta:meta])* $number:literal $field:ident: $type:ty,)+) => {
        /// One leaf of the audit log.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
        #[serde(deny_unknown_fields)]
        #[cbor(map)]
        pub struct Entry {
            #[n(0)]
            pub index: u64,
            #[n(1)]
            pub event: AuditEvent,
            #[n(2)]
            pub at: Timestamp,
            #[n(3)]
            pub request_id: Option<Id>,
            $($(#[$meta])*
            #[n($number)]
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
    4 digest: Digest,
    /// Who acted: a principal, `policy`, `grant:<id>` or `sweeper`.
    5 by: Label,
    6 agent_id: Label,
    7 action: Label,
    8 namespace: Label,
    9 rule: Label,
    10 policy_version: u64,
    11 decision: Decision,
    12 mode: Mode,
    /// What an approval or a release rests on: `policy`, `grant:<id>` or `votes`. A mirror that only
    /// follows its home has `home`, which releases nothing.
    13 authority: Label,
    /// How many approvals the rule required.
    14 required: u32,
    /// Whose approvals the rule required.
    15 including: Vec<Label>,
    /// Whose approvals were counted.
    16 approvers: Vec<Label>,
    17 attempt: Label,
    18 outcome: OutcomeState,
    /// A code for why a replay was logged, a grant ended or a delivery failed.
    19 cause: Label,
    20 principal: Label,
    21 credential: Id,
    22 public_key: PublicKey,
    23 issued_by: Label,
    24 grant: Id,
    25 channel: Label,
    /// The proposal whose votes authorized this change.
    26 proposal: Id,
    27 change: Json,
    /// The signature on a vote, or on a change that needed no proposal.
    28 evidence: SignatureEvidence,
}

impl Entry {
    /// The leaf that the Merkle tree hashes. It is rendered again on every read, so the JSON of an entry
    /// that has been stored must never change.
    pub(crate) fn to_json(&self) -> Vec<u8> {
        let mut json = Vec::with_capacity(512);
        serde_json::to_writer(&mut json, self).expect("an entry is plain JSON");
        json
    }
}

/// A leaf of the audit log as it is stored.
#[derive(Debug, Encode, Decode)]
pub enum StoredLeaf {
    /// This takes a third of the space of its JSON.
    #[n(0)]
    Entry(#[n(0)] Box<Entry>),
    /// A leaf that was migrated from format 1, byte for byte.
    #[n(1)]
    Json(#[cbor(n(0), with = "shared_bytes")] Bytes),
}

impl StoredLeaf {
    pub fn into_json(self) -> Bytes {
        match self {
            Self::Entry(entry) => entry.to_json().into(),
            Self::Json(json) => json,
        }
    }
}
