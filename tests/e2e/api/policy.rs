//! Setting, reading and testing a policy.

use std::cell::Cell;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

const REFUNDS_POLICY: &str = r#"# Remboursements, déjà vérifiés
[[rule]]
name = "large-refunds"
action = "refund"
when = "arguments.amount > 100"
amount = "arguments.amount"
action_class = "financial"
risk_tier = "high"
roles = ["owner", "auditor"]
reason = """
Au-delà de 100,
à deux"""

[[rule]]
name = "refunds"
action = "refund"
effect = "allow"
"#;

fn refund(amount: Value) -> Value {
    json!({"action": "refund", "arguments": {"amount": amount}})
}

#[tokio::test]
async fn line_endings_a_byte_order_mark_and_letter_case_do_not_change_a_policys_meaning() {
    let Fixture { admin, approver, node: _node, .. } = Fixture::start().await;
    let variants = [
        REFUNDS_POLICY.to_owned(),
        REFUNDS_POLICY.replace('\n', "\r\n"),
        format!("\u{feff}{REFUNDS_POLICY}"),
        REFUNDS_POLICY.replace("financial", "Financial").replace("high", "HIGH").replace("owner", "Owner"),
    ];

    for (version, policy) in (1..).zip(variants) {
        assert_eq!(admin.put_policy(&policy).await.expect(200), json!({"version": version}));

        // The body is compared as bytes, because decoding it as text would drop a byte order mark.
        let stored = approver.build(Method::GET, "/policy").send().await.unwrap();
        assert_eq!(stored.headers()["etag"], format!("\"{version}\""));
        assert_eq!(stored.bytes().await.unwrap(), policy);

        assert_fields(
            &approver.post("/policy/test", refund(json!(100.5))).await.expect(200),
            json!({
                "effect": "ask", "rule": "large-refunds", "action_class": "financial", "risk_tier": "high",
                "amount": 101, "quorum": {"required": 2, "roles": ["owner", "auditor"]},
                "reason": "Au-delà de 100,\nà deux",
            }),
        );
    }
    assert_eq!(admin.count_requests().await, 0);
}

#[tokio::test]
async fn a_draft_policy_can_be_tested_without_creating_a_request() {
    let Fixture { admin, approver, node: _node, .. } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;

    let test =
        json!({"action": "refund", "arguments": {"amount": 1}, "agent_id": "bot", "policy": DENY_ALL_POLICY});
    assert_eq!(approver.post("/policy/test", test).await.expect(200)["effect"], "deny");
    assert_eq!(admin.count_requests().await, 0);
}

#[tokio::test]
async fn an_invalid_policy_is_refused_with_its_line_and_the_old_one_stays_in_force() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;

    for (correct, wrong, line) in [
        ("risk_tier", "risk", "line 8"),
        ("> 100", ">", "line 5"),
        ("\"refunds\"", "\"large-refunds\"", "line 15"),
        ("effect = \"allow\"", "approvals = 0", "line 17"),
        ("\"high\"", "“high”", "line 8"),
    ] {
        let invalid = saved_on_windows(&REFUNDS_POLICY.replace(correct, wrong));
        admin.put_policy(&invalid).await.expect_error_containing(400, "invalid", line);
    }

    let latin1 = b"[default]\n# d\xe9j\xe0\n";
    let signature = admin.sign_at(now(), "PUT", "/api/v1/policy", latin1);
    let reply = admin.send_with_signature(Method::PUT, "/policy", latin1, &signature).await;
    reply.expect_error_containing(400, "invalid", "line 2 is not UTF-8");

    assert_eq!(admin.get("/policy").await.text, REFUNDS_POLICY);
    assert_fields(&bot.submit(refund(json!(5))).await, json!({"status": "approved", "policy_version": 1}));
}

#[tokio::test]
async fn setting_a_policy_needs_an_owners_signature() {
    let Fixture { admin, approver, node: _node, .. } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;

    approver.put_policy("").await.expect_error(403, "forbidden");
    send(admin.build(Method::PUT, "/policy")).await.expect_error(401, "signature_required");

    assert_eq!(admin.get("/policy").await.text, REFUNDS_POLICY);
}

#[tokio::test]
async fn a_condition_that_fails_to_evaluate_denies_the_call_instead_of_skipping_the_rule() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;

    for call in [refund(json!("9999")), refund(json!(null)), json!({"action": "refund"})] {
        let request = bot.submit(call).await;
        assert_fields(&request, json!({"status": "denied", "decided_by": "policy"}));
        assert_contains(&string(&request["reason"]), "large-refunds");
        bot.consume(&request, "a").await.expect_error(409, "not_approved");
    }
}

#[tokio::test]
async fn a_new_policy_applies_to_every_submit_that_races_with_it() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let submitted = Cell::new(0);
    let policy_is_set = Cell::new(false);

    // The submits continue until the policy is set, so some are always in flight while it changes.
    let submit_repeatedly = async |_| {
        while !policy_is_set.get() {
            bot.submit(deploy()).await;
            submitted.set(submitted.get() + 1);
        }
    };
    let set_policy = async {
        wait_until("the submits are running", async || submitted.get() >= 8).await;
        admin.set_policy(DENY_ALL_POLICY).await;
        policy_is_set.set(true);
    };
    tokio::join!(join_all((0..8).map(submit_repeatedly)), set_policy);

    let list = bot.get("/approvals").await.expect(200);
    assert_fields(&list, json!({"matched": submitted.get(), "counts": {"denied": submitted.get()}}));
}
