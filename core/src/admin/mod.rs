//! Signed changes to a tenant itself: who may make each, what it waits for, and what it does.
//!
//! A change is made at once if its signer's word is enough. Otherwise it becomes a proposal
//! (`policy::proposal`), and the deciding vote makes it through the same [`Change::enact`].

mod describe;
mod gate;

use serde::{Deserialize, Serialize};

pub(crate) use gate::{Gate, Needed, sign_out};

use crate::approval::Vote;
use crate::audit::{self, AuditEvent, Entry};
use crate::cluster::{self, NodeId};
use crate::federation::peer;
use crate::federation::wire::PeerSpec;
use crate::identity::credential::{self, Lineage};
use crate::identity::wire::{PrincipalSpec, TenantSpec};
use crate::identity::{Caller, Evidence, Listing, NewCredential, directory, invite, principal};
use crate::notify::{self, NewWebhook};
use crate::policy::wire::GrantInfo;
use crate::policy::{NewGrant, Outline, grant, proposal, stored};
use crate::state::Txn;
use crate::{Id, Name, Result, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    SetPolicy {
        text: String,
        outline: Outline,
    },
    PutPrincipal {
        name: Name,
        spec: PrincipalSpec,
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
    /// `id` is the keyed hash of the code.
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
        webhook: NewWebhook,
    },
    DeleteWebhook {
        name: Name,
    },
    /// `new` is listed if no tenant has this name.
    PutTenant {
        name: Name,
        spec: TenantSpec,
        new: Box<Listing>,
    },
    DeleteTenant {
        name: Name,
    },
    PutPeer {
        name: Name,
        spec: PeerSpec,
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

/// What a change did, or would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Enacted {
    Done,
    Created,
    Policy { version: u64 },
    Invite { expires_at: Timestamp },
    Grant(Box<GrantInfo>),
    Tenant(Listing),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    pub enacted: Enacted,
    /// The proposal that it waits on. Nothing has changed while this is set.
    pub approval: Option<Id>,
}

/// On whose word a change is made.
pub(crate) struct Warrant<'a> {
    pub author: &'a Caller,
    /// The author's vote alone, or all those of the proposal.
    pub votes: &'a [Vote],
    pub proposal: Option<Id>,
}

impl Warrant<'_> {
    /// An entry that says who made the change, and by which signature or proposal.
    pub fn entry(&self, event: AuditEvent) -> Entry {
        let signature = self.votes.first().filter(|_| self.proposal.is_none());
        Entry {
            by: Some(self.author.principal.name.to_label()),
            credential: Some(self.author.credential.id),
            proposal: self.proposal,
            evidence: signature.map(|vote| vote.evidence.clone()),
            ..Entry::new(event)
        }
    }
}

impl Change {
    /// The caller undoes all that this did if it is refused.
    pub(crate) fn apply(
        &self,
        txn: &mut Txn<'_>,
        author: &Caller,
        evidence: &Evidence,
        salt: [u8; 16],
    ) -> Result<Changed> {
        let vote = crate::approval::Ballot::PLAIN_APPROVAL.cast_by(txn, author, evidence);
        let warrant = Warrant { author, votes: std::slice::from_ref(&vote), proposal: None };
        match self.gate(txn, author)? {
            Gate::Open => Ok(Changed { enacted: self.enact(txn, &warrant)?, approval: None }),
            Gate::Quorum(needed) => {
                // A trial, so that people are not asked about a change that cannot be made.
                let mut enacted = self.enact(&mut txn.clone(), &warrant)?;
                if let Enacted::Grant(grant) = &mut enacted {
                    (grant.status, grant.approvers) = (grant::GrantStatus::Pending, Vec::new());
                }
                let approval = proposal::open(txn, self, author, vote, *needed, salt)?;
                Ok(Changed { enacted, approval: Some(approval) })
            }
        }
    }

    pub(crate) fn enact(&self, txn: &mut Txn<'_>, warrant: &Warrant<'_>) -> Result<Enacted> {
        let guarded =
            matches!(self, Self::SetPolicy { .. }) || (self.can_lose_voters() && gate::is_in_reach(txn)?);
        if let Some(event) = self.event() {
            let change = Some(self.summary_for_log()?);
            audit::append(txn, Entry { change, ..warrant.entry(event) });
        }
        let enacted = self.perform(txn, warrant)?;
        if guarded {
            gate::need_reach(txn)?;
        }
        Ok(enacted)
    }

    fn can_lose_voters(&self) -> bool {
        matches!(
            self,
            Self::PutPrincipal { .. } | Self::DeletePrincipal { .. } | Self::RevokeCredential { .. }
        )
    }

    fn perform(&self, txn: &mut Txn<'_>, warrant: &Warrant<'_>) -> Result<Enacted> {
        let created_if = |new| if new { Enacted::Created } else { Enacted::Done };
        let holder =
            |txn: &Txn<'_>, name| principal::named(txn.view(), name).map(|principal| principal.who());
        let issuer = &warrant.author.credential;
        Ok(match self {
            Self::SetPolicy { text, outline } => {
                Enacted::Policy { version: stored::replace(txn, text, outline)? }
            }
            Self::PutPrincipal { name, spec } => created_if(principal::put(txn, name, spec)?),
            Self::DeletePrincipal { name } => principal::delete(txn, name).map(|()| Enacted::Done)?,
            Self::IssueCredential { principal, credential } => {
                let holder = holder(txn, principal)?;
                credential::issue(txn, &holder, credential, Lineage::from(issuer, holder.serial))?;
                Enacted::Created
            }
            Self::RevokeCredential { principal, id } => {
                credential::revoke(txn, &holder(txn, principal)?, *id).map(|()| Enacted::Done)?
            }
            Self::Invite { principal, id, lifetime } => Enacted::Invite {
                expires_at: invite::create(txn, *id, holder(txn, principal)?, Some(issuer), *lifetime),
            },
            Self::CreateGrant(new) => Enacted::Grant(Box::new(new.create(txn, warrant)?.info(txn.now))),
            Self::RevokeGrant { id } => grant::revoke(txn, *id, warrant).map(|()| Enacted::Done)?,
            Self::PutWebhook { name, webhook } => created_if(notify::put_webhook(txn, name, webhook)?),
            Self::DeleteWebhook { name } => notify::delete_webhook(txn, name).map(|()| Enacted::Done)?,
            Self::PutTenant { spec, new, .. } => Enacted::Tenant(directory::put(txn, new, spec)?),
            Self::DeleteTenant { name } => Enacted::Tenant(directory::delete(txn, name)?),
            Self::PutPeer { name, spec } => created_if(peer::put(txn, name, spec, issuer)?),
            Self::DeletePeer { name } => peer::delete(txn, name).map(|()| Enacted::Done)?,
            Self::PutNode { id, address } => created_if(cluster::put_node(txn, *id, address)?),
            Self::DeleteNode { id } => cluster::delete_node(txn, *id).map(|()| Enacted::Done)?,
        })
    }
}
