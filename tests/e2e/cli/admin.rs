//! One pass over each group of administrative commands.

use std::fs;

use super::*;
use crate::harness::{Caller, Port, eventually, text};

const POLICY: &str =
    "\u{feff}[[rule]]\r\nname = 'shell'\r\naction = 'shell.run'\r\nwhen = 'size(arguments.argv) == 1'\r\n";

#[tokio::test]
async fn policy() {
    let node = first_start().await;
    fs::write(node.path("bad.toml"), "[default]\n\neffect = 'maybe'").unwrap();
    fs::write(node.path("latin.toml"), b"\n# caf\xe9").unwrap();
    run(&node, "policy check bad.toml").await.fails(1, "line 3");
    run(&node, "policy check latin.toml").await.fails(1, "line 2 is not UTF-8");
    run(&node, "policy set absent.toml").await.fails(1, "absent.toml");

    set_policy(&node, POLICY).await;
    run(&node, "policy check policy.toml --profile absent").await.shows("valid, with 1 rule");
    assert_eq!(run(&node, "policy get").await.ok(), POLICY);
    assert_eq!(run(&node, "policy get --json").await.json()["version"], 1);
    run(&node, r#"policy test shell.run --arguments '{"argv":["ls"]}'"#).await.shows("Effect ask Rule shell");

    fs::write(node.path("draft.toml"), "[default]\neffect = 'allow'").unwrap();
    run(&node, "policy test anything --policy draft.toml").await.shows("Effect allow Rule default");
}

#[tokio::test]
async fn grants() {
    let node = first_start().await;
    set_policy(&node, POLICY).await;
    let create = "grants create --rule shell --principal agent --expires-at 1h --max-calls 2 --json";
    let id = text(&run(&node, create).await.json()["id"]);
    run(&node, "exec true").await.ok();
    run(&node, "grants list").await.shows("active allow agent shell * 1 of 2");
    run(&node, &format!("grants revoke {}", &id[28..])).await.shows("revoked");
    run(&node, &format!("grants show {id}")).await.shows("Status revoked");
}

#[tokio::test]
async fn principals() {
    let node = Node::start().await;
    as_admin(&node, "principals set Billing-Bot --roles agent,viewer --namespaces 'prod/*'").await.ok();
    as_admin(&node, "principals list").await.shows("billing-bot agent, viewer prod/* - 0");
    let issued =
        as_admin(&node, "principals issue billing-bot --signing hmac --label ci --json").await.json();
    let (bot, id) = (Caller::new(&node.url, &text(&issued["api_key"])), text(&issued["id"]));
    bot.get("/me").await.expect(200);
    as_admin(&node, "principals show billing-bot").await.shows(&format!("{id} active hmac ci admin"));

    as_admin(&node, &format!("principals revoke billing-bot {}", &id[..8])).await.ok();
    bot.get("/me").await.expect(401);
    as_admin(&node, "principals delete billing-bot").await.shows("deleted");
    as_admin(&node, "principals show billing-bot").await.fails(1, "billing-bot");
}

#[tokio::test]
async fn identical_signed_calls_at_once_are_each_made() {
    let node = Node::start().await;
    let issued =
        futures_util::future::join_all([(); 4].map(|()| as_admin(&node, "principals issue admin"))).await;
    issued.into_iter().for_each(|ran| drop(ran.shows("API key csk_")));
    let admin = as_admin(&node, "principals show admin --json").await.json();
    assert_eq!(admin["credentials"].as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn a_change_that_needs_others_is_explained_and_waits_for_them() {
    let node = first_start().await;
    enrol(&node, "owner2", "owner").await;
    set_policy(&node, "[admin]\napprovals = 2\nroles = ['owner']").await;
    let approve = async |said: &str| {
        let id = &said.split_once("approvals approve ").unwrap().1[..36];
        run(&node, &format!("approvals approve {id} --profile owner2")).await.shows("its change is made")
    };

    let said = run(&node, "principals issue agent").await.shows("not yet in effect: it has 1 of 2 approvals");
    let agent =
        Caller::new(&node.url, said.split_whitespace().find(|word| word.starts_with("csk_")).unwrap());
    agent.get("/me").await.expect(401);
    approve(&said).await;
    agent.get("/me").await.expect(200);

    let said = run(&node, "principals delete agent").await.shows("not yet in effect");
    assert!(!said.contains("deleted"), "{said}");
    assert!(approve(&said).await.contains("countersign.principal.delete"));
    agent.get("/me").await.expect(401);
}

#[tokio::test]
async fn tenants_and_the_cluster() {
    let node = Node::start().await;
    as_admin(&node, "tenants set acme --pending 5").await.shows("API key csk_");
    as_admin(&node, "tenants set acme --retain 30d").await.ok();
    let shown = as_admin(&node, "tenants show acme").await.shows("Quotas 5 pending");
    assert!(shown.contains("30d"), "{shown}");
    as_admin(&node, "tenants list").await.shows("acme 0");
    as_admin(&node, "cluster status").await.shows("1 up");
    as_admin(&node, "cluster remove 1").await.fails(1, "node");
    as_admin(&node, "tenants delete acme").await.shows("deleted");
    as_admin(&node, "tenants show acme").await.fails(1, "tenant");
}

#[tokio::test]
async fn webhooks_and_deliveries() {
    let (node, receiver) = (Node::start_with("allow_networks = ['127.0.0.0/8']").await, Port::reserve());
    let url = format!("http://{}", receiver.address());
    let set = format!(
        "webhooks set chat {url}/hidden --events approval_request_created --header 'X-Token: hidden'"
    );
    as_admin(&node, &set).await.shows("whsec_");
    let listed = as_admin(&node, "webhooks list").await.shows(&format!("chat standard {url} x-token"));
    assert!(!listed.contains("hidden"), "{listed}");
    as_admin(&node, "webhooks test chat").await.fails(1, "not delivered");

    let request = text(&node.admin().submit(serde_json::json!({"action": "a"})).await["id"]);
    let list = format!("deliveries list --request {}", &request[28..]);
    as_admin(&node, &list).await.shows("queued chat APPROVAL_REQUEST_CREATED");
    let queued = text(&as_admin(&node, "deliveries list --json").await.json()["deliveries"][0]["id"]);
    as_admin(&node, &format!("deliveries retry {queued}")).await.shows("queued again");
    as_admin(&node, "webhooks delete chat").await.shows("deleted");
    let id = eventually("the delivery has failed", async || {
        let failed = as_admin(&node, "deliveries list --state failed --json").await.json();
        failed["deliveries"][0]["id"].as_str().map(String::from)
    });
    as_admin(&node, &format!("deliveries retry {}", &id.await[8..20])).await.fails(1, "webhook");
}

#[tokio::test]
async fn peers() {
    let (node, other) = (Node::start_with("allow_networks = ['127.0.0.0/8']").await, Node::start().await);
    let key = text(&as_admin(&other, "peers identity --json").await.json()["public_key"]);
    as_admin(&other, "peers identity").await.shows(&format!("Tenant default Public key {key}"));
    let address = other.port.address();
    let set =
        format!("peers set acme --addresses {address} --public-key {key} --roles approver --namespaces '*'");
    as_admin(&node, &set).await.shows("peer:acme");
    as_admin(&node, "peers list").await.shows(&format!("acme down 0 approver * {address}"));
    as_admin(&node, "peers delete acme").await.shows("deleted");
    assert_eq!(as_admin(&node, "peers list").await.ok(), "");
}
