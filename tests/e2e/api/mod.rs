//! One node as an HTTP client and an operator meet it: wire shapes, order of checks, races and crashes.

mod actors;
mod bad_input;
mod config;
mod consume;
mod crash;
mod data_dir;
mod decide;
mod grants;
mod isolation;
mod lists;
mod openapi;
mod policy;
mod principals;
mod proposals;
mod signatures;
mod socket;
mod stream;
mod submit;
mod tenants;
mod waiting;

use serde_json::{Value, json};

use crate::harness::{Answer, Caller, Node, eventually, text};

/// A node with the three parties of most stories.
struct Cast {
    node: Node,
    admin: Caller,
    bot: Caller,
    approver: Caller,
}

impl Cast {
    async fn start() -> Self {
        Self::at(Node::start().await).await
    }

    async fn at(node: Node) -> Self {
        let admin = node.admin();
        let bot = admin.principal("bot", &["agent"]).await;
        Self { approver: admin.principal("approver1", &["approver"]).await, bot, admin, node }
    }
}

/// A policy under which everything takes two votes.
const TWO_VOTES: &str = "[default]\napprovals = 2\n";

fn deploy() -> Value {
    json!({"action": "deploy"})
}

/// The path of a request, with `rest` after it.
fn path_of(request: &Value, rest: &str) -> String {
    format!("/approvals/{}{rest}", text(&request["id"]))
}

/// Repeats a call that is safe to repeat while its fate is unknown, as a client must: a large burst
/// can outlast the patience of a node on a busy machine.
async fn settled<F: Future<Output = Answer>>(call: impl Fn() -> F) -> Answer {
    eventually("the node keeps up", async || Some(call().await).filter(|it| it.code() != "unavailable")).await
}

/// Submits `call` this many times at once, and gives the requests.
async fn burst(caller: &Caller, call: &Value, count: usize) -> Vec<Value> {
    let submit = async |_| {
        let keyed = caller.header("idempotency-key", &rand::random::<u128>().to_string());
        let answer = settled(|| keyed.post("/approvals", call.clone())).await;
        assert!(matches!(answer.status, 200 | 201), "{}", answer.text);
        answer.json
    };
    futures_util::future::join_all((0..count).map(submit)).await
}

/// One field of each row.
#[track_caller]
fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Asserts that `value` has each field of `wanted`, at any depth. A null must be there as one.
#[track_caller]
fn assert_has(value: &Value, wanted: Value) {
    fn has(value: &Value, wanted: &Value) -> bool {
        match wanted.as_object().filter(|fields| !fields.is_empty()) {
            Some(fields) => fields.iter().all(|(key, it)| value.get(key).is_some_and(|own| has(own, it))),
            None => value == wanted,
        }
    }
    assert!(has(value, &wanted), "{value}\nlacks some of\n{wanted}");
}

#[track_caller]
fn assert_says(said: &str, words: &str) {
    assert!(said.contains(words), "{said:?} does not say {words:?}");
}

/// Asserts a refusal whose sentence has `words`.
#[track_caller]
fn assert_refused(answer: Answer, status: u16, code: &str, words: &str) {
    assert_eq!(answer.headers.contains_key("retry-after"), matches!(status, 429 | 503), "{answer:?}");
    assert_says(&text(&answer.refused(status, code)["error"]), words);
}

#[track_caller]
fn millis(time: &Value) -> u64 {
    serde_json::from_value::<countersign_core::Timestamp>(time.clone()).unwrap().millis()
}

/// An RFC 3339 time this many seconds from now.
fn in_seconds(seconds: u64) -> String {
    countersign_core::Timestamp::from_seconds(crate::harness::now() + seconds).to_string()
}
