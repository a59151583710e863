//! Hands committed entries to the store writer. A Raft snapshot is only one of its flushes.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use countersign_actors::Host;
use countersign_actors::store::{Flushed, Incoming, Writer};
use countersign_core::Result;
use countersign_core::cluster::MemberId;
use countersign_core::state::{Key, decode, encode};
use futures_util::{Stream, StreamExt as _};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, Snapshot};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Faults, LogId, Members, SnapshotMeta, Types};

/// How many entries the writer is given at once.
const APPLY_CHUNK: usize = 16;

/// How far a state has got. The store keeps it as its mark.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub applied: Option<LogId>,
    pub members: Members,
}

impl Position {
    pub fn read(mark: &[u8]) -> Result<Self> {
        if mark.is_empty() { Ok(Self::default()) } else { decode(mark) }
    }

    fn mark(&self) -> Bytes {
        encode(self).into()
    }

    /// The index after the last one applied.
    pub fn end(&self) -> u64 {
        self.applied.map_or(0, |applied| applied.index + 1)
    }
}

/// A whole state.
pub enum Copy {
    Flushed(Arc<Flushed>),
    Arrived(Incoming),
}

#[derive(Clone)]
pub struct Machine {
    writer: Arc<Writer>,
    host: Arc<dyn Host>,
    member: MemberId,
    position: Position,
    /// The end of what has been applied.
    pub(crate) applied: watch::Sender<u64>,
    /// The last flush that Raft has taken for a snapshot.
    taken: Arc<parking_lot::Mutex<Bytes>>,
    faults: Faults,
}

impl Machine {
    pub(crate) fn new(
        writer: Arc<Writer>,
        host: Arc<dyn Host>,
        member: MemberId,
        faults: Faults,
    ) -> Result<Self> {
        let mark = writer.store.read().mark.clone();
        let position = Position::read(&mark)?;
        Ok(Self {
            writer,
            host,
            member,
            applied: watch::Sender::new(position.end()),
            position,
            taken: Arc::new(mark.into()),
            faults,
        })
    }

    fn last_flush(&self) -> io::Result<SnapshotOf<Types, Copy>> {
        let flushed = self.writer.store.read().flushed.clone();
        let Position { applied, members } =
            Position::read(flushed.mark()).map_err(|fault| self.faults.note(fault))?;
        Ok(Snapshot {
            meta: SnapshotMeta { last_log_id: applied, last_membership: members },
            snapshot: Copy::Flushed(flushed),
        })
    }

    async fn gather(&self, copy: Copy) -> Result<Incoming> {
        let (store, flushed) = match copy {
            Copy::Arrived(incoming) => return Ok(incoming),
            Copy::Flushed(flushed) => (self.writer.store.clone(), flushed),
        };
        let job = move || {
            let (mut incoming, mut after) = (Incoming::begin(store)?, Key::new());
            while let rows @ [.., (last, _)] = flushed.rows_after(&after)?.as_slice() {
                (incoming, after) = (incoming.with(rows)?, last.clone());
            }
            incoming.check(flushed.sums()).map(|()| incoming)
        };
        self.host.offload(job).await
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Copy;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Members)> {
        Ok((self.position.applied, self.position.members.clone()))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        entries: S,
    ) -> io::Result<()> {
        let mut chunks = entries.ready_chunks(APPLY_CHUNK);
        while let Some(chunk) = chunks.next().await {
            let (mut batches, mut responders) = (Vec::new(), Vec::new());
            for item in chunk {
                let (entry, responder) = item?;
                self.position.applied = Some(entry.log_id);
                responders.push((responder, matches!(entry.payload, EntryPayload::Normal(_))));
                match entry.payload {
                    EntryPayload::Normal(proposed) => batches.push(proposed.0),
                    EntryPayload::Membership(members) => {
                        self.position.members = Members::new(Some(entry.log_id), members)
                    }
                    EntryPayload::Blank => {}
                }
            }
            let replicated = self.position.members.voter_ids().any(|voter| voter != self.member);
            let answers = self.writer.apply(batches.into(), self.position.mark(), replicated).await;
            let mut answers = answers.map_err(|fault| self.faults.note(fault))?.into_iter();
            self.applied.send_replace(self.position.end());
            for (responder, answered) in responders {
                let answers = answered.then(|| answers.next()).flatten().unwrap_or_default();
                responder.into_iter().zip([answers]).for_each(|(responder, answers)| responder.send(answers));
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, copy: Copy) -> io::Result<()> {
        self.position = Position { applied: meta.last_log_id, members: meta.last_membership.clone() };
        let installed = async { self.writer.install(self.gather(copy).await?, self.position.mark()).await };
        installed.await.map_err(|fault| self.faults.note(fault))?;
        *self.taken.lock() = self.position.mark();
        self.applied.send_replace(self.position.end());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Copy>>> {
        Ok(Some(self.last_flush()?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Copy;

    /// Gives the last flush, and makes one only if Raft has that already.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Copy>> {
        let mark = || self.writer.store.read().flushed.mark().clone();
        if *self.taken.lock() == mark() {
            self.writer.flush().await.map_err(|fault| self.faults.note(fault))?;
        }
        *self.taken.lock() = mark();
        self.last_flush()
    }
}
