//! What any release stored opens whole in this one.
//!
//! `tests/fixtures` has an archive for each format: a data folder as `kill -9` left it, a backup,
//! and what that node answered. Never change one. When the format is raised, add the next by running
//! these tests with `WRITE_FIXTURE=$PWD/tests/fixtures/format-N.tar.gz`.

use std::fs;
use std::path::Path;
use std::process::Command;

use countersign_actors::store::FORMAT;
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::harness::{Caller, Node, credential_config, text};
use crate::operations::verify_log;

const POLICY: &str = "[[rule]]\nname = 'refunds'\naction = 'refund'\namount = 'arguments.amount'\napprovals = 2\n\n\
                      [[rule]]\nname = 'reads'\naction = 'read'\neffect = 'allow'\n";

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Stores one of everything, and leaves beside the data a backup and `answers.json`.
async fn fill() -> Node {
    let mut node = Node::start_with("cluster.shards = 2").await;
    let owner = node.admin().tenant("acme", json!({"shard": 1})).await;
    let issued = async |name: &str, role: &str| {
        owner.put(&format!("/principals/{name}"), json!({"roles": [role]})).await.expect(201);
        owner
            .signed(Method::POST, &format!("/principals/{name}/credentials"), r#"{"signing":"hmac"}"#)
            .await
            .expect(201)
    };
    let credentials =
        json!({"bot": issued("bot", "agent").await, "approver": issued("approver", "approver").await});
    let (bot, approver, device) = (
        caller(&node, &credentials["bot"]),
        caller(&node, &credentials["approver"]),
        owner.device("admin").await,
    );
    owner.set_policy(POLICY).await;
    // Neither is ever called: loopback is not allowed, and the node has no QUIC socket.
    owner.put("/webhooks/chat", json!({"url": "http://127.0.0.1:9/hook"})).await.expect(201);
    let key = &node.admin().get("/identity").await.expect(200)["public_key"];
    let peer = json!({"addresses": ["127.0.0.1:9"], "tenant": "default", "public_key": key, "roles": ["viewer"], "namespaces": ["*"]});
    owner.put("/peers/other", peer).await.expect(201);

    let refund = |amount: u64| json!({"action": "refund", "arguments": {"amount": amount, "note": "café", "id": u64::MAX}});
    let (remembered, denied, pending) =
        (bot.submit(refund(1)).await, bot.submit(refund(2)).await, bot.submit(refund(3)).await);
    for voter in [&approver, &device] {
        voter
            .decide(
                &remembered,
                json!({"decision": "approve", "digest": remembered["digest"], "remember": "forever"}),
            )
            .await
            .expect(200);
    }
    bot.consume(&remembered, "first").await.expect(200);
    device.deny(&denied, "too much").await.expect(200);
    // The rest is only in the journal.
    node.stop().await;
    node.resume().await;
    let allowed =
        bot.header("idempotency-key", "once").submit(json!({"action": "read", "attempt": "first"})).await;

    let mut answers = Map::new();
    let requests =
        [&remembered, &denied, &allowed].map(|request| format!("/approvals/{}", text(&request["id"])));
    for path in
        ["/identity", "/principals", "/webhooks", "/policy"].map(String::from).into_iter().chain(requests)
    {
        let answer = owner.get(&path).await;
        answers.insert(path, if answer.json.is_null() { answer.text.into() } else { answer.expect(200) });
    }
    let entries = owner.get("/audit?limit=1000").await.expect(200)["entries"].take();
    answers
        .insert(format!("/audit?limit={}", entries.as_array().unwrap().len()), json!({"entries": entries}));
    answers.insert(
        format!("/approvals/{}", text(&pending["id"])),
        json!({"arguments": pending["arguments"], "digest": pending["digest"]}),
    );
    let manifest = json!({"owner": owner.api_key, "credentials": credentials, "answers": answers, "remembered": refund(1)});
    fs::write(node.path("answers.json"), manifest.to_string()).unwrap();
    run(node.command().args(["backup", "backup", "--config", "config.toml"]));
    node.kill();
    node
}

fn caller(node: &Node, issued: &Value) -> Caller {
    Caller::new(&node.url, &text(&issued["api_key"])).with_secret(&text(&issued["secret"]))
}

/// A later release may add fields, and nothing else.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

async fn check(archive: &Path) {
    for restored in [false, true] {
        let mut node = Node::new();
        node.configure(&credential_config());
        run(Command::new("tar")
            .arg("-xzf")
            .arg(archive)
            .args(["--no-same-owner", "-m"])
            .current_dir(node.home.path()));
        if restored {
            fs::remove_dir_all(node.path("data")).unwrap();
            run(node.command().args(["restore", "backup", "--config", "config.toml"]));
        }
        node.resume().await;
        let stored: Value = serde_json::from_slice(&fs::read(node.path("answers.json")).unwrap()).unwrap();
        let owner = Caller::new(&node.url, &text(&stored["owner"]));
        for (path, then) in stored["answers"].as_object().unwrap() {
            let now = owner.get(path).await;
            assert!(holds(&now.json, then) || *then == now.text, "{path} was {then}, and is {}", now.text);
        }
        let (bot, approver) =
            (caller(&node, &stored["credentials"]["bot"]), caller(&node, &stored["credentials"]["approver"]));
        let again = json!({"action": "read", "attempt": "second"});
        bot.header("idempotency-key", "once")
            .post("/approvals", again)
            .await
            .refused(409, "already_consumed");
        assert_eq!(
            bot.submit(stored["remembered"].clone()).await["status"],
            if restored { "pending" } else { "approved" }
        );
        let new = bot.submit(json!({"action": "deploy"})).await;
        approver.approve(&new).await.expect(200);
        bot.consume(&new, "first").await.expect(200);
        assert_eq!(owner.get("/peers").await.expect(200)["peers"][0]["name"], "other");
        assert_eq!(node.admin().get("/tenants/acme").await.expect(200)["shard"], 1);
        verify_log(&node, &owner).await;
    }
}

#[tokio::test]
async fn what_this_release_stores_opens_whole() {
    let node = fill().await;
    let archive = std::env::var_os("WRITE_FIXTURE").map_or(node.path("all.tar.gz"), Into::into);
    run(Command::new("tar")
        .arg("-czf")
        .arg(&archive)
        .args(["data", "backup", "answers.json"])
        .current_dir(node.home.path()));
    check(&archive).await;
}

#[tokio::test]
async fn what_each_release_stored_opens_whole() {
    for format in 1..=FORMAT {
        check(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}.tar.gz")))
            .await;
    }
}
