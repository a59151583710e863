//! The [`Journal`] trait: a shard's log of commands, through which every write passes. The `cluster`
//! crate implements it with Raft.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use countersign_core::base::encoding::{decode, encode};
use countersign_core::machine::Command;
use countersign_core::model::CommandOutput;
use countersign_core::{Result, Timestamp};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

/// How long an API call waits for its shard. This is long enough for an election, and short enough that
/// a partitioned node returns an error within five seconds.
pub const COMMIT_TIMEOUT: Duration = Duration::from_secs(4);

/// One entry of the journal.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The time on the leader's clock, which every replica uses when it applies the commands.
    pub at: Timestamp,
    pub commands: Vec<Arc<Command>>,
}

/// A command with its encoding. Whoever proposes a command encodes it, so that the shard's thread need not.
#[derive(Clone)]
pub struct EncodedCommand {
    pub command: Arc<Command>,
    pub bytes: Bytes,
}

impl EncodedCommand {
    pub fn new(command: Arc<Command>) -> Self {
        Self { bytes: encode(&*command), command }
    }

    pub fn decode(bytes: Bytes) -> Result<Self> {
        Ok(Self { command: Arc::new(decode(&bytes)?), bytes })
    }
}

pub trait Journal: Send + Sync + 'static {
    /// Makes `commands` durable, and returns their answers once this node has applied them. After an
    /// error, the commands may or may not take effect.
    fn commit(
        &self,
        commands: Vec<EncodedCommand>,
        deadline: Instant,
    ) -> BoxFuture<'_, Result<Vec<Result<CommandOutput>>>>;

    /// A read barrier: waits until this node has applied every write that any node had acknowledged
    /// when this was called.
    fn barrier(&self) -> BoxFuture<'_, Result<()>>;

    /// Whether this node has applied every acknowledged write at all times, as the only replica has.
    fn is_always_current(&self) -> bool;

    /// Whether this node is the shard's leader, and so must run its maintenance and deliveries.
    fn leads(&self) -> bool;

    /// Whether this node has recently been in contact with a majority of the shard's replicas.
    fn is_connected(&self) -> bool;
}
