//! The administrative commands. The API's tests cover the rules, so these check arguments and output.

use futures_util::future::join_all;
use serde_json::json;

use super::*;

const SHELL_POLICY: &str =
    "\u{feff}[[rule]]\r\nname = 'shell'\r\naction = 'shell.run'\r\nwhen = 'size(arguments.argv) == 1'\r\n";

#[tokio::test]
async fn policy_check_validates_a_file_without_a_node_or_a_profile() {
    let home = Node::new();
    home.write("valid.toml", SHELL_POLICY);
    home.write("invalid.toml", "[default]\n\neffect = 'maybe'");
    home.write("latin1.toml", b"\n# caf\xe9");

    home.run("policy check valid.toml --profile absent").await.expect_output("valid, with 1 rule");
    home.run("policy check invalid.toml").await.expect_exit(1, "line 3");
    home.run("policy check latin1.toml").await.expect_exit(1, "line 2 is not UTF-8");
}

#[tokio::test]
async fn policy_get_prints_exactly_what_policy_set_stored() {
    let node = start_and_log_in().await;

    node.run("policy set absent.toml").await.expect_exit(1, "absent.toml");
    set_policy(&node, SHELL_POLICY).await;

    assert_eq!(node.run("policy get").await.expect_success(), SHELL_POLICY);
    assert_eq!(node.run("policy get --json").await.expect_json()["version"], 1);
}

#[tokio::test]
async fn policy_test_evaluates_a_call_under_the_current_policy_or_a_draft() {
    let node = start_and_log_in().await;
    set_policy(&node, SHELL_POLICY).await;
    node.write("draft.toml", ALLOW_ALL_POLICY);

    node.run(r#"policy test shell.run --arguments '{"argv":["ls"]}'"#)
        .await
        .expect_output("Effect ask Rule shell");
    node.run("policy test anything --policy draft.toml").await.expect_output("Effect allow Rule default");
}

#[tokio::test]
async fn a_grant_can_be_created_used_and_revoked() {
    let node = start_and_log_in().await;
    set_policy(&node, SHELL_POLICY).await;

    let create = "grants create --rule shell --principal agent --expires-at 1h --max-calls 2 --json";
    let id = id_of(&node.run(create).await.expect_json());
    node.run("exec true").await.expect_success();
    node.run("grants list").await.expect_output("active allow agent shell * 1 of 2");

    node.run(&format!("grants revoke {}", id_suffix(&id))).await.expect_output("revoked");
    node.run(&format!("grants show {id}")).await.expect_output("Status revoked");
}

#[tokio::test]
async fn a_principal_can_be_created_listed_and_deleted() {
    let node = Node::start().await;

    run_as_admin(&node, "principals set Billing-Bot --roles agent,viewer --namespaces 'prod/*'")
        .await
        .expect_success();
    run_as_admin(&node, "principals list").await.expect_output("billing-bot agent, viewer prod/* - 0");

    run_as_admin(&node, "principals delete billing-bot").await.expect_output("deleted");
    run_as_admin(&node, "principals show billing-bot").await.expect_exit(1, "billing-bot");
}

#[tokio::test]
async fn a_credential_can_be_issued_shown_and_revoked() {
    let node = Node::start().await;
    run_as_admin(&node, "principals set bot --roles agent").await.expect_success();

    let issued =
        run_as_admin(&node, "principals issue bot --signing hmac --label ci --json").await.expect_json();
    let id = id_of(&issued);
    let bot = ApiClient::from_issued(&node.url, &issued);
    bot.get("/me").await.expect(200);
    run_as_admin(&node, "principals show bot").await.expect_output(&format!("{id} active hmac ci admin"));

    run_as_admin(&node, &format!("principals revoke bot {}", &id[..8])).await.expect_success();
    bot.get("/me").await.expect(401);
}

/// Identical commands in the same second produce identical signatures, which a node refuses as replays.
#[tokio::test]
async fn identical_signed_commands_that_run_at_once_all_take_effect() {
    let node = Node::start().await;

    for finished in join_all((0..4).map(|_| run_as_admin(&node, "principals issue admin"))).await {
        finished.expect_output("API key csk_");
    }

    let admin = run_as_admin(&node, "principals show admin --json").await.expect_json();
    assert_eq!(array(&admin["credentials"]).len(), 5);
}

#[tokio::test]
async fn a_command_that_only_creates_a_proposal_says_so_and_how_to_approve_it() {
    let node = start_and_log_in().await;
    enrol(&node, "owner2", "owner").await;
    set_policy(&node, "[admin]\napprovals = 2\nroles = ['owner']").await;
    let approve_as_instructed = async |output: &str| {
        let id = id_after(output, "approvals approve ");
        node.run(&format!("approvals approve {id} --profile owner2"))
            .await
            .expect_output("its change is made")
    };

    let output =
        node.run("principals issue agent").await.expect_output("not yet in effect: it has 1 of 2 approvals");
    let api_key = output.split_whitespace().find(|word| word.starts_with("csk_")).unwrap();
    let agent = ApiClient::new(&node.url, api_key);
    agent.get("/me").await.expect(401);
    approve_as_instructed(&output).await;
    agent.get("/me").await.expect(200);

    let output = node.run("principals delete agent").await.expect_output("not yet in effect");
    assert!(!output.contains("deleted"), "{output}");
    assert_contains(&approve_as_instructed(&output).await, "countersign.principal.delete");
    agent.get("/me").await.expect(401);
}

#[tokio::test]
async fn a_tenant_can_be_created_updated_listed_and_deleted() {
    let node = Node::start().await;

    run_as_admin(&node, "tenants set acme --pending 5").await.expect_output("API key csk_");
    run_as_admin(&node, "tenants set acme --retain 30d").await.expect_success();
    let shown = run_as_admin(&node, "tenants show acme").await.expect_output("Quotas 5 pending");
    assert_contains(&shown, "30d");
    run_as_admin(&node, "tenants set acme --stored-bytes 9000").await.expect_success();
    run_as_admin(&node, "tenants show acme").await.expect_output("Retains 30d");
    run_as_admin(&node, "tenants set acme --retain none").await.expect_success();
    let shown = run_as_admin(&node, "tenants show acme").await.expect_output("Retains for ever");
    assert_contains(&shown, "9000 stored bytes");
    let unset = run_as_admin(&node, "tenants set acme --stored-bytes none --json").await.expect_json();
    assert!(unset["quotas"]["stored_bytes"].is_null(), "{unset}");
    run_as_admin(&node, "tenants list").await.expect_output("acme 0");

    run_as_admin(&node, "tenants delete acme").await.expect_output("deleted");
    run_as_admin(&node, "tenants show acme").await.expect_exit(1, "tenant");
}

#[tokio::test]
async fn a_proposal_shows_all_of_a_tenants_settings_as_they_would_be() {
    let node = Node::start().await;
    let admin = node.admin();
    admin.create_tenant("acme", json!({"retain": 604_800, "quotas": {"submits_per_second": 5}})).await;
    admin.create_principal("other", "owner").await;
    admin.set_policy("[admin]\napprovals = 2").await;

    let command = "tenants set acme --retain none --submits-per-second None --pending 7 --json";
    let proposed = run_as_admin(&node, command).await.expect_json();

    let arguments = &proposed["approval"]["arguments"];
    let mut expected = arguments["before"].clone();
    assert_eq!(expected["retain"], 604_800);
    expected["retain"] = json!(null);
    expected["quotas"]["submits_per_second"] = json!(null);
    expected["quotas"]["pending"] = json!(7);
    assert_eq!(arguments["after"], expected);
}

#[tokio::test]
async fn a_standalone_node_is_a_cluster_of_one_that_cannot_be_removed() {
    let node = Node::start().await;

    run_as_admin(&node, "cluster status").await.expect_output("1 up");
    run_as_admin(&node, "cluster remove 1").await.expect_exit(1, "node");
}

/// Creates the webhook `chat` with secrets in its path and its header. Nothing listens on `port`.
async fn create_unreachable_webhook(node: &Node, port: &Port) {
    let url = port.url();
    let set = format!(
        "webhooks set chat {url}/hidden --events approval_request_created --header 'X-Token: hidden'"
    );
    run_as_admin(node, &set).await.expect_output("whsec_");
}

#[tokio::test]
async fn a_webhook_is_listed_without_its_secrets() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let port = Port::reserve();
    create_unreachable_webhook(&node, &port).await;

    let list = run_as_admin(&node, "webhooks list")
        .await
        .expect_output(&format!("chat standard {} x-token", port.url()));

    assert!(!list.contains("hidden"), "{list}");
}

