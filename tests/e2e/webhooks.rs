//! Webhooks, which are sent to receivers that these tests run on loopback.

use std::io::ErrorKind;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::*;

pub async fn create_webhook(admin: &ApiClient, name: &str, spec: Value) -> Value {
    admin.put(&format!("/webhooks/{name}"), spec).await.expect(201)
}

/// A webhook's deliveries, oldest first.
async fn deliveries(admin: &ApiClient, webhook: &str) -> Vec<Value> {
    let newest_first = array(&admin.get("/deliveries").await.expect(200)["deliveries"]);
    newest_first.into_iter().rev().filter(|delivery| delivery["channel"] == webhook).collect()
}

async fn count_deliveries(admin: &ApiClient, state: &str) -> usize {
    array(&admin.get(&format!("/deliveries?state={state}")).await.expect(200)["deliveries"]).len()
}

/// Waits until a webhook has deliveries and all of them have succeeded, and returns them.
pub async fn wait_until_all_delivered(admin: &ApiClient, webhook: &str) -> Vec<Value> {
    wait_for("every delivery has succeeded", async || {
        let all = deliveries(admin, webhook).await;
        let done = !all.is_empty() && all.iter().all(|delivery| delivery["state"] == "delivered");
        done.then_some(all)
    })
    .await
}

/// Waits until a webhook's first delivery has failed with `error`, and returns that delivery.
pub async fn wait_for_failure(admin: &ApiClient, webhook: &str, error: &str) -> Value {
    wait_for(&format!("the first delivery fails with {error}"), async || {
        let first = deliveries(admin, webhook).await.into_iter().next()?;
        (first["error"] == error).then_some(first)
    })
    .await
}

pub async fn send_test_message(admin: &ApiClient, webhook: &str) -> Value {
    admin.post(&format!("/webhooks/{webhook}/test"), json!({})).await.expect(200)
}

/// Releases a request. Returns its four events, each as its type and the request's id.
async fn release_one(admin: &ApiClient, bot: &ApiClient) -> Vec<String> {
    let request = bot.submit(deploy()).await;
    admin.approve(&request).await.expect(200);
    bot.consume(&request, "first").await.expect(200);

    let events = ["REQUEST_CREATED", "DECISION_RECORDED", "QUORUM_MET", "CONSUMED"];
    events.map(|event| format!("APPROVAL_{event} {}", id_of(&request))).into()
}

/// Asserts that a receiver gets exactly `events`, in order and under the ids of their deliveries.
async fn assert_receives(admin: &ApiClient, webhook: &str, receiver: &WebhookReceiver, events: &[String]) {
    let delivery_ids: Vec<_> = wait_until_all_delivered(admin, webhook).await.iter().map(id_of).collect();

    // A retry has the same id and body as the first attempt, and no other message comes between them.
    let mut posts = receiver.posts();
    posts.dedup_by_key(|post| (post.id(), post.body.clone()));
    assert_eq!(posts.iter().map(Post::id).collect::<Vec<_>>(), delivery_ids, "{webhook}");

    let describe = |body: Value| format!("{} {}", string(&body["type"]), id_of(&body["data"]));
    assert_eq!(posts.iter().map(Post::json).map(describe).collect::<Vec<_>>(), events, "{webhook}");
}

