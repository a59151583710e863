//! Administrative changes to a tenant, and the proposals in which they wait for votes.

use minicbor::{Decode, Encode};

use super::{
    CredentialRef, DirectoryEntry, NewCredential, NewGrant, NodeId, PeerSettings, PolicySummary,
    PrincipalSettings, Resource, SsoConfig, SsoIdentity, TenantUpdate, WebhookConfig,
};
use crate::base::SecretKey;
use crate::{Digest, Id, Label, Name};

#[derive(Clone, Debug, Encode, Decode)]
pub enum Change {
    #[n(0)]
    SetPolicy {
        #[n(0)]
        text: String,
        #[n(1)]
        summary: PolicySummary,
    },
    #[n(1)]
    PutPrincipal {
        #[n(0)]
        name: Name,
        #[n(1)]
        settings: PrincipalSettings,
    },
    #[n(2)]
    DeletePrincipal {
        #[n(0)]
        name: Name,
    },
    #[n(3)]
    IssueCredential {
        #[n(0)]
        principal: Name,
        #[n(1)]
        credential: NewCredential,
    },
    #[n(4)]
    RevokeCredential {
        #[n(0)]
        principal: Name,
        #[n(1)]
        id: Id,
        /// The devices that are to outlive the credential, although they descend from it.
        #[n(2)]
        keep: Option<Vec<Id>>,
    },
    /// `id` is the keyed hash of the invite code.
    #[n(5)]
    Invite {
        #[n(0)]
        principal: Name,
        #[n(1)]
        id: Id,
        #[n(2)]
        lifetime: Option<u64>,
    },
    #[n(6)]
    CreateGrant(#[n(0)] NewGrant),
    #[n(7)]
    RevokeGrant {
        #[n(0)]
        id: Id,
    },
    #[n(8)]
    PutWebhook {
        #[n(0)]
        name: Name,
        #[n(1)]
        config: WebhookConfig,
    },
    #[n(9)]
    DeleteWebhook {
        #[n(0)]
        name: Name,
    },
    /// `if_new` is added to the directory if no tenant has this name.
    #[n(10)]
    PutTenant {
        #[n(0)]
        name: Name,
        #[n(1)]
        update: TenantUpdate,
        #[n(2)]
        if_new: Box<DirectoryEntry>,
    },
    #[n(11)]
    DeleteTenant {
        #[n(0)]
        name: Name,
    },
    #[n(12)]
    PutPeer {
        #[n(0)]
        name: Name,
        #[n(1)]
        settings: PeerSettings,
    },
    #[n(13)]
    DeletePeer {
        #[n(0)]
        name: Name,
    },
    #[n(14)]
    PutNode {
        #[n(0)]
        id: NodeId,
        #[n(1)]
        address: String,
    },
    #[n(15)]
    DeleteNode {
        #[n(0)]
        id: NodeId,
    },
    #[n(16)]
    Erase(#[n(0)] Erasure),
    /// `seed` is that of the tenant's new signing key.
    #[n(17)]
    RotateKey {
        #[n(0)]
        seed: SecretKey,
        #[n(1)]
        leaked: bool,
    },
    /// Without a `principal`, this and `Resume` apply to every agent of the tenant.
    #[n(18)]
    Suspend {
        #[n(0)]
        principal: Option<Name>,
        #[n(1)]
        reason: Option<String>,
    },
    #[n(19)]
    Resume {
        #[n(0)]
        principal: Option<Name>,
    },
    #[n(20)]
    WithdrawInvite {
        #[n(0)]
        principal: Name,
        #[n(1)]
        id: Id,
    },
    #[n(21)]
    LabelCredential {
        #[n(0)]
        principal: Name,
        #[n(1)]
        id: Id,
        #[n(2)]
        label: Label,
    },
    /// Messages are signed with the previous key too, for `overlap` seconds.
    #[n(22)]
    RotateWebhookSecret {
        #[n(0)]
        name: Name,
        #[n(1)]
        signing_key: SecretKey,
        #[n(2)]
        overlap: u64,
    },
    #[n(23)]
    PutSso(#[n(0)] SsoConfig),
    #[n(24)]
    DeleteSso,
    #[n(25)]
    LinkSso {
        #[n(0)]
        principal: Name,
        #[n(1)]
        identity: SsoIdentity,
    },
    #[n(26)]
    UnlinkSso {
        #[n(0)]
        principal: Name,
    },
}

impl Change {
    /// What the change puts or deletes, if that has an entity tag.
    pub(crate) fn resource(&self) -> Option<Resource> {
        Some(match self {
            Self::SetPolicy { .. } => Resource::Policy,
            Self::PutPrincipal { name, .. } | Self::DeletePrincipal { name } => {
                Resource::Principal(name.clone())
            }
            Self::LabelCredential { id, .. } => Resource::CredentialLabel(*id),
            Self::PutWebhook { name, .. } | Self::DeleteWebhook { name } => Resource::Webhook(name.clone()),
            Self::PutTenant { name, .. } | Self::DeleteTenant { name } => Resource::Tenant(name.clone()),
            Self::PutPeer { name, .. } | Self::DeletePeer { name } => Resource::Peer(name.clone()),
            Self::PutNode { id, .. } | Self::DeleteNode { id } => Resource::Node(*id),
            Self::PutSso(_) | Self::DeleteSso => Resource::Sso,
            Self::LinkSso { principal, .. } | Self::UnlinkSso { principal } => {
                Resource::SsoLink(principal.clone())
            }
            _ => return None,
        })
    }

    /// Whether the body that asked for it holds a secret, and so must stay out of the journal and the audit log.
    pub fn has_secret_body(&self) -> bool {
        match self {
            Self::PutWebhook { .. } => true,
            Self::PutSso(config) => config.client_secret.is_some(),
            _ => false,
        }
    }
}

/// The erasure of a closed request's contents.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Erasure {
    #[n(0)]
    pub request: Id,
    /// Every grant that was remembered from the request, live or not. A closed request gains no more.
    #[n(1)]
    pub(crate) grants: Vec<Id>,
}

/// A change that waits for votes. It is stored under the id of the request that shows it to the voters.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Proposal {
    #[n(0)]
    pub(crate) change: Change,
    #[n(1)]
    pub(crate) proposer: CredentialRef,
    /// A hash of the state that the voters were shown. The change is made only if it is still the same.
    #[n(2)]
    pub(crate) precondition: Digest,
}
