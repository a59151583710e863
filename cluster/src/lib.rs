//! Replication, sharding and federation.
//!
//! Tenants are spread over *shards*. Each shard is a Raft group, and one node's copy of a shard is a
//! *replica*. A lone node is a cluster of one, so it runs the same write path as any other node.
//!
//! Shard 0 is special. Every node has a replica of it, and it stores the two records that describe the
//! cluster: the *plan*, which says which nodes should hold each shard, and the *directory*, which says
//! which shard should hold each tenant. To change the cluster, an API call only edits these records.
//! Background tasks then reconcile the Raft groups and the tenants with them.
//!
//! Start reading at [`Node`], which owns everything else.
//!
//! | Module | Job |
//! |---|---|
//! | `node` | Starting and stopping a node, and reporting its status |
//! | `formation` | Founding or joining a cluster |
//! | `routing` | Finding a tenant's shard, and a node that serves that shard |
//! | `reconcile` | Changing the members of each Raft group to match the plan |
//! | `tenants` | Creating, moving and deleting tenants to match the directory |
//! | `backup` | Backing up a running cluster, and restoring a backup |
//! | `compaction` | Rewriting each replica's files under new keys |
//! | `format1` | Migrating the files and backups of storage format 1 |
//! | `replica` | Opening a shard's files, and reopening them after a fault |
//! | `group` | Linearizable reads and writes in one Raft group |
//! | `raft` | The log, state machine and network that openraft runs on |
//! | `rpc` | The messages between the nodes of one cluster |
//! | `federation` | The messages between a tenant and its peers |
//! | `quic`, `listener` | The QUIC endpoint that carries both. A node without `[quic]` opens no socket |

mod backup;
mod compaction;
mod error;
mod federation;
pub mod format1;
mod formation;
mod group;
mod listener;
mod node;
mod quic;
mod raft;
mod reconcile;
mod replica;
mod routing;
mod rpc;
mod tenants;

pub use backup::BackupPart;
pub use node::{InitialCredentials, Node, NodeOptions, ReplicaMetrics, Topology};
pub use quic::{FrameReceiver, FrameSender, FrameStream, Network, UdpNetwork};
pub use routing::Located;
pub use tenants::{NewSigningKey, Provisioned};

/// The shard that stores the plan, the directory and the tenant `default`.
const DIRECTORY_SHARD: u32 = 0;
