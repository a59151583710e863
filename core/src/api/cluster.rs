//! The JSON of the cluster and health routes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterInfo {
    pub nodes: Vec<NodeInfo>,
    pub shards: Vec<ShardInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeInfo {
    pub id: NodeId,
    /// Null for a single node outside any cluster.
    pub address: Option<String>,
    pub reachable: bool,
    /// Why the node is not reachable.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShardInfo {
    pub id: u32,
    pub leader: Option<NodeId>,
    /// The Raft term, which increases with each election.
    pub term: u64,
    /// The nodes that are its voters now.
    pub members: Vec<NodeId>,
    /// The nodes that will be its voters once they have caught up.
    pub planned: Vec<NodeId>,
    pub tenants: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeSpec {
    /// The node's QUIC address, as `host:port`.
    pub address: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeSet {
    pub id: NodeId,
    pub address: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Health {
    pub status: &'static str,
}
