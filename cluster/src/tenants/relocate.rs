//! Moves a tenant from one shard to another.
//!
//! If two shards served a tenant at the same time, each could release the same call. So the old shard stops
//! before the new one starts, and the tenant is paused in between. To keep the pause short whatever the
//! tenant's size, its rows are copied while it is still served, and the pause covers only the last changes.
//!
//! Each shard has a `Placement` row for the tenant, with a state and an *epoch* that every move increases.
//! A shard refuses any step that does not fit that row. A move from epoch 4 goes like this:
//!
//! ```text
//! step                        old shard     new shard      directory
//! (before)                    Serving, 4    -              Moving, old shard, 4
//! copy all the rows           Serving, 4    Copying, 5
//! copy changes, until few     Serving, 4    Copying, 5
//! freeze                      Frozen, 4     Copying, 5                             ┐
//! copy the last changes       Frozen, 4     Copying, 5                             │ the tenant
//! activate                    Frozen, 4     Serving, 5                             │ is paused
//! switch the directory        Frozen, 4     Serving, 5     Moved, new shard, 5     ┘
//! purge the old rows          Gone, 4       Serving, 5     Serving, new shard, 5
//! ```
//!
//! This module goes as far as "activate", and the `reconcile` module takes the last two steps. The copying
//! is done by a node that serves the old shard, because only a replica can track what changes.
//!
//! # Invariants
//!
//! - At most one shard serves the tenant. The new shard is activated only after the old one is frozen, and
//!   nothing ever unfreezes a tenant. For the same reason, a move cannot be cancelled.
//! - The new shard applies the [steps](CopyStep) of one attempt in order, so it is activated with exactly the
//!   frozen rows. If a step keeps failing, a new attempt starts from the top.
//! - The rows pass their integrity check before they are copied, because the new shard gives them new MACs.

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_actors::store::{ChangeTracker, Changes, MissedChanges, Snapshot};
use countersign_core::commands::tenant::{CopiedRows, CopyAction, CopyStep, Transfer};
use countersign_core::machine::{LIVE_COPY_VERSION, Operation};
use countersign_core::model::{CommandOutput, DirectoryEntry, Placement, PlacementState};
use countersign_core::state::{Key, Source as _, table};
use countersign_core::{Error, Id, Result};

use super::TenantExport;
use super::page::PAGE_BYTES;
use crate::replica::OpenReplica;
use crate::rpc::Rpc;
use crate::{FrameStream, Node};

/// The tenant is frozen once a round of catching up has had no more changed rows than this.
const FEW_CHANGES: usize = 2000;
/// A tenant that changes faster than it can be copied is frozen after this many rounds.
const MAX_CATCH_UP_ROUNDS: usize = 16;
/// The first copy catches up after this many pages, so that the tracked changes do not grow with the tenant.
const PAGES_PER_ROUND: usize = 16;

/// How often a step is tried before its attempt fails. This outlasts an election.
const TRIES_PER_STEP: usize = 4;
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// Logs a step that a move has completed. The simulation watches for these lines, and cuts the power there.
pub(super) fn log_move_step(entry: &DirectoryEntry, step: &str) {
    tracing::info!(tenant = %entry.name, step, shard = entry.shard, "the tenant is moving");
}

impl Node {
    /// Has a tenant copied from the shard in `entry` to `new_shard`, and activated there.
    pub(super) async fn relocate(&self, entry: &DirectoryEntry, new_shard: u32) -> Result<()> {
        log_move_step(entry, "listed");

        // An earlier attempt may have got this far.
        let activated = Placement { epoch: entry.placement_epoch + 1, state: PlacementState::Serving };
        if self.read_tenant_page(new_shard, entry.id, None).await?.placement == Some(activated) {
            return Ok(());
        }
        self.context.check_cluster_knows(LIVE_COPY_VERSION)?;
        // The move may have been ordered before the tenant was created in its old shard.
        if self.read_tenant_page(entry.shard, entry.id, None).await?.placement.is_none() {
            self.provision(entry, None, None).await?;
        }

        if let Ok(replica) = self.serving_replica(entry.shard) {
            return Attempt::new(self, &replica, entry, new_shard).run().await;
        }
        let make_rpc = || Rpc::CopyTenant { entry: Box::new(entry.clone()), new_shard };
        let mut stream = self.open_stream_to_shard(entry.shard, make_rpc).await?;
        stream.send(&()).await?;
        stream.receive().await?
    }

