//! A node among nodes: replicated shards, the way to any tenant, and links to federation peers.
//!
//! Each shard is a Raft group, and a lone node is a cluster of one, so there is one write path. All
//! traffic goes through one QUIC endpoint, which a node without `[quic]` never opens.

mod backup;
mod federation;
mod figures;
mod form;
mod group;
mod link;
mod node;
mod nodes;
mod raft;
mod reconcile;
mod replica;
mod route;
mod serve;
mod tenants;

pub use backup::BackupPart;
pub use figures::ReplicaMetrics;
pub use form::InitialCredentials;
pub use link::{FrameReceiver, FrameSender, FrameStream, Network, UdpNetwork};
pub use node::{Node, NodeOptions, Topology};
pub use route::Located;
