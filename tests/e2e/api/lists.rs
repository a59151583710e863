//! `GET /approvals` and `GET /pending`

use serde_json::json;

use super::*;

/// One field of every row of a collection, a page at a time.
pub async fn paged(caller: &Caller, query: &str, plural: &str, field: &str) -> Vec<Value> {
    let (mut rows, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = caller.get(&format!("{query}{cursor}")).await.expect(200);
        rows.extend(column(&page[plural], field));
        match page.get("next").unwrap() {
            Value::Null => return rows,
            next => cursor = format!("&cursor={}", text(next)),
        }
    }
}

#[tokio::test]
async fn a_list_filters_and_says_how() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin
        .set_policy(
            "[[rule]]\nname = \"r\"\naction = \"drop\"\naction_class = \"deploy\"\nrisk_tier = \"high\"",
        )
        .await;
    let approved = bot.submit(json!({"action": "read", "namespace": "prod/web", "summary": "needle"})).await;
    approver.approve(&approved).await.expect(200);
    let denied = admin.submit(json!({"action": "read", "mode": "simulate"})).await;
    approver.deny(&denied, "no").await.expect(200);
    let pending = bot.submit(json!({"action": "drop", "arguments": [1]})).await;

    let mut list = approver.get("/approvals?status=Quorum_Met&limit=7").await.expect(200);
    assert_has(
        &list,
        json!({"schema": 1, "filters": {"status": "approved", "order": "newest", "limit": 7}, "matched": 1,
               "counts": {"pending": 1, "approved": 1, "denied": 1, "expired": 0, "cancelled": 0, "consumed": 0},
               "truncated": false, "next": null, "integrity": {"ok": true, "reasons": []},
               "derived_view": true, "recorded": false, "proof_eligible": false}),
    );
    let mut whole = approver.show(&approved).await;
    whole.as_object_mut().unwrap().retain(|field, _| !["arguments", "salt", "votes"].contains(&&**field));
    assert_eq!(list["requests"].take(), json!([whole]));

    let (at, id) = (&denied["created_at"], text(&denied["id"]).to_uppercase());
    for (query, wanted) in [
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
        (format!("agent_id=admin&created_after={}&created_before={}", text(at), millis(at)), vec![&denied]),
        (format!("agent_id=admin&created_after={}", millis(at) + 1), vec![]),
        (format!("agent_id=admin&created_before={}", text(at).replace('Z', "%2B00:00")), vec![&denied]),
    ] {
        let list = approver.get(&format!("/approvals?{query}")).await.expect(200);
        assert_eq!(column(&list["requests"], "id"), column(&json!(wanted), "id"), "{query}");
    }
    for query in
        ["limit=0", "limit=201", "status=open", "order=up", "cursor=x", "created_after=today", "sort=id"]
    {
        let field = query.split_once('=').unwrap().0;
        assert_refused(approver.get(&format!("/approvals?{query}")).await, 400, "invalid", field);
    }
    let unescaped = approver.get("/approvals?created_after=2030-01-01T00:00:00+01:00").await;
    assert_refused(unescaped, 400, "invalid", "%2B");
    assert_refused(approver.get("/approvals?limit=1&limit=2").await, 400, "invalid", "limit");

    assert_has(
        &approver.get("/pending").await.expect(200),
        json!({"count": 1, "next": null, "pending": [{
            "id": pending["id"], "action_type": "drop", "namespace": "default", "payload": [1], "agent_id": "bot",
            "requested_by": "bot", "requested_at": pending["created_at"], "status": "pending", "decided_by": null,
            "decided_at": null,
        }]}),
    );
    let snapshot = approver.get("/pending?status=rejected").await.expect(200);
    assert_has(&snapshot["pending"][0], json!({"id": denied["id"], "decided_by": "approver1"}));
}

#[tokio::test]
async fn pages_hold_each_row_once_and_a_busy_neighbour_hides_none() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let mut ids = vec![bot.submit(deploy()).await["id"].clone()];
    ids.extend(column(&json!(burst(&admin, &deploy(), 59).await), "id"));
    ids.sort_by_key(text);
    assert_eq!(paged(&approver, "/pending?limit=20", "pending", "id").await, ids);
    for id in ids.iter().skip(1).step_by(3) {
        approver.deny(&json!({"id": id}), "no").await.expect(200);
    }
    assert_eq!(paged(&approver, "/approvals?order=oldest&limit=7", "requests", "id").await, ids);
    let own = bot.get("/approvals?limit=1").await.expect(200);
    assert_eq!(column(&own["requests"], "id"), ids[..1]);
    assert_has(&own, json!({"matched": 1, "truncated": false, "counts": {"pending": 1, "denied": 0}}));

    ids.reverse();
    assert_eq!(paged(&approver, "/approvals?limit=7", "requests", "id").await, ids);
    let first = approver.get("/approvals").await.expect(200);
    assert_eq!(column(&first["requests"], "id"), ids[..50]);
    assert_has(&first, json!({"matched": 60, "truncated": true}));
    assert_eq!(
        paged(&admin, "/principals?limit=2", "principals", "name").await,
        ["admin", "approver1", "bot"]
    );
}
