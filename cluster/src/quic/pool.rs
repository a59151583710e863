//! A cache of outgoing connections, with one connection for each destination.

use std::collections::BTreeMap;

use countersign_core::Result;
use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use quinn::Connection;
use tokio::runtime::Handle;

use crate::error::unavailable;

/// An attempt to connect, which may have finished. Everyone who needs the connection awaits the same one.
type Attempt = Shared<BoxFuture<'static, Result<Connection>>>;

pub(crate) struct ConnectionPool<K> {
    attempts: Mutex<BTreeMap<K, Attempt>>,
    /// Connections are made and driven here, and not on the thread of the shard that happens to ask first.
    runtime: Handle,
}

impl<K: Ord> ConnectionPool<K> {
    pub fn new() -> Self {
        Self { attempts: Mutex::default(), runtime: Handle::current() }
    }

    /// Returns the connection to `destination`. Runs `connect` unless one is open or is being made.
    pub async fn get_or_connect<F>(&self, destination: K, connect: impl FnOnce() -> F) -> Result<Connection>
    where
        F: Future<Output = Result<Connection>> + Send + 'static,
    {
        let attempt = {
            let mut attempts = self.attempts.lock();
            if !attempts.get(&destination).is_some_and(is_usable) {
                // A miss is rare, so it is also when the dead connections to other destinations are evicted.
                attempts.retain(|_, attempt| is_usable(attempt));
            }
            attempts.entry(destination).or_insert_with(|| spawn_attempt(&self.runtime, connect())).clone()
        };
        attempt.await
    }
}

/// The attempt runs in its own task, so that it continues when those who wait for it time out. Otherwise a
/// connection that takes longer to make than their timeouts would never be made.
fn spawn_attempt(
    runtime: &Handle,
    connecting: impl Future<Output = Result<Connection>> + Send + 'static,
) -> Attempt {
    let task = runtime.spawn(connecting);
    let attempt = task.map(|joined| joined.unwrap_or_else(|error| Err(unavailable(error)))).boxed().shared();
    // A result is visible to `is_usable` only once the attempt has been polled to its end.
    runtime.spawn(attempt.clone());
    attempt
}

fn is_usable(attempt: &Attempt) -> bool {
    match attempt.peek() {
        None => true,
        Some(Ok(connection)) => connection.close_reason().is_none(),
        Some(Err(_)) => false,
    }
}
