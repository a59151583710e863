//! Filtering and paging `GET /approvals` and `GET /pending`.

use serde_json::{Value, json};

use super::submit_burst;
use crate::harness::*;

/// A node with three requests, which were submitted in the order of these fields.
struct ThreeRequests {
    approved: Value,
    denied: Value,
    pending: Value,
    reader: ApiClient,
    _node: Node,
}

impl ThreeRequests {
    async fn start() -> Self {
        let Fixture { admin, bot, approver, node } = Fixture::start().await;
        let policy =
            "[[rule]]\nname = \"r\"\naction = \"drop\"\naction_class = \"deploy\"\nrisk_tier = \"high\"";
        admin.set_policy(policy).await;

        let approved =
            bot.submit(json!({"action": "read", "namespace": "prod/web", "summary": "needle"})).await;
        approver.approve(&approved).await.expect(200);
        let denied = admin.submit(json!({"action": "read", "mode": "simulate"})).await;
        approver.deny(&denied, "no").await.expect(200);
        let pending = bot.submit(json!({"action": "drop", "arguments": [1]})).await;
        Self { approved, denied, pending, reader: approver, _node: node }
    }
}

#[tokio::test]
async fn a_list_has_its_filters_its_counts_and_a_summary_of_each_request() {
    let ThreeRequests { approved, reader, _node, .. } = ThreeRequests::start().await;

    let list = reader.get("/approvals?status=Quorum_Met&limit=7").await.expect(200);

    assert_fields(
        &list,
        json!({
            "schema": 1, "filters": {"status": "approved", "order": "newest", "limit": 7}, "matched": 1,
            "counts": {"pending": 1, "approved": 1, "denied": 1, "expired": 0, "cancelled": 0, "consumed": 0},
            "truncated": false, "next": null, "integrity": {"ok": true, "reasons": []},
            "derived_view": true, "recorded": false, "proof_eligible": false,
        }),
    );
    let mut summary = reader.show(&approved).await;
    for omitted in ["arguments", "salt", "votes"] {
        summary.as_object_mut().unwrap().remove(omitted);
    }
    assert_eq!(list["requests"], json!([summary]));
}

#[tokio::test]
async fn each_filter_selects_the_matching_requests() {
    let ThreeRequests { approved, denied, pending, reader, _node } = ThreeRequests::start().await;
    let id = id_of(&denied).to_uppercase();
    let time = string(&denied["created_at"]);
    let time_in_millis = millis(&denied["created_at"]);

    for (query, expected) in [
        (String::new(), vec![&pending, &denied, &approved]),
        ("order=OLDEST".into(), vec![&approved, &denied, &pending]),
        ("status=rejected".into(), vec![&denied]),
        ("action_class=deploy&risk_tier=High".into(), vec![&pending]),
        ("effective_mode=simulate".into(), vec![&denied]),
        ("agent_id=bot".into(), vec![&pending, &approved]),
        ("namespace=prod%2Fweb".into(), vec![&approved]),
        ("namespace=prod".into(), vec![]),
        ("query=needle".into(), vec![]),
        (format!("query={}", &id[id.len() - 10..]), vec![&denied]),
        (format!("agent_id=admin&created_after={time}&created_before={time_in_millis}"), vec![&denied]),
        (format!("agent_id=admin&created_after={}", time_in_millis + 1), vec![]),
        (format!("agent_id=admin&created_before={}", time.replace('Z', "%2B00:00")), vec![&denied]),
    ] {
        let listed: Vec<_> = reader.list_requests(&query).await.iter().map(id_of).collect();
        let expected: Vec<_> = expected.into_iter().map(id_of).collect();
        assert_eq!(listed, expected, "{query}");
    }
}

#[tokio::test]
async fn a_malformed_filter_is_refused_with_its_cause() {
    let node = Node::start().await;
    let admin = node.admin();

    for (query, cause) in [
        ("limit=0", "limit"),
        ("limit=201", "limit"),
        ("limit=1&limit=2", "limit"),
        ("status=open", "status"),
        ("order=up", "order"),
        ("cursor=x", "cursor"),
        ("created_after=today", "created_after"),
        ("created_after=2030-01-01T00:00:00+01:00", "%2B"),
        ("sort=id", "sort"),
    ] {
        admin.get(&format!("/approvals?{query}")).await.expect_error_containing(400, "invalid", cause);
    }
}

#[tokio::test]
async fn the_pending_route_lists_requests_in_its_own_format() {
    let ThreeRequests { denied, pending, reader, _node, .. } = ThreeRequests::start().await;

    let row = json!({
        "id": pending["id"], "action_type": "drop", "namespace": "default", "payload": [1], "agent_id": "bot",
        "requested_by": "bot", "requested_at": pending["created_at"], "status": "pending", "decided_by": null,
        "decided_at": null,
    });
    assert_fields(
        &reader.get("/pending").await.expect(200),
        json!({"count": 1, "next": null, "pending": [row]}),
    );

    let rejected = reader.get("/pending?status=rejected").await.expect(200);
    assert_fields(&rejected["pending"][0], json!({"id": denied["id"], "decided_by": "approver1"}));
}

#[tokio::test]
async fn paging_returns_each_row_once_in_order() {
    let Fixture { admin, approver, node: _node, .. } = Fixture::start().await;
    let mut requests = submit_burst(&admin, &deploy(), 60).await;
    requests.sort_by_key(id_of);
    let oldest_first: Vec<_> = requests.iter().map(id_of).collect();
    let newest_first: Vec<_> = requests.iter().rev().map(id_of).collect();

    assert_eq!(approver.read_all_pages("/pending?limit=20", "pending", "id").await, oldest_first);

    // Open and closed requests are stored in separate tables, which a list has to merge.
    for request in requests.iter().skip(1).step_by(3) {
        approver.deny(request, "no").await.expect(200);
    }
    assert_eq!(
        approver.read_all_pages("/approvals?order=oldest&limit=7", "requests", "id").await,
        oldest_first
    );
    assert_eq!(approver.read_all_pages("/approvals?limit=7", "requests", "id").await, newest_first);

    let default_page = approver.get("/approvals").await.expect(200);
    assert_eq!(column(&default_page["requests"], "id"), newest_first[..50]);
    assert_fields(&default_page, json!({"matched": 60, "truncated": true}));

    let names = admin.read_all_pages("/principals?limit=2", "principals", "name").await;
    assert_eq!(names, ["admin", "approver1", "bot"]);
}

#[tokio::test]
async fn an_agent_lists_its_own_requests_however_many_newer_ones_others_have() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let own = bot.submit(deploy()).await;
    let others = submit_burst(&admin, &deploy(), 59).await;
    approver.deny(&others[0], "no").await.expect(200);

    let list = bot.get("/approvals?limit=1").await.expect(200);

    assert_eq!(column(&list["requests"], "id"), [id_of(&own)]);
    assert_fields(&list, json!({"matched": 1, "truncated": false, "counts": {"pending": 1, "denied": 0}}));
}
