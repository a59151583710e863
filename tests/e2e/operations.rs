//! What an operator does: back up, restore, recover, and watch.

use std::cell::{Cell, RefCell};
use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use countersign_core::identity::PublicKey;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Answer, Caller, Node, credential_config, eventually, text};

/// Runs a command with the node's config. Gives its output, or what it said as it failed.
async fn operate(node: &Node, arguments: &[&str]) -> Result<String, String> {
    let mut command = node.command();
    command.args(arguments).args(["--config", "config.toml"]);
    finish(command).await
}

async fn finish(command: std::process::Command) -> Result<String, String> {
    let output = tokio::process::Command::from(command).output().await.unwrap();
    let said = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(said(output.stdout)) } else { Err(said(output.stderr)) }
}

/// Exports the owner's audit log, and checks it offline.
pub async fn verify_log(node: &Node, owner: &Caller) -> String {
    let mut export = node.command();
    export
        .args(["audit", "export"])
        .env("COUNTERSIGN_URL", &owner.url)
        .env("COUNTERSIGN_API_KEY", &owner.api_key);
    let log = finish(export).await.unwrap();
    fs::write(node.path("log.jsonl"), &log).unwrap();
    let mut verify = node.command();
    verify.args([
        "audit",
        "verify",
        "log.jsonl",
        &format!("--public-key={}", text(&owner.get("/identity").await.expect(200)["public_key"])),
    ]);
    finish(verify).await.unwrap();
    log
}

