//! Administrative changes to a tenant, and the proposals in which they wait for votes.

use serde::{Deserialize, Serialize};

use super::{
    CredentialRef, DirectoryEntry, NewCredential, NewGrant, NodeId, PeerSettings, PolicySummary,
    PrincipalSettings, TenantUpdate, WebhookConfig,
};
use crate::{Digest, Id, Name};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    SetPolicy {
        text: String,
        summary: PolicySummary,
    },
    PutPrincipal {
        name: Name,
        settings: PrincipalSettings,
    },
    DeletePrincipal {
        name: Name,
    },
    IssueCredential {
        principal: Name,
        credential: NewCredential,
    },
    RevokeCredential {
        principal: Name,
        id: Id,
    },
    /// `id` is the keyed hash of the invite code.
    Invite {
        principal: Name,
        id: Id,
        lifetime: Option<u64>,
    },
    CreateGrant(NewGrant),
    RevokeGrant {
        id: Id,
    },
    PutWebhook {
        name: Name,
        config: WebhookConfig,
    },
    DeleteWebhook {
        name: Name,
    },
    /// `if_new` is added to the directory if no tenant has this name.
    PutTenant {
        name: Name,
        update: TenantUpdate,
        if_new: Box<DirectoryEntry>,
    },
    DeleteTenant {
        name: Name,
    },
    PutPeer {
        name: Name,
        settings: PeerSettings,
    },
    DeletePeer {
        name: Name,
    },
    PutNode {
        id: NodeId,
        address: String,
    },
    DeleteNode {
        id: NodeId,
    },
}

/// A change that waits for votes. It is stored under the id of the request that shows it to the voters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub(crate) change: Change,
    pub(crate) proposer: CredentialRef,
    /// A hash of the state that the voters were shown. The change is made only if it is still the same.
    pub(crate) precondition: Digest,
}
