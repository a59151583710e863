//! What the audit log says. A leaf is one [`Entry`] as JSON.
//!
//! Entries hold digests, attempts, and votes as they were signed. They never hold arguments, salts,
//! summaries or secrets.

use serde::{Deserialize, Serialize};

use crate::approval::{Decision, Mode, OutcomeState};
use crate::identity::{Evidence, PublicKey};
use crate::policy::Terms;
use crate::{Digest, Id, Json, Label, Name, Timestamp, words};

words! {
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
        /// A signed call to issue or revoke. An entry for each credential that it touched follows.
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
        /// In the log of `default`, about another tenant.
        TenantSet = "TENANT_SET",
        TenantDeleted = "TENANT_DELETED",
        NodeSet = "NODE_SET",
        NodeDeleted = "NODE_DELETED",
        PeerSet = "PEER_SET",
        PeerDeleted = "PEER_DELETED",
        /// A peer took back its approval.
        DecisionWithdrawn = "APPROVAL_DECISION_WITHDRAWN",
        /// The tenant was brought back from a backup. What came after that is not in this log.
        Restored = "TENANT_RESTORED",
        /// The node's operator invited an owner, by the master key.
        OwnerRecovered = "OWNER_RECOVERED",
    }
}

/// Declares [`Entry`], with these fields optional and left out of the leaf when unset.
macro_rules! entry_with {
    ($($(#[$meta:meta])* $field:ident: $type:ty,)+) => {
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
            /// Its index and time are set when it is appended.
            pub fn new(event: AuditEvent) -> Self {
                Self { index: 0, event, at: Timestamp::default(), request_id: None, $($field: None),+ }
            }
        }
    };
}

entry_with! {
    digest: Digest,
    /// Who did it: a principal, `policy`, `grant:<id>` or `sweeper`.
    by: Label,
    agent_id: Label,
    action: Label,
    namespace: Label,
    rule: Label,
    policy_version: u64,
    decision: Decision,
    mode: Mode,
    /// What an approval or a release rests on: `policy`, `grant:<id>` or `votes`. A mirror
    /// that only follows its home has `home`, and releases nothing.
    authority: Label,
    /// What the rule demanded of the votes, and whose counted.
    required: u32,
    including: Vec<Label>,
    approvers: Vec<Label>,
    attempt: Label,
    outcome: OutcomeState,
    /// Why a replay was logged, a grant ended or a delivery failed, as a code.
    cause: Label,
    principal: Label,
    credential: Id,
    public_key: PublicKey,
    issued_by: Label,
    grant: Id,
    channel: Label,
    /// The request whose votes made this change.
    proposal: Id,
    change: Json,
    /// The signature behind a vote, or behind a change that needed no proposal.
    evidence: Evidence,
}

impl Entry {
    pub(crate) fn with_quorum(event: AuditEvent, terms: &Terms, approvers: Vec<Label>) -> Self {
        Self {
            rule: Some(terms.rule.clone()),
            required: Some(terms.approvals),
            including: (!terms.including.is_empty())
                .then(|| terms.including.iter().map(Name::to_label).collect()),
            approvers: Some(approvers),
            ..Self::new(event)
        }
    }
}