#[tokio::test]
async fn every_event_arrives_in_order_despite_outages_and_crashes() {
    let Fixture { mut node, admin, bot, .. } = Fixture::on(Node::start_with(ALLOW_LOOPBACK).await).await;
    let flaky = WebhookReceiver::new();
    let healthy = WebhookReceiver::start().await;
    create_webhook(&admin, "flaky", json!({"url": flaky.url()})).await;
    create_webhook(&admin, "healthy", json!({"url": healthy.url()})).await;

    // The flaky receiver first refuses connections.
    let mut events = release_one(&admin, &bot).await;
    let first_delivery = wait_for_failure(&admin, "flaky", "connect_failed").await;

    // After a crash of the node, it responds with errors.
    node.kill();
    flaky.respond_with(500);
    flaky.listen().await;
    node.spawn_and_wait().await;
    events.extend(release_one(&admin, &bot).await);
    wait_for_failure(&admin, "flaky", "http_500").await;

    // Then it hangs, which delays neither releases nor the other webhook.
    flaky.hold_responses();
    admin.post(&format!("/deliveries/{}/retry", id_of(&first_delivery)), json!({})).await.expect(200);
    wait_until("a post is unanswered", async || flaky.posts().last().is_some_and(|post| !post.answered))
        .await;
    events.extend(release_one(&admin, &bot).await);
    wait_until_all_delivered(&admin, "healthy").await;
    assert_eq!(column(&json!(deliveries(&admin, "flaky").await), "state"), ["queued"; 12]);

    // After another crash, it recovers.
    node.kill();
    flaky.respond_with(200);
    node.spawn_and_wait().await;
    assert_receives(&admin, "flaky", &flaky, &events).await;
    assert_receives(&admin, "healthy", &healthy, &events).await;
    assert!(flaky.posts().iter().filter(|post| post.id() == first_delivery["id"]).count() >= 3);
    let summary = admin.get("/audit/summary").await.expect(200);
    assert_fields(&summary["events"], json!({"DELIVERY_SUCCEEDED": 24, "DELIVERY_RETRIED": 1}));
}

/// A node that has notified a standard and a Slack webhook of one denied request. All the text in that
/// request, and every secret of the webhooks except the signing secret, contains the word `private`.
struct Notified {
    node: Node,
    request: Value,
    standard: WebhookReceiver,
    slack: WebhookReceiver,
    signing_secret: String,
}

impl Notified {
    async fn start() -> Self {
        let node = Node::start_with(&format!("{ALLOW_LOOPBACK}public_url = 'https://gate.example'\n")).await;
        let admin = node.admin();
        let standard = WebhookReceiver::start().await;
        let slack = WebhookReceiver::start().await;
        let spec = json!({"url": standard.url(), "headers": {"authorization": "Bearer private-header"}});
        let signing_secret = string(&create_webhook(&admin, "standard", spec).await["secret"]);
        create_webhook(&admin, "slack", json!({"url": slack.url(), "format": "slack"})).await;

        // Slack would render this text as mentions and a link.
        let text = "private <!channel> <@U1> <https://bait.example|click>";
        admin.put("/principals/bot", json!({"roles": ["agent"], "acts_as": ["*"]})).await.expect(201);
        let bot = admin.issue_credential("bot").await.with_header("x-agent-id", text);
        let call = json!({
            "action": text, "namespace": text, "summary": text, "arguments": [text], "session": text,
            "correlation_id": text,
        });
        let request = bot.submit(call).await;
        admin.deny(&request, text).await.expect(200);

        wait_until_all_delivered(&admin, "standard").await;
        wait_until_all_delivered(&admin, "slack").await;
        Self { node, request, standard, slack, signing_secret }
    }

    fn review_path(&self) -> String {
        format!("/w/default/console/approvals?approval={}", id_of(&self.request))
    }
}

#[tokio::test]
async fn a_standard_message_has_the_requests_metadata_and_the_configured_headers() {
    let notified = Notified::start().await;
    let request = &notified.request;

    let posts = notified.standard.posts();

    assert_eq!(posts.len(), 3, "one each for the request, the vote and the denial");
    assert_eq!(posts[0].headers["authorization"], "Bearer private-header");
    let expected = json!({
        "schema": 1, "type": "APPROVAL_REQUEST_CREATED", "timestamp": request["created_at"],
        "notification_only": true, "proof_eligible": false,
        "data": {
            "id": request["id"], "digest": request["digest"], "status": "pending", "action_class": "write_low",
            "risk_tier": "medium", "mode": "execute", "effective_mode": "execute",
            "quorum": {"required": 1, "received": 0}, "created_at": request["created_at"],
            "expires_at": request["expires_at"], "review_path": notified.review_path(),
        },
    });
    assert_eq!(posts[0].json(), expected);
}

#[tokio::test]
async fn a_slack_message_has_no_markup_except_its_link_to_the_console() {
    let notified = Notified::start().await;
    let link = format!("<https://gate.example{}|Review it>", notified.review_path());

    let posts = notified.slack.posts();

    assert_eq!(posts.len(), 1, "only the request needs a person");
    for post in posts {
        let message = string(&post.json()["text"]);
        let before_link = message.strip_suffix(&link).expect(&message);
        assert!(!before_link.contains(['<', '@', '&', '/']), "{message}");
    }
}

