//! The remote procedure calls (RPCs) between the nodes of one cluster.
//!
//! Each RPC has a QUIC stream of its own. The client sends an [`Envelope`], and the server responds with
//! one frame that holds a `Result`. A few RPCs go on to use the stream for more frames.
//!
//! These types are encoded by position, and nodes of different versions talk to each other during an
//! upgrade. Never reorder their fields or variants, and add new variants at the end. Commands and records
//! inside them are CBOR, and can gain fields.

mod client;
mod server;

use std::sync::Arc;

use bytes::Bytes;
use countersign_core::base::PublicKey;
use countersign_core::machine::Command;
use countersign_core::model::{DirectoryEntry, MemberId, NodeId};
use countersign_core::state::Key;
use countersign_core::{Id, IdKey, TenantId};
use serde::{Deserialize, Serialize};

pub(crate) use self::client::RpcClient;
pub(crate) use self::server::serve_connection;
use crate::raft::RaftRpc;

/// The first frame of every stream. All nodes share one key, so TLS cannot tell the client which node it
/// reached. The server therefore checks that the envelope was meant for it.
#[derive(Serialize, Deserialize)]
struct Envelope {
    to: NodeId,
    /// The sender's cluster id, unless the sender has no data yet.
    cluster_id: Option<Id>,
    rpc: Rpc,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Rpc {
    /// Checks that the node is up. Returns its cluster id as an `Option<Id>`.
    Hello,

    /// Makes the node create an empty replica of the shard if it has none. Returns the replica's
    /// [`MemberId`].
    EnsureReplica { shard: u32, id_key: IdKey },

    /// Returns the replica's [`GroupStatus`](crate::group::GroupStatus). If `confirmed` is set, the replica
    /// first confirms with a majority that it is up to date.
    GroupStatus { shard: u32, confirmed: bool },

    /// Carries one of Raft's own messages to `member`.
    Raft { shard: u32, member: MemberId, rpc: Box<RaftRpc> },

    /// Makes the shard's leader commit the encoded commands as one entry. Returns
    /// `group::write::Committed`.
    Commit { shard: u32, commands: Vec<Bytes> },

    /// Asks the shard's leader how many entries a replica must have applied before it serves a read.
    /// Returns a `u64`.
    ReadIndex { shard: u32 },

    /// Makes any node that serves the shard commit one command. Returns the command's reply.
    Execute { shard: u32, command: Arc<Command> },

    /// Returns a [`TenantPage`](crate::tenants::TenantPage) from any node that serves the shard. The page
    /// has rows only if `after` is given.
    ReadTenantPage { shard: u32, tenant: TenantId, after: Option<Key> },

    /// Asks a node that serves the shard to handle an API call. Returns `()`, after which the stream
    /// carries the API call and its response.
    Relay { shard: u32 },

    /// Forwards the messages of the federation peer with this key to any node that serves the shard.
    /// Returns [`Acks`](crate::federation::Acks).
    PeerMessages { shard: u32, tenant: TenantId, key: PublicKey, messages: Bytes },

    /// Returns `()` if the node could take over as the shard's leader: it is up to date with both the shard
    /// and the plan, and is neither starting nor stopping.
    CheckCanLead { shard: u32 },

    /// Streams one snapshot of a tenant from any node that serves the shard. Returns `()`, followed by a
    /// `Result<TenantPage>` in each frame. A page without rows is the last.
    ExportTenant { shard: u32, tenant: TenantId },

    /// Returns the node's `reconcile::agreement::Capabilities`.
    Capabilities,

    /// Makes the node compact all its replicas. Returns `()` when that is done.
    Compact,

    /// Asks a node that serves the shard in `entry` to copy the tenant to `new_shard`. Returns `()`. The node
    /// starts when it is sent `()`, and returns `()` again once the tenant is activated.
    CopyTenant { entry: Box<DirectoryEntry>, new_shard: u32 },
}
