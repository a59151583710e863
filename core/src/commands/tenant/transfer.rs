//! The steps that move a tenant between shards, or delete it. Each step is safe to repeat.
//!
//! ```text
//! old shard, epoch e:        Serving ────────────── Freeze ─► Frozen ───────────────── Purge ─► Gone
//! new shard, epoch e + 1:       └─ Copy… ─► Copying ─────────────┴─ Copy… ─► Serving
//! ```
//!
//! No step ever thaws a frozen tenant, and the new shard is activated only after the freeze. So two shards
//! never serve a tenant at the same time. A step for any other epoch or state is rejected, which makes a
//! delayed step from an earlier move harmless.

use minicbor::{Decode, Encode};

use super::CopyStep;
use crate::Result;
use crate::base::encoding::encode;
use crate::commands::Applied;
use crate::model::{CommandOutput, Placement, PlacementState};
use crate::state::{Row, View, Writes, row_list, table, tenant_of};

/// How many rows one step removes.
const PURGE_CHUNK: usize = 1024;

/// The command's epoch is the one that the tenant has, or is to have, on this shard.
#[derive(Clone, Debug, Encode, Decode)]
pub enum Transfer {
    /// Stops all changes, so that the last of them can be copied.
    #[n(0)]
    Freeze,
    /// Stores rows from a backup.
    #[n(1)]
    Import(#[cbor(n(0), with = "row_list")] Vec<Row>),
    /// Starts serving imported rows. Only a journal from before version 3 has this step.
    #[n(2)]
    Activate,
    /// Stops serving for good, and removes one chunk of rows.
    #[n(3)]
    Purge,
    #[n(4)]
    Copy(#[n(0)] Box<CopyStep>),
}

/// Whether the shard can start importing the tenant. If it held the tenant before, every old row must be
/// gone, or a request that has since been consumed could reappear as approved.
pub(super) fn is_vacant(view: View<'_>, placement: Option<Placement>, epoch: u64) -> Result<bool> {
    let Some(placement) = placement else { return Ok(true) };
    Ok(placement.epoch < epoch
        && placement.state == PlacementState::Gone
        && view.raw_rows(&[], 1)?.is_empty())
}

/// The writes that remove one chunk of the tenant's rows, and whether there may be more rows.
pub(super) fn remove_chunk(view: View<'_>) -> Result<(Writes, bool)> {
    let writes: Writes = view.raw_rows(&[], PURGE_CHUNK)?.into_iter().map(|(key, _)| (key, None)).collect();
    let more_to_do = writes.len() == PURGE_CHUNK;
    Ok((writes, more_to_do))
}

pub(super) fn with_placement(view: View<'_>, mut writes: Writes, placement: Placement) -> Applied {
    writes.insert(table::PLACEMENT.key(view.tenant_id, &()), Some(encode(&placement)));
    Applied::of_writes(writes, Ok(CommandOutput::Done))
}

impl Transfer {
    pub(crate) fn apply(&self, view: View<'_>, epoch: u64) -> Result<Applied> {
        use PlacementState::{Arriving, Frozen, Gone, Serving};
        let placement = view.get(table::PLACEMENT, &())?;
        let is_in = |state| placement == Some(Placement { epoch, state });

        let mut writes = Writes::new();
        let mut more_to_do = false;
        let state = match self {
            Self::Freeze if is_in(Serving) || is_in(Frozen) => Frozen,
            Self::Import(rows) if is_in(Arriving) || is_vacant(view, placement, epoch)? => {
                let own_rows = rows.iter().filter(|(key, _)| tenant_of(key) == Some(view.tenant_id));
                writes.extend(own_rows.map(|(key, value)| (key.clone(), Some(value.clone()))));
                Arriving
            }
            Self::Activate if is_in(Arriving) || is_in(Serving) => Serving,
            Self::Purge if placement.is_none_or(|placement| placement.epoch <= epoch) => {
                (writes, more_to_do) = remove_chunk(view)?;
                Gone
            }
            Self::Copy(step) => return step.apply(view, epoch),
            _ => return Err(Placement::not_served_here()),
        };

        Ok(Applied {
            erases: matches!(self, Self::Purge),
            result: Ok(CommandOutput::after_chunk(more_to_do)),
            ..with_placement(view, writes, Placement { epoch, state })
        })
    }
}
