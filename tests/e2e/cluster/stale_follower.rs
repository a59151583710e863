//! A write takes no read barrier, so a follower may prepare it from outdated state. Its reply must be that of
//! the current state all the same.

use std::time::Duration;

use serde_json::json;

use super::network_proxy::NetworkProxy;
use crate::harness::*;

/// How long the submit gets to reach the follower. If it takes longer, the follower is merely up to date.
const HEAD_START: Duration = Duration::from_millis(300);

/// Returns the reply to a submit by `bot`, through a follower that has missed `change`.
async fn submit_after_missed_change(change: impl AsyncFnOnce(&RetryingClient), roles: &[&str]) -> Reply {
    let mut cluster = Cluster::new(3, "");
    let network = NetworkProxy::install(&mut cluster).await;
    cluster.start_all().await;
    cluster.expect_voters(&[1, 2, 3]).await;

    let admin = cluster.admin();
    let bot = admin.create_agent("bot").await;
    admin.put("/principals/bot", json!({"roles": roles})).await;
    let follower = cluster.ids_except(cluster.leader(0).await)[0];
    let bot = cluster.via(&[follower], &bot);
    bot.get("/me").await;

    network.isolate(follower);
    change(&cluster.via(&cluster.ids_except(follower), &admin)).await;
    let heal = async {
        tokio::time::sleep(HEAD_START).await;
        network.heal();
    };
    let submit = bot.retry(|client| async move { client.post("/approvals", deploy()).await });
    tokio::join!(submit, heal).0
}

#[tokio::test]
async fn a_role_that_was_just_given_counts() {
    let make_agent = async |admin: &RetryingClient| {
        admin.put("/principals/bot", json!({"roles": ["agent"]})).await;
    };
    submit_after_missed_change(make_agent, &["viewer"]).await.expect(201);
}

#[tokio::test]
async fn a_key_that_was_just_revoked_is_refused() {
    let delete = async |admin: &RetryingClient| admin.delete("/principals/bot").await;
    submit_after_missed_change(delete, &["agent"]).await.expect_error(401, "unauthenticated");
}

#[tokio::test]
async fn a_policy_that_was_just_set_judges_the_call() {
    let deny_all = async |admin: &RetryingClient| {
        admin
            .try_send_signed(reqwest::Method::PUT, "/policy", "[default]\neffect = 'deny'")
            .await
            .expect(200);
    };
    let request = submit_after_missed_change(deny_all, &["agent"]).await.expect(201);
    assert_eq!((&request["status"], &request["drifted"]), (&json!("denied"), &json!(false)));
}
