//! A node that fell behind, lost its disk or was damaged is rebuilt. One that does not belong is refused.

use std::fs;

use serde_json::{Value, json};

use crate::harness::cluster::{Cluster, Roamer};
use crate::harness::eventually;

const SNAPSHOT: &str = "receiving a snapshot";
/// Words in every request's arguments, by which they can be found in a file.
const WORDS: &str = "pay-the-usual-supplier";

/// Requests that were acknowledged.
struct Books {
    bot: Roamer,
    requests: Vec<Value>,
}

impl Books {
    async fn write(&mut self) {
        self.requests.push(self.bot.submit(json!({"action": "pay", "arguments": {"note": WORDS}})).await);
    }

    /// Shows that `id` has it all and votes, by doing without `other`.
    async fn rely_on(&mut self, cluster: &mut Cluster, id: u64, other: u64) {
        cluster[other].kill();
        self.write().await;
        for request in &self.requests {
            let shown = cluster.at(&[id], &self.bot).show(request).await;
            assert_eq!([&shown["digest"], &shown["arguments"]], [&request["digest"], &request["arguments"]]);
        }
        cluster.resume(other).await;
    }
}

/// Writes until a node's state file has been flushed.
async fn flush(cluster: &Cluster, id: u64, books: &mut Books) {
    let modified = || fs::metadata(cluster[id].path("data/shard-0.state")).unwrap().modified().unwrap();
    let before = modified();
    books.write().await;
    eventually("the state is flushed", async || (modified() != before).then_some(())).await;
}

#[tokio::test]
async fn a_node_catches_up_from_past_the_purge_from_an_empty_disk_and_from_damage() {
    let mut cluster = Cluster::start(3, "").await;
    let mut books = Books { bot: cluster.admin().agent("bot").await, requests: Vec::new() };

    // A leader keeps its journal for an absent member, but a follower only since its last flush but one.
    eventually("node 3 has needed a snapshot", async || {
        cluster[3].kill();
        for _ in 0..3 {
            flush(&cluster, 1, &mut books).await;
        }
        let leader = cluster.until("another leads", |now| now.shards[0].leader.filter(|&id| id != 3)).await;
        cluster[leader].kill();
        cluster.resume(3).await;
        cluster.resume(leader).await;
        cluster[3].log().contains(SNAPSHOT).then_some(())
    })
    .await;
    books.rely_on(&mut cluster, 3, 2).await;

    // Node 1 founded the cluster, and must not found another while it hears from nobody.
    cluster.wipe(1);
    books.write().await;
    cluster[2].kill();
    cluster[3].kill();
    fs::remove_file(cluster[1].path("stderr")).unwrap();
    cluster.launch(1);
    cluster.logs(1, "waiting to serve").await;
    // Nor may it stand in for what it has forgotten, to make a majority.
    cluster.launch(2);
    cluster.logs(1, "has to take this node in").await;
    cluster[1].admin().open("/readyz").await.refused(503, "unavailable");
    cluster.resume(3).await;
    cluster.ready(2).await;
    cluster.ready(1).await;
    books.rely_on(&mut cluster, 1, 3).await;

    cluster[2].stop().await;
    let path = cluster[2].path("data/shard-0.state");
    let mut bytes = fs::read(&path).unwrap();
    let places: Vec<_> = (0..bytes.len())
        .filter(|&at| bytes[at] == b'p' && bytes[at..].starts_with(WORDS.as_bytes()))
        .collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| bytes[at] = b'P');
    fs::write(&path, bytes).unwrap();
    cluster.launch(2);
    cluster.logs(2, "the replica steps out").await;
    cluster.ready(2).await;
    assert!(cluster[2].path("data/shard-0.state.damaged").exists());
    books.rely_on(&mut cluster, 2, 1).await;

    strangers_are_refused(&mut cluster).await;
    books.rely_on(&mut cluster, 3, 1).await;
}

async fn strangers_are_refused(cluster: &mut Cluster) {
    let key = cluster[3].path("master.key");
    let right = fs::read(&key).unwrap();
    cluster.wipe(3);
    fs::write(&key, "ab".repeat(32)).unwrap();
    let refusal = cluster[3].refusal().await;
    assert!(refusal.contains("another master key") && refusal.contains("key_file"), "{refusal}");

    cluster.wipe(3);
    fs::write(&key, right).unwrap();
    cluster.configure_alone(3);
    cluster[3].resume().await;
    let own = cluster[3].admin().submit(json!({"action": "of.its.own"})).await;
    cluster[3].stop().await;
    cluster.configure(3);
    let refusal = cluster[3].refusal().await;
    assert!(refusal.contains("another history") && refusal.contains("empty data_dir"), "{refusal}");

    // Being refused cost it nothing.
    cluster.configure_alone(3);
    cluster[3].resume().await;
    assert_eq!(cluster[3].admin().show(&own).await["status"], "pending");
    cluster.wipe(3);
    cluster.resume(3).await;

    cluster[3].stop().await;
    cluster.configure_alone(3);
    let refusal = cluster[3].refusal().await;
    assert!(refusal.contains("belongs to a node of a cluster"), "{refusal}");
    cluster.resume(3).await;
}
