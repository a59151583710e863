//! Sends an RPC to whichever other node serves a shard.
//!
//! The plan says which nodes should serve the shard, but one of them may be down, or the shard may still be
//! on its previous nodes. So RPCs are *hedged*: the planned nodes are tried first and then all the others,
//! and the next attempt starts as soon as one fails or is slow. The first success wins. Several nodes may
//! receive the same RPC, so it must be safe to repeat.

use std::time::Duration;

use countersign_actors::COMMIT_TIMEOUT;
use countersign_core::Result;
use countersign_core::model::NodeId;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::error::unavailable;
use crate::rpc::Rpc;
use crate::{FrameStream, Node};

/// How long one node has to respond before the next is tried as well.
const HEDGE_DELAY: Duration = Duration::from_millis(250);

impl Node {
    /// Opens a stream that carries one API call to a node that serves `shard`. That node receives the stream
    /// from [`Node::accept_relay`].
    pub async fn open_relay(&self, shard: u32) -> Result<FrameStream> {
        self.open_stream_to_shard(shard, || Rpc::Relay { shard }).await
    }

    /// Waits for another node to relay an API call to this one.
    pub async fn accept_relay(&self) -> Option<FrameStream> {
        self.relay_receiver.lock().await.recv().await
    }

    /// Sends an RPC to a node that serves `shard`, and returns its response.
    pub(crate) async fn send_to_shard<T: DeserializeOwned>(
        &self,
        shard: u32,
        make_rpc: impl Fn() -> Rpc,
    ) -> Result<T> {
        let attempt = async |node| match self.rpc.try_send(node, make_rpc()).await? {
            // These errors are about the node, so another node may do better. Any other error is the
            // shard's response.
            Err(error) if error.is_unavailable() || error.is_storage_fault() => Err(error),
            response => Ok(response),
        };
        self.hedge(shard, attempt).await?
    }

    /// Sends an RPC whose first response accepts or declines it. Returns the stream of the first node that
    /// accepts.
    pub(crate) async fn open_stream_to_shard(
        &self,
        shard: u32,
        make_rpc: impl Fn() -> Rpc,
    ) -> Result<FrameStream> {
        let attempt = async |node| {
            let mut stream = self.rpc.open(node, make_rpc()).await?;
            let accepted: Result<()> = stream.receive().await?;
            accepted?;
            Ok(stream)
        };
        self.hedge(shard, attempt).await
    }

    /// Starts `attempt` on one node after another, and returns the first success.
    async fn hedge<T, F: Future<Output = Result<T>>>(
        &self,
        shard: u32,
        attempt: impl Fn(NodeId) -> F,
    ) -> Result<T> {
        let mut candidates = self.candidate_nodes(shard)?.into_iter();
        let mut in_flight = FuturesUnordered::new();
        let mut first_error = None;

        let race = async {
            loop {
                if let Some(node) = candidates.next() {
                    in_flight.push(attempt(node));
                }
                tokio::select! {
                    biased;
                    finished = in_flight.next() => match finished {
                        Some(Ok(value)) => return Some(value),
                        Some(Err(error)) => {
                            first_error.get_or_insert(error);
                        }
                        // Every node has been tried, and has failed.
                        None => return None,
                    },
                    () = sleep(HEDGE_DELAY) => {}
                }
            }
        };
        if let Ok(Some(value)) = timeout(COMMIT_TIMEOUT, race).await {
            return Ok(value);
        }

        let cause = first_error.unwrap_or_else(|| unavailable("none answers"));
        Err(unavailable(format!("no node of shard {shard} can be reached: {cause}")))
    }

    /// Returns all the other nodes. The shard's planned voters come first, starting with its planned leader.
    fn candidate_nodes(&self, shard: u32) -> Result<Vec<NodeId>> {
        let plan = self.local_plan()?;
        let planned: &[NodeId] = plan.shards.get(shard as usize).map_or(&[], |shard_plan| &shard_plan.nodes);

        let mut nodes = self.rpc.other_nodes();
        nodes.sort_by_key(|node| planned.iter().position(|voter| voter == node).unwrap_or(usize::MAX));
        Ok(nodes)
    }
}
