//! Three nodes serve as one, whichever of them is lost or restarted.

use std::collections::BTreeSet;
use std::process::Stdio;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::watch;
use warp::Filter as _;

use super::traffic::Traffic;
use crate::harness::cluster::{Cluster, Roamer};
use crate::harness::{Answer, Caller, eventually, text};

#[tokio::test]
async fn three_nodes_release_once_through_races_a_killed_leader_and_a_rolling_restart() {
    let mut cluster = Cluster::new(3, "shards = 2");
    form_backwards(&mut cluster).await;
    let acme = cluster.admin().tenant("acme", json!({})).await;
    assert_eq!(cluster.admin().get("/tenants/acme").await["shard"], 1, "the shard with no tenant");
    let bot = acme.agent("bot").await;
    for _ in 0..3 {
        race(&cluster, &acme, &bot).await;
    }

    let mut traffic = Traffic::start(&acme).await;
    traffic.flows().await;
    kill_the_leader(&mut cluster, &acme, &bot, &mut traffic).await;
    restart_each_with_another_shard(&mut cluster, &mut traffic).await;
    traffic.audit(&cluster).await;
}

async fn form_backwards(cluster: &mut Cluster) {
    cluster.launch(3);
    cluster.launch(2);
    cluster.logs(3, "waiting to serve: node 1").await;
    let early = cluster[3].admin();
    early.open("/healthz").await.expect(200);
    early.open("/readyz").await.refused(503, "unavailable");
    early.get("/me").await.refused(503, "unavailable");
    cluster.resume(1).await;
    cluster.ready(2).await;
    cluster.ready(3).await;
    assert!(cluster.settled().await.shards.iter().all(|shard| shard.members == [1, 2, 3]));
    leaders_spread(cluster, 2).await;
}

async fn leaders_spread(cluster: &Cluster, shards: usize) {
    let spread = cluster.until("each shard is led by another node", |now| {
        (now.shards.iter().filter_map(|shard| shard.leader).collect::<BTreeSet<_>>().len() == shards)
            .then_some(())
    });
    spread.await;
}

async fn race(cluster: &Cluster, acme: &Roamer, bot: &Roamer) {
    let request = &bot.submit(json!({"action": "deploy"})).await;
    let (id, body) =
        (text(&request["id"]), json!({"decision": "approve", "digest": request["digest"]}).to_string());
    let (signature, path) = (acme.caller.sign("POST", &id, &body), format!("/approvals/{id}"));
    let vote = |at: Caller| Answer::of(at.carrying(Method::POST, &path, &body, &signature));
    let votes = join_all([1, 2, 3].map(|node| vote(acme.caller.at(&cluster[node].url)))).await;
    let count = |code: &str| votes.iter().filter(|answer| answer.code() == code).count();
    let (counted, in_doubt) = (count(""), count("unavailable"));
    assert_eq!(counted + in_doubt + count("signature_replay"), 3, "{votes:?}");
    assert!(counted == 1 || (counted == 0 && in_doubt > 0), "{votes:?}");
    acme.approve(request).await;

    let consume = async |node: u64| cluster.at(&[node], bot).consume(request, &node.to_string()).await;
    let consumes = join_all([1, 2, 3].map(consume)).await;
    let mut codes: Vec<_> = consumes.iter().map(|answer| (answer.status, answer.code())).collect();
    codes.sort();
    assert_eq!(codes, [(200, ""), (409, "already_consumed"), (409, "already_consumed")]);
}

/// Gives a webhook's URL, and the bodies that it has been sent.
async fn receiver() -> (String, watch::Receiver<Vec<Value>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, (keep, bodies)) =
        (format!("http://{}/", listener.local_addr().unwrap()), watch::channel(Vec::new()));
    let take = warp::body::json().map(move |body| {
        keep.send_modify(|bodies| bodies.push(body));
        warp::reply()
    });
    tokio::spawn(warp::serve(take).incoming(listener).run());
    (url, bodies)
}

async fn kill_the_leader(cluster: &mut Cluster, acme: &Roamer, bot: &Roamer, traffic: &mut Traffic) {
    // Nobody calls this tenant after the kill, so only a leader can expire its request and say so.
    let (idle, (url, bodies)) = (cluster.admin().tenant("idle", json!({"shard": 1})).await, receiver().await);
    idle.put("/webhooks/watch", json!({"url": url})).await;
    let idle_bot = idle.agent("bot").await;

    let leader = cluster.leader(1).await;
    let others: Vec<_> = cluster.ids().into_iter().filter(|&id| id != leader).collect();
    let leader_first = [leader, others[0], others[1]];
    let mut exec = cluster.at(&leader_first, bot).command(&cluster[leader], &["exec", "--", "echo", "ran"]);
    let exec = exec.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let asked = eventually("exec has asked", async || {
        bot.get("/approvals?status=pending").await["requests"].get(0).cloned()
    });
    let asked = asked.await;
    let doomed = idle_bot.submit(json!({"action": "deploy", "ttl": 3})).await;
    cluster[leader].kill();

    traffic.flows().await;
    acme.approve(&asked).await;
    let ran = exec.wait_with_output().await.unwrap();
    assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(0), &b"ran\n"[..]), "{ran:?}");
    assert_eq!(bot.show(&asked).await["outcome"]["state"], "succeeded");
    eventually("the webhook hears of the expiry", async || {
        let expired =
            |body: &Value| body["data"]["id"] == doomed["id"] && body["data"]["status"] == "expired";
        bodies.borrow().iter().any(expired).then_some(())
    })
    .await;

    let status =
        cluster.at(&leader_first, &cluster.admin()).run(&cluster[leader], &["cluster", "status"]).await;
    let row = |line: &str| line.split_whitespace().take(2).eq([leader.to_string().as_str(), "down"]);
    assert!(status.lines().any(row), "{status}");
    cluster.resume(leader).await;
}

async fn restart_each_with_another_shard(cluster: &mut Cluster, traffic: &mut Traffic) {
    cluster.shape = "shards = 3".into();
    let (mut restarts, mut handed_over) = (0, false);
    eventually("each node has restarted, and one saw its successor as it stopped", async || {
        let id = 1 + restarts % 3;
        let led = cluster.settled().await.shards.into_iter().filter(|shard| shard.leader == Some(id));
        let led: Vec<_> = led.map(|shard| format!("the leader changed shard={} ", shard.id)).collect();
        cluster[id].stop().await;
        let succeeded = |line: &str| led.iter().any(|led| line.contains(led)) && line.contains(" leader=");
        handed_over |= cluster[id].log().rsplit_once("INFO stopping").unwrap().1.lines().any(succeeded);
        traffic.flows().await;
        cluster.resume(id).await;
        restarts += 1;
        (restarts >= 3 && handed_over).then_some(())
    })
    .await;
    leaders_spread(cluster, 3).await;
    let late = cluster.admin().tenant("late", json!({})).await;
    assert_eq!(cluster.admin().get("/tenants/late").await["shard"], 2);
    assert_eq!(late.get("/me").await["tenant"], "late");
}
