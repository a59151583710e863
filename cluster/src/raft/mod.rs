//! Everything that openraft needs in order to run one shard: type parameters, timeouts, a log, a state
//! machine and a network.

mod batch;
mod log;
mod network;
mod snapshot;
mod state_machine;
#[cfg(test)]
mod storage_tests;

use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use countersign_core::model::{CommandOutput, MemberId, NodeId};
use countersign_core::{Error, Result};
use openraft::type_config::alias;
use openraft::{Config, SnapshotPolicy};

pub(crate) use self::batch::EntryBatch;
pub(crate) use self::log::{Log, LogFiles, Metadata, ReplicaIdentity, entry_size};
pub(crate) use self::network::{AppendResponse, NetworkFactory, RaftRpc};
pub(crate) use self::snapshot::receive_snapshot;
pub(crate) use self::state_machine::{AppliedState, StateMachine};

// What openraft calls a node id is a `MemberId` here. What it calls a node, which is usually an address, is
// the `NodeId` of the node that holds the member.
openraft::declare_raft_types!(pub TypeConfig: D = EntryBatch, R = Vec<Result<CommandOutput>>, Node = NodeId);

pub(crate) type Raft = openraft::Raft<TypeConfig, StateMachine>;
pub(crate) type Entry = alias::EntryOf<TypeConfig>;
pub(crate) type LogId = alias::LogIdOf<TypeConfig>;
pub(crate) type Membership = openraft::Membership<MemberId, NodeId>;
pub(crate) type Vote = alias::VoteOf<TypeConfig>;
type StoredMembership = alias::StoredMembershipOf<TypeConfig>;
type SnapshotMeta = alias::SnapshotMetaOf<TypeConfig>;

pub(crate) fn config() -> Arc<Config> {
    Arc::new(Config {
        // In milliseconds. A follower waits for the leader's lease, which lasts `election_timeout_max`, and
        // then for its own election timeout. An election therefore starts after 600 to 800 ms of silence,
        // which is at least eight missed heartbeats, and writes resume within a second.
        heartbeat_interval: 75,
        election_timeout_min: 200,
        election_timeout_max: 400,
        enable_pre_vote: Some(true),
        // After a restart, the state is only as new as its last flush. A leader that resumed its old term
        // could serve a stale read from that state, so it has to win a new election instead.
        enable_leader_restore: Some(false),
        // The store decides when to flush, and `group::purge` decides how much of the log to keep.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    })
}

/// Remembers the first error of a replica's log or state machine.
///
/// openraft stops on such an error, but reports it only as text. The replica needs the error's code in
/// order to tell damaged files from a failing disk.
#[derive(Clone, Default)]
pub(crate) struct FirstFault(Arc<OnceLock<Error>>);

impl FirstFault {
    /// Records `error` if it is the first, and converts it to the type that openraft expects.
    fn record(&self, error: Error) -> io::Error {
        self.0.get_or_init(|| error.clone());
        io::Error::other(error)
    }

    /// Explains why Raft stopped: with the recorded error if there is one, and otherwise with `fallback`.
    pub fn explain_stop(&self, fallback: impl fmt::Display) -> Error {
        match self.0.get() {
            Some(error) => error.clone(),
            None => Error::unavailable(format!("the shard has stopped: {fallback}")),
        }
    }
}
