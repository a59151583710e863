//! A tenant moves between shards while it is in use.
//!
//! A move copies the tenant's rows to the new shard, freezes it on the old one, copies its last changes, and
//! then activates it. Each step is logged before the next begins.

use reqwest::Method;
use serde_json::json;

use super::network_proxy::NetworkProxy;
use super::workload::Workload;
use crate::harness::*;

/// These requests give a move 5.6 MB to copy, which is more than one round of pages.
const LARGE_REQUESTS: usize = 140;
const LARGE_REQUEST_BYTES: usize = 40_000;

/// How much the nodes may send each other between two looks at their logs. This is far less than the copy.
const BYTES_PER_STEP: usize = 128 << 10;

async fn start_move(admin: &RetryingClient, shard: u32) {
    let body = json!({"shard": shard}).to_string();
    let reply = wait_for("the previous move has been cleaned up", async || {
        let reply = admin.try_send_signed(Method::PUT, "/tenants/acme", &body).await;
        (reply.status != 409).then_some(reply)
    })
    .await;
    reply.expect(202);
}

async fn wait_until_moved(admin: &RetryingClient, shard: u32) {
    wait_until("the tenant has moved", async || admin.get("/tenants/acme").await["shard"] == shard).await;
}

fn step_is_logged(cluster: &Cluster, step: &str, from_shard: u32) -> bool {
    let fields = format!("step=\"{step}\" shard={from_shard}");
    cluster.nodes.values().any(|node| node.log().contains(&fields))
}

/// Starts a move, and kills every node after the copy has begun but before it has ended.
///
/// The network is advanced in steps, and only while no node has logged the start of the copy. At most one step of the
/// copy can therefore happen before the kill, however late this test is scheduled.
async fn kill_all_during_move(cluster: &mut Cluster, network: &NetworkProxy, from: u32, to: u32) {
    let admin = cluster.admin();
    network.allow_bytes(BYTES_PER_STEP);
    let request_move = async {
        start_move(&admin, to).await;
        std::future::pending().await
    };
    let step_until_copying = wait_until("the copy has begun", async || {
        let is_copying = step_is_logged(cluster, "copying", from);
        if !is_copying {
            network.allow_bytes(BYTES_PER_STEP);
        }
        is_copying
    });
    tokio::select! {
        () = request_move => {}
        () = step_until_copying => {}
    }

    for node in cluster.nodes.values_mut() {
        node.kill();
    }
    assert!(!step_is_logged(cluster, "frozen", from), "the copy finished before the kill");
    network.heal();
}

#[tokio::test]
async fn a_move_completes_with_nothing_lost_after_every_node_is_killed_during_the_copy() {
    let mut cluster = Cluster::new(4, "shards = 3");
    let network = NetworkProxy::install(&mut cluster).await;
    cluster.start_all().await;
    cluster.wait_until_stable().await;
    let admin = cluster.admin();
    let acme = admin.create_tenant("acme", json!({"shard": 1})).await;

    // The clients use the nodes in turn, so some of these large bodies are also forwarded.
    let bot = acme.create_agent("bot").await;
    let mut large_requests = Vec::new();
    for _ in 0..LARGE_REQUESTS {
        let call = json!({"action": "upload", "arguments": {"text": "x".repeat(LARGE_REQUEST_BYTES)}});
        large_requests.push(bot.submit(call).await);
    }
    let mut workload = Workload::start(&acme).await;

    // An undisturbed move comes first, so that the interrupted one returns to a shard that once held the
    // tenant. Any row left from that time would bring a consumed request back as approved.
    start_move(&admin, 2).await;
    wait_until_moved(&admin, 2).await;
    workload.wait_for_progress().await;

    kill_all_during_move(&mut cluster, &network, 2, 1).await;
    cluster.start_all().await;

    wait_until_moved(&admin, 1).await;
    let shards = cluster.wait_until_stable().await.shards;
    assert_eq!(shards.iter().map(|shard| shard.tenants).collect::<Vec<_>>(), [1, 1, 0]);
    for request in &large_requests {
        assert_eq!(bot.show(request).await["arguments"], request["arguments"]);
    }
    workload.stop_and_verify(&cluster).await;
}
