//! A node that fell behind, lost its disk or was damaged is rebuilt. A node that does not belong is refused.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

/// This text is in every request's arguments, so that a test can find them in the state file.
const MARKER: &str = "pay-the-usual-supplier";

const STATE_FILE: &str = "data/shard-0.store";

/// Three nodes, and the requests that they have acknowledged.
struct Scenario {
    cluster: Cluster,
    bot: RetryingClient,
    requests: Vec<Value>,
}

impl Scenario {
    async fn start() -> Self {
        let cluster = Cluster::start(3, "").await;
        cluster.expect_voters(&[1, 2, 3]).await;
        let bot = cluster.admin().create_agent("bot").await;

        let mut scenario = Self { cluster, bot, requests: Vec::new() };
        scenario.submit().await;
        scenario
    }

    async fn submit(&mut self) {
        self.requests.push(self.bot.submit(json!({"action": "pay", "arguments": {"note": MARKER}})).await);
    }

    /// Submits a request, and waits until a node has flushed its state file.
    async fn submit_and_wait_for_flush(&mut self, id: u64) {
        let path = self.cluster[id].path(STATE_FILE);
        let modified = || path.metadata().unwrap().modified().unwrap();
        let before = modified();

        self.submit().await;
        wait_until("the state file is flushed", async || modified() != before).await;
    }

    /// Asserts that node `id` is a voter and has every request. A write needs its vote once `other` is killed.
    async fn assert_rebuilt(&mut self, id: u64, other: u64) {
        self.cluster[other].kill();
        self.submit().await;

        let bot = self.cluster.via(&[id], &self.bot);
        for request in &self.requests {
            let stored = bot.show(request).await;
            assert_eq!(stored["digest"], request["digest"]);
            assert_eq!(stored["arguments"], request["arguments"]);
        }
        self.cluster.start_node(other).await;
    }
}

#[tokio::test]
async fn a_node_that_missed_purged_journal_entries_catches_up_from_a_snapshot() {
    let mut scenario = Scenario::start().await;

    // A leader keeps the entries that an absent member needs, but a follower purges those from before its
    // last two flushes. Killing the leader therefore leaves only a snapshot, unless that node leads again.
    wait_until("node 3 has received a snapshot", async || {
        scenario.cluster[3].kill();
        for _ in 0..3 {
            scenario.submit_and_wait_for_flush(1).await;
        }
        let cluster = &mut scenario.cluster;
        let leader = cluster.leader_other_than(0, 3).await;
        cluster[leader].kill();
        cluster.start_node(3).await;
        cluster.start_node(leader).await;
        cluster[3].log().contains("receiving a snapshot")
    })
    .await;

    scenario.assert_rebuilt(3, 2).await;
}

#[tokio::test]
async fn a_node_that_lost_its_disk_does_not_vote_until_a_majority_has_rebuilt_it() {
    let mut scenario = Scenario::start().await;
    scenario.cluster.wipe_node(1);
    scenario.submit().await;
    let cluster = &mut scenario.cluster;
    cluster[2].kill();
    cluster[3].kill();
    fs::remove_file(cluster[1].path("stderr")).unwrap();

    // Node 1 founded the cluster, and must not found another one just because it hears from nobody.
    cluster.spawn(1);
    cluster[1].wait_for_log("waiting to serve").await;

    // It has forgotten what it acknowledged, so it must not form a majority with node 2 either.
    cluster.spawn(2);
    cluster[1].wait_for_log("has to take this node in").await;
    cluster[1].admin().get_public("/readyz").await.expect_error(503, "unavailable");

    cluster.start_node(3).await;
    cluster[2].wait_until_ready().await;
    cluster[1].wait_until_ready().await;
    scenario.assert_rebuilt(1, 3).await;
}

#[tokio::test]
async fn a_node_with_damaged_records_sets_its_files_aside_and_is_rebuilt() {
    let mut scenario = Scenario::start().await;
    let cluster = &mut scenario.cluster;
    // A read at node 2 ensures that it has applied the request before it stops.
    cluster.via(&[2], &scenario.bot).show(&scenario.requests[0]).await;
    cluster[2].stop().await;

    edit_rows(&cluster[2], |rows| {
        let has_marker = |row: &&mut Vec<u8>| String::from_utf8_lossy(row).contains(MARKER);
        rows.values_mut().find(has_marker).unwrap()[0] ^= 1;
    });

    cluster.spawn(2);
    cluster[2].wait_for_log("the replica steps out").await;
    cluster[2].wait_until_ready().await;
    assert!(cluster[2].path("data/shard-0.store.damaged").exists());
    scenario.assert_rebuilt(2, 1).await;
}

#[tokio::test]
async fn a_node_with_another_master_key_is_refused() {
    let Scenario { mut cluster, .. } = Scenario::start().await;
    cluster.wipe_node(3);
    cluster[3].write("master.key", "ab".repeat(32));

    let error = cluster[3].expect_start_failure().await;

    assert_contains(&error, "another master key");
    assert_contains(&error, "key_file");
}

#[tokio::test]
async fn a_node_with_its_own_data_is_refused_and_keeps_that_data_until_it_is_wiped() {
    let mut scenario = Scenario::start().await;
    let cluster = &mut scenario.cluster;
    cluster.wipe_node(3);
    cluster.configure_standalone(3);
    cluster[3].spawn_and_wait().await;
    let own_request = cluster[3].admin().submit(json!({"action": "of.its.own"})).await;
    cluster[3].stop().await;

    cluster.configure_as_member(3);
    let error = cluster[3].expect_start_failure().await;
    assert_contains(&error, "another history");
    assert_contains(&error, "empty data_dir");

    cluster.configure_standalone(3);
    cluster[3].spawn_and_wait().await;
    assert_eq!(cluster[3].admin().show(&own_request).await["status"], "pending");

    cluster.wipe_node(3);
    cluster.start_node(3).await;
    scenario.assert_rebuilt(3, 1).await;
}

#[tokio::test]
async fn a_members_data_cannot_be_opened_by_a_standalone_node() {
    let mut scenario = Scenario::start().await;
    let cluster = &mut scenario.cluster;
    cluster[3].wait_until_ready().await;
    cluster[3].stop().await;

    cluster.configure_standalone(3);
    assert_contains(&cluster[3].expect_start_failure().await, "belongs to a node of a cluster");

    cluster.start_node(3).await;
    scenario.assert_rebuilt(3, 1).await;
}
