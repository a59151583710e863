//! Webhooks, sent to receivers that these tests run on loopback.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::harness::{Caller, Node, Port, eventually, text};

const ALLOW_LOOPBACK: &str = "allow_networks = ['127.0.0.1/32']\n";

#[derive(Clone, Debug)]
struct Post {
    headers: HeaderMap,
    body: String,
    /// Unset until the receiver answers.
    status: Option<u16>,
}

impl Post {
    fn id(&self) -> String {
        self.headers["webhook-id"].to_str().unwrap().into()
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// It is down until it is told to listen.
struct Receiver {
    port: Port,
    posts: Arc<Mutex<Vec<Post>>>,
    /// The status to answer with. While this is `None`, posts are kept waiting.
    status: watch::Sender<Option<u16>>,
}

impl Receiver {
    fn down() -> Self {
        Self { port: Port::reserve(), posts: Arc::default(), status: watch::Sender::new(Some(204)) }
    }

    async fn up() -> Self {
        let receiver = Self::down();
        receiver.listen().await;
        receiver
    }

    fn url(&self) -> String {
        format!("http://{}/private-token", self.port.address())
    }

    async fn listen(&self) {
        let listener = tokio::net::TcpListener::bind(self.port.address()).await.unwrap();
        let (posts, status) = (self.posts.clone(), self.status.subscribe());
        let elsewhere = format!("http://{}/elsewhere", self.port.address());
        let answer = move |request: Request<Incoming>| {
            let (posts, mut status, elsewhere) = (posts.clone(), status.clone(), elsewhere.clone());
            async move {
                assert_eq!(request.uri(), "/private-token");
                let (head, body) = request.into_parts();
                let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
                let place = {
                    let mut posts = posts.lock().unwrap();
                    posts.push(Post { headers: head.headers, body, status: None });
                    posts.len() - 1
                };
                let status = status.wait_for(Option::is_some).await.unwrap().unwrap();
                posts.lock().unwrap()[place].status = Some(status);
                let response = Response::builder().status(status).header("location", elsewhere);
                Ok::<_, Infallible>(response.body(String::new()).unwrap())
            }
        };
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let service = hyper::service::service_fn(answer.clone());
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
    }

    fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }
}

async fn add_webhook(admin: &Caller, name: &str, spec: Value) -> Value {
    admin.put(&format!("/webhooks/{name}"), spec).await.expect(201)
}

/// A channel's deliveries, oldest first.
async fn deliveries(admin: &Caller, channel: &str) -> Vec<Value> {
    let list = admin.get("/deliveries").await.expect(200);
    list["deliveries"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .filter(|it| it["channel"] == channel)
        .cloned()
        .collect()
}

async fn all_delivered(admin: &Caller, channel: &str) -> Vec<Value> {
    let delivered = |all: &Vec<Value>| all.iter().all(|delivery| delivery["state"] == "delivered");
    eventually("all is delivered", async || Some(deliveries(admin, channel).await).filter(delivered)).await
}

async fn first_fails_with(admin: &Caller, channel: &str, error: &str) -> Value {
    eventually(error, async || {
        deliveries(admin, channel).await.into_iter().next().filter(|it| it["error"] == error)
    })
    .await
}

async fn retry(admin: &Caller, delivery: &Value) {
    admin.post(&format!("/deliveries/{}/retry", text(&delivery["id"])), json!({})).await.expect(200);
}

/// Takes a request through four events, and gives them as `type id`.
async fn release_one(admin: &Caller, bot: &Caller) -> Vec<String> {
    let request = bot.submit(json!({"action": "deploy"})).await;
    admin.approve(&request).await.expect(200);
    bot.consume(&request, "first").await.expect(200);
    let events = ["REQUEST_CREATED", "DECISION_RECORDED", "QUORUM_MET", "CONSUMED"];
    events.map(|event| format!("APPROVAL_{event} {}", text(&request["id"]))).into()
}

#[tokio::test]
async fn every_event_arrives_in_order_under_one_id_through_outages_and_crashes() {
    let mut node = Node::start_with(ALLOW_LOOPBACK).await;
    let (admin, flaky, steady) = (node.admin(), Receiver::down(), Receiver::up().await);
    let bot = admin.principal("bot", &["agent"]).await;
    add_webhook(&admin, "flaky", json!({"url": flaky.url()})).await;
    add_webhook(&admin, "steady", json!({"url": steady.url()})).await;

    let mut events = release_one(&admin, &bot).await;
    let first = first_fails_with(&admin, "flaky", "connect_failed").await;
    node.kill();
    flaky.status.send_replace(Some(500));
    flaky.listen().await;
    node.resume().await;
    events.extend(release_one(&admin, &bot).await);
    first_fails_with(&admin, "flaky", "http_500").await;

    // While the receiver sits on a post, requests are decided and the other channel is served.
    flaky.status.send_replace(None);
    retry(&admin, &first).await;
    eventually("a post is held", async || flaky.posts().pop().filter(|post| post.status.is_none())).await;
    events.extend(release_one(&admin, &bot).await);
    all_delivered(&admin, "steady").await;
    assert!(deliveries(&admin, "flaky").await.iter().all(|delivery| delivery["state"] == "queued"));

    node.kill();
    flaky.status.send_replace(Some(200));
    node.resume().await;
    for (channel, receiver) in [("flaky", &flaky), ("steady", &steady)] {
        let ids: Vec<_> = all_delivered(&admin, channel).await.iter().map(|it| text(&it["id"])).collect();
        let mut posts = receiver.posts();
        // A repeat has the id and body of its first try, and nothing comes between them.
        posts.dedup_by_key(|post| (post.id(), post.body.clone()));
        assert_eq!(posts.iter().map(Post::id).collect::<Vec<_>>(), ids, "{channel}");
        let told = posts
            .iter()
            .map(Post::json)
            .map(|it| format!("{} {}", text(&it["type"]), text(&it["data"]["id"])));
        assert_eq!(told.collect::<Vec<_>>(), events, "{channel}");
    }
    assert!(flaky.posts().iter().filter(|post| post.id() == first["id"]).count() >= 3);
    let logged = admin.get("/audit/summary").await.expect(200);
    assert_eq!(
        (&logged["events"]["DELIVERY_SUCCEEDED"], &logged["events"]["DELIVERY_RETRIED"]),
        (&json!(24), &json!(1))
    );
}

#[tokio::test]
async fn a_notification_holds_nothing_that_an_agent_wrote_and_no_secret() {
    let node = Node::start_with(&format!("{ALLOW_LOOPBACK}public_url = 'https://gate.example'\n")).await;
    let (admin, standard, slack) = (node.admin(), Receiver::up().await, Receiver::up().await);
    let headers = json!({"authorization": "Bearer private-header"});
    let secret = text(
        &add_webhook(&admin, "standard", json!({"url": standard.url(), "headers": headers})).await["secret"],
    );
    add_webhook(&admin, "slack", json!({"url": slack.url(), "format": "slack"})).await;
    admin.put("/principals/bot", json!({"roles": ["agent"], "acts_as": ["*"]})).await.expect(201);

    let bait = "private <!channel> <@U1> <https://bait.example|click>";
    let call = json!({"action": bait, "namespace": bait, "summary": bait, "arguments": [bait], "session": bait, "correlation_id": bait});
    let request = admin.credential("bot").await.header("x-agent-id", bait).submit(call).await;
    admin.deny(&request, bait).await.expect(200);
    all_delivered(&admin, "standard").await;
    all_delivered(&admin, "slack").await;

    let path = format!("/w/default/console/approvals?approval={}", text(&request["id"]));
    let [created, _vote, _denial] = &standard.posts()[..] else { panic!("{:?}", standard.posts()) };
    let data = json!({"id": request["id"], "digest": request["digest"], "status": "pending", "action_class": "write_low",
        "risk_tier": "medium", "mode": "execute", "effective_mode": "execute", "quorum": {"required": 1, "received": 0},
        "created_at": request["created_at"], "expires_at": request["expires_at"], "review_path": path});
    let body = json!({"schema": 1, "type": "APPROVAL_REQUEST_CREATED", "timestamp": request["created_at"], "data": data,
        "notification_only": true, "proof_eligible": false});
    assert_eq!(
        (created.json(), created.headers["authorization"].as_bytes()),
        (body, &b"Bearer private-header"[..])
    );
    assert_eq!(slack.posts().len(), 3);
    for post in slack.posts() {
        let message = text(&post.json()["text"]);
        let words = message.strip_suffix(&format!("<https://gate.example{path}|Review it>")).unwrap();
        assert!(!words.contains(['<', '@', '&', '/']), "{message}");
    }

    let mut shown: Vec<_> =
        [standard.posts(), slack.posts()].concat().into_iter().map(|post| post.body).collect();
    shown.extend([admin.get("/webhooks").await.text, admin.get("/deliveries").await.text, node.log()]);
    let log = admin.get("/audit").await.text;
    for secret in ["private-token", "private-header", &secret, &text(&request["salt"])] {
        assert!(shown.iter().chain([&log]).all(|text| !text.contains(secret)), "{secret}");
    }
    assert!(shown.iter().all(|text| !text.contains("private")));
}

#[tokio::test]
async fn events_that_no_channel_takes_are_skipped_and_a_deleted_channels_queue_fails() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let (admin, down) = (node.admin(), Receiver::down());
    add_webhook(&admin, "ops", json!({"url": down.url(), "events": ["APPROVAL_CONSUMED"]})).await;
    release_one(&admin, &admin.principal("bot", &["agent"]).await).await;
    let count = async |state| {
        admin.get(&format!("/deliveries?state={state}")).await.expect(200)["deliveries"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!((count("skipped").await, count("queued").await), (3, 1));
    admin.delete("/webhooks/ops").await.expect(204);
    assert_eq!((count("queued").await, count("failed").await), (0, 1));
    assert_eq!(deliveries(&admin, "ops").await[0]["error"], "channel_deleted");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let (admin, receiver) = (node.admin(), Receiver::up().await);
    add_webhook(&admin, "ops", json!({"url": receiver.url()})).await;
    for (status, result) in [
        (307, json!({"delivered": false, "error": "http_307"})),
        (200, json!({"delivered": true, "error": null})),
    ] {
        receiver.status.send_replace(Some(status));
        assert_eq!(admin.post("/webhooks/ops/test", json!({})).await.expect(200), result);
    }
    assert_eq!(receiver.posts().len(), 2);
}

#[tokio::test]
async fn loopback_gets_no_connection_however_it_is_spelled() {
    let (node, port) = (Node::start().await, Port::reserve());
    let admin = node.admin();
    // `localhost` may resolve to either, where the machine has IPv6.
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
    for (name, host) in hosts.iter().enumerate() {
        add_webhook(&admin, &name.to_string(), json!({"url": format!("http://{host}:{}/", port.number)}))
            .await;
    }
    admin.submit(json!({"action": "deploy"})).await;
    for (name, host) in hosts.iter().enumerate() {
        first_fails_with(&admin, &name.to_string(), "address_refused").await;
        let tested = admin.post(&format!("/webhooks/{name}/test"), json!({})).await.expect(200);
        assert_eq!(tested["error"], "address_refused", "{host}");
    }
    for listener in listeners {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[tokio::test]
async fn a_secret_in_a_body_that_is_refused_is_not_stored() {
    let mut node = Node::start().await;
    let slip = json!({"url": "https://example.com", "headers": "Authorization: Bearer TOPSECRET"});
    assert!(
        text(&node.admin().put("/webhooks/chat", slip).await.refused(400, "invalid")["error"])
            .contains("headers")
    );
    node.kill();
    for file in std::fs::read_dir(node.path("data")).unwrap() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).contains("TOPSECRET")
        );
    }
}

#[tokio::test]
async fn a_restore_sends_nothing() {
    let allow = "allow_networks = ['127.0.0.0/8']";
    let (mut old, receiver) = (Node::start_with(allow).await, Receiver::down());
    // The restore cancels the request, so that delivery is due at once.
    add_webhook(&old.admin(), "chat", json!({"url": receiver.url(), "events": ["APPROVAL_CANCELLED"]})).await;
    old.admin().submit(json!({"action": "refund"})).await;
    assert!(
        old.command()
            .args(["backup", "backup", "--config", "config.toml"])
            .output()
            .unwrap()
            .status
            .success()
    );
    old.kill();
    receiver.listen().await;

    let mut new = Node::new();
    new.configure(&(crate::harness::credential_config() + allow));
    let mut restore = tokio::process::Command::from(new.command());
    assert!(
        restore
            .arg("restore")
            .arg(old.path("backup"))
            .args(["--config", "config.toml"])
            .output()
            .await
            .unwrap()
            .status
            .success()
    );
    assert!(receiver.posts().is_empty());
    new.resume().await;
    all_delivered(&new.admin(), "chat").await;
    assert_eq!(receiver.posts().len(), 1);
}
