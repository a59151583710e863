//! A leader that has been replaced without knowing it must not act on its stale state.
//!
//! Each test separates the leader from the other two nodes. Those then consume an approved request and
//! revoke an API key, and the old leader is asked about both.

use rustix::process::Signal;
use serde_json::Value;

use super::network_proxy::NetworkProxy;
use crate::harness::*;

struct Scenario {
    cluster: Cluster,
    network: NetworkProxy,
    old_leader: u64,
    bot: RetryingClient,
    /// The old leader has seen this request as approved.
    request: Value,
    /// The old leader has accepted this client's key.
    revoked: RetryingClient,
}

/// The old leader's replies to the API calls that its stale state would answer wrongly.
struct StaleReplies {
    consume: Reply,
    read: Reply,
    revoked_key: Reply,
}

impl StaleReplies {
    #[track_caller]
    fn expect_unavailable(self) {
        for reply in [self.consume, self.read, self.revoked_key] {
            reply.expect_error(503, "unavailable");
        }
    }
}

impl Scenario {
    async fn start() -> Self {
        let mut cluster = Cluster::new(3, "");
        let network = NetworkProxy::install(&mut cluster).await;
        cluster.start_all().await;
        cluster.expect_voters(&[1, 2, 3]).await;

        let admin = cluster.admin();
        let bot = admin.create_agent("bot").await;
        let revoked = admin.create_agent("revoked").await;
        let request = bot.submit(deploy()).await;
        admin.approve(&request).await;

        let old_leader = cluster.leader(0).await;
        assert_eq!(cluster.via(&[old_leader], &bot).show(&request).await["status"], "approved");
        cluster.via(&[old_leader], &revoked).get("/me").await;
        Self { cluster, network, old_leader, bot, request, revoked }
    }

    fn old_leader(&self) -> &Node {
        &self.cluster[self.old_leader]
    }

    fn via_old_leader(&self, client: &RetryingClient) -> RetryingClient {
        self.cluster.via(&[self.old_leader], client)
    }

    fn via_majority(&self, client: &RetryingClient) -> RetryingClient {
        self.cluster.via(&self.cluster.ids_except(self.old_leader), client)
    }

    async fn consume_and_revoke_at_majority(&self) {
        self.via_majority(&self.bot).consume(&self.request, "majority").await.expect(200);
        self.via_majority(&self.cluster.admin()).delete("/principals/revoked").await;
    }

    /// Sends the three API calls at once, without retries.
    async fn ask_old_leader(&self) -> StaleReplies {
        let bot = self.via_old_leader(&self.bot).next_node();
        let revoked = self.via_old_leader(&self.revoked).next_node();
        let path = request_path(&self.request, "");

        let (consume, read, revoked_key) =
            tokio::join!(bot.consume(&self.request, "stale"), bot.get(&path), revoked.get("/me"));
        StaleReplies { consume, read, revoked_key }
    }

    async fn assert_old_leader_catches_up(&mut self) {
        let bot = self.via_old_leader(&self.bot);
        bot.consume(&self.request, "stale").await.expect_error(409, "already_consumed");
        assert_eq!(bot.show(&self.request).await["status"], "consumed");
        self.via_old_leader(&self.revoked).try_get("/me").await.expect(401);
        self.cluster[self.old_leader].wait_until_ready().await;
    }
}

#[tokio::test]
async fn a_paused_leader_gives_no_stale_reply_when_it_resumes() {
    let mut scenario = Scenario::start().await;
    scenario.old_leader().signal(Signal::STOP);
    scenario.consume_and_revoke_at_majority().await;

    // The round trip to the majority gives the API calls time to queue in the paused node's socket, where
    // they are the first thing that it sees.
    let resume = async {
        scenario.via_majority(&scenario.bot).get("/me").await;
        scenario.old_leader().signal(Signal::CONT);
    };
    let (StaleReplies { consume, read, revoked_key }, ()) = tokio::join!(scenario.ask_old_leader(), resume);

    assert!(matches!(consume.code(), "already_consumed" | "unavailable"), "{consume:?}");
    assert!(read.json["status"] == "consumed" || read.code() == "unavailable", "{read:?}");
    assert!(matches!(revoked_key.status, 401 | 503), "{revoked_key:?}");
    scenario.assert_old_leader_catches_up().await;
}

#[tokio::test]
async fn a_paused_leader_that_resumes_in_isolation_serves_nothing() {
    let mut scenario = Scenario::start().await;
    let mut stream = scenario.via_old_leader(&scenario.bot).subscribe_after("").await;
    scenario.old_leader().signal(Signal::STOP);
    scenario.network.isolate(scenario.old_leader);
    scenario.consume_and_revoke_at_majority().await;

    scenario.old_leader().signal(Signal::CONT);

    let client = scenario.old_leader().admin();
    let (replies, readiness) = tokio::join!(scenario.ask_old_leader(), client.get_public("/readyz"));
    replies.expect_unavailable();
    readiness.expect_error(503, "unavailable");
    client.get_public("/healthz").await.expect(200);
    assert_eq!(stream.next().await, None);

    scenario.network.heal();
    scenario.assert_old_leader_catches_up().await;
}

#[tokio::test]
async fn an_isolated_leader_serves_nothing_even_before_its_successor_is_elected() {
    let mut scenario = Scenario::start().await;

    scenario.network.isolate(scenario.old_leader);

    let (replies, ()) = tokio::join!(scenario.ask_old_leader(), scenario.consume_and_revoke_at_majority());
    replies.expect_unavailable();

    scenario.network.heal();
    scenario.assert_old_leader_catches_up().await;
}
