//! Invites: a code that enrols one Ed25519 key, once.

use serde::{Deserialize, Serialize};

use super::credential::{self, Lineage};
use super::{Credential, CredentialRef, NewCredential, Who};
use crate::state::{Txn, table};
use crate::sweep::{self, Due};
use crate::time::DAY;
use crate::{Code, Id, Result, Timestamp};

/// How long an invite can be redeemed for, in seconds.
const INVITE_LIFE: u64 = DAY;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invite {
    holder: Who,
    /// The invite dies with this credential. The node's own invites have none.
    issuer: Option<CredentialRef>,
    lineage: Lineage,
    /// Seconds for which the credential will work.
    lifetime: Option<u64>,
    expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redeem {
    /// The keyed hash of the code.
    pub invite: Id,
    pub credential: NewCredential,
}

/// Stores an invite, and says when it expires.
pub(crate) fn create(
    txn: &mut Txn<'_>,
    id: Id,
    holder: Who,
    issuer: Option<&Credential>,
    lifetime: Option<u64>,
) -> Timestamp {
    let lineage = issuer.map_or(Lineage::NODE, |issuer| Lineage::from(issuer, holder.serial));
    let expires_at = txn.now.plus(INVITE_LIFE);
    txn.put(
        table::INVITES,
        &id,
        &Invite { holder, issuer: issuer.map(Credential::reference), lineage, lifetime, expires_at },
    );
    sweep::schedule(txn, expires_at, Due::Invite, id);
    expires_at
}

pub(crate) fn withdraw(txn: &mut Txn<'_>, id: Id) -> Result<()> {
    if let Some(invite) = txn.view().get(table::INVITES, &id)? {
        txn.remove(table::INVITES, &id);
        sweep::unschedule(txn, invite.expires_at, Due::Invite, id);
    }
    Ok(())
}

impl Redeem {
    /// The invite, if it can be redeemed. The node asks this before it spends a write on a caller
    /// that has no key.
    pub fn check(&self, view: crate::state::View<'_>, now: Timestamp) -> Result<Invite> {
        if let Some(invite) = view.get(table::INVITES, &self.invite)?
            && now < invite.expires_at
            && invite.holder.find(view)?.is_some()
            && invite.issuer.map_or(Ok(true), |issuer| issuer.find(view).map(|found| found.is_some()))?
        {
            return Ok(invite);
        }
        Err(Self::unknown())
    }

    pub fn unknown() -> crate::Refusal {
        Code::NotFound.because("this invite is unknown, used, expired or revoked: ask for a new one")
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<Who> {
        let Invite { holder, mut lineage, lifetime, .. } = self.check(txn.view(), txn.now)?;
        lineage.expires_at =
            lineage.expires_at.into_iter().chain(lifetime.map(|life| txn.now.plus(life))).min();
        // A device goes with the credential that invited it, which may be the one in the config.
        let stands_alone = lineage.parent.is_none();
        credential::issue(txn, &holder, &self.credential, lineage)?;
        withdraw(txn, self.invite)?;
        if holder.serial == super::bootstrap::FOUNDER && stands_alone {
            txn.tenant_mut().claimed = true;
        }
        Ok(holder)
    }
}
