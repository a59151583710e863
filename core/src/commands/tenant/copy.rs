//! The steps that copy a tenant to its new shard while the old shard still serves it.
//!
//! A row can change during the copy, and is then sent again. A delayed or repeated step could therefore put
//! back an old value, such as an approval that has since been consumed. So each attempt at a copy has a random
//! id and numbers its steps, and the new shard applies only the next step of the latest attempt:
//!
//! ```text
//! step 0: Clear ─► steps 1 to n: Write ─► step n + 1: Activate
//! ```

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use super::transfer::{is_vacant, remove_chunk, with_placement};
use crate::commands::Applied;
use crate::model::{CommandOutput, Placement, PlacementState};
use crate::state::{Key, Row, View, Writes, row_list, table, tenant_of};
use crate::{Id, Result};

/// The command's epoch is the one that the tenant is to have on this shard.
#[derive(Clone, Debug, Encode, Decode)]
pub struct CopyStep {
    #[n(0)]
    pub attempt: Id,
    #[n(1)]
    pub number: u64,
    #[n(2)]
    pub action: CopyAction,
}

#[derive(Clone, Debug, Encode, Decode)]
pub enum CopyAction {
    /// Ends any other attempt, and removes one chunk of its rows. Repeat it while there is more to do.
    #[n(0)]
    Clear,
    #[n(1)]
    Write(#[n(0)] CopiedRows),
    /// Starts serving the rows. The old shard must be frozen, and its last changes written.
    #[n(2)]
    Activate,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct CopiedRows {
    #[cbor(n(0), with = "row_list")]
    pub rows: Vec<Row>,
    /// The keys of rows that the old shard no longer has.
    #[n(1)]
    pub removed: Vec<ByteVec>,
    /// Whether the old shard has erased data that an earlier step may have copied.
    #[n(2)]
    pub erases: bool,
}

impl CopyStep {
    pub(crate) fn apply(&self, view: View<'_>, epoch: u64) -> Result<Applied> {
        let placement = view.get(table::PLACEMENT, &())?;
        let state = placement.filter(|placement| placement.epoch == epoch).map(|placement| placement.state);
        let expected = match state {
            Some(PlacementState::Copying { attempt, next_step }) if attempt == self.attempt => {
                Some(next_step)
            }
            _ => None,
        };

        let is_activated =
            matches!((&self.action, state), (CopyAction::Activate, Some(PlacementState::Serving)));
        if is_activated || expected.is_some_and(|expected| self.number < expected) {
            return Ok(Applied::of_writes(Writes::new(), Ok(CommandOutput::Done)));
        }

        let is_next = expected == Some(self.number);
        let is_unfinished = matches!(state, Some(PlacementState::Arriving | PlacementState::Copying { .. }));
        let copying = |next_step| Placement {
            epoch,
            state: PlacementState::Copying { attempt: self.attempt, next_step },
        };
        match &self.action {
            CopyAction::Clear if is_unfinished || is_vacant(view, placement, epoch)? => {
                let (writes, more_to_do) = remove_chunk(view)?;
                let erases = !writes.is_empty();
                let applied = with_placement(view, writes, copying(if more_to_do { 0 } else { 1 }));
                Ok(Applied { erases, result: Ok(CommandOutput::after_chunk(more_to_do)), ..applied })
            }
            CopyAction::Write(CopiedRows { rows, removed, erases }) if is_next => {
                let puts = rows.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
                let removals = removed.iter().map(|key| (Key::from_slice(key), None));
                let writes = puts.chain(removals).filter(|(key, _)| tenant_of(key) == Some(view.tenant_id));
                Ok(Applied {
                    erases: *erases,
                    ..with_placement(view, writes.collect(), copying(self.number + 1))
                })
            }
            CopyAction::Activate if is_next => {
                Ok(with_placement(view, Writes::new(), Placement { epoch, state: PlacementState::Serving }))
            }
            _ => Err(Placement::not_served_here()),
        }
    }
}
