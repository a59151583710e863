//! The directory of tenants, and each shard's record of the tenants that it stores.
//!
//! The directory is a table of the tenant `default`, so a change to it commits together with the proposal
//! that guards the change. It states the desired placement. An entry is *unreconciled* until the shards
//! have been brought in line with it.

use minicbor::{Decode, Encode};

use super::TenantSettings;
use crate::base::SecretKey;
use crate::{Digest, Error, Id, Name, TenantId, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct DirectoryEntry {
    #[n(0)]
    pub id: TenantId,
    #[n(1)]
    pub name: Name,
    /// The seed of its key. Every node has the directory, so any node can answer a peer as this tenant.
    /// After a rotation this briefly lags behind the tenant's own record, so use it for nothing else.
    #[n(2)]
    pub signing_key: SecretKey,
    #[n(3)]
    pub settings: TenantSettings,
    /// Increases with every change to this entry.
    #[n(4)]
    pub revision: u64,
    #[n(5)]
    pub shard: u32,
    /// Increases with every move to another shard.
    #[n(6)]
    pub placement_epoch: u64,
    #[n(7)]
    pub state: DirectoryState,
    /// How many rotations `signing_key` reflects, if any.
    #[n(8)]
    pub key_generation: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum DirectoryState {
    #[n(0)]
    Serving,
    /// Its rows are being copied. The entry's `shard` is still the old shard.
    #[n(1)]
    Moving {
        #[n(0)]
        to: u32,
    },
    /// Its rows have been copied. The entry's `shard` is the new shard, and the old one must be purged.
    #[n(2)]
    Moved {
        #[n(0)]
        from: u32,
    },
    /// Its rows must be purged. If it was deleted during a move, `other_shard` may have some too.
    #[n(3)]
    Deleted {
        #[n(0)]
        other_shard: Option<u32>,
    },
    /// Its rows are being loaded from a backup. The restore renews its lease, which ends at `until`. If the lease
    /// lapses, the tenant is deleted again.
    #[n(4)]
    Restoring {
        #[n(0)]
        backed_up_at: Timestamp,
        #[n(1)]
        until: Timestamp,
    },
}

impl DirectoryEntry {
    pub fn new(id: TenantId, name: Name, signing_key: SecretKey, shard: u32) -> Self {
        Self {
            id,
            name,
            signing_key,
            settings: TenantSettings::default(),
            revision: 0,
            shard,
            placement_epoch: 0,
            state: DirectoryState::Serving,
            key_generation: None,
        }
    }
}

impl DirectoryState {
    pub fn is_restoring(self) -> bool {
        matches!(self, Self::Restoring { .. })
    }
}

/// A peer's TLS handshake names a tenant by this hash, because not every name is a valid host name.
pub fn tenant_name_hash(name: &Name) -> Id {
    Digest::of(name.as_bytes()).truncate()
}

/// One shard's record of whether it serves a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Placement {
    #[n(0)]
    pub epoch: u64,
    #[n(1)]
    pub state: PlacementState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum PlacementState {
    #[n(0)]
    Serving,
    /// The tenant is being copied to another shard, so nothing may change.
    #[n(1)]
    Frozen,
    /// The tenant is being restored to this shard from a backup.
    #[n(2)]
    Arriving,
    /// The tenant was deleted or moved away. This record stays so that a late command cannot recreate it.
    #[n(3)]
    Gone,
    /// The tenant is being copied to this shard from another, by the steps of one attempt in their order.
    #[n(4)]
    Copying {
        #[n(0)]
        attempt: Id,
        #[n(1)]
        next_step: u64,
    },
}

crate::serde_as_cbor!(DirectoryEntry, Placement);

impl Placement {
    pub fn not_served_here() -> Error {
        Error::wrong_shard(
            "the tenant is being moved or made, so a write may or may not have happened: try again in a moment",
        )
    }
}