#[tokio::test]
async fn a_backup_under_load_restores_with_nothing_usable_twice() {
    let mut old = Node::start_with("cluster.shards = 2").await;
    let owner = old.admin().tenant("acme", json!({"shard": 1, "quotas": {"pending": 77}})).await;
    let (bot, approver) = (owner.principal("bot", &["agent"]).await, owner.device("admin").await);
    let (mut stream, refund) = (owner.stream().await, json!({"action": "refund"}));
    let approved = bot.submit(refund.clone()).await;
    approver.approve(&approved).await.expect(200);
    let seen = stream.expect("approval_requested").await;
    let spec = json!({"rule": "default", "principal": "bot", "action": "granted", "expires_at": "2999-01-01T00:00:00Z"});
    owner.signed(Method::POST, "/grants", &spec.to_string()).await.expect(201);
    let invite = owner.signed(Method::POST, "/principals/admin/invites", "{}").await.expect(201);

    let (file, over, released) = (old.path("backup"), Cell::new(false), RefCell::new(Vec::new()));
    let load = async || {
        while !over.get() {
            let request = bot.submit(refund.clone()).await;
            approver.approve(&request).await.expect(200);
            bot.consume(&request, "first").await.expect(200);
            released.borrow_mut().push(request);
        }
    };
    let backup = async {
        eventually("the load is under way", async || released.borrow().get(4).cloned()).await;
        operate(&old, &["backup", "backup"]).await.unwrap();
        over.set(true);
    };
    tokio::join!(load(), load(), backup);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    bot.consume(&approved, "first").await.expect(200);
    let (path, body) = ("/principals/late", r#"{"roles":["owner"]}"#);
    let captured = owner.sign("PUT", &format!("/api/v1{path}"), body);
    Answer::of(owner.carrying(Method::PUT, path, body, &captured)).await.expect(201);
    let identity = owner.get("/identity").await.expect(200);
    old.kill();

    let mut new = Node::new();
    new.configure("api_key = 'rotated'\nkey_file = 'restored.key'");
    let said = operate(&new, &["restore", file.to_str().unwrap()]).await.unwrap();
    assert!(said.contains("acme") && said.contains("bot"), "{said}");
    new.resume().await;
    let [owner, bot, approver] = [owner, bot, approver].map(|caller| caller.at(&new.url));
    assert_eq!(owner.get("/identity").await.expect(200), identity);
    assert_eq!(bot.consume(&approved, "second").await.refused(409, "not_approved")["status"], "cancelled");
    for (number, request) in released.take().iter().enumerate() {
        let answer = bot.consume(request, "second").await;
        assert!(
            answer.code() == "already_consumed"
                || (number > 4 && matches!(answer.code(), "not_approved" | "not_found")),
            "{answer:?}"
        );
    }
    assert_eq!(bot.submit(json!({"action": "granted"})).await["status"], "pending");
    let key = PublicKey::from(&ed25519_dalek::SigningKey::from_bytes(&rand::random()));
    bot.post("/invites/redeem", json!({"code": invite["code"], "public_key": key}))
        .await
        .refused(404, "not_found");
    Answer::of(owner.carrying(Method::PUT, path, body, &captured)).await.refused(401, "stale_signature");
    owner.header("last-event-id", &seen.id).stream().await.expect("lagged").await;

    new.admin().get("/me").await.refused(401, "unauthenticated");
    let tenant = Caller::new(&new.url, "rotated").get("/tenants/acme").await.expect(200);
    assert_eq!((&tenant["shard"], &tenant["quotas"]["pending"]), (&json!(1), &json!(77)));
    let fresh = bot.submit(refund).await;
    approver.approve(&fresh).await.expect(200);
    bot.consume(&fresh, "first").await.expect(200);
    assert_eq!(verify_log(&new, &owner).await.matches(r#""event":"TENANT_RESTORED""#).count(), 1);
}

#[tokio::test]
async fn a_cluster_is_backed_up_whole_from_a_node_that_lacks_a_shard() {
    let mut nodes = [Node::new(), Node::new()];
    let [a, b] = nodes.each_ref().map(|node| node.port.address());
    for (number, node) in (1..).zip(&mut nodes) {
        fs::write(node.path("key"), "k".repeat(32)).unwrap();
        let cluster =
            format!("{{ node = {number}, shards = 3, replicas = 1, nodes = {{ 1 = '{a}', 2 = '{b}' }} }}");
        node.configure(&format!(
            "{}key_file = 'key'\nquic.listen = '{}'\ncluster = {cluster}",
            credential_config(),
            node.port.address()
        ));
        node.launch();
    }
    let mut requests = Vec::new();
    for node in &mut nodes {
        node.ready().await;
    }
    for shard in 0..3 {
        let owner = nodes[0].admin().tenant(&format!("in{shard}"), json!({"shard": shard})).await;
        requests
            .push((owner.submit(json!({"action": "upload", "arguments": "x".repeat(300_000)})).await, owner));
    }
    operate(&nodes[1], &["backup", "backup"]).await.unwrap();

    let (mut new, file) = (Node::new(), nodes[1].path("backup"));
    let restore = ["restore", file.to_str().unwrap()];
    assert!(operate(&new, &restore).await.unwrap_err().contains("does not hold its master key"));
    new.configure("key_file = 'key'");
    fs::write(new.path("key"), "x".repeat(32)).unwrap();
    assert!(operate(&new, &restore).await.unwrap_err().contains("another master key"));
    fs::write(new.path("key"), "k".repeat(32)).unwrap();
    operate(&new, &restore).await.unwrap();
    new.resume().await;
    for (request, owner) in requests {
        assert_eq!(owner.at(&new.url).show(&request).await["arguments"], request["arguments"]);
    }
}

#[tokio::test]
async fn a_bad_backup_or_a_used_folder_is_refused_and_nothing_is_lost() {
    let mut node = Node::start().await;
    assert!(operate(&node, &["backup", "config.toml"]).await.unwrap_err().contains("no earlier backup"));
    operate(&node, &["backup", "backup"]).await.unwrap();
    assert!(operate(&node, &["restore", "backup"]).await.unwrap_err().contains("locked"));
    node.stop().await;
    let whole = fs::read(node.path("backup")).unwrap();
    assert!(operate(&node, &["restore", "backup"]).await.unwrap_err().contains("holds a node's data"));
    assert!(operate(&node, &["backup", "backup"]).await.unwrap_err().contains("no node answers"));
    assert_eq!(fs::read(node.path("backup")).unwrap(), whole);

    let (empty, mut flipped) = (Node::new(), whole.clone());
    flipped[whole.len() / 2] ^= 1;
    let newer = b"countersign backup 999\n".to_vec();
    let cases = [
        (whole[..whole.len() - 9].to_vec(), "cut short"),
        (flipped, "damaged"),
        (newer, "newer"),
        (Vec::new(), "not a countersign backup"),
    ];
    for (bytes, cause) in cases {
        fs::write(empty.path("backup"), bytes).unwrap();
        let said = operate(&empty, &["restore", "backup"]).await.unwrap_err();
        assert!(said.contains(cause) && !empty.path("data").exists(), "{said}");
    }

    // Root can give a folder away, and for anyone else one of root's will do.
    fs::write(empty.path("backup"), whole).unwrap();
    fs::create_dir(empty.path("data")).unwrap();
    if std::os::unix::fs::chown(empty.path("data"), Some(65534), None).is_err() {
        fs::write(empty.path("config.toml"), "data_dir = '/usr'").unwrap();
    }
    assert!(operate(&empty, &["restore", "backup"]).await.unwrap_err().contains("run this as that user"));
}

#[tokio::test]
async fn the_master_key_alone_lets_a_locked_out_owner_back_in() {
    let node = Node::start().await;
    let owner = node.admin().tenant("acme", json!({})).await;
    owner
        .delete(&format!(
            "/principals/admin/credentials/{}",
            text(&owner.get("/me").await.expect(200)["credential"])
        ))
        .await
        .expect(204);
    assert!(operate(&node, &["recover", "nobody"]).await.unwrap_err().contains("no tenant nobody"));
    let link = operate(&node, &["recover", "acme"]).await.unwrap();
    let key = PublicKey::from(&ed25519_dalek::SigningKey::from_bytes(&rand::random()));
    let redeemed = owner
        .post(
            "/invites/redeem",
            json!({"code": link.trim().split_once("#invite=").unwrap().1, "public_key": key}),
        )
        .await
        .expect(201);
    assert_eq!([&redeemed["tenant"], &redeemed["principal"]], ["acme", "admin"]);
    assert!(
        verify_log(&node, &Caller::new(&node.url, &text(&redeemed["api_key"])))
            .await
            .contains("OWNER_RECOVERED")
    );

    fs::write(node.path("other.key"), "x".repeat(32)).unwrap();
    node.configure("key_file = 'other.key'");
    for order in [["recover", "acme"], ["backup", "backup"]] {
        assert!(operate(&node, &order).await.unwrap_err().contains("own master key"));
    }
}

#[tokio::test]
async fn metrics_tell_of_tenants_and_traffic_only_to_the_operator() {
    let node = Node::start().await;
    let owner = node.admin().tenant("acme", json!({})).await;
    let (_request, _stream): (Value, _) =
        (owner.submit(json!({"action": "refund"})).await, owner.stream().await);
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let scrape =
        async |key: &str| Answer::of(http.get(format!("{}/metrics", node.url)).bearer_auth(key)).await;

    for Answer { text, .. } in [owner.open("/metrics").await, scrape(&owner.api_key).await] {
        assert!(
            text.contains("countersign_ready 1") && !text.contains("acme") && !text.contains("http_"),
            "{text}"
        );
    }
    scrape("unknown").await.refused(401, "unauthenticated");
    let all = scrape(&node.admin().api_key).await.text;
    for line in [
        r#"countersign_tenant_pending{tenant="acme"} 1"#,
        r#"countersign_tenant_subscribers{tenant="acme"} 1"#,
        r#"countersign_shard_leader{shard="0"} 1"#,
        r#"countersign_http_request_duration_seconds_count{method="POST",route="/api/v1/approvals",status="201"} 1"#,
    ] {
        assert!(all.lines().any(|found| found == line), "{line} is not in {all}");
    }
}
