//! Sends a snapshot to a replica that needs entries which the leader has already purged.
//!
//! A snapshot is one flush of the leader's store, and it is streamed in chunks so that neither node holds
//! all of it in memory:
//!
//! 1. The leader sends a [`SnapshotHeader`].
//! 2. The leader sends the rows in key order, one chunk to a frame. The follower writes them to a new file.
//! 3. If the rows matched their multiset hashes, the leader sends an empty chunk.
//! 4. Raft installs the snapshot, which puts the new file in place of the follower's state file.
//!
//! Until then the follower's state is unchanged, so a transfer can fail at any point and start again.

use std::sync::Arc;

use countersign_actors::store::{FlushedState, NewStateFile, OutgoingCopy, Store};
use countersign_actors::{Host, NodeContext};
use countersign_core::Result;
use countersign_core::state::Row;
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
    Received(ReceivedState),
}

pub struct ReceivedState {
    pub(super) file: NewStateFile,
    /// The version of the commands that wrote the rows.
    pub(super) version: u32,
}

impl SnapshotData {
    /// A snapshot from the network is in a new file already, but openraft's interface also allows one
    /// store's snapshot to be installed directly in another.
    pub(super) async fn into_received(self, store: Arc<Store>) -> Result<ReceivedState> {
        match self {
            Self::Received(received) => Ok(received),
            Self::Flushed(flushed) => {
                store.storage.host.clone().offload(move || copy_locally(flushed, &store)).await
            }
        }
    }
}

fn copy_locally(flushed: Arc<FlushedState>, store: &Store) -> Result<ReceivedState> {
    let version = flushed.progress().version;
    let mut source = OutgoingCopy::new(flushed);
    let mut file = NewStateFile::create(&store.storage, store.shard)?;
    loop {
        let rows = source.next_chunk()?;
        if rows.is_empty() {
            return Ok(ReceivedState { file, version });
        }
        file.add_rows(rows)?;
    }
}

/// Sent by position, so the order of the fields must not change.
#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotHeader {
    pub(super) vote: Vote,
    pub(super) meta: SnapshotMeta,
    /// The version of the commands that wrote the rows.
    pub(super) version: u32,
}

/// Sends the rows on a stream that has carried their header, and waits for the follower to install them.
pub(super) async fn send_rows(
    mut stream: FrameStream,
    flushed: Arc<FlushedState>,
    host: &Arc<dyn Host>,
) -> Result<SnapshotResponse<TypeConfig>> {
    stream.lower_priority();

    let mut source = OutgoingCopy::new(flushed);
    loop {
        let rows;
        (rows, source) = host.offload(move || Ok((source.next_chunk()?, source))).await?;
        stream.send(&rows).await?;
        if rows.is_empty() {
            return stream.receive().await?;
        }
    }
}

/// Receives the rows that follow `header`, and installs them in the replica of `shard` that `raft` runs.
pub(crate) async fn receive_snapshot(
    stream: &mut FrameStream,
    header: SnapshotHeader,
    raft: &Raft,
    shard: u32,
    context: &NodeContext,
) -> Result<SnapshotResponse<TypeConfig>> {
    let host = &context.host;
    context.check_knows(header.version).inspect_err(|error| host.abort(&error.to_string()))?;
    tracing::info!(shard, "receiving a snapshot, as the journal no longer reaches back to this replica");

    let storage = context.storage.clone();
    let mut file = host.offload(move || NewStateFile::create(&storage, shard)).await?;
    loop {
        let rows: Vec<Row> = stream.receive().await?;
        if rows.is_empty() {
            break;
        }
        file = host.offload(move || file.add_rows(rows).map(|()| file)).await?;
    }

    let received = SnapshotData::Received(ReceivedState { file, version: header.version });
    let snapshot = Snapshot { meta: header.meta, snapshot: received };
    raft.install_full_snapshot(header.vote, snapshot).await.map_err(unavailable)
}
