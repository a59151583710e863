//! Who may make a change, and whose votes it waits for.

use super::Change;
use crate::approval::{Kind, quorum};
use crate::identity::{Caller, Credential, Listing, Role, Roster, credential};
use crate::policy::{Effect, Terms, Verdict, grant};
use crate::state::{Txn, table};
use crate::{Code, Label, Pattern, Result};

pub(crate) enum Gate {
    /// The signer's word is enough.
    Open,
    Quorum(Box<Needed>),
}

/// The proposal that a change needs.
pub(crate) struct Needed {
    pub kind: Kind,
    pub verdict: Verdict,
    /// A pattern's text, so that only those whose namespaces cover all of it can see and vote.
    pub namespace: Label,
}

impl Needed {
    /// No proposal is needed if `author` alone meets its terms.
    pub fn unless_alone(self, author: &Caller) -> Gate {
        let (terms, name) = (&self.verdict.terms, &author.principal.name);
        let alone = terms.approvals == 1
            && terms.including.iter().all(|required| required == name)
            && quorum::is_admitted(terms, &author.principal);
        if alone { Gate::Open } else { Gate::Quorum(Box::new(self)) }
    }
}

impl Change {
    /// Refuses an author who may not ask for this change at all.
    pub(crate) fn gate(&self, txn: &Txn<'_>, author: &Caller) -> Result<Gate> {
        let principal = &author.principal;
        let guarded = match self {
            Self::Invite { principal: holder, .. } | Self::RevokeCredential { principal: holder, .. }
                if *holder == principal.name =>
            {
                return Ok(Gate::Open);
            }
            Self::CreateGrant(new) => return Ok(new.needed(txn, principal)?.unless_alone(author)),
            Self::RevokeGrant { id } => {
                let grant = grant::find_visible(txn.view(), principal, *id)?;
                match grant.effect {
                    Effect::Deny if grant.votes.iter().any(|vote| vote.by.serial == principal.serial) => {
                        return Ok(Gate::Open);
                    }
                    Effect::Deny => true,
                    _ => return principal.need(Role::Approver).map(|()| Gate::Open),
                }
            }
            Self::RevokeCredential { .. } => false,
            Self::PutTenant { name, spec, .. } => {
                Listing::need_operator(txn.tenant_id, principal)?;
                let listing = txn.view().get(table::DIRECTORY, name)?;
                listing.is_some_and(|listing| spec.retain.is_some() && spec.retain != listing.settings.retain)
            }
            Self::DeleteTenant { .. } | Self::PutNode { .. } | Self::DeleteNode { .. } => {
                Listing::need_operator(txn.tenant_id, principal).map(|()| true)?
            }
            _ => true,
        };
        principal.need_everywhere(Role::Owner)?;
        let Some(terms) = txn.tenant().admin.clone().filter(|_| guarded) else { return Ok(Gate::Open) };
        let verdict = Verdict::asking(txn.tenant().policy_version, terms);
        Ok(Needed { kind: Kind::Admin, verdict, namespace: Pattern::ANY.to_label() }.unless_alone(author))
    }
}

/// Whether enough people who can sign are left to meet `[admin]`.
pub(super) fn is_in_reach(txn: &Txn<'_>) -> Result<bool> {
    let Some(Terms { approvals, including, .. }) = &txn.tenant().admin else { return Ok(true) };
    let mut able = Vec::new();
    for voter in Roster::load(txn.view())?.0 {
        let admitted = txn.tenant().admin.as_ref().is_some_and(|terms| quorum::is_admitted(terms, &voter));
        if admitted
            && !voter.name.is_peer()
            && voter.covers_all()
            && credential::held_by(txn.view(), voter.serial)?.iter().any(|held| held.can_sign(txn.now))
        {
            able.push(voter.name);
        }
    }
    Ok(able.len() >= *approvals as usize && including.iter().all(|name| able.contains(name)))
}

pub(super) fn need_reach(txn: &Txn<'_>) -> Result<()> {
    if is_in_reach(txn)? {
        return Ok(());
    }
    Code::Conflict.refuse(
        "this would put the [admin] quorum out of reach: first give enough of its voters a credential that can sign",
    )
}

/// Ends the caller's own credential, unless the tenant could then never be changed again.
pub(crate) fn sign_out(txn: &mut Txn<'_>, credential: Credential) -> Result<()> {
    txn.attempt(|txn| {
        let guarded = is_in_reach(txn)?;
        credential::sign_out(txn, credential);
        if guarded { need_reach(txn) } else { Ok(()) }
    })
}
