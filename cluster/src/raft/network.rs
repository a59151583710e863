//! Sends Raft's messages to the other members of a group, as RPCs. `rpc::server` receives them.

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Host;
use countersign_actors::store::{FlushedState, Store};
use countersign_core::model::{MemberId, NodeId};
use countersign_core::{Error, Result};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::snapshot::{self, RaftSnapshot, SnapshotData, SnapshotHeader};
use super::{LogId, SnapshotMeta, TypeConfig, Vote};
use crate::rpc::{Rpc, RpcClient};

/// How long to wait before retrying an unreachable member. It is well under an election timeout, so that a
/// member which comes back hears from its leader before it starts an election.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Sent by position, so new variants go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum RaftRpc {
    Append(AppendEntriesRequest<TypeConfig>),
    Vote(VoteRequest<TypeConfig>),
    PreVote(VoteRequest<TypeConfig>),
    TransferLeader(TransferLeaderRequest<TypeConfig>),
    /// The snapshot's rows follow on the same stream.
    Snapshot(SnapshotHeader),
}

/// The wire form of an [`AppendResult`], which openraft does not make serializable.
#[derive(Serialize, Deserialize)]
pub(crate) enum AppendResponse {
    Matched(Option<LogId>),
    Conflict { log_id: LogId, hint: Option<Vec<LogId>> },
    HigherVote(Vote),
}

impl From<AppendResult<TypeConfig>> for AppendResponse {
    fn from(result: AppendResult<TypeConfig>) -> Self {
        match result {
            Ok(matched) => Self::Matched(matched),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict { log_id, hint: hint.map(|hint| hint.log_ids) }
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl AppendResponse {
    fn into_result(self) -> AppendResult<TypeConfig> {
        match self {
            Self::Matched(matched) => Ok(matched),
            Self::Conflict { log_id, hint } => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Self::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

/// Creates a [`MemberClient`] for each other member of one shard's group.
#[derive(Clone)]
pub(crate) struct NetworkFactory {
    pub store: Arc<Store>,
    pub rpc: Arc<RpcClient>,
    pub host: Arc<dyn Host>,
}

impl RaftNetworkFactory<TypeConfig> for NetworkFactory {
    type Network = MemberClient;

    async fn new_client(&mut self, member: MemberId, node: &NodeId) -> MemberClient {
        let Self { store, rpc, host } = self.clone();
        MemberClient { member, node: *node, store, rpc, host }
    }
}

/// Sends messages to `member`, which is on `node`.
pub(crate) struct MemberClient {
    member: MemberId,
    node: NodeId,
    /// The sending replica's store.
    store: Arc<Store>,
    rpc: Arc<RpcClient>,
    host: Arc<dyn Host>,
}

impl MemberClient {
    fn addressed(&self, rpc: RaftRpc) -> Rpc {
        Rpc::Raft { shard: self.store.shard, member: self.member, rpc: Box::new(rpc) }
    }

    async fn send<T: DeserializeOwned>(&self, rpc: RaftRpc) -> Result<T, RPCError<TypeConfig>> {
        let response = self.rpc.send(self.node, self.addressed(rpc)).await;
        Ok(response.map_err(to_unreachable)?)
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        meta: SnapshotMeta,
        flushed: Arc<FlushedState>,
    ) -> Result<SnapshotResponse<TypeConfig>> {
        let header = SnapshotHeader { vote, meta, version: flushed.progress().version };
        let stream = self.rpc.open(self.node, self.addressed(RaftRpc::Snapshot(header))).await?;
        snapshot::send_rows(stream, flushed, &self.host).await
    }
}

/// Every error is reported to openraft as `Unreachable`, which makes it back off and retry.
fn to_unreachable(error: Error) -> Unreachable<TypeConfig> {
    Unreachable::new(&error)
}

impl RaftNetworkV2<TypeConfig> for MemberClient {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        message: AppendEntriesRequest<TypeConfig>,
        _: RPCOption,
    ) -> Result<AppendResult<TypeConfig>, RPCError<TypeConfig>> {
        self.send(RaftRpc::Append(message)).await.map(AppendResponse::into_result)
    }

    async fn vote(
        &mut self,
        message: VoteRequest<TypeConfig>,
        _: RPCOption,
    ) -> Result<VoteResponse<TypeConfig>, RPCError<TypeConfig>> {
        self.send(RaftRpc::Vote(message)).await
    }

    async fn pre_vote(
        &mut self,
        message: VoteRequest<TypeConfig>,
        _: RPCOption,
    ) -> Result<VoteResponse<TypeConfig>, RPCError<TypeConfig>> {
        self.send(RaftRpc::PreVote(message)).await
    }

    async fn transfer_leader(
        &mut self,
        message: TransferLeaderRequest<TypeConfig>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<TypeConfig>, RPCError<TypeConfig>> {
        self.send(RaftRpc::TransferLeader(message)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: RaftSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<TypeConfig>, StreamingError<TypeConfig>> {
        let SnapshotData::Flushed(flushed) = snapshot.snapshot else {
            return Err(to_unreachable(Error::unavailable("only a flush can be sent")).into());
        };

        let result = tokio::select! {
            biased;
            closed = cancel => return Err(closed.into()),
            result = self.send_snapshot(vote, snapshot.meta, flushed) => result,
        };

        // Rows that fail their MACs or hashes point to damage in this store, so have it check itself.
        if result.as_ref().is_err_and(|error| error.is_integrity_fault()) {
            self.store.request_scrub();
        }
        Ok(result.map_err(to_unreachable)?)
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY_DELAY)))
    }
}
