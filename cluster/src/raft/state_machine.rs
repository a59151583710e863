//! Adapts a shard's store to openraft's state machine interface.
//!
//! The rules themselves are in `countersign_core::machine`, and the store's writer runs them. This module
//! passes committed entries to that writer, and returns its answers to Raft.
//!
//! The writer applies entries in memory, and occasionally *flushes* the result to the state file in one
//! commit. With each batch it is given an [`AppliedState`], which it keeps as its *journal position*
//! and stores in the same commit as the rows. A flush therefore holds all the rows as of one log entry, and
//! says which entry that is. That is exactly a Raft snapshot, so snapshots have no files of their own.
//!
//! ```text
//! log      ... 40  41  42  43  44  45  46  47
//!                  ^               ^       ^
//!                  flushed         applied last appended
//! ```
//!
//! Here the snapshot is the state file at entry 41, and the log may be purged up to that entry. After a
//! crash the state machine reports 41 as applied, and Raft applies the entries from 42 again once it knows
//! that they are committed.
//!
//! # Invariants
//!
//! - The rows and the position always describe the same log entry, both in memory and in the file.
//! - A snapshot is always a completed flush. Raft purges the log up to its snapshot, so state that exists
//!   only in memory must never be reported as one.
//! - The applied count is published after the writer has applied the entries, so a reader that waits for
//!   the count sees their effects.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use countersign_actors::store::{Progress, Writer};
use countersign_actors::{Batch, NodeContext};
use countersign_core::base::encoding::{decode_fixed, encode_fixed};
use countersign_core::model::MemberId;
use countersign_core::{Error, Result};
use futures_util::{Stream, StreamExt as _};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::{EntryPayload, Snapshot};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::log::next_index;
use super::snapshot::{RaftSnapshot, SnapshotData};
use super::{EntryBatch, FirstFault, LogId, SnapshotMeta, StoredMembership, TypeConfig};

/// The most entries that are passed to the writer at once.
const MAX_ENTRIES_PER_APPLY: usize = 16;

/// How much of the log a state includes. Stored by position, so the order of the fields must not change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AppliedState {
    pub last_applied: Option<LogId>,
    /// The group's members as of that entry.
    membership: StoredMembership,
}

impl AppliedState {
    /// Decodes a store's journal position, which is empty in a new store.
    pub fn from_position(position: &[u8]) -> Result<Self> {
        if position.is_empty() {
            return Ok(Self::default());
        }
        decode_fixed(position)
            .ok_or_else(|| Error::unsupported("this release cannot read the state: upgrade it"))
    }

    fn to_position(&self) -> Bytes {
        encode_fixed(self).into()
    }

    /// How many entries have been applied, which is also the index of the next one.
    fn count(&self) -> u64 {
        next_index(self.last_applied)
    }
}

#[derive(Clone)]
pub struct StateMachine {
    writer: Arc<Writer>,
    context: Arc<NodeContext>,
    member: MemberId,
    applied: AppliedState,
    /// The highest version of the commands that have been applied.
    version: u32,
    /// Publishes how many entries have been applied.
    pub(crate) applied_count: watch::Sender<u64>,
    /// The position of the last flush that Raft knows as a snapshot. It is shared with the clones that Raft
    /// uses as snapshot builders.
    snapshot_position: Arc<Mutex<Bytes>>,
    first_fault: FirstFault,
}

impl StateMachine {
    pub(crate) fn new(
        writer: Arc<Writer>,
        context: Arc<NodeContext>,
        member: MemberId,
        first_fault: FirstFault,
    ) -> Result<Self> {
        let Progress { position, version } = writer.store.snapshot().progress.clone();
        context.check_knows(version)?;
        let applied = AppliedState::from_position(&position)?;
        let applied_count = watch::Sender::new(applied.count());
        let snapshot_position = Arc::new(Mutex::new(position));
        Ok(Self { writer, context, member, applied, version, applied_count, snapshot_position, first_fault })
    }

