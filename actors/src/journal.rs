//! The one write path, as the actors see it. `cluster` implements it with Raft.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::machine::{Answer, Command};
use countersign_core::{Result, Timestamp};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// How long a call waits for its shard: long enough for an election, and short enough that a node
/// that is cut off says so within five seconds.
pub const COMMIT_TIMEOUT: Duration = Duration::from_secs(4);

/// One entry of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// The leader's clock. Only the leader stamps time.
    pub at: Timestamp,
    pub commands: Vec<Arc<Command>>,
}

pub trait Journal: Send + Sync + 'static {
    /// Makes `commands` durable, and answers once this node has applied them. After an `Err` they
    /// may or may not take effect.
    fn commit(&self, commands: Vec<Arc<Command>>, deadline: Instant) -> BoxFuture<'_, Result<Vec<Answer>>>;

    /// Returns once this node has applied all that any node had acknowledged before the call.
    fn barrier(&self) -> BoxFuture<'_, Result<()>>;

    /// Whether this node should do the shard's own work: expiry, reviews and deliveries.
    fn leads(&self) -> bool;

    /// Whether this node has lately heard from its majority.
    fn is_connected(&self) -> bool;
}
