//! Commands that search a list, whose pages can be short or empty although more rows match.

use serde_json::json;

use super::http_proxy::start_proxy;
use super::*;

/// A cursor that comes before every request, when the newest is first.
const BEFORE_NEWEST: &str = "ffffffff-ffff-7fff-bfff-ffffffffffff";

async fn submit_with_summary(agent: &ApiClient, summary: &str) -> String {
    id_of(&agent.submit(json!({"action": "deploy", "summary": summary})).await)
}

/// Submits more text than the node searches for one page.
async fn submit_filler(agent: &ApiClient) {
    for _ in 0..45 {
        agent.submit(json!({"action": "filler", "arguments": {"text": "x".repeat(250_000)}})).await;
    }
}

/// Starts a proxy that cuts each page of `collection` to one row. The first page of requests has none.
async fn start_short_page_proxy(node: &Node, collection: &'static str) -> String {
    start_proxy(node, move |request_line, response| {
        let body = response.split_once("\r\n\r\n").unwrap().1;
        let mut page: Value = serde_json::from_str(body).unwrap();
        let Some(rows) = page[collection].as_array_mut() else { return Some(response) };

        if collection == "requests" && !request_line.contains("cursor=") {
            rows.clear();
            page["next"] = json!(BEFORE_NEWEST);
        } else if rows.len() > 1 {
            rows.truncate(1);
            page["next"] = rows[0]["id"].clone();
        }
        Some(format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n{page}"))
    })
    .await
}

#[tokio::test]
async fn requests_are_found_by_their_call_and_by_who_handled_them() {
    let node = start_and_log_in().await;
    set_policy(&node, "[[rule]]\nname = \"refunds\"\naction = \"refund\"").await;
    let agent = agent_client(&node).await;
    let call = json!({"action": "refund", "arguments": {"to": "Zoë & co"}, "correlation_id": "ticket-7"});
    let refund = id_of(&agent.submit(call).await);
    node.run("principals set other --roles agent").await.expect_success();
    let issued = node.run("principals issue other --json").await.expect_json();
    let other = ApiClient::new(&node.url, &string(&issued["api_key"]));
    let deploy = submit_with_summary(&other, "Roll out with --force").await;
    node.run(&format!("approvals deny {refund}")).await.expect_success();

    for (flags, expected) in [
        ("--action deploy", json!([deploy])),
        ("--rule refunds", json!([refund])),
        ("--voter admin", json!([refund])),
        ("--requested-by other", json!([deploy])),
        ("--correlation-id ticket-7", json!([refund])),
        ("--text 'ZOË & CO'", json!([refund])),
        ("--text=--force", json!([deploy])),
        ("--action deploy --rule refunds", json!([])),
    ] {
        let list = node.run(&format!("approvals list --json {flags}")).await.expect_json();
        assert_eq!(json!(column(&list["requests"], "id")), expected, "{flags}");
    }
    node.run("approvals list --limit 1").await.expect_exit(0, "2 requests match. More follow");
}

#[tokio::test]
async fn a_long_search_continues_until_its_page_is_full_and_claims_only_the_count_that_it_has() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let oldest = submit_with_summary(&agent, "needle").await;
    let older = submit_with_summary(&agent, "needle").await;
    submit_filler(&agent).await;
    let newest = submit_with_summary(&agent, "needle").await;
    assert_eq!(agent.list_requests("text=needle").await.len(), 1, "the first page is short");

    let finished = node.run("approvals list --text needle --json").await;
    assert_eq!(finished.stderr, "");
    let all = finished.expect_json();
    assert_eq!(json!(column(&all["requests"], "id")), json!([newest, older, oldest]));
    assert_fields(&all, json!({"matched": 3, "matched_exact": true, "next": null, "truncated": false}));

    let two = node.run("approvals list --text needle --limit 2 --json").await.expect_json();
    assert_eq!(json!(column(&two["requests"], "id")), json!([newest, older]));
    assert_fields(&two, json!({"matched": 2, "matched_exact": false, "next": older}));

    let rest = node.run(&format!("approvals list --text needle --cursor {newest} --json")).await;
    assert_fields(&rest.expect_json(), json!({"matched": 2, "matched_exact": false, "next": null}));

    let one = node.run("approvals list --text needle --limit 1").await;
    assert!(one.stderr.starts_with("More may follow"), "{one:?}");

    let mut command = node.command("approvals list --text needle");
    command.env("TERM", "xterm");
    let shown = Process::spawn_in_terminal(command).wait().await.expect_output("Searched back to 20");
    assert_contains(&shown, &oldest);
}

#[tokio::test]
async fn a_short_page_does_not_make_part_of_an_id_unknown_or_unique() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let id = submit_with_summary(&agent, "a").await;
    submit_with_summary(&agent, "b").await;
    let proxy_url = start_short_page_proxy(&node, "requests").await;

    let show = spawn_with_url(&node, &proxy_url, &format!("approvals show {}", id_suffix(&id)));
    show.wait().await.expect_output(&id);

    // Every id is a version 7 UUID, and so contains `-7`.
    let approve = spawn_with_url(&node, &proxy_url, "approvals approve -- -7");
    approve.wait().await.expect_exit(1, "more than one request");
}

#[tokio::test]
async fn short_pages_of_deliveries_are_joined() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    for summary in ["a", "b", "c"] {
        submit_with_summary(&agent, summary).await;
    }
    let proxy_url = start_short_page_proxy(&node, "deliveries").await;

    for arguments in ["deliveries list --json", "deliveries list --json --limit 2"] {
        let expected = node.run(arguments).await.expect_json();
        assert!(array(&expected["deliveries"]).len() > 1, "{expected}");
        assert_eq!(spawn_with_url(&node, &proxy_url, arguments).wait().await.expect_json(), expected);
    }
}