    /// Handles another node's [`Rpc::CopyTenant`].
    pub(crate) async fn serve_copy(
        &self,
        mut stream: FrameStream,
        entry: &DirectoryEntry,
        new_shard: u32,
    ) -> Result<()> {
        let replica = self.serving_replica(entry.shard);
        let accepted: Result<()> = replica.clone().map(|_| ());
        stream.send(&accepted).await?;
        let replica = replica?;

        // Several nodes may have accepted, and their attempts would end each other.
        stream.receive::<()>().await?;
        let result = tokio::select! {
            biased;
            () = stream.sender.stopped() => return Ok(()),
            result = Attempt::new(self, &replica, entry, new_shard).run() => result,
        };
        stream.send_last(result).await
    }
}

struct Attempt<'a> {
    node: &'a Node,
    old_replica: &'a OpenReplica,
    /// The directory entry, which has the old shard and the old epoch.
    entry: &'a DirectoryEntry,
    new_shard: u32,
    id: Id,
    next_step: u64,
}

impl<'a> Attempt<'a> {
    fn new(node: &'a Node, old_replica: &'a OpenReplica, entry: &'a DirectoryEntry, new_shard: u32) -> Self {
        Self { node, old_replica, entry, new_shard, id: node.context.host.new_id(), next_step: 0 }
    }

    async fn run(mut self) -> Result<()> {
        let tenant = self.entry.id;
        self.old_replica.shard.verified_snapshot(tenant).await?;
        while self.send(CopyAction::Clear).await? == CommandOutput::MoreToDo {}
        log_move_step(self.entry, "copying");

        let store = self.old_replica.group.store.clone();
        let start_tracking = move || Ok(ChangeTracker::start(store, tenant));
        let (tracker, snapshot) = self.node.context.host.offload(start_tracking).await?;
        self.copy_all(&tracker, snapshot).await?;

        for _ in 0..MAX_CATCH_UP_ROUNDS {
            let (changes, snapshot) = self.take_changes(&tracker).await?;
            let count = changes.keys.len();
            self.copy_changes(changes, snapshot).await?;
            if count <= FEW_CHANGES {
                break;
            }
        }

        self.freeze().await?;
        let (changes, snapshot) = self.take_changes(&tracker).await?;
        // The rows are final only if this very snapshot has the freeze, and no purge.
        if snapshot.view(tenant).get(table::PLACEMENT, &())?
            != Some(Placement { epoch: self.entry.placement_epoch, state: PlacementState::Frozen })
        {
            return Err(Placement::not_served_here());
        }
        self.copy_changes(changes, snapshot).await?;
        log_move_step(self.entry, "copied");

        self.send(CopyAction::Activate).await?;
        log_move_step(self.entry, "activated");
        Ok(())
    }

    async fn freeze(&self) -> Result<()> {
        let DirectoryEntry { shard, id, placement_epoch, .. } = *self.entry;
        retry(|| self.node.execute(shard, id, placement_epoch, Operation::Transfer(Transfer::Freeze)))
            .await?;
        log_move_step(self.entry, "frozen");
        Ok(())
    }

    async fn take_changes(&self, tracker: &Arc<ChangeTracker>) -> Result<(Changes, Arc<Snapshot>)> {
        retry(|| self.old_replica.group.barrier()).await?;
        let tracker = tracker.clone();
        let cause = match self.node.context.host.offload(move || Ok(tracker.take())).await? {
            Ok(taken) => return Ok(taken),
            Err(MissedChanges::StateReplaced) => "the copying node fell behind",
            // Only pausing such a tenant lets the next attempt finish.
            Err(MissedChanges::TooMany) => {
                self.freeze().await?;
                "the tenant changed faster than it was copied"
            }
        };
        Err(Error::unavailable(format!("{cause}, so the copy starts again")))
    }

