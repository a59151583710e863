//! Real `countersign` processes on loopback, and plain HTTP callers that share no code with the client.

// Each test file uses a part of it.
#![allow(dead_code)]

mod caller;
pub mod cluster;
mod node;
mod stream;

use std::time::{Duration, Instant};

#[allow(unused_imports)]
pub use self::{caller::*, node::*, stream::*};

/// Far longer than anything takes, even on a loaded machine.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Polls until `check` finds something. `what` is for the failure.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
