//! `POST /approvals`

use countersign_core::Digest;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_request_has_its_defaults_or_what_was_submitted() {
    let Cast { bot, node: _node, .. } = Cast::start().await;
    let plain =
        bot.submit(json!({"action": "deploy", "summary": null, "arguments": null, "ttl": 99_999})).await;
    assert_has(
        &plain,
        json!({
            "status": "pending", "action": "deploy", "arguments": {}, "namespace": "default", "summary": null,
            "mode": "execute", "session": "default", "correlation_id": null, "tenant": "default",
            "requested_by": "bot", "agent_id": "bot", "rule": "default", "action_class": "write_low",
            "risk_tier": "medium", "amount": null, "policy_version": 0, "drifted": false, "votes": [],
            "quorum": {"required": 1, "received": 0, "eligible": 2, "including": []}, "effective_mode": "execute",
            "decided_by": null, "decided_at": null, "reason": null, "outcome": null, "origin": null,
        }),
    );
    let time = regex::Regex::new(r"^[0-9-]{10}T[0-9:]{8}\.[0-9]{3}Z$").unwrap();
    assert!(time.is_match(&text(&plain["created_at"])) && !text(&plain["id"]).contains('.'), "{plain}");
    assert_eq!(millis(&plain["expires_at"]) - millis(&plain["created_at"]), 3_600_000);
    assert_eq!(bot.show(&plain).await, plain);

    let given = json!({
        "action": "stripe.refund", "arguments": ["é\n", 1.5, null], "namespace": "prod/billing",
        "summary": "Refund <b>", "session": "run-7", "correlation_id": "t-19",
    });
    let mut body = given.clone();
    (body["mode"], body["ttl"]) = (json!("SIMULATE"), json!(600));
    let full = bot.submit(body).await;
    assert_has(&full, given);
    assert_has(&full, json!({"mode": "simulate", "effective_mode": "simulate"}));
    assert_eq!(millis(&full["expires_at"]) - millis(&full["created_at"]), 600_000);
}

#[tokio::test]
async fn the_digest_is_of_the_canonical_call_with_every_digit() {
    let Cast { bot, node: _node, .. } = Cast::start().await;
    let body = r#"{"action": "pay", "arguments": {"to": "e\u0301", "n": 9007199254740993, "f": 5.0}}"#;
    let request = Answer::of(bot.request(Method::POST, "/approvals").body(body)).await.expect(201);
    let canonical = format!(
        r#"{{"action":"pay","agent_id":"bot","arguments":{{"f":5,"n":9007199254740993,"to":"e{}"}},"namespace":"default","salt":{},"tenant":"default"}}"#,
        '\u{301}', request["salt"]
    );
    assert_eq!(request["digest"], Digest::of(canonical.as_bytes()).to_string());
    assert_eq!(request["arguments"]["n"], 9_007_199_254_740_993_u64);
}

#[tokio::test]
async fn an_idempotency_key_makes_one_request_of_many_submits() {
    let Cast { mut node, admin, bot, approver } = Cast::start().await;
    assert_ne!(bot.submit(deploy()).await["id"], bot.submit(deploy()).await["id"]);

    let keyed = bot.header("idempotency-key", "k1");
    let answers = join_all((0..32).map(|_| keyed.post("/approvals", deploy()))).await;
    assert_eq!([201, 200].map(|status| answers.iter().filter(|it| it.status == status).count()), [1, 31]);
    let request = &answers[0].json;
    assert!(answers.iter().all(|answer| answer.json["id"] == request["id"]));

    approver.approve(request).await.expect(200);
    node.kill();
    node.resume().await;
    let same = json!({"mode": "Execute", "arguments": {}, "action": "deploy", "namespace": "default"});
    assert_has(
        &keyed.post("/approvals", same).await.expect(200),
        json!({"id": request["id"], "status": "approved"}),
    );
    let other = keyed.post("/approvals", json!({"action": "deploy", "arguments": 1})).await;
    assert_eq!(other.refused(409, "idempotency_conflict")["status"], "approved");
    assert_ne!(admin.header("idempotency-key", "k1").submit(deploy()).await["id"], request["id"]);
}

#[tokio::test]
async fn a_submit_with_an_attempt_consumes_once_the_request_is_approved() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin.set_policy("[[rule]]\nname = \"reads\"\naction = \"read\"\neffect = \"allow\"").await;
    let call = |action, attempt| json!({"action": action, "attempt": attempt});
    assert_refused(bot.post("/approvals", call("read", "a")).await, 400, "invalid", "Idempotency-Key");

    let keyed = bot.header("idempotency-key", "read");
    let allowed = keyed.submit(call("read", "a")).await;
    assert_has(
        &allowed,
        json!({"status": "consumed", "decided_by": "policy", "outcome": {"state": "unknown"}}),
    );
    assert_eq!(
        keyed.post("/approvals", call("read", "a")).await.expect(200)["receipt"],
        text(&allowed["receipt"])
    );
    keyed.post("/approvals", call("read", "b")).await.refused(409, "already_consumed");
    assert_eq!(keyed.post("/approvals", json!({"action": "read"})).await.expect(200).get("receipt"), None);

    let keyed = bot.header("idempotency-key", "write");
    let asked = keyed.submit(call("write", "a")).await;
    assert_eq!((&asked["status"], asked.get("receipt")), (&json!("pending"), None));
    approver.approve(&asked).await.expect(200);
    assert!(keyed.post("/approvals", call("write", "b")).await.expect(200)["receipt"].is_string());
    assert_eq!(bot.show(&asked).await.get("receipt"), None);
}

#[tokio::test]
async fn an_agent_id_and_a_namespace_never_widen_what_a_key_may_do() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let spec = json!({"roles": ["agent"], "namespaces": ["prod/*"], "acts_as": ["ai:worker*"]});
    admin.put("/principals/bot", spec).await.expect(200);
    let call = json!({"action": "deploy", "namespace": "prod/web"});
    bot.post("/approvals", deploy()).await.refused(403, "forbidden");
    approver.post("/approvals", deploy()).await.refused(403, "forbidden");
    let request = bot.header("x-agent-id", "AI:Worker-1").submit(call.clone()).await;
    assert_has(&request, json!({"agent_id": "AI:Worker-1", "requested_by": "bot"}));
    for agent_id in ["admin", "", "host:laptop", "HOST:laptop"] {
        bot.header("x-agent-id", agent_id)
            .post("/approvals", call.clone())
            .await
            .refused(403, "agent_id_refused");
    }
    approver.header("x-agent-id", "Host:x").get("/pending").await.refused(403, "agent_id_refused");

    let foreign = admin.submit(call).await;
    bot.header("x-agent-id", "admin").get(&path_of(&foreign, "")).await.refused(404, "not_found");
    let decided = approver.header("x-agent-id", "ai:dashboard@host").approve(&request).await;
    assert_eq!(decided.expect(200)["decided_by"], "approver1");
}
