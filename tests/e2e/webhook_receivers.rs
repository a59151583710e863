//! How the node follows what receivers ask for, rotates their secrets, and reaches them through a proxy.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_core::base::root_key::hmac;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;
use crate::webhooks::{create_webhook, send_test_message, wait_for_failure, wait_until_all_delivered};

#[tokio::test]
async fn a_retry_waits_for_as_long_as_the_receiver_asked() {
    let Fixture { node: _node, admin, bot, .. } = Fixture::on(Node::start_with(ALLOW_LOOPBACK).await).await;
    let receiver = WebhookReceiver::start().await;
    receiver.respond_with(429);
    create_webhook(&admin, "ops", json!({"url": receiver.url()})).await;

    bot.submit(deploy()).await;
    wait_for_failure(&admin, "ops", "http_429").await;
    receiver.respond_with(200);
    wait_until_all_delivered(&admin, "ops").await;

    let posts = receiver.posts();
    assert!(
        posts[1].received_at - posts[0].received_at
            >= Duration::from_secs(RETRY_AFTER_SECONDS) - Duration::from_millis(1)
    );
}

#[tokio::test]
async fn slack_gets_at_most_one_message_a_second() {
    let Fixture { node: _node, admin, bot, .. } = Fixture::on(Node::start_with(ALLOW_LOOPBACK).await).await;
    let receiver = WebhookReceiver::start().await;
    create_webhook(&admin, "chat", json!({"url": receiver.url(), "format": "slack"})).await;

    for _ in 0..3 {
        bot.submit(deploy()).await;
    }
    assert_eq!(wait_until_all_delivered(&admin, "chat").await.len(), 3);

    for pair in receiver.posts().windows(2) {
        assert!(pair[1].received_at - pair[0].received_at >= Duration::from_secs(1));
    }
}

#[tokio::test]
async fn a_receiver_that_is_gone_is_sent_nothing_until_its_webhook_is_set_again() {
    let Fixture { node: _node, admin, bot, .. } = Fixture::on(Node::start_with(ALLOW_LOOPBACK).await).await;
    let receiver = WebhookReceiver::start().await;
    receiver.respond_with(410);
    create_webhook(&admin, "ops", json!({"url": receiver.url()})).await;

    bot.submit(deploy()).await;
    assert_eq!(wait_for_failure(&admin, "ops", "http_410").await["state"], "failed");
    assert!(admin.get("/webhooks").await.expect(200)["webhooks"][0]["disabled_at"].is_string());
    bot.submit(deploy()).await;

    receiver.respond_with(200);
    admin.put("/webhooks/ops", json!({"url": receiver.url(), "format": "standard"})).await.expect(200);
    let third = bot.submit(deploy()).await;
    wait_until("it is delivered", async || receiver.posts().len() == 2).await;
    assert_eq!(receiver.posts()[1].json()["data"]["id"], third["id"]);
}

#[tokio::test]
async fn both_secrets_sign_until_the_overlap_ends() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let admin = node.admin();
    let receiver = WebhookReceiver::start().await;
    let first = create_webhook(&admin, "ops", json!({"url": receiver.url()})).await;
    let assert_signed_with = async |secrets: &[&Value]| {
        send_test_message(&admin, "ops").await;
        let post = receiver.posts().pop().unwrap();
        let signed =
            format!("{}.{}.{}", post.id(), post.headers["webhook-timestamp"].to_str().unwrap(), post.body);
        let sign = |issued: &&Value| {
            let key = BASE64_STANDARD.decode(string(&issued["secret"]).trim_start_matches("whsec_")).unwrap();
            format!("v1,{}", BASE64_STANDARD.encode(hmac(&key, &[signed.as_bytes()])))
        };
        assert_eq!(post.headers["webhook-signature"], secrets.iter().map(sign).collect::<Vec<_>>().join(" "));
    };

    let second = admin.post_signed("/webhooks/ops/rotate", json!({})).await.expect(200);
    assert_signed_with(&[&second, &first]).await;

    let third = admin.post_signed("/webhooks/ops/rotate", json!({"overlap": 0})).await.expect(200);
    assert_signed_with(&[&third]).await;
}

#[tokio::test]
async fn reminders_and_an_escalation_arrive_after_a_crash() {
    let Fixture { mut node, admin, bot, .. } = Fixture::on(Node::start_with(ALLOW_LOOPBACK).await).await;
    let receiver = WebhookReceiver::start().await;
    create_webhook(&admin, "ops", json!({"url": receiver.url(), "detail": "call"})).await;
    admin.put("/principals/olga", json!({"roles": ["viewer"], "groups": ["on-call"]})).await.expect(201);
    admin
        .set_policy("[default]\nremind_every = '1s'\nescalate = {after = '2s', voters = 'group:on-call'}")
        .await;

    bot.submit(deploy()).await;
    node.kill();
    node.spawn_and_wait().await;

    let find = |event: &str| receiver.posts().iter().map(Post::json).find(|body| body["type"] == event);
    wait_for("a reminder arrives", async || find("APPROVAL_REMINDER")).await;
    let escalated = wait_for("the escalation arrives", async || find("APPROVAL_ESCALATED")).await;
    assert!(array(&escalated["data"]["call"]["candidates"]).contains(&json!("olga")));
}

/// Starts an HTTP proxy that tunnels only to `target`. Returns its address, and the requests that it has had.
async fn start_proxy(target: String) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let requests = Arc::new(Mutex::new(Vec::new()));
    let recorded = requests.clone();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(client.read_u8().await.unwrap().into());
            }
            let is_allowed = head.starts_with(&format!("CONNECT {target} "));
            recorded.lock().push(head);
            if is_allowed {
                let mut server = TcpStream::connect(&target).await.unwrap();
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
            }
        }
    });
    (address, requests)
}

#[tokio::test]
async fn an_egress_proxy_is_asked_only_for_addresses_that_the_node_has_checked() {
    let port = Port::reserve();
    let target = port.address().to_string();
    let receiver = WebhookReceiver::on(port);
    receiver.listen().await;
    let (proxy, requests) = start_proxy(target.clone()).await;
    let node = Node::start_with(&format!(
        "allow_networks = ['127.0.0.1/32']\negress_proxy = 'http://me:p%40ss@{proxy}'\n"
    ))
    .await;
    let admin = node.admin();

    let by_name = receiver.url().replace("http://127.0.0.1", "http://user:token@localhost");
    create_webhook(&admin, "named", json!({"url": by_name})).await;
    assert_eq!(send_test_message(&admin, "named").await["delivered"], true);
    assert_contains(&requests.lock()[0], &format!("CONNECT {target} "));
    assert_contains(&requests.lock()[0], &BASE64_STANDARD.encode("me:p@ss"));
    let headers = &receiver.posts()[0].headers;
    assert_eq!(headers["host"], target.replace("127.0.0.1", "localhost"));
    assert_eq!(headers["authorization"], format!("Basic {}", BASE64_STANDARD.encode("user:token")));

    create_webhook(&admin, "private", json!({"url": receiver.url().replace("127.0.0.1", "127.0.0.2")})).await;
    assert_eq!(send_test_message(&admin, "private").await["error"], "address_refused");
    assert_eq!(requests.lock().len(), 1);

    create_webhook(&admin, "refused", json!({"url": format!("http://{proxy}/")})).await;
    assert_eq!(send_test_message(&admin, "refused").await["error"], "proxy_failed");
}
