//! Handles the RPCs that the other nodes of the cluster send to this one.

use std::sync::Arc;

use countersign_actors::{EncodedCommand, Journal as _};
use countersign_core::base::PublicKey;
use countersign_core::model::MemberId;
use countersign_core::{Error, Id, IdKey, Result};
use quinn::Connection;
use serde::Serialize;

use super::{Envelope, Rpc};
use crate::error::{unavailable, wrong_cluster, wrong_master_key};
use crate::group::GroupStatus;
use crate::quic::ServerKeys;
use crate::raft::{self, AppendResponse, RaftRpc};
use crate::replica::OpenReplica;
use crate::tenants::TenantPage;
use crate::{FrameStream, Node, federation};

/// A node uses a stream for each API call that it relays, and admission already bounds those for each tenant.
/// A fixed limit here would let some tenants use up the streams of all, so it grows to keep this many free.
const FREE_STREAMS: u32 = 4096;
const RECEIVE_WINDOW: u32 = 64 << 20;

/// Serves a connection until it closes, or until the key that the other end presented is no longer trusted.
pub(crate) async fn serve_connection(
    node: Arc<Node>,
    connection: &Connection,
    keys: &ServerKeys,
    remote_key: PublicKey,
) -> Result<()> {
    let check_trusted =
        || if keys.is_trusted_cluster_key(remote_key) { Ok(()) } else { Err(wrong_master_key()) };
    check_trusted()?;
    let mut max_streams = 2 * FREE_STREAMS;
    connection.set_max_concurrent_bi_streams(max_streams.into());
    connection.set_receive_window(RECEIVE_WINDOW.into());

    while let Ok(stream) = connection.accept_bi().await {
        check_trusted()?;
        // A relayed call moves on to a task of its own, so this counts all the runtime's tasks. That is at
        // least the number of open streams.
        let open_streams = tokio::runtime::Handle::current().metrics().num_alive_tasks() as u32;
        if max_streams < open_streams + FREE_STREAMS {
            max_streams = open_streams + 2 * FREE_STREAMS;
            connection.set_max_concurrent_bi_streams(max_streams.into());
        }

        let node = node.clone();
        tokio::spawn(async move { serve_stream(&node, stream.into()).await });
    }
    Ok(())
}

async fn serve_stream(node: &Node, mut stream: FrameStream) -> Result<()> {
    let Envelope { to, cluster_id, rpc } = stream.receive().await?;

    if to != node.id() {
        let error = Error::unavailable(format!("this address is node {}'s", node.id()));
        return respond_with_error(stream, error).await;
    }
    let own_cluster_id = node.rpc.cluster_id.get().copied();
    if let (Some(theirs), Some(ours)) = (cluster_id, own_cluster_id)
        && theirs != ours
    {
        return respond_with_error(stream, wrong_cluster()).await;
    }

    match rpc {
        Rpc::Hello => respond(stream, Ok(own_cluster_id)).await,
        Rpc::EnsureReplica { shard, id_key } => {
            respond(stream, ensure_replica(node, shard, cluster_id, id_key).await).await
        }
        Rpc::GroupStatus { shard, confirmed } => {
            respond(stream, group_status(node, shard, confirmed).await).await
        }
        Rpc::Raft { shard, member, rpc } => match replica_of_member(node, shard, member) {
            Ok(replica) => serve_raft(node, stream, &replica, *rpc).await,
            Err(error) => respond_with_error(stream, error).await,
        },
        Rpc::Commit { shard, commands } => {
            let commit = async {
                let commands = commands.into_iter().map(EncodedCommand::decode).collect::<Result<_>>()?;
                leader_replica(node, shard)?.group.commit_as_leader(commands).await
            };
            respond(stream, commit.await).await
        }
        Rpc::ReadIndex { shard } => {
            let read_index = async { leader_replica(node, shard)?.group.read_index().await };
            respond(stream, read_index.await).await
        }
        Rpc::Execute { shard, command } => {
            let execute = async { node.serving_replica(shard)?.shard.commit(command).await };
            respond(stream, execute.await).await
        }
        Rpc::ReadTenantPage { shard, tenant, after } => {
            let read = async {
                let replica = node.serving_replica(shard)?;
                replica.shard.read(tenant, |view| TenantPage::read(view, after)).await
            };
            respond(stream, read.await).await
        }
        Rpc::Relay { shard } => accept_relay(node, stream, shard).await,
        Rpc::PeerMessages { shard, tenant, key, messages } => {
            let process = async {
                let replica = node.serving_replica(shard)?;
                federation::process_messages(&replica.shard, tenant, key, messages).await
            };
            respond(stream, process.await).await
        }
        Rpc::CheckCanLead { shard } => respond(stream, check_can_lead(node, shard).await).await,
        Rpc::ExportTenant { shard, tenant } => node.serve_export(stream, shard, tenant).await,
        Rpc::CopyTenant { entry, new_shard } => node.serve_copy(stream, &entry, new_shard).await,
        Rpc::Capabilities => respond(stream, Ok(node.capabilities())).await,
        Rpc::Compact => respond(stream, node.compact_replicas().await).await,
    }
}

