//! Starts real `countersign` processes on loopback, and talks to them over plain HTTP.
//!
//! The clients here share no code with the product's own API client, so a bug in that client cannot hide
//! a bug in the server.
//!
//! Tests must pass on a slow or busy machine. They wait for conditions with [`wait_until`] and
//! [`wait_for`], and never sleep for a time that is assumed to be long enough.

mod client;
mod cluster;
mod fixture;
mod node;
mod port;
mod process;
mod reply;
mod retrying_client;
mod state_file;
mod stream;
mod values;
mod webhook_receiver;

use std::time::{Duration, Instant};

pub use self::client::*;
pub use self::cluster::*;
pub use self::fixture::*;
pub use self::node::*;
pub use self::port::*;
pub use self::process::*;
pub use self::reply::*;
pub use self::retrying_client::*;
pub use self::state_file::*;
pub use self::stream::*;
pub use self::values::*;
pub use self::webhook_receiver::*;

/// How long any wait may last before the test fails. This is far longer than a busy machine needs.
pub const TIMEOUT: Duration = Duration::from_secs(90);

pub const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Polls `find` until it returns a value. `condition` completes the sentence "timed out waiting until …".
pub async fn wait_for<T>(condition: &str, mut find: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = find().await {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "timed out waiting until {condition}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Polls `check` until it returns true.
pub async fn wait_until(condition: &str, mut check: impl AsyncFnMut() -> bool) {
    wait_for(condition, async || check().await.then_some(())).await;
}
