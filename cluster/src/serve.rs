//! Takes connections, and answers the other nodes of the cluster.

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_actors::store::{Incoming, Sums};
use countersign_core::state::Row;
use countersign_core::{Code, Result};
use openraft::Snapshot;
use openraft::raft::SnapshotResponse;
use quinn::Connection;
use quinn::crypto::rustls::HandshakeData;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::link::{self, Link, down, key_of};
use crate::nodes::{Ask, Envelope, another_history, another_key};
use crate::raft::{Appended, Copy, RaftCall, SnapshotMeta, Types, Vote};
use crate::replica::Running;
use crate::route::Excerpt;
use crate::{FrameStream, Node, federation};

/// How many strangers may be shaking hands at once, and for how long. Past half of them, a caller
/// must first show that its address is its own.
const HANDSHAKES: usize = 128;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);

/// What a node of the cluster may have open: a stream for each call that it relays.
const NODE_STREAMS: u32 = 16_384;
const NODE_WINDOW: u32 = 64 << 20;

impl Node {
    pub(crate) async fn accept(self: Arc<Self>, link: Arc<Link>) {
        let (handshakes, mut connections) = (Arc::new(Semaphore::new(HANDSHAKES)), JoinSet::new());
        let callers = Arc::new(federation::Callers::default());
        while let Some(incoming) = link.endpoint.accept().await {
            while connections.try_join_next().is_some() {}
            if handshakes.available_permits() < HANDSHAKES / 2 && incoming.may_retry() {
                incoming.retry().ok();
            } else if let Ok(turn) = handshakes.clone().try_acquire_owned() {
                let (node, link, callers) = (self.clone(), link.clone(), callers.clone());
                connections.spawn(async move {
                    let Ok(Ok(connection)) = tokio::time::timeout(HANDSHAKE_LIMIT, incoming).await else {
                        return;
                    };
                    drop(turn);
                    if let Err(why) = node.converse(&link, &connection, &callers).await {
                        link::refuse(&connection, &why);
                    }
                });
            }
        }
    }