    /// Copies the rows in the order of their keys. Each round reads from a newer snapshot, so it has to repeat
    /// only the changed rows that earlier rounds have passed.
    async fn copy_all(&mut self, tracker: &Arc<ChangeTracker>, mut snapshot: Arc<Snapshot>) -> Result<()> {
        let mut after = Key::new();
        while let Some(last_copied) = self.copy_pages(snapshot, after).await? {
            let mut changes;
            (changes, snapshot) = self.take_changes(tracker).await?;
            changes.keys.retain(|key| *key <= last_copied);
            self.copy_changes(changes, snapshot.clone()).await?;
            after = last_copied;
        }
        Ok(())
    }

    /// Copies one round of pages. Returns the last key that it copied, or `None` if no rows remain.
    async fn copy_pages(&mut self, snapshot: Arc<Snapshot>, after: Key) -> Result<Option<Key>> {
        let host = self.node.context.host.clone();
        let mut export = TenantExport::Local { host, snapshot, tenant: self.entry.id, after };
        let mut rows = export.next_page().await?.rows;
        let mut last_copied = None;
        for _ in 0..PAGES_PER_ROUND {
            let Some((last_key, _)) = rows.last() else { return Ok(None) };
            last_copied = Some(last_key.clone());

            // Read the next page while this one is being written.
            let write = self.send(CopyAction::Write(CopiedRows { rows, ..CopiedRows::default() }));
            let (next_page, _) = tokio::try_join!(biased; export.next_page(), write)?;
            rows = next_page.rows;
        }
        Ok(last_copied)
    }

    async fn copy_changes(&mut self, changes: Changes, snapshot: Arc<Snapshot>) -> Result<()> {
        let Changes { keys, erases } = changes;
        let mut keys = keys.into_iter();
        while keys.len() > 0 {
            let snapshot = snapshot.clone();
            let read = move || Ok((read_page(&mut keys, &snapshot)?, keys));
            let page;
            (page, keys) = self.node.context.host.offload(read).await?;
            self.send(CopyAction::Write(CopiedRows { erases, ..page })).await?;
        }
        Ok(())
    }

    async fn send(&mut self, action: CopyAction) -> Result<CommandOutput> {
        let step = CopyStep { attempt: self.id, number: self.next_step, action };
        let operation = Operation::Transfer(Transfer::Copy(Box::new(step)));
        let new_epoch = self.entry.placement_epoch + 1;
        let output =
            retry(|| self.node.execute(self.new_shard, self.entry.id, new_epoch, operation.clone())).await?;
        if output != CommandOutput::MoreToDo {
            self.next_step += 1;
        }
        Ok(output)
    }
}

/// Runs a step that is safe to repeat. A new attempt would copy everything again, perhaps during the pause.
async fn retry<T, F: Future<Output = Result<T>>>(step: impl Fn() -> F) -> Result<T> {
    for _ in 1..TRIES_PER_STEP {
        match step().await {
            Err(error) if error.is_unavailable() || error.is_overloaded() => {
                tokio::time::sleep(RETRY_DELAY).await
            }
            result => return result,
        }
    }
    step().await
}

/// Reads the rows of the next `keys`, until the page is full. These can include the old shard's placement,
/// which the new shard replaces with its own.
fn read_page(keys: &mut impl Iterator<Item = Key>, snapshot: &Snapshot) -> Result<CopiedRows> {
    let mut page = CopiedRows::default();
    let mut bytes = 0;
    while bytes < PAGE_BYTES
        && let Some(key) = keys.next()
    {
        bytes += key.len();
        match snapshot.get(&key)? {
            Some(value) => {
                bytes += value.len();
                page.rows.push((key, value));
            }
            None => page.removed.push(key.to_vec().into()),
        }
    }
    Ok(page)
}
