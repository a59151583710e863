//! What a node's operator does by the master key: bringing a tenant back from a backup, and
//! letting a locked-out owner in again.
//!
//! A restored tenant cannot know what happened after its backup. So before it is served, all that
//! may since have been used up is ended: open requests, allow grants, invites and signatures.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::approval::close;
use crate::approval::lifecycle::SWEEPER;
use crate::audit::{self, AuditEvent, Entry};
use crate::cluster::MemberId;
use crate::federation::outgoing;
use crate::identity::credential::Lineage;
use crate::identity::{Listing, ListingState, Placement, Presence, Principal, Roster, directory, invite};
use crate::machine::Reply;
use crate::policy::grant;
use crate::state::{Txn, table};
use crate::{Code, Id, Json, Name, Result, TenantId, Timestamp};

/// How many requests, or invites, one step ends.
const CHUNK: usize = 256;

/// Whether a row belongs in a backup. Those that say where things are do not, since a restore
/// makes another cluster.
pub fn is_backed_up(key: &[u8]) -> bool {
    use table::*;
    let left_out =
        [DIRECTORY.tag, TENANT_NAMES.tag, TENANT_HASHES.tag, UNSETTLED.tag, PLAN.tag, CONFIGURED.tag];
    key.get(size_of::<TenantId>()).is_some_and(|tag| !left_out.contains(tag))
}

/// One step of making a tenant whose rows have arrived from a backup fit to serve.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restore {
    pub backed_up_at: Timestamp,
    /// For `default`: every tenant of the backup, and the member of shard 0 that restores them.
    pub directory: Option<(Vec<Listing>, MemberId)>,
}

impl Restore {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<Reply> {
        if txn.view().get(table::PLACEMENT, &())?.is_none_or(|here| here.presence != Presence::Arriving) {
            return Err(Placement::elsewhere());
        }
        grant::end_restored(txn)?;
        outgoing::drop_approvals(txn)?;
        let (open, invites) =
            (txn.view().rows(table::OPEN).up_to(CHUNK)?, txn.view().rows(table::INVITES).up_to(CHUNK)?);
        if !open.is_empty() || !invites.is_empty() {
            for (_, mut request) in open {
                close::withdraw(
                    txn,
                    &mut request,
                    SWEEPER,
                    Some("the node was restored from a backup: submit it again".into()),
                )?;
            }
            return invites
                .into_iter()
                .try_for_each(|(id, _)| invite::withdraw(txn, id))
                .map(|()| Reply::More);
        }

        txn.ledger.pruned.add(0, txn.now.seconds());
        // By the clock, so that it is also past that of an earlier restore of the same backup.
        let epoch = txn.now.millis().max(txn.tenant().epoch + 1);
        txn.tenant_mut().epoch = epoch;
        let change = Some(Json::of(&json!({"backed_up_at": self.backed_up_at}))?);
        audit::append(
            txn,
            Entry { by: Some(Lineage::NODE.issued_by), change, ..Entry::new(AuditEvent::Restored) },
        );
        if let Some((listings, member)) = &self.directory {
            for listing in listings {
                let listing = Listing { epoch: 0, state: ListingState::Serving, ..listing.clone() };
                directory::store(txn, &listing);
                txn.put(table::UNSETTLED, &listing.id, &listing);
            }
            // No config has this hash, so the one that the node starts with replaces the backup's.
            txn.put(table::CONFIGURED, member, &Some(Id::default()));
        }
        txn.put(table::PLACEMENT, &(), &Placement { epoch: 0, presence: Presence::Serving });
        Ok(Reply::Done)
    }
}

/// An invite for an owner of a tenant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recover {
    /// Its oldest owner, unless one is named.
    pub owner: Option<Name>,
    /// The keyed hash of the code.
    pub invite: Id,
}

impl Recover {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<Reply> {
        let wanted = |principal: &Principal| {
            principal.is_root() && self.owner.as_ref().is_none_or(|name| *name == principal.name)
        };
        let Some(owner) =
            Roster::load(txn.view())?.0.into_iter().filter(wanted).min_by_key(|owner| owner.serial)
        else {
            return Code::NotFound
                .refuse("the tenant has no such owner: leave the name out to get its oldest");
        };
        invite::create(txn, self.invite, owner.who(), None, None);
        let entry = Entry {
            by: Some(Lineage::NODE.issued_by),
            principal: Some(owner.name.to_label()),
            ..Entry::new(AuditEvent::OwnerRecovered)
        };
        audit::append(txn, entry);
        Ok(Reply::Recovered { principal: owner.name })
    }
}
