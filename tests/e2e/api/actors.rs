//! Losing any actor at any moment can delay an answer, but cannot change one.
//!
//! The node runs in this process, where its actors can be reached.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use countersign::server::Server;
use countersign::server::config::Config;
use futures_util::future::join_all;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::json;
use warp::Filter as _;

use super::*;
use crate::harness::{credential_config, eventually};

const KINDS: [&str; 6] = ["collector", "fan-out", "nonce", "outbox", "verifier", "writer"];
/// More than the failures that a sender puts up with, since kills must not count as those.
const ROUNDS: usize = 6;

/// Messages in the order of their first arrival, with their ids.
type Received = Arc<Mutex<Vec<(String, Value)>>>;

async fn receiver() -> (String, Received) {
    let (listener, received) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Received::default());
    let (url, list) = (format!("http://{}/", listener.local_addr().unwrap()), received.clone());
    let take = warp::header("webhook-id").and(warp::body::json()).map(move |id: String, body: Value| {
        let mut list = list.lock();
        if list.iter().all(|(seen, _)| *seen != id) {
            list.push((id, body));
        }
        ""
    });
    tokio::spawn(warp::serve(take).incoming(listener).run());
    (url, received)
}

/// One request's life, in which each call has only one right answer.
async fn cycle(bot: &Caller, approver: &Caller) -> String {
    let request = bot.submit(deploy()).await;
    let (id, wait, body) = (text(&request["id"]), path_of(&request, "?wait=60"), r#"{"decision":"approve"}"#);
    let signature = approver.sign("POST", &id, body);
    let vote = || Answer::of(approver.carrying(Method::POST, &path_of(&request, ""), body, &signature));
    let (waited, voted) = tokio::join!(bot.get(&wait), vote());
    assert_eq!([&waited.expect(200)["status"], &voted.expect(200)["status"]], ["approved"; 2]);
    let (replayed, one, two) =
        tokio::join!(vote(), bot.consume(&request, "one"), bot.consume(&request, "two"));
    replayed.refused(401, "signature_replay");
    assert_eq!(BTreeSet::from([one.code(), two.code()]), BTreeSet::from(["", "already_consumed"]));
    assert_eq!(one.status.min(two.status) + one.status.max(two.status), 200 + 409);
    id
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn killing_each_actor_in_turn_under_load_loses_nothing_and_changes_no_answer() {
    let home = Node::new();
    home.configure(&(credential_config() + "allow_networks = [\"127.0.0.0/8\"]"));
    let server = Server::start(Config::load(Some(&home.path("config.toml")), []).unwrap()).await.unwrap();
    server.bootstrap().await.unwrap();
    let Cast { admin, bot, approver, node: _home } = Cast::at(home).await;
    let (url, received) = receiver().await;
    let events = ["APPROVAL_REQUEST_CREATED", "APPROVAL_CONSUMED"];
    admin.put("/webhooks/chat", json!({"url": url, "events": events})).await.expect(201);
    let mut stream = approver.stream().await;
    let (patient, done, over) = (bot.submit(deploy()).await, Cell::new(0), Cell::new(false));

    let waiter =
        async { while bot.get(&path_of(&patient, "?wait=60")).await.expect(200)["status"] == "pending" {} };
    let worker = async |_| {
        let mut ids = Vec::new();
        while !over.get() {
            ids.push(cycle(&bot, &approver).await);
            done.set(done.get() + 1);
        }
        ids
    };
    let killer = async {
        let running = || BTreeMap::from_iter(server.node.context.actors());
        let kind = |name: &str| name.split(' ').next().unwrap().to_owned();
        let mut killed = BTreeSet::new();
        let all_kinds = async || {
            Some(running()).filter(|all| KINDS.iter().all(|it| all.keys().any(|name| kind(name) == *it)))
        };
        let names: Vec<_> = eventually("every kind of actor runs", all_kinds).await.into_keys().collect();
        for name in std::iter::repeat_n(&names, ROUNDS).flatten() {
            let (victim, before) = (eventually(name, async || running().remove(name)).await, done.get());
            victim.kill_and_wait(None).await.unwrap();
            let replaced = async || {
                running().remove(name).filter(|it| it.get_id() != victim.get_id() && done.get() > before)
            };
            eventually(&format!("the {name} is back"), replaced).await;
            killed.insert(kind(name));
        }
        assert_eq!(Vec::from_iter(killed), KINDS);
        over.set(true);
        approver.approve(&patient).await.expect(200);
        bot.consume(&patient, "one").await.expect(200);
    };
    let (ids, (), ()) = tokio::join!(join_all((0..4).map(worker)), waiter, killer);
    let ids: BTreeSet<_> = ids.into_iter().flatten().chain([text(&patient["id"])]).collect();
    let each = |story: &[&str]| ids.iter().map(|id| (id.clone(), json!(story))).collect::<Value>();
    let note = |stories: &mut Value, id: &Value, step: &Value| match &mut stories[text(id)] {
        Value::Array(story) => story.push(step.clone()),
        first => *first = json!([step]),
    };

    let (mut frames, mut messages) = (json!({}), json!({}));
    for _ in 0..3 * ids.len() {
        let frame = stream.next().await.expect("the stream ended").data;
        note(&mut frames, &frame["pending_id"], &frame["status"]);
    }
    assert_eq!(frames, each(&["pending", "approved", "consumed"]));
    eventually("all is delivered", async || (received.lock().len() >= 2 * ids.len()).then_some(())).await;
    received.lock().iter().for_each(|(_, body)| note(&mut messages, &body["data"]["id"], &body["type"]));
    assert_eq!(messages, each(&events));
    let list = admin.get("/approvals?limit=1").await.expect(200);
    assert_has(&list, json!({"matched": ids.len(), "counts": {"consumed": ids.len()}}));
    server.stop().await;
}