async fn serve_raft(node: &Node, mut stream: FrameStream, replica: &OpenReplica, rpc: RaftRpc) -> Result<()> {
    let raft = &replica.group.raft;
    match rpc {
        RaftRpc::Append(message) => {
            let response = raft.append_entries(message).await.map(AppendResponse::from);
            respond(stream, response.map_err(unavailable)).await
        }
        RaftRpc::Vote(message) => respond(stream, raft.vote(message).await.map_err(unavailable)).await,
        RaftRpc::PreVote(message) => respond(stream, raft.pre_vote(message).await.map_err(unavailable)).await,
        RaftRpc::TransferLeader(message) => {
            respond(stream, raft.handle_transfer_leader(message).await.map_err(unavailable)).await
        }
        RaftRpc::Snapshot(header) => {
            let response = {
                let _guard = replica.snapshot_lock.lock().await;
                raft::receive_snapshot(&mut stream, header, raft, replica.group.shard(), &node.context).await
            };
            respond(stream, response).await
        }
    }
}

async fn ensure_replica(node: &Node, shard: u32, cluster_id: Option<Id>, id_key: IdKey) -> Result<MemberId> {
    let cluster_id = cluster_id.ok_or_else(wrong_cluster)?;
    node.context.adopt_id_key(id_key);
    let replica = node.ensure_replica(shard, cluster_id).await?;
    Ok(replica.group.member)
}

async fn group_status(node: &Node, shard: u32, confirmed: bool) -> Result<GroupStatus> {
    let replica = node.serving_replica(shard)?;
    if confirmed {
        replica.group.barrier().await?;
    }
    Ok(replica.group.current_status())
}

async fn check_can_lead(node: &Node, shard: u32) -> Result<()> {
    node.serving_replica(shard)?.group.barrier().await?;
    node.confirmed_plan().await?;
    node.check_serving()
}

/// Tells the sender whether this node will handle its API call. If so, passes the stream on to
/// [`Node::accept_relay`].
async fn accept_relay(node: &Node, mut stream: FrameStream, shard: u32) -> Result<()> {
    let accepted = check_can_serve(node, shard);
    stream.send(&accepted).await?;
    accepted?;

    node.relay_sender.send(stream).await.map_err(unavailable)
}

fn check_can_serve(node: &Node, shard: u32) -> Result<()> {
    node.check_serving()?;
    if !node.serving_replica(shard)?.group.is_connected() {
        return Err(unavailable("it is cut off"));
    }
    Ok(())
}

/// A replica that was rebuilt is a new member, and must not respond to messages for the old one.
fn replica_of_member(node: &Node, shard: u32, member: MemberId) -> Result<Arc<OpenReplica>> {
    let replica = node.replica(shard)?;
    if replica.group.member != member {
        return Err(unavailable("that member is gone"));
    }
    Ok(replica)
}

fn leader_replica(node: &Node, shard: u32) -> Result<Arc<OpenReplica>> {
    let replica = node.replica(shard)?;
    if !replica.group.is_raft_leader() {
        return Err(unavailable("it is not the leader"));
    }
    Ok(replica)
}

async fn respond<T: Serialize>(stream: FrameStream, response: Result<T>) -> Result<()> {
    stream.send_last(response).await
}

/// An `Err` has the same encoding whatever the `Ok` type is, so this is a valid response to every RPC.
async fn respond_with_error(stream: FrameStream, error: Error) -> Result<()> {
    respond::<()>(stream, Err(error)).await
}
