//! The directory of tenants, and where each is served.
//!
//! The directory is a table of the tenant `default`, so a change to it and the proposal that
//! guards that change are one step. It says what should be. A listing stays *unsettled* until
//! the shards have been brought in line with it.

use serde::{Deserialize, Serialize};

use super::wire::TenantSpec;
use super::{Principal, Role, Settings};
use crate::cluster::Plan;
use crate::page::{self, PageQuery};
use crate::state::{Txn, View, table};
use crate::time::DAY;
use crate::vault::Concealed;
use crate::{Code, Digest, Id, Name, Refusal, Result, TenantId};

/// The shortest `retain`, in seconds: no shorter than a request can stay pending.
const RETAIN_MINIMUM: u64 = 7 * DAY;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub id: TenantId,
    pub name: Name,
    /// The seed of its key. Every node has the directory, so any can answer a peer in its name.
    pub signing_key: Concealed,
    pub settings: Settings,
    /// Grows with every change to this listing.
    pub revision: u64,
    pub shard: u32,
    /// Grows with every move.
    pub epoch: u64,
    pub state: ListingState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListingState {
    Serving,
    /// Being copied to another shard. `shard` is still the old one.
    Moving {
        to: u32,
    },
    /// Copied. `shard` is the new one, and the old one has rows to drop.
    Moved {
        from: u32,
    },
    /// If that was in the middle of a move, it may `also` have rows in another shard.
    Deleted {
        also: Option<u32>,
    },
}

/// What one shard knows of its part in a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub epoch: u64,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    Serving,
    /// Being copied to another shard, so nothing may change.
    Frozen,
    Arriving,
    /// Deleted or moved away. The row stays, so that a late command cannot bring the tenant back.
    Gone,
}

impl Placement {
    /// The epoch under which this shard serves the tenant.
    pub fn serving(view: View<'_>) -> Result<u64> {
        let here = view.get(table::PLACEMENT, &())?;
        crate::planted!(ServeInBothShards => if let Some(Self { epoch, presence: Presence::Frozen }) = here { return Ok(epoch) });
        match here {
            Some(Self { epoch, presence: Presence::Serving }) => Ok(epoch),
            _ => Err(Self::elsewhere()),
        }
    }

    pub fn elsewhere() -> Refusal {
        Code::Misplaced.because("the tenant is being moved or made, so a write may or may not have happened: try again in a moment")
    }
}

impl Listing {
    pub fn new(id: TenantId, name: Name, signing_key: Concealed, shard: u32) -> Self {
        Self {
            id,
            name,
            signing_key,
            settings: Settings::default(),
            revision: 0,
            shard,
            epoch: 0,
            state: ListingState::Serving,
        }
    }

    /// Whether `principal` of `tenant` may manage tenants and the cluster.
    pub fn need_operator(tenant: TenantId, principal: &Principal) -> Result<()> {
        if tenant != TenantId::DEFAULT {
            return Code::Forbidden
                .refuse("only owners of the tenant default manage tenants and the cluster");
        }
        principal.need_everywhere(Role::Owner)
    }
}

pub fn find_listing(view: View<'_>, name: &Name) -> Result<Listing> {
    view.get(table::DIRECTORY, name)?
        .ok_or_else(|| Code::NotFound.because(format!("there is no tenant {name}")))
}

pub fn listing_of(view: View<'_>, id: TenantId) -> Result<Option<Listing>> {
    view.get(table::TENANT_NAMES, &id)?.map(|name| view.expect(table::DIRECTORY, &name)).transpose()
}

/// How a peer's handshake names a tenant, since not every name is a host name.
pub fn name_hash(name: &Name) -> Id {
    Digest::of(name.as_bytes()).short()
}

pub fn listing_by_hash(view: View<'_>, hash: Id) -> Result<Option<Listing>> {
    view.get(table::TENANT_HASHES, &hash)?.map(|name| view.expect(table::DIRECTORY, &name)).transpose()
}

/// How many tenants each of `shards` has.
pub fn count_tenants(view: View<'_>, shards: usize) -> Result<Vec<u64>> {
    let mut counts = vec![0; shards];
    for row in view.rows(table::DIRECTORY) {
        counts.get_mut(row?.1.shard as usize).into_iter().for_each(|count| *count += 1);
    }
    Ok(counts)
}