    async fn converse(
        self: Arc<Self>,
        link: &Link,
        connection: &Connection,
        callers: &federation::Callers,
    ) -> Result<()> {
        let hello = connection.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok());
        let (hello, key) = (hello.ok_or_else(|| down("no handshake"))?, key_of(connection)?);
        if hello.protocol.as_deref() != Some(link::CLUSTER) {
            return federation::listen(&self, connection, hello.server_name.as_deref(), key, callers).await;
        }
        if key != link.keys.cluster.public() {
            return Err(another_key());
        }
        connection.set_max_concurrent_bi_streams(NODE_STREAMS.into());
        connection.set_receive_window(NODE_WINDOW.into());
        while let Ok(streams) = connection.accept_bi().await {
            let node = self.clone();
            tokio::spawn(async move { node.answer(streams.into()).await });
        }
        Ok(())
    }

    async fn answer(&self, mut pipe: FrameStream) -> Result<()> {
        let Envelope { to, history, ask } = pipe.receive().await?;
        let own = self.nodes.history.get().copied();
        if to != self.nodes.me {
            return reply::<()>(
                pipe,
                Code::Unavailable.refuse(format!("this address is node {}'s", self.nodes.me)),
            )
            .await;
        }
        if history.zip(own).is_some_and(|(theirs, own)| theirs != own) {
            return reply::<()>(pipe, Err(another_history())).await;
        }
        let leading = |shard| {
            let running = self.replica(shard)?;
            let leads = running
                .group
                .standing
                .borrow()
                .leader
                .is_some_and(|(leader, _)| leader == running.group.member);
            if leads { Ok(running) } else { Err(down("it is not the leader")) }
        };
        match ask {
            Ask::Hello => reply(pipe, Ok(own)).await,
            Ask::Join { shard } => {
                let joined =
                    async { Ok(self.join(shard, history.ok_or_else(another_history)?).await?.group.member) };
                reply(pipe, joined.await).await
            }
            Ask::Standing { shard, confirmed } => {
                let looked = async {
                    let group = &self.voting(shard)?.group;
                    if confirmed {
                        group.barrier().await?;
                    }
                    Ok(group.look())
                };
                reply(pipe, looked.await).await
            }
            Ask::Raft { shard, member, call } => match self.replica(shard) {
                Ok(running) if running.group.member == member => {
                    self.answer_raft(pipe, &running, *call).await
                }
                found => reply::<()>(pipe, found.and(Err(down("that member is gone")))).await,
            },
            Ask::Commit { shard, commands } => {
                reply(pipe, async { leading(shard)?.group.write(commands).await }.await).await
            }
            Ask::ReadIndex { shard } => {
                reply(pipe, async { leading(shard)?.group.read_index().await }.await).await
            }
            Ask::Execute { shard, command } => {
                reply(pipe, async { self.voting(shard)?.shard.commit(command).await }.await).await
            }
            Ask::Excerpt { shard, tenant, after } => {
                reply(
                    pipe,
                    async { self.voting(shard)?.shard.read(tenant, |view| Excerpt::read(view, after)).await }
                        .await,
                )
                .await
            }
            Ask::Notes { shard, tenant, key, notes } => {
                reply(
                    pipe,
                    async { federation::take(&self.voting(shard)?.shard, tenant, key, notes).await }.await,
                )
                .await
            }
            Ask::Fit { shard } => {
                let fit = async {
                    self.voting(shard)?.group.barrier().await?;
                    self.confirmed_plan().await?;
                    self.check_serving()
                };
                reply(pipe, fit.await).await
            }
            Ask::Dump { shard, tenant } => self.dump(pipe, shard, tenant).await,
            Ask::Relay { shard } => {
                let serves = self.check_serving().and_then(|()| self.voting(shard));
                let serves = serves.and_then(|running| {
                    running.group.is_connected().then_some(()).ok_or_else(|| down("it is cut off"))
                });
                pipe.send(&serves).await?;
                serves?;
                self.relayed.0.send(pipe).await.map_err(down)
            }
        }
    }

    async fn answer_raft(&self, mut pipe: FrameStream, running: &Running, call: RaftCall) -> Result<()> {
        let raft = &running.group.raft;
        match call {
            RaftCall::Append(request) => {
                reply(pipe, raft.append_entries(request).await.map(Appended::of).map_err(down)).await
            }
            RaftCall::Vote(request) => reply(pipe, raft.vote(request).await.map_err(down)).await,
            RaftCall::PreVote(request) => reply(pipe, raft.pre_vote(request).await.map_err(down)).await,
            RaftCall::TransferLeader(request) => {
                reply(pipe, raft.handle_transfer_leader(request).await.map_err(down)).await
            }
            RaftCall::Snapshot(vote, meta, sums) => {
                let installed = self.receive_snapshot(&mut pipe, running, (vote, meta), sums).await;
                reply(pipe, installed).await
            }
        }
    }

    async fn receive_snapshot(
        &self,
        pipe: &mut FrameStream,
        running: &Running,
        (vote, meta): (Vote, SnapshotMeta),
        sums: Sums,
    ) -> Result<SnapshotResponse<Types>> {
        let (_alone, store, host) =
            (running.receiving.lock().await, running.group.store.clone(), &self.context.host);
        tracing::info!(
            shard = store.shard,
            "receiving a snapshot, as the journal no longer reaches back to this replica"
        );
        let mut incoming = host.offload(|| Incoming::begin(store)).await?;
        while let rows = pipe.receive::<Vec<Row>>().await?
            && !rows.is_empty()
        {
            incoming = host.offload(move || incoming.with(&rows)).await?;
        }
        incoming.check(&sums)?;
        running
            .group
            .raft
            .install_full_snapshot(vote, Snapshot { meta, snapshot: Copy::Arrived(incoming) })
            .await
            .map_err(down)
    }
}

async fn reply<T: Serialize>(pipe: FrameStream, answer: Result<T>) -> Result<()> {
    let FrameStream { mut sender, mut receiver } = pipe;
    sender.send(&answer).await?;
    drop(sender);
    receiver.end().await;
    Ok(())
}
