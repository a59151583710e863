//! Scenarios that flood every route of the API, at the limits that the documentation states.

use serde_json::{Value, json};

use super::costly::{MEGABYTE, call_of_size, consume, enrol_device, grant, largest_policy};
use super::scenario::Scenario;
use super::script::Call;
use super::script::Caller::{Agent, Anonymous, Operator, Owner, Viewer};

/// How many API calls one kind of caller may have running and waiting.
const MAX_CALLS: usize = 128 + 1024;
const MAX_TEXT_BYTES: usize = 4096;

pub fn scenarios() -> Vec<Scenario> {
    let groups = [request_scenarios(), reading_scenarios(), administration_scenarios(), node_scenarios()];
    groups.into_iter().flatten().collect()
}

fn small_submit() -> Call {
    Call::submit(call_of_size(0))
}

fn request_scenarios() -> Vec<Scenario> {
    let text = "x".repeat(MAX_TEXT_BYTES);
    let large = call_of_size(MEGABYTE);
    let many_keys: Value = (0..80_000).map(|n| (format!("k{n}"), n % 10)).collect();
    let nested = (0..62).fold(json!("$n"), |inner, _| json!([inner]));
    let context = json!({"text": "x".repeat((64 << 10) - 20)});
    let expanding = format!(r#"{{"action":"sum","arguments":[{}0]}}"#, "1e20,".repeat(MEGABYTE / 5));
    let largest_vote = json!({"decision": "approve", "reason": text}).to_string() + &" ".repeat(27 << 10);
    let outcome = json!({"attempt": "a", "state": "failed", "detail": text});

    let mut batch = vec![small_submit(); 200];
    batch.push(
        Call::new(Owner, "POST approvals/batch", r#"{"decisions":$votes}"#, 200)
            .containing(r#""approved":200"#),
    );

    vec![
        Scenario::new("submit", "submits with the largest text, object, nesting, context and numbers")
            .flood_each(
                16,
                [
                    Call::submit(&large),
                    Call::submit(json!({"action": "a", "arguments": many_keys})),
                    Call::submit(
                        json!({"action": "a", "arguments": nested, "context": context, "summary": text}),
                    ),
                    Call::new(Agent, "POST approvals", expanding, 413),
                ],
            ),
        Scenario::new("lifecycle", "reads, votes, consumes, outcomes, erasures and cancellations of 1 MB")
            .flood(
                12,
                [
                    Call::submit(&large),
                    Call::get(Viewer, "approvals/$id"),
                    Call::vote(largest_vote),
                    consume(large.clone()),
                    Call::new(Agent, "POST approvals/$id/outcome", outcome, 200),
                    Call::signed("POST approvals/$id/erase", "{}", 200),
                ],
            )
            .flood(
                4,
                [
                    Call::submit(&large),
                    Call::new(Agent, "POST approvals/$id/cancel", json!({"reason": text}), 200),
                ],
            ),
        Scenario::new("cycles", "small cycles on 1,152 connections")
            .flood(MAX_CALLS, [small_submit(), Call::approve(), consume(call_of_size(0))]),
        Scenario::new("batches", "batches of 200 votes").flood(16, batch),
        Scenario::new("a2a", "A2A messages of 1 MB, and reads of tasks")
            .set_up(1000, [small_submit()])
            .flood_each(
                16,
                [
                    a2a(
                        "SendMessage",
                        json!({
                            "message": {"messageId": "$n", "role": "ROLE_USER", "parts": [{"data": large}]},
                            "configuration": {"returnImmediately": true},
                        }),
                    ),
                    a2a("GetTask", json!({"id": "$id"})),
                ],
            ),
    ]
}

fn a2a(method: &str, params: Value) -> Call {
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    Call::new(Agent, "POST /a2a", body, 200).with_headers("a2a-version: 1.0\r\n").containing(r#""result""#)
}

fn reading_scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("lists", "the largest pages of 10,000 pending requests")
            .set_up(10_000, [Call::submit(call_of_size(1000))])
            .flood_each(
                16,
                [
                    Call::get(Viewer, "pending"),
                    Call::get(Owner, "pending"),
                    Call::get(Agent, "approvals?limit=200"),
                    Call::get(Viewer, "approvals?limit=200&action=upload"),
                    Call::get(Owner, "approvals?text=absent"),
                ],
            ),
        Scenario::new("polls", "10,000 long polls that one cancellation ends")
            .set_up(1, [small_submit()])
            .hold(10_000, Call::get(Agent, "approvals/$id?wait=60"))
            .flood(1, [Call::new(Agent, "POST approvals/$id/cancel", "{}", 200).or_refused(409)]),
        Scenario::new("streams", "submits that 1,000 unread streams follow")
            .hold(1000, Call::get(Viewer, "approvals/stream"))
            .flood(64, [small_submit()]),
        Scenario::new(
            "audit",
            "pages with proofs, bundles, checkpoints and summaries of the log of 10,000 requests",
        )
        .set_up(10_000, [small_submit(), Call::approve()])
        .flood_each(
            16,
            [
                Call::get(Owner, "audit?limit=1000&size=1000"),
                Call::get(Owner, "audit?request=$id"),
                Call::get(Owner, "audit/bundle/$id"),
                Call::get(Owner, "audit/checkpoint"),
                Call::get(Owner, "audit/proof?index=1"),
                Call::get(Owner, "audit/summary"),
            ],
        ),
    ]
}

fn administration_scenarios() -> Vec<Scenario> {
    let policy = largest_policy();
    let patterns = Vec::from_iter((0..200).map(|n| format!("{n:0>255}*")));
    let principal = json!({"roles": ["agent"], "namespaces": patterns, "acts_as": patterns});
    // Webhooks and peers point at the node itself, which refuses them.
    let webhook = json!({"url": "http://$node/healthz", "headers": {"x-token": "x".repeat(8000)}});
    let peer = json!({
        "addresses": vec!["$node"; 16], "tenant": "absent", "public_key": "$key",
        "roles": ["approver"], "namespaces": ["*"],
    });

    vec![
        Scenario::new("policy", "writes, reads, tests and previews of a policy of 20,000 rules")
            .set_up(1, [Call::put_policy(&policy)])
            .flood_each(
                8,
                [
                    Call::put_policy(format!("{policy}# $n")),
                    Call::new(Viewer, "POST policy/preview", &policy, 200),
                    Call::new(Viewer, "POST policy/replay", &policy, 200),
                    Call::get(Viewer, "policy/history"),
                    Call::get(Viewer, "policy"),
                    Call::new(Viewer, "POST policy/test", json!({"action": "a", "policy": policy}), 200),
                ],
            ),
        Scenario::new("grants", "the routes of grants, and submits by a principal that has 200")
            .set_up(200, [Call::signed("POST grants", grant("default", "bot"), 201)])
            .flood_each(16, [small_submit(), Call::get(Viewer, "grants?limit=200")])
            .flood(
                32,
                [
                    Call::signed("POST grants", grant("default", "watcher"), 201).capturing("id"),
                    Call::get(Viewer, "grants/$id"),
                    Call::signed("DELETE grants/$id", "", 204),
                ],
            ),
        Scenario::new(
            "identity",
            "the routes of principals and keys, with 1,000 credentials and 400 patterns",
        )
        .set_up(998, enrol_device(json!({})))
        .flood(16, enrol_device(json!({})))
        .flood(
            16,
            [
                Call::signed("PUT principals/p$n", principal, 201),
                Call::signed("POST principals/p$n/credentials", "{}", 201),
                Call::signed("DELETE principals/p$n", "", 204),
            ],
        )
        .flood_each(
            8,
            [
                Call::get(Owner, "principals"),
                Call::get(Owner, "principals/admin"),
                Call::get(Agent, "me"),
                Call::get(Agent, "identity"),
                Call::signed("POST identity/rotate", json!({"leaked": true}), 200),
            ],
        ),
        Scenario::new("webhooks", "the routes of webhooks and deliveries, and submits to 32 webhooks")
            .set_up(31, [Call::signed("PUT webhooks/w$n", &webhook, 201)])
            .set_up(1, [small_submit()])
            .flood_each(
                16,
                [small_submit(), Call::get(Owner, "webhooks"), Call::get(Owner, "deliveries?state=failed")],
            )
            .flood(
                8,
                [
                    Call::get(Owner, "deliveries?limit=200").capturing("id"),
                    Call::new(Owner, "POST deliveries/$id/retry", "", 200).or_refused(409),
                ],
            )
            .flood(
                1,
                [
                    Call::signed("PUT webhooks/w$n", &webhook, 201).or_refused(409),
                    Call::new(Owner, "POST webhooks/w$n/test", "", 200),
                    Call::signed("DELETE webhooks/w$n", "", 204),
                ],
            ),
        Scenario::new("peers", "the routes of peers, and submits to 32 peers")
            .set_up(31, [Call::signed("PUT peers/p$n", &peer, 201)])
            .flood_each(16, [small_submit(), Call::get(Owner, "peers")])
            .flood(
                1,
                [
                    Call::signed("PUT peers/p$n", &peer, 201).or_refused(409),
                    Call::signed("DELETE peers/p$n", "", 204),
                ],
            ),
    ]
}

fn node_scenarios() -> Vec<Scenario> {
    let device = json!({"tenant": "noisy0", "credential": "$id"});
    let from_console = |route, body: &Value, status| {
        Call::new(Anonymous, route, body, status).with_headers("sec-fetch-site: same-origin\r\n")
    };

    vec![
        Scenario::new("operator", "the routes of tenants and the cluster")
            .flood(
                8,
                [
                    Call::signed("PUT tenants/t$n", "{}", 201).by(Operator),
                    Call::get(Operator, "tenants/t$n"),
                    Call::signed("DELETE tenants/t$n", "", 204).by(Operator),
                ],
            )
            .flood_each(
                8,
                [
                    Call::get(Operator, "tenants"),
                    Call::get(Operator, "cluster"),
                    Call::get(Operator, "/metrics"),
                    Call::signed("PUT cluster/nodes/2", json!({"address": "$node"}), 403),
                    Call::signed("DELETE cluster/nodes/2", "", 403).or_refused(401),
                ],
            ),
        Scenario::new("public", "the routes that need no key").set_up(1, enrol_device(json!({}))).flood_each(
            8,
            [
                Call::get(Anonymous, "/healthz"),
                Call::get(Anonymous, "/readyz"),
                Call::get(Anonymous, "/metrics"),
                Call::get(Anonymous, "/.well-known/agent-card.json"),
                Call::get(Anonymous, "/console/"),
                Call::get(Anonymous, "openapi.json"),
                Call::get(Anonymous, "tenants/noisy0/jwks.json"),
                Call::new(Anonymous, "GET me", "", 401).with_headers("x-api-key: $n\r\n"),
                Call::new(Anonymous, "POST /operator", "{}", 401),
                from_console("POST /console/device/enrol", &json!({"code": "$n", "public_key": "$key"}), 404),
                from_console("POST /console/device/renew", &device, 401),
                from_console("POST /console/device/sign-out", &device, 401),
            ],
        ),
    ]
}