pub fn list_tenants(view: View<'_>, query: &PageQuery<Name>) -> Result<(Vec<Listing>, Option<Name>)> {
    let rows = view.rows(table::DIRECTORY).after(query.cursor.as_ref()).map(|row| Ok(row?.1));
    page::take(rows, page::USUAL.allow(query.limit)?, |listing| listing.name.clone())
}

pub(crate) fn store(txn: &mut Txn<'_>, listing: &Listing) {
    txn.put(table::DIRECTORY, &listing.name, listing);
    txn.put(table::TENANT_NAMES, &listing.id, &listing.name);
    txn.put(table::TENANT_HASHES, &name_hash(&listing.name), &listing.name);
}

/// Changes the tenant that has the name of `new`, or else lists `new`.
pub(crate) fn put(txn: &mut Txn<'_>, new: &Listing, spec: &TenantSpec) -> Result<Listing> {
    let shards = Plan::load(txn.view())?.shards.len().max(1);
    if spec.shard.is_some_and(|shard| shard as usize >= shards) {
        return Code::Invalid
            .refuse(format!("shard: use 0 to {}, or raise `shards` in the config", shards - 1));
    }
    let mut listing = match txn.view().get(table::DIRECTORY, &new.name)? {
        Some(listing) => listing,
        None if listing_of(txn.view(), new.id)?.is_some() => {
            return Code::Outdated.refuse("the tenant id is taken");
        }
        None => Listing { shard: spec.shard.unwrap_or(new.shard), ..new.clone() },
    };
    if spec.retain.is_some_and(|retain| retain < RETAIN_MINIMUM) {
        return Code::Invalid.refuse(format!("retain: use at least {RETAIN_MINIMUM} seconds (7 days)"));
    }
    spec.apply_to(&mut listing.settings);
    if let Some(to) =
        spec.shard.filter(|&to| to != listing.shard && listing.state != ListingState::Moving { to })
    {
        if listing.id == TenantId::DEFAULT {
            return Code::Conflict.refuse("the tenant default holds the directory, and stays in shard 0");
        }
        at_rest(&listing)?;
        listing.state = ListingState::Moving { to };
    }
    listing.revision += 1;
    store(txn, &listing);
    txn.put(table::UNSETTLED, &listing.id, &listing);
    Ok(listing)
}

pub(crate) fn delete(txn: &mut Txn<'_>, name: &Name) -> Result<Listing> {
    let mut listing = find_listing(txn.view(), name)?;
    if listing.id == TenantId::DEFAULT {
        return Code::Conflict.refuse("the tenant default cannot be deleted");
    }
    txn.remove(table::DIRECTORY, name);
    txn.remove(table::TENANT_NAMES, &listing.id);
    txn.remove(table::TENANT_HASHES, &name_hash(name));
    let also = match listing.state {
        ListingState::Moving { to: other } | ListingState::Moved { from: other } => Some(other),
        _ => None,
    };
    // Past the epoch that a move would have given it, so that no step of one can follow.
    (listing.state, listing.epoch) =
        (ListingState::Deleted { also }, listing.epoch + u64::from(also.is_some()));
    listing.revision += 1;
    txn.put(table::UNSETTLED, &listing.id, &listing);
    Ok(listing)
}

fn at_rest(listing: &Listing) -> Result<()> {
    match listing.state {
        ListingState::Serving => Ok(()),
        _ => Code::Conflict.refuse(format!("{} is being moved: try again when that is done", listing.name)),
    }
}

/// Records that the shards have done what `done` asked of them, and takes the listing a step on.
pub(crate) fn settled(txn: &mut Txn<'_>, done: &Listing) -> Result<()> {
    let Some(mut listing) = txn.view().get(table::UNSETTLED, &done.id)? else { return Ok(()) };
    if (listing.epoch, listing.state) != (done.epoch, done.state) {
        return Ok(());
    }
    match listing.state {
        ListingState::Moving { to } => {
            listing.state = ListingState::Moved { from: std::mem::replace(&mut listing.shard, to) };
            listing.epoch += 1;
        }
        ListingState::Moved { .. } => listing.state = ListingState::Serving,
        ListingState::Serving | ListingState::Deleted { .. } => {
            if listing.revision == done.revision {
                txn.remove(table::UNSETTLED, &done.id);
            }
            return Ok(());
        }
    }
    store(txn, &listing);
    txn.put(table::UNSETTLED, &listing.id, &listing);
    Ok(())
}