    /// Applies consecutive entries with one message to the writer.
    async fn apply_chunk(&mut self, chunk: Vec<io::Result<EntryResponder<TypeConfig>>>) -> io::Result<()> {
        /// What is needed to respond to an entry after it has been applied.
        struct Pending<R> {
            /// Present only on the leader that proposed the entry.
            responder: Option<R>,
            has_batch: bool,
        }

        let mut batches = Vec::new();
        let mut pending = Vec::new();
        for item in chunk {
            let (entry, responder) = item?;
            self.applied.last_applied = Some(entry.log_id);
            pending.push(Pending { responder, has_batch: matches!(entry.payload, EntryPayload::Normal(_)) });

            match entry.payload {
                EntryPayload::Normal(batch) => {
                    batches.push(self.decode_batch(batch).map_err(|error| self.first_fault.record(error))?);
                }
                EntryPayload::Membership(membership) => {
                    self.applied.membership = StoredMembership::new(Some(entry.log_id), membership);
                }
                EntryPayload::Blank => {}
            }
        }

        // With other voters, the writer fails the whole replica on a damaged tenant. Skipping that tenant's
        // commands would make this replica diverge from the ones that apply them.
        let has_other_voters = self.applied.membership.voter_ids().any(|voter| voter != self.member);
        let result = self.writer.apply(batches.into(), self.progress(), has_other_voters).await;
        let mut answers_by_batch = result.map_err(|error| self.first_fault.record(error))?.into_iter();
        self.applied_count.send_replace(self.applied.count());

        for Pending { responder, has_batch } in pending {
            let answers = if has_batch { answers_by_batch.next().unwrap_or_default() } else { Vec::new() };
            if let Some(responder) = responder {
                responder.send(answers);
            }
        }
        Ok(())
    }

    /// A batch that this release does not know stops the replica. Skipping it would make the replica diverge.
    fn decode_batch(&mut self, batch: EntryBatch) -> Result<Arc<Batch>> {
        self.context.check_knows(batch.version)?;
        self.version = self.version.max(batch.version);
        batch.decode()
    }

    fn progress(&self) -> Progress {
        Progress { position: self.applied.to_position(), version: self.version }
    }

    /// Replaces all the store's rows with those of a snapshot.
    async fn replace_rows(&mut self, data: SnapshotData) -> Result<()> {
        let received = data.into_received(self.writer.store.clone()).await?;
        self.version = received.version;
        self.writer.install(received.file, self.progress()).await
    }

    fn last_flush_position(&self) -> Bytes {
        self.writer.store.snapshot().flushed.progress().position.clone()
    }

    fn last_flush_as_snapshot(&self) -> io::Result<RaftSnapshot> {
        let flushed = self.writer.store.snapshot().flushed.clone();
        let applied = AppliedState::from_position(&flushed.progress().position)
            .map_err(|error| self.first_fault.record(error))?;

        let meta = SnapshotMeta { last_log_id: applied.last_applied, last_membership: applied.membership };
        Ok(Snapshot { meta, snapshot: SnapshotData::Flushed(flushed) })
    }
}

impl RaftStateMachine<TypeConfig> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.applied.last_applied, self.applied.membership.clone()))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<TypeConfig>>> + Unpin + Send>(
        &mut self,
        entries: S,
    ) -> io::Result<()> {
        let mut chunks = entries.ready_chunks(MAX_ENTRIES_PER_APPLY);
        while let Some(chunk) = chunks.next().await {
            self.apply_chunk(chunk).await?;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        self.applied =
            AppliedState { last_applied: meta.last_log_id, membership: meta.last_membership.clone() };
        self.replace_rows(data).await.map_err(|error| self.first_fault.record(error))?;

        *self.snapshot_position.lock() = self.applied.to_position();
        self.applied_count.send_replace(self.applied.count());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<RaftSnapshot>> {
        let snapshot = self.last_flush_as_snapshot()?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

impl RaftSnapshotBuilder<TypeConfig> for StateMachine {
    type SnapshotData = SnapshotData;

    /// Returns the last flush. This starts a new flush only if Raft already knows the last one.
    async fn build_snapshot(&mut self) -> io::Result<RaftSnapshot> {
        let already_known = *self.snapshot_position.lock() == self.last_flush_position();
        if already_known {
            self.writer.flush().await.map_err(|error| self.first_fault.record(error))?;
        }

        *self.snapshot_position.lock() = self.last_flush_position();
        self.last_flush_as_snapshot()
    }
}