#[tokio::test]
async fn webhooks_test_fails_if_the_receiver_is_unreachable() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let port = Port::reserve();
    create_unreachable_webhook(&node, &port).await;

    run_as_admin(&node, "webhooks test chat").await.expect_exit(1, "not delivered");
}

#[tokio::test]
async fn a_delivery_can_be_retried_until_its_webhook_is_deleted() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let port = Port::reserve();
    create_unreachable_webhook(&node, &port).await;
    let request_id = id_of(&node.admin().submit(json!({"action": "a"})).await);

    let list = format!("deliveries list --request {}", id_suffix(&request_id));
    run_as_admin(&node, &list).await.expect_output("queued chat APPROVAL_REQUEST_CREATED");
    let queued_id =
        id_of(&run_as_admin(&node, "deliveries list --json").await.expect_json()["deliveries"][0]);
    run_as_admin(&node, &format!("deliveries retry {queued_id}")).await.expect_output("queued again");

    run_as_admin(&node, "webhooks delete chat").await.expect_output("deleted");
    let failed_id = wait_for("the delivery has failed", async || {
        let failed = run_as_admin(&node, "deliveries list --state failed --json").await.expect_json();
        failed["deliveries"].get(0).map(id_of)
    })
    .await;
    run_as_admin(&node, &format!("deliveries retry {}", &failed_id[8..20])).await.expect_exit(1, "webhook");
}

#[tokio::test]
async fn a_peer_can_be_added_by_its_identity_listed_and_deleted() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let other = Node::start().await;
    let address = other.port.address();
    let key = string(&run_as_admin(&other, "peers identity --json").await.expect_json()["public_key"]);
    run_as_admin(&other, "peers identity").await.expect_output(&format!("Tenant default Public key {key}"));

    let set =
        format!("peers set acme --addresses {address} --public-key {key} --roles approver --namespaces '*'");
    run_as_admin(&node, &set).await.expect_output("peer:acme");
    run_as_admin(&node, "peers list").await.expect_output(&format!("acme down 0 approver * {address}"));

    run_as_admin(&node, "peers delete acme").await.expect_output("deleted");
    assert_eq!(run_as_admin(&node, "peers list").await.expect_success(), "");
}
