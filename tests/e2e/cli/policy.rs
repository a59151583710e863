//! Changing a policy without doing harm: checks, previews, cases, replays and rollbacks.

use serde_json::json;

use super::*;

const REFUNDS: &str = "[[rule]]\nname = 'small'\naction = 'refund'\nwhen = 'arguments.amount < 100'\neffect = 'allow'\n\
    [[rule]]\nname = 'large'\naction = 'refund'\napprovals = 2\n";

fn refund(amount: u64) -> Value {
    json!({"action": "refund", "arguments": {"amount": amount}})
}

#[tokio::test]
async fn a_misspelt_field_holds_requests_and_a_rollback_in_one_line_frees_them() {
    let node = start_and_log_in().await;
    set_policy(&node, REFUNDS).await;
    let id = id_of(&agent_client(&node).await.submit(refund(500)).await);

    node.write("typo.toml", REFUNDS.replace("amount", "amuont"));
    let set = node.run("policy set typo.toml").await;
    assert_contains(&set.stderr, "would hold");
    assert_contains(&set.stderr, &id);
    assert_contains(&string(&show(&node, &id).await["quorum"]["reason"]), "amuont");

    let history = node.run("policy history --json").await.expect_json();
    assert_eq!(column(&history["versions"], "version"), [2, 1]);
    node.run("policy history").await.expect_output("admin");
    let earlier = node.run("policy get --version 1").await.expect_success();
    assert_eq!(earlier, REFUNDS);
    Process::spawn_with_input(node.command("policy set -"), earlier).wait().await.expect_output("version 3");

    assert_fields(&show(&node, &id).await, json!({"status": "pending", "rule": "large"}));
    node.run("policy get --version 4").await.expect_exit(1, "the newest is 3");
}

#[tokio::test]
async fn an_empty_policy_and_a_shadowed_rule_are_refused_and_an_unknown_voter_gets_a_warning() {
    let node = start_and_log_in().await;
    let two_people =
        "[[rule]]\nname = 'refunds'\naction = 'refund'\napprovals = 2\nvoters = ['admin', 'nobody']\n";
    for (policy, cause) in [
        ("".to_owned(), "line 1: the policy is empty"),
        ("\u{feff}# exported\r\n".to_owned(), "the policy is empty"),
        (
            format!("[[rule]]\nname = 'all'\naction = '*'\n{two_people}"),
            "line 4: the rule \"refunds\" would never apply",
        ),
    ] {
        node.write("policy.toml", policy);
        for command in ["check", "set"] {
            node.run(&format!("policy {command} policy.toml")).await.expect_exit(1, cause);
        }
    }

    node.write("policy.toml", two_people);
    node.run("policy set policy.toml").await.expect_exit(0, "names nobody, who does not exist");
}

#[tokio::test]
async fn a_terminal_asks_only_if_the_change_would_do_something_at_once() {
    let node = start_and_log_in().await;
    node.write("refunds.toml", REFUNDS);
    node.write("allow.toml", ALLOW_ALL_POLICY);
    Process::spawn_in_terminal(node.command("policy set refunds.toml"))
        .wait()
        .await
        .expect_output("version 1");
    let id = id_of(&agent_client(&node).await.submit(refund(500)).await);

    let mut overtaken = Process::spawn_in_terminal(node.command("policy set allow.toml"));
    overtaken.wait_for_output("Set it?").await;
    set_policy(&node, &format!("{REFUNDS}# edited")).await;
    overtaken.type_keys("y\n");
    overtaken.wait_for_output("it has changed since it was read").await;

    for (answer, status) in [("n\n", "pending"), ("y\n", "approved")] {
        let mut set = Process::spawn_in_terminal(node.command("policy set allow.toml"));
        assert_contains(&set.wait_for_output("Set it?").await, "would approve 1 of the pending requests");
        set.type_keys(answer);
        set.wait().await;
        assert_eq!(show(&node, &id).await["status"], status);
    }
}

#[tokio::test]
async fn whoever_approves_a_proposed_policy_is_shown_what_it_would_do() {
    let node = start_and_log_in().await;
    enrol(&node, "second", "owner").await;
    let id = id_of(&agent_client(&node).await.submit(refund(500)).await);
    set_policy(&node, "[admin]\napprovals = 2").await;
    node.write("deny.toml", DENY_ALL_POLICY);
    let proposal = id_of(&node.run("policy set deny.toml --json").await.expect_json()["approval"]);

    let mut approve =
        Process::spawn_in_terminal(node.command(&format!("approvals approve {proposal} --profile second")));
    let shown = approve.wait_for_output("Approve it?").await;
    approve.type_keys("n\n");
    approve.wait().await;

    assert_contains(&shown, "would deny for good 1 of the open requests");
    assert_contains(&shown, &id);
    assert_eq!(show(&node, &proposal).await["status"], "pending");
}

#[tokio::test]
async fn cases_run_without_a_node_and_fail_on_a_wrong_verdict() {
    let home = Node::new();
    home.write("policy.toml", REFUNDS);
    let run = async |cases: String| {
        home.write("cases.jsonl", cases);
        home.run("policy test --cases cases.jsonl --policy policy.toml").await
    };
    let case = |amount, expected| format!("{}\n", merged(&refund(amount), expected));
    let passing = case(5, json!({"expect": "allow"}))
        + "\n# Large ones\n"
        + &case(500, json!({"expect": "ask", "rule": "large", "required": 2}));

    run(saved_on_windows(&passing)).await.expect_output("2 of 2 cases passed");
    for wrong in [
        json!({"expect": "allow"}),
        json!({"expect": "ask", "rule": "small"}),
        json!({"expect": "ask", "required": 1}),
    ] {
        let failed = run(passing.clone() + &case(500, wrong)).await;
        assert_eq!(failed.status, Some(1));
        assert_contains(&failed.stdout, "line 5: refund: expected");
        assert_contains(&failed.stdout, "but got ask 2 by the rule large");
    }
    run(String::new()).await.expect_exit(1, "no cases");
    run(case(5, json!({}))).await.expect_exit(1, "line 1 is not a case");
}

#[tokio::test]
async fn a_replay_lists_the_past_calls_that_would_have_gone_otherwise() {
    let node = start_and_log_in().await;
    set_policy(&node, REFUNDS).await;
    let agent = agent_client(&node).await;
    agent.submit(refund(5)).await;
    let changed = id_of(&agent.submit(refund(50)).await);
    agent.submit(refund(500)).await;
    node.write("stricter.toml", REFUNDS.replace("100", "10"));

    let output = node.run("policy replay stricter.toml --since 7d").await.expect_success();

    for expected in
        [&changed, "was:      allow by the rule small", "would be: ask 2 by the rule large", "1 of 3 calls"]
    {
        assert_contains(&output, expected);
    }
    node.run("policy replay stricter.toml --since 2999-01-01").await.expect_output("0 of 0 calls");
}
