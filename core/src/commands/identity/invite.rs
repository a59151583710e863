//! Creating and redeeming invites.

use minicbor::{Decode, Encode};

use super::credential;
use crate::base::time::DAY;
use crate::commands::deadlines::{self, Deadline};
use crate::model::{CommandOutput, Credential, FIRST_ADMIN, Invite, NewCredential, PrincipalRef, Provenance};
use crate::state::{Txn, table};
use crate::{Error, Id, Result, Timestamp};

/// For how many seconds an invite can be redeemed.
const INVITE_LIFETIME: u64 = DAY;

/// Stores an invite, and returns when it expires. Without an `issuer`, the invite is the node's own.
pub(crate) fn create(
    txn: &mut Txn<'_>,
    id: Id,
    holder: PrincipalRef,
    issuer: Option<&Credential>,
    credential_lifetime: Option<u64>,
) -> Timestamp {
    let invite = Invite {
        provenance: issuer.map_or(Provenance::NODE, |issuer| Provenance::from_issuer(issuer, holder.serial)),
        holder,
        issuer: issuer.map(Credential::reference),
        lifetime: credential_lifetime,
        expires_at: txn.now.plus_seconds(INVITE_LIFETIME),
    };
    txn.put(table::INVITES, &id, &invite);
    deadlines::schedule(txn, invite.expires_at, Deadline::Invite(id));
    invite.expires_at
}

pub(crate) fn remove(txn: &mut Txn<'_>, id: Id) -> Result<()> {
    if let Some(invite) = txn.view().get(table::INVITES, &id)? {
        txn.remove(table::INVITES, &id);
        deadlines::unschedule(txn, invite.expires_at, Deadline::Invite(id));
    }
    Ok(())
}

pub(crate) fn withdraw(txn: &mut Txn<'_>, holder: &PrincipalRef, id: Id) -> Result<()> {
    if txn.view().get(table::INVITES, &id)?.is_none_or(|invite| invite.holder != *holder) {
        return Err(Error::not_found(format!(
            "{} has no open invite {id}: it may have been used",
            holder.name
        )));
    }
    remove(txn, id)
}

/// Exchanges an invite for a credential.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Redeem {
    /// The keyed hash of the invite code.
    #[n(0)]
    pub invite: Id,
    #[n(1)]
    pub credential: NewCredential,
}

impl Redeem {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<CommandOutput> {
        let Invite { holder, mut provenance, lifetime, expires_at, .. } =
            txn.view().redeemable_invite(self.invite, txn.now)?;
        if txn.counters.is_from_wrong_clock(expires_at.minus_seconds(INVITE_LIFETIME), txn.now) {
            return Err(Invite::not_found());
        }
        let end_of_lifetime = lifetime.map(|seconds| txn.now.plus_seconds(seconds));
        provenance.expires_at = Timestamp::earliest(provenance.expires_at, end_of_lifetime);

        // A device with a parent is revoked with it, and that parent may be the key in the config file.
        // Such a device must not count as a claim, or removing the key would lock everyone out.
        let claims_admin = holder.serial == FIRST_ADMIN.serial && provenance.parent.is_none();
        // Issuing comes first, so that the new device keeps its parent from being retired.
        txn.atomically(|txn| {
            let issued = credential::issue(txn, &holder, &self.credential, provenance)?;
            if txn.has_v4_rules {
                txn.put(
                    table::CREDENTIALS,
                    &self.credential.id,
                    &Credential { invite: Some(self.invite), ..issued },
                );
            }
            credential::retire_ended(txn, &holder)
        })?;
        remove(txn, self.invite)?;
        if claims_admin {
            txn.tenant_mut().claimed = true;
        }
        Ok(CommandOutput::Redeemed { principal: holder.name })
    }
}