#[tokio::test]
async fn messages_lists_and_logs_reveal_neither_secrets_nor_what_an_agent_wrote() {
    let Notified { node, request, standard, slack, signing_secret } = Notified::start().await;
    let admin = node.admin();
    let salt = string(&request["salt"]);
    let secrets = ["private-token", "private-header", &signing_secret, &salt];

    let mut outputs =
        vec![admin.get("/webhooks").await.text, admin.get("/deliveries").await.text, node.log()];
    outputs.extend(standard.posts().into_iter().chain(slack.posts()).map(|post| post.body));
    for output in outputs {
        assert!(!output.contains("private"), "{output}");
        assert!(!secrets.iter().any(|secret| output.contains(secret)), "{output}");
    }

    // The audit log may name the action, but it must not have any secret.
    let audit_log = admin.get("/audit").await.text;
    assert!(!secrets.iter().any(|secret| audit_log.contains(secret)), "{audit_log}");
}

#[tokio::test]
async fn events_that_no_webhook_subscribes_to_are_recorded_as_skipped() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::on(Node::start_with(ALLOW_LOOPBACK).await).await;
    let unreachable = WebhookReceiver::new();
    create_webhook(&admin, "ops", json!({"url": unreachable.url(), "events": ["APPROVAL_CONSUMED"]})).await;

    release_one(&admin, &bot).await;

    assert_eq!(count_deliveries(&admin, "skipped").await, 3);
    assert_eq!(count_deliveries(&admin, "queued").await, 1);
}

#[tokio::test]
async fn deleting_a_webhook_fails_its_queued_deliveries() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let admin = node.admin();
    let unreachable = WebhookReceiver::new();
    create_webhook(&admin, "ops", json!({"url": unreachable.url()})).await;
    admin.submit(deploy()).await;
    assert_eq!(count_deliveries(&admin, "queued").await, 1);

    admin.delete("/webhooks/ops").await.expect(204);

    assert_eq!(count_deliveries(&admin, "queued").await, 0);
    assert_eq!(count_deliveries(&admin, "failed").await, 1);
    assert_eq!(deliveries(&admin, "ops").await[0]["error"], "channel_deleted");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let admin = node.admin();
    let receiver = WebhookReceiver::start().await;
    create_webhook(&admin, "ops", json!({"url": receiver.url()})).await;

    receiver.respond_with(307);
    assert_eq!(send_test_message(&admin, "ops").await, json!({"delivered": false, "error": "http_307"}));

    receiver.respond_with(200);
    assert_eq!(send_test_message(&admin, "ops").await, json!({"delivered": true, "error": null}));
    assert_eq!(receiver.posts().len(), 2);
}

#[tokio::test]
async fn by_default_no_spelling_of_a_loopback_address_is_connected_to() {
    let node = Node::start().await;
    let admin = node.admin();
    let port = Port::reserve();
    // On a machine with IPv6, `localhost` may resolve to either address.
    let mut listeners = vec![TcpListener::bind(port.address()).unwrap()];
    listeners.extend(TcpListener::bind(("::1", port.number)));
    let hosts = [
        "127.0.0.1",
        "localhost",
        "LOCALHOST",
        "127.1",
        "2130706433",
        "0x7f.0.0.1",
        "0177.0.0.1",
        "[::ffff:127.0.0.1]",
    ];
    for (index, host) in hosts.iter().enumerate() {
        create_webhook(&admin, &index.to_string(), json!({"url": format!("http://{host}:{}/", port.number)}))
            .await;
    }

    admin.submit(deploy()).await;

    for (index, host) in hosts.iter().enumerate() {
        let webhook = index.to_string();
        wait_for_failure(&admin, &webhook, "address_refused").await;
        assert_eq!(send_test_message(&admin, &webhook).await["error"], "address_refused", "{host}");
    }
    for listener in listeners {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[tokio::test]
async fn a_secret_in_a_refused_webhook_is_not_stored() {
    let mut node = Node::start().await;
    let headers_as_string =
        json!({"url": "https://hooks.invalid/", "headers": "Authorization: Bearer TOPSECRET"});

    node.admin()
        .put("/webhooks/chat", headers_as_string)
        .await
        .expect_error_containing(400, "invalid", "headers");

    node.kill();
    assert!(!node.data_contains("TOPSECRET"));
}
