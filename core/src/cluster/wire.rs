//! The JSON of the cluster routes, shared by the server and its clients.

use serde::{Deserialize, Serialize};

use super::NodeId;

/// `GET /cluster`
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterInfo {
    pub nodes: Vec<NodeInfo>,
    pub shards: Vec<ShardInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeInfo {
    pub id: NodeId,
    /// `None` for a lone node.
    pub address: Option<String>,
    pub reachable: bool,
    /// Why it is not.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShardInfo {
    pub id: u32,
    pub leader: Option<NodeId>,
    /// Its Raft term, which grows with each election.
    pub term: u64,
    /// The nodes that vote in it now.
    pub members: Vec<NodeId>,
    /// The nodes that will, once they have caught up.
    pub planned: Vec<NodeId>,
    pub tenants: u64,
}

/// `PUT /cluster/nodes/{id}`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSpec {
    pub address: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeSet {
    pub id: NodeId,
    pub address: String,
}
