//! Setting, reading and trying a policy.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::*;

const REFUNDS: &str = r#"# Remboursements, déjà vérifiés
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
async fn a_policy_as_people_save_it_reads_as_the_clean_one() {
    let Cast { admin, approver, node: _node, .. } = Cast::start().await;
    let shouted = REFUNDS.replace("financial", "Financial").replace("high", "HIGH").replace("owner", "Owner");
    let saved = [REFUNDS.into(), REFUNDS.replace('\n', "\r\n"), format!("\u{feff}{REFUNDS}"), shouted];
    for (version, policy) in (1..).zip(saved) {
        assert_eq!(
            admin.signed(Method::PUT, "/policy", &policy).await.expect(200),
            json!({"version": version})
        );
        let read = approver.request(Method::GET, "/policy").send().await.unwrap();
        assert_eq!(read.headers()["etag"], format!("\"{version}\""));
        assert_eq!(read.bytes().await.unwrap(), policy);
        assert_has(
            &approver.post("/policy/test", refund(json!(100.5))).await.expect(200),
            json!({"effect": "ask", "rule": "large-refunds", "action_class": "financial", "risk_tier": "high", "amount": 101,
                   "quorum": {"required": 2, "roles": ["owner", "auditor"]}, "reason": "Au-delà de 100,\nà deux"}),
        );
    }
    let candidate = json!({"action": "refund", "agent_id": "bot", "policy": "[default]\neffect = \"deny\""});
    assert_eq!(approver.post("/policy/test", candidate).await.expect(200)["effect"], "deny");
    assert_eq!(admin.get("/approvals").await.expect(200)["matched"], 0);
}

#[tokio::test]
async fn a_refused_policy_names_its_line_and_leaves_the_old_one_in_force() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin.set_policy(REFUNDS).await;
    for (from, to, line) in [
        ("risk_tier", "risk", "line 8"),
        ("> 100", ">", "line 5"),
        ("\"refunds\"", "\"large-refunds\"", "line 15"),
        ("effect = \"allow\"", "approvals = 0", "line 17"),
        ("\"high\"", "“high”", "line 8"),
    ] {
        let broken = format!("\u{feff}{}", REFUNDS.replace(from, to).replace('\n', "\r\n"));
        assert_refused(admin.signed(Method::PUT, "/policy", &broken).await, 400, "invalid", line);
    }
    let (latin1, timestamp) = (b"[default]\n# d\xe9j\xe0\n", crate::harness::now());
    let signature = admin.secret.as_ref().unwrap().sign(timestamp, "PUT", "/api/v1/policy", latin1);
    let put =
        admin.carrying(Method::PUT, "/policy", "", &(timestamp, signature.to_string())).body(&latin1[..]);
    assert_refused(Answer::of(put).await, 400, "invalid", "line 2: it is not UTF-8");
    approver.signed(Method::PUT, "/policy", "").await.refused(403, "forbidden");
    Answer::of(admin.request(Method::PUT, "/policy")).await.refused(401, "signature_required");

    assert_eq!(admin.get("/policy").await.text, REFUNDS);
    assert_has(&bot.submit(refund(json!(5))).await, json!({"status": "approved", "policy_version": 1}));
}

#[tokio::test]
async fn a_condition_that_errors_denies_and_does_not_fall_through() {
    let Cast { admin, bot, node: _node, .. } = Cast::start().await;
    admin.set_policy(REFUNDS).await;
    for call in [refund(json!("9999")), refund(json!(null)), json!({"action": "refund"})] {
        let request = bot.submit(call).await;
        assert_has(&request, json!({"status": "denied", "decided_by": "policy"}));
        assert_says(&text(&request["reason"]), "large-refunds");
        bot.consume(&request, "a").await.refused(409, "not_approved");
    }
}

#[tokio::test]
async fn submits_that_race_a_new_policy_are_all_judged_by_it() {
    let Cast { admin, bot, node: _node, .. } = Cast::start().await;
    let submits = join_all((0..8).map(async |_| {
        for _ in 0..8 {
            bot.submit(deploy()).await;
        }
    }));
    let change = async {
        bot.submit(deploy()).await;
        admin.set_policy("[default]\neffect = \"deny\"").await;
    };
    tokio::join!(submits, change);
    assert_has(&bot.get("/approvals").await.expect(200), json!({"matched": 65, "counts": {"denied": 65}}));
}
