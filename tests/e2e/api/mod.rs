//! One node, as HTTP clients and its operator see it: reply formats, the order of checks, races and crashes.

mod actors;
mod bad_input;
mod config;
mod connections;
mod consume;
mod crash;
mod data_dir;
mod decide;
mod grants;
mod isolation;
mod lists;
mod openapi;
mod policy;
mod principals;
mod proposals;
mod provisioning;
mod raw_connection;
mod secrets;
mod signatures;
mod stream;
mod submit;
mod suspension;
mod tenants;
mod waiting;

use futures_util::future::join_all;
use serde_json::Value;

use crate::harness::{ApiClient, Reply, wait_for};

/// Repeats an idempotent API call while the node says to try again, as a real client must. On a busy
/// machine, a large burst can exceed the node's timeout for admission or for a commit.
async fn retry_while_busy(api_call: impl AsyncFn() -> Reply) -> Reply {
    wait_for("the node keeps up", async || {
        let reply = api_call().await;
        let is_busy = matches!(reply.code(), "overloaded" | "unavailable");
        (!is_busy).then_some(reply)
    })
    .await
}

/// Submits `call` concurrently `count` times, and returns the requests.
async fn submit_burst(client: &ApiClient, call: &Value, count: usize) -> Vec<Value> {
    let submit = async |_| {
        let client = client.with_idempotency_key(&rand::random::<u128>().to_string());
        let reply = retry_while_busy(async || client.post("/approvals", call.clone()).await).await;
        assert!(matches!(reply.status, 200 | 201), "{}", reply.text);
        reply.json
    };
    join_all((0..count).map(submit)).await
}
