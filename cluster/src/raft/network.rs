//! Raft's messages, over the links between nodes.

use std::future::Future;
use std::sync::Arc;

use countersign_actors::Host;
use countersign_actors::store::{Flushed, Store, Sums};
use countersign_core::cluster::{MemberId, NodeId};
use countersign_core::state::Key;
use countersign_core::{Code, Refusal, Result};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Copy, LogId, SnapshotMeta, Types, Vote};
use crate::nodes::{Ask, Nodes};

/// How long a member that cannot be reached is left alone. Well under an election timeout, so
/// that one that comes back hears from its leader before it calls an election.
const RETRY: std::time::Duration = std::time::Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftCall {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Its rows follow, a frame at a time, up to an empty one.
    Snapshot(Vote, SnapshotMeta, Sums),
}

/// An [`AppendResult`], which has no wire form of its own.
#[derive(Serialize, Deserialize)]
pub(crate) enum Appended {
    Matched(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

impl Appended {
    pub fn of(result: AppendResult<Types>) -> Self {
        match result {
            Ok(matched) => Self::Matched(matched),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }

    fn into_result(self) -> AppendResult<Types> {
        match self {
            Self::Matched(matched) => Ok(matched),
            Self::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Self::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

/// Makes the callers of one shard's members.
#[derive(Clone)]
pub(crate) struct Callers {
    pub store: Arc<Store>,
    pub nodes: Arc<Nodes>,
    pub host: Arc<dyn Host>,
}

pub(crate) struct Caller {
    from: Callers,
    member: MemberId,
    node: NodeId,
}

impl RaftNetworkFactory<Types> for Callers {
    type Network = Caller;

    async fn new_client(&mut self, member: MemberId, node: &NodeId) -> Caller {
        Caller { from: self.clone(), member, node: *node }
    }
}

fn unreachable(fault: Refusal) -> Unreachable<Types> {
    Unreachable::new(&fault)
}

impl Caller {
    fn ask(&self, call: RaftCall) -> Ask {
        Ask::Raft { shard: self.from.store.shard, member: self.member, call: Box::new(call) }
    }

    async fn call<T: DeserializeOwned>(&self, call: RaftCall) -> Result<T, RPCError<Types>> {
        Ok(self.from.nodes.call(self.node, self.ask(call)).await.map_err(unreachable)?)
    }

    async fn stream(
        &self,
        vote: Vote,
        meta: SnapshotMeta,
        flushed: Arc<Flushed>,
    ) -> Result<SnapshotResponse<Types>> {
        let mut pipe = self
            .from
            .nodes
            .open(self.node, self.ask(RaftCall::Snapshot(vote, meta, flushed.sums().clone())))
            .await?;
        pipe.defer();
        let mut after = Key::new();
        loop {
            let flushed = flushed.clone();
            let rows = self.from.host.offload(move || flushed.rows_after(&after)).await?;
            pipe.send(&rows).await?;
            let Some((last, _)) = rows.last() else { return pipe.receive().await? };
            after = last.clone();
        }
    }
}

impl RaftNetworkV2<Types> for Caller {
    type SnapshotData = Copy;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.call(RaftCall::Append(request)).await.map(Appended::into_result)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::TransferLeader(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Copy>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Copy::Flushed(flushed) = snapshot.snapshot else {
            return Err(unreachable(Code::Unavailable.because("only a flush can be sent")).into());
        };
        let sent = tokio::select! {
            biased;
            closed = cancel => return Err(closed.into()),
            sent = self.stream(vote, snapshot.meta, flushed) => sent,
        };
        if sent.as_ref().is_err_and(|fault| fault.code == Code::IntegrityFailed) {
            self.from.store.suspect();
        }
        Ok(sent.map_err(unreachable)?)
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY)))
    }
}
