//! Clusters of real processes.
//!
//! A busy machine can cause an election at any moment. So no test assumes that a leader stays the leader,
//! and only a node that is cut off from the others is ever required to answer 503.

mod compaction;
mod failover;
mod forwarding;
mod key_rotation;
mod local_cluster;
mod membership;
mod network_proxy;
mod partition;
mod recovery;
mod stale_follower;
mod tenant_moves;
mod workload;
