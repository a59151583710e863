//! Sends a snapshot to a replica that needs entries which the leader has already purged.
//!
//! A snapshot is one flush of the leader's store, and it is streamed in chunks so that neither node holds
//! all of it in memory:
//!
//! 1. The leader sends a [`SnapshotHeader`], which includes the multiset hashes of all the rows.
//! 2. The leader sends the rows in key order, one chunk to a frame, and then an empty chunk.
//! 3. The follower *stages* the rows in a separate table of its state file.
//! 4. The follower checks the staged rows against the hashes, so that damage on the leader cannot spread.
//! 5. Raft installs the snapshot, which replaces the follower's rows with the staged ones in one commit.
//!
//! Until that commit the follower's state is unchanged, so a transfer can fail at any point and start again.

use std::sync::Arc;

use countersign_actors::Host;
use countersign_actors::store::{FlushedState, IncomingCopy, Store, TenantHashes};
use countersign_core::Result;
use countersign_core::state::{Key, Row};
use openraft::Snapshot;
use openraft::raft::SnapshotResponse;
use openraft::type_config::alias::SnapshotOf;
use serde::{Deserialize, Serialize};

use super::{Raft, SnapshotMeta, TypeConfig, Vote};
use crate::FrameStream;
use crate::error::unavailable;

pub(super) type RaftSnapshot = SnapshotOf<TypeConfig, SnapshotData>;

/// A handle to the rows of a snapshot.
pub enum SnapshotData {
    /// A read transaction on one flush of a store.
    Flushed(Arc<FlushedState>),
    /// Rows that are staged in this replica's state file, and have been checked.
    Staged(IncomingCopy),
}

impl SnapshotData {
    /// Stages the rows in `store`, unless they are staged already. A snapshot from the network always is,
    /// but openraft's interface also allows one store's snapshot to be installed directly in another.
    pub(super) async fn into_staged(self, store: Arc<Store>, host: &Arc<dyn Host>) -> Result<IncomingCopy> {
        match self {
            Self::Staged(staged) => Ok(staged),
            Self::Flushed(flushed) => host.offload(move || stage_locally(&flushed, store)).await,
        }
    }
}

fn stage_locally(flushed: &FlushedState, store: Arc<Store>) -> Result<IncomingCopy> {
    let mut staged = IncomingCopy::begin(store)?;
    let mut after = Key::new();
    loop {
        let rows = flushed.rows_after(&after)?;
        let Some((last_key, _)) = rows.last() else { break };
        after = last_key.clone();
        staged = staged.add_rows(&rows)?;
    }

    staged.check(flushed.tenant_hashes())?;
    Ok(staged)
}

/// Sent by position, so the order of the fields must not change.
#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotHeader {
    pub(super) vote: Vote,
    pub(super) meta: SnapshotMeta,
    /// Each tenant's multiset hashes, as recorded in the sender's state file.
    pub(super) hashes: TenantHashes,
}

/// Sends the rows on a stream that has carried their header, and waits for the follower to install them.
pub(super) async fn send_rows(
    mut stream: FrameStream,
    flushed: Arc<FlushedState>,
    host: &Arc<dyn Host>,
) -> Result<SnapshotResponse<TypeConfig>> {
    stream.lower_priority();

    let mut after = Key::new();
    loop {
        let flushed = flushed.clone();
        let rows = host.offload(move || flushed.rows_after(&after)).await?;
        stream.send(&rows).await?;

        let Some((last_key, _)) = rows.last() else { break };
        after = last_key.clone();
    }

    stream.receive().await?
}

/// Receives the rows that follow `header`, checks them, and installs them. A store can stage only one
/// snapshot at a time, which the caller must ensure.
pub(crate) async fn receive_snapshot(
    stream: &mut FrameStream,
    header: SnapshotHeader,
    raft: &Raft,
    store: Arc<Store>,
    host: &Arc<dyn Host>,
) -> Result<SnapshotResponse<TypeConfig>> {
    tracing::info!(
        shard = store.shard,
        "receiving a snapshot, as the journal no longer reaches back to this replica"
    );

    let mut staged = host.offload(|| IncomingCopy::begin(store)).await?;
    loop {
        let rows: Vec<Row> = stream.receive().await?;
        if rows.is_empty() {
            break;
        }
        staged = host.offload(move || staged.add_rows(&rows)).await?;
    }
    staged.check(&header.hashes)?;

    let snapshot = Snapshot { meta: header.meta, snapshot: SnapshotData::Staged(staged) };
    raft.install_full_snapshot(header.vote, snapshot).await.map_err(unavailable)
}
