//! A node that does not hold a tenant's shard forwards that tenant's API calls to a node that does.

use std::time::Instant;

use reqwest::Method;
use serde_json::json;

use super::workload::{new_event_id, read_frames};
use crate::harness::*;

/// Four nodes with three replicas of each shard, so that one node has to forward for the tenant `acme`.
struct Forwarding {
    cluster: Cluster,
    forwarder: u64,
    /// The owner of `acme`, which uses only the forwarding node.
    acme: RetryingClient,
    /// An agent of `acme`, which uses only the forwarding node.
    bot: RetryingClient,
}

impl Forwarding {
    async fn start() -> Self {
        let cluster = Cluster::start(4, "shards = 3").await;
        let shards = cluster.wait_until_stable().await.shards;
        assert!(shards.iter().all(|shard| shard.members.len() == 3), "{shards:?}");
        let forwarder = cluster.ids().into_iter().find(|id| !shards[1].members.contains(id)).unwrap();

        let acme = cluster.admin().create_tenant("acme", json!({"shard": 1})).await;
        let acme = cluster.via(&[forwarder], &acme);
        let bot = acme.create_agent("bot").await;
        Self { cluster, forwarder, acme, bot }
    }
}

#[tokio::test]
async fn a_node_forwards_every_kind_of_api_call_for_a_shard_that_it_does_not_hold() {
    let Forwarding { cluster, forwarder, acme, bot } = Forwarding::start().await;

    // An invite carries no API key. Redeeming one cannot be retried, so each try uses a new invite.
    let redeemed = wait_for("an invite is redeemed", async || {
        let invite = acme.send_signed(Method::POST, "/principals/admin/invites", json!({})).await;
        let reply = acme.next_node().redeem(&invite["code"], random_public_key()).await;
        (reply.status != 503).then(|| reply.expect(201))
    })
    .await;
    let api_key = string(&redeemed["api_key"]);
    let device = acme.with_credential(ApiClient::new("", &api_key));
    assert_eq!(device.get("/me").await["principal"], "admin");

    // A long-poll and a stream stay open until there is something to send.
    let event_id = new_event_id(&acme, &bot).await;
    let request = bot.submit(deploy()).await;
    let started = Instant::now();
    let long_poll = wait_for("the long-poll returns a decision", async || {
        let polled = bot.get(&request_path(&request, "?wait=60")).await;
        (polled["status"] != "pending").then_some(polled)
    });
    let (decided, frames, ()) =
        tokio::join!(long_poll, read_frames(&bot, &event_id, 2), acme.approve(&request));
    assert_woken(started);
    assert_eq!(decided["status"], "approved");
    assert_eq!(frames[1].event, "approval_decided");

    // Errors come back unchanged.
    bot.retry(|client| async move { client.post("/approvals", json!({"actoin": "deploy"})).await })
        .await
        .expect(400);
    let wrong_key = format!("{}AAAAAA", &api_key[..api_key.len() - 6]);
    acme.with_credential(ApiClient::new("", &wrong_key)).try_get("/me").await.expect(401);

    assert!(!cluster[forwarder].path("data/shard-1.store").exists());
}

#[tokio::test]
async fn a_node_that_stops_ends_its_forwarded_streams_cleanly() {
    let Forwarding { mut cluster, forwarder, bot, .. } = Forwarding::start().await;
    let stream = bot.open_stream("").await;

    cluster[forwarder].stop().await;

    stream.bytes().await.expect("the connection was cut before the stream ended");
}

#[tokio::test]
async fn every_node_refuses_the_key_of_a_deleted_tenant() {
    let Forwarding { cluster, acme, .. } = Forwarding::start().await;
    for id in cluster.ids() {
        cluster.via(&[id], &acme).get("/me").await;
    }

    cluster.admin().delete("/tenants/acme").await;

    for id in cluster.ids() {
        cluster.via(&[id], &acme).try_get("/me").await.expect(401);
    }
}
