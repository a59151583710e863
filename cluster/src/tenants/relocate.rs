//! Moves a tenant from one shard to another.
//!
//! If two shards served a tenant at the same time, each could release the same call. So the old shard stops
//! before the new one starts, and the tenant is paused in between.
//!
//! Each shard has a `Placement` row for the tenant, with a state and an *epoch* that every move increases.
//! A shard refuses any step that does not fit that row. A move from epoch 4 goes like this:
//!
//! ```text
//! step                        old shard     new shard      directory
//! (before)                    Serving, 4    -              Moving, old shard, 4
//! copy the audit log          Serving, 4    Arriving, 5
//! freeze                      Frozen, 4     Arriving, 5                            ┐
//! copy the other rows         Frozen, 4     Arriving, 5                            │ the tenant
//! activate                    Frozen, 4     Serving, 5                             │ is paused
//! switch the directory        Frozen, 4     Serving, 5     Moved, new shard, 5     ┘
//! purge the old rows          Gone, 4       Serving, 5     Serving, new shard, 5
//! ```
//!
//! This module goes as far as "activate". The `reconcile` module takes the last two steps.
//!
//! # Invariants
//!
//! - At most one shard serves the tenant. The new shard is activated only after the old one is frozen, and
//!   nothing ever unfreezes a tenant. For the same reason, a move cannot be cancelled.
//! - A row is copied only when it can no longer change: an audit entry at any time, and any other row after
//!   the freeze. Copying a row twice therefore writes the same value, and a move can restart from the top.
//! - The new shard accepts rows only until it is activated, so a delayed copy cannot overwrite newer data.
//! - The rows pass their integrity check before they are copied, because the new shard gives them new MACs.

use countersign_core::Result;
use countersign_core::commands::tenant::Transfer;
use countersign_core::machine::Operation;
use countersign_core::model::{CommandOutput, DirectoryEntry, Placement, PlacementState};
use countersign_core::state::{Key, Row, table};

use crate::Node;

/// Logs a step that a move has completed. The simulation watches for these lines, and cuts the power there.
pub(super) fn log_move_step(entry: &DirectoryEntry, step: &str) {
    tracing::info!(tenant = %entry.name, step, shard = entry.shard, "the tenant is moving");
}

impl Node {
    /// Copies a tenant from the shard in `entry` to `new_shard`, and activates it there.
    pub(super) async fn relocate(&self, entry: &DirectoryEntry, new_shard: u32) -> Result<()> {
        Relocation { node: self, entry, new_shard }.run().await
    }
}

struct Relocation<'a> {
    node: &'a Node,
    /// The directory entry, which has the old shard and the old epoch.
    entry: &'a DirectoryEntry,
    new_shard: u32,
}

impl Relocation<'_> {
    async fn run(&self) -> Result<()> {
        let Self { node, entry, .. } = *self;
        let tenant = entry.id;
        log_move_step(entry, "listed");

        // This read also shows that the new shard is up, before the tenant is paused to wait for it.
        if self.is_activated().await? {
            return Ok(());
        }
        self.prepare_old_shard().await?;

        // The tenant's keys are in this order:
        //
        //   | live set | history | audit entries that exist now | later audit entries, and the rest |
        //              ^         ^                              ^
        //   history_start        audit_start                    last_audit_key
        let history_start = Key::from_slice(&[&tenant.0[..], &[table::FIRST_HISTORY_TAG]].concat());
        let audit_start = table::AUDIT.prefix(tenant, &());
        let last_audit_key = table::AUDIT.key(tenant, &self.audit_log_size().await?.saturating_sub(1));

        // Audit entries never change, so copying the existing ones now shortens the pause.
        self.copy_rows(&audit_start, Some(&last_audit_key)).await?;

        node.execute(entry.shard, tenant, entry.placement_epoch, Operation::Transfer(Transfer::Freeze))
            .await?;
        log_move_step(entry, "frozen");

        // The live set goes last. It has the open requests, and a store treats an open request whose
        // arguments are missing as damage.
        self.copy_rows(&last_audit_key, None).await?;
        self.copy_rows(&history_start, Some(&audit_start)).await?;
        self.copy_rows(&Key::new(), Some(&history_start)).await?;
        log_move_step(entry, "copied");

        self.execute_in_new_shard(Transfer::Activate).await?;
        log_move_step(entry, "activated");
        Ok(())
    }

    fn new_epoch(&self) -> u64 {
        self.entry.placement_epoch + 1
    }

    /// Whether an earlier attempt got as far as activating the tenant.
    async fn is_activated(&self) -> Result<bool> {
        let page = self.node.read_tenant_page(self.new_shard, self.entry.id, None).await?;
        Ok(page.placement == Some(Placement { epoch: self.new_epoch(), state: PlacementState::Serving }))
    }

    /// Checks the integrity of all the tenant's rows, which starting an export does. Also creates the tenant
    /// in the old shard, if the move was ordered before that had happened.
    async fn prepare_old_shard(&self) -> Result<()> {
        let mut export = self.node.export_tenant(self.entry).await?;
        let first_page = export.next_page().await?;
        if first_page.placement.is_none() {
            self.node.provision(self.entry, None).await?;
        }
        Ok(())
    }

    async fn audit_log_size(&self) -> Result<u64> {
        let page = self.node.read_tenant_page(self.entry.shard, self.entry.id, None).await?;
        Ok(page.counters.map_or(0, |counters| counters.audit_log.size()))
    }

    /// Copies the rows whose keys are greater than `after`, up to and including `through` if it is given.
    async fn copy_rows(&self, after: &Key, through: Option<&Key>) -> Result<()> {
        let mut rows = self.read_rows(after.clone(), through).await?;
        while let Some((last_key, _)) = rows.last() {
            // Read the next page while this one is being written.
            let read_next = self.read_rows(last_key.clone(), through);
            let write = self.execute_in_new_shard(Transfer::Import(rows));
            let (_, next_rows) = tokio::try_join!(biased; write, read_next)?;
            rows = next_rows;
        }
        Ok(())
    }

    /// Reads one page from the old shard.
    async fn read_rows(&self, after: Key, through: Option<&Key>) -> Result<Vec<Row>> {
        let entry = self.entry;
        let page = self.node.read_tenant_page(entry.shard, entry.id, Some(after)).await?;

        // If the tenant has been purged or has moved on, missing rows must not pass for the end of the copy.
        let is_still_there = page.placement.is_some_and(|placement| {
            placement.epoch == entry.placement_epoch && placement.state != PlacementState::Gone
        });
        if !is_still_there {
            return Err(Placement::not_served_here());
        }

        let mut rows = page.rows;
        if let Some(through) = through {
            rows.retain(|(key, _)| key <= through);
        }
        Ok(rows)
    }

    async fn execute_in_new_shard(&self, step: Transfer) -> Result<CommandOutput> {
        self.node.execute(self.new_shard, self.entry.id, self.new_epoch(), Operation::Transfer(step)).await
    }
}
