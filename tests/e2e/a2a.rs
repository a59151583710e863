//! A2A as plain JSON-RPC: who gets a receipt, and the errors. `tests/interop` has the official client.

use serde_json::{Value, json};

use crate::harness::{Answer, Caller, Node, Stream, text};

fn to(caller: &Caller, path: &str) -> reqwest::RequestBuilder {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    http.post(format!("{}{path}", caller.url)).bearer_auth(&caller.api_key)
}

fn post(caller: &Caller, method: &str, params: Value) -> reqwest::RequestBuilder {
    let body = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
    to(caller, "/a2a").header("a2a-version", "1.0").body(body.to_string())
}

async fn rpc(caller: &Caller, method: &str, params: Value) -> Answer {
    let answer = Answer::of(post(caller, method, params)).await;
    assert_eq!(json!([answer.json["jsonrpc"], answer.json["id"]]), json!(["2.0", 7]), "{}", answer.text);
    answer
}

async fn stream(caller: &Caller, method: &str, params: Value) -> Stream {
    Stream::of(post(caller, method, params).send().await.unwrap())
}

async fn event(stream: &mut Stream) -> Value {
    stream.next().await.expect("the stream ended").data["result"].clone()
}

fn message(id: &str, data: Value) -> Value {
    let message = json!({"messageId": id, "role": "ROLE_USER", "parts": [{"data": data}]});
    json!({"message": message, "configuration": {"returnImmediately": true}})
}

fn reply_to(task: &Value, data: Value) -> Value {
    let mut params = message("a reply", data);
    params["message"]["taskId"] = task["id"].clone();
    params
}

async fn send(caller: &Caller, params: Value) -> Value {
    let answer = rpc(caller, "SendMessage", params).await.expect(200);
    assert_eq!(answer["error"], Value::Null);
    answer["result"]["task"].clone()
}

async fn get(caller: &Caller, task: &Value) -> Value {
    rpc(caller, "GetTask", json!({"id": task["id"]})).await.expect(200)["result"].clone()
}

/// A task's state, and how many artifacts it has.
fn standing(task: &Value) -> (String, usize) {
    (text(&task["status"]["state"]).replace("TASK_STATE_", ""), task["artifacts"].as_array().unwrap().len())
}

/// The HTTP status, the JSON-RPC code, and the API's own.
fn error(answer: Answer) -> Value {
    json!([answer.status, answer.json["error"]["code"], answer.json["error"]["data"][0]["metadata"]["code"]])
}

async fn approve(admin: &Caller, task: &Value) {
    admin.approve(&admin.show(task).await).await.expect(200);
}

async fn scene() -> (Node, Caller, Caller) {
    let node = Node::start().await;
    let admin = node.admin();
    let bot = admin.principal("bot", &["agent"]).await;
    (node, admin, bot)
}

#[tokio::test]
async fn reading_never_releases_and_only_the_requesters_one_attempt_gets_the_receipt() {
    let (_node, admin, bot) = scene().await;
    let other = admin.principal("other", &["agent"]).await;
    let call = |attempt: Value| json!({"action": "refund", "arguments": [u64::MAX], "attempt": attempt});
    let ask = message("m1", call(Value::Null));
    let task = send(&bot, ask.clone()).await;
    assert_eq!(standing(&task), ("WORKING".into(), 0));
    assert_eq!(admin.show(&task).await["arguments"], json!([u64::MAX]));
    let early = rpc(&bot, "SendMessage", reply_to(&task, call("a1".into()))).await;
    assert_eq!(error(early), json!([200, -32004, "not_approved"]));

    let mut watching = stream(&bot, "SubscribeToTask", json!({"id": task["id"]})).await;
    assert_eq!(event(&mut watching).await["task"], task);
    approve(&admin, &task).await;
    assert_eq!(event(&mut watching).await["statusUpdate"]["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
    assert_eq!(watching.next().await, None);
    for read in [get(&bot, &task).await, get(&admin, &task).await, send(&bot, ask.clone()).await] {
        assert_eq!((&read["id"], standing(&read)), (&task["id"], ("INPUT_REQUIRED".into(), 0)));
    }

    let claim = reply_to(&task, call("a1".into()));
    assert_eq!(error(rpc(&admin, "SendMessage", claim.clone()).await), json!([403, -32600, "forbidden"]));
    assert_eq!(error(rpc(&other, "SendMessage", claim.clone()).await), json!([200, -32001, "not_found"]));
    let changed = reply_to(&task, json!({"action": "refund", "arguments": [1], "attempt": "a1"}));
    assert_eq!(error(rpc(&bot, "SendMessage", changed).await), json!([200, -32602, "digest_mismatch"]));
    assert_eq!(admin.show(&task).await["status"], "approved");

    let released = send(&bot, claim.clone()).await;
    assert_eq!(standing(&released), ("COMPLETED".into(), 1));
    assert_eq!(send(&bot, claim).await, released);
    for read in [get(&bot, &task).await, get(&admin, &task).await, send(&bot, ask.clone()).await] {
        assert_eq!(standing(&read), ("COMPLETED".into(), 0));
    }
    for second in [reply_to(&task, call("a2".into())), message("m1", call("a2".into()))] {
        assert_eq!(error(rpc(&bot, "SendMessage", second).await), json!([200, -32004, "already_consumed"]));
    }
    // A message's id is its sender's own.
    assert_ne!(send(&other, message("m1", call("a1".into()))).await["id"], task["id"]);
    assert_eq!(admin.get("/approvals").await.expect(200)["matched"], 2);
}

#[tokio::test]
async fn a_message_with_an_attempt_waits_and_is_picked_up_again_after_a_restart() {
    let (mut node, admin, bot) = scene().await;
    let mut ask = message("m1", json!({"action": "deploy", "attempt": "a1"}));
    ask["configuration"] = json!({});
    let mut first = stream(&bot, "SendStreamingMessage", ask.clone()).await;
    let task = event(&mut first).await["task"].clone();
    node.stop().await;
    assert_eq!(first.next().await.unwrap().data["error"]["data"][0]["metadata"]["code"], "unavailable");
    node.resume().await;

    let mut second = stream(&bot, "SendStreamingMessage", ask.clone()).await;
    assert_eq!(event(&mut second).await["task"], task);
    let (blocked, ()) = tokio::join!(send(&bot, ask), approve(&admin, &task));
    assert_eq!(standing(&blocked), ("COMPLETED".into(), 1));
    assert_eq!(event(&mut second).await["artifactUpdate"]["artifact"], blocked["artifacts"][0]);
    assert_eq!(event(&mut second).await["statusUpdate"]["status"], blocked["status"]);
    assert_eq!(second.next().await, None);
}

#[tokio::test]
async fn an_approval_that_no_longer_covers_the_call_gives_no_receipt() {
    let (_node, admin, bot) = scene().await;
    let ask = |id| message(id, json!({"action": "deploy", "attempt": "a1"}));
    let task = send(&bot, ask("m1")).await;
    admin.decide(&task, json!({"decision": "approve_simulate"})).await.expect(200);
    let task = send(&bot, ask("m1")).await;
    assert_eq!(
        (standing(&task), &task["metadata"]["effective_mode"]),
        (("INPUT_REQUIRED".into(), 0), &json!("simulate"))
    );
    let task =
        send(&bot, reply_to(&task, json!({"action": "deploy", "attempt": "a1", "mode": "simulate"}))).await;
    assert_eq!(task["artifacts"][0]["parts"][0]["data"]["mode"], "simulate");

    approve(&admin, &send(&bot, ask("m2")).await).await;
    admin.set_policy("[default]\napprovals = 2").await;
    assert_eq!(standing(&send(&bot, ask("m2")).await), ("WORKING".into(), 0));

    let mut brief = message("m3", json!({"action": "deploy", "attempt": "a1", "ttl": 1}));
    brief["configuration"] = Value::Null;
    assert_eq!(standing(&send(&bot, brief).await), ("FAILED".into(), 0));
}

#[tokio::test]
async fn bad_calls_get_the_protocols_errors_and_make_nothing() {
    let (_node, admin, bot) = scene().await;
    let sound = r#"{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "none"}}"#;
    let raw = async |path: &str, body: &str| {
        Answer::of(to(&bot, path).body(body.to_owned())).await.expect(200)["error"]["code"].clone()
    };
    for (query, code) in [("", -32009), ("0.3", -32009), ("1.1", -32009), ("1.0", -32001), ("1.0.1", -32001)]
    {
        assert_eq!(raw(&format!("/a2a?A2A-Version={query}"), sound).await, code, "{query}");
    }
    assert_eq!(raw("/a2a", sound).await, -32009);
    assert_eq!(raw("/a2a", "{").await, -32700);
    let bodies = [
        format!("[{sound}]"),
        sound.replace("2.0", "1.0"),
        sound.replace("\"id\": 1,", ""),
        sound.replace("1,", "{},"),
    ];
    for body in bodies {
        assert_eq!(raw("/a2a", &body).await, -32600, "{body}");
    }
    Answer::of(post(&Caller::new(&bot.url, "no key"), "GetTask", json!({})))
        .await
        .refused(401, "unauthenticated");

    let ask = message("m1", json!({"action": "deploy"}));
    let task = send(&bot, ask.clone()).await;
    let with = |pointer: &str, field: &str, value: Value| {
        let mut params = ask.clone();
        params.pointer_mut(pointer).unwrap()[field] = value;
        params
    };
    let mut elsewhere = reply_to(&task, json!({"action": "deploy", "attempt": "a1"}));
    elsewhere["message"]["contextId"] = "another".into();
    let cases = [
        ("message/send", ask.clone(), -32601),
        ("ListTasks", json!({}), -32004),
        ("CreateTaskPushNotificationConfig", json!({}), -32003),
        ("GetTask", Value::Null, -32602),
        ("SendMessage", message("m1", json!({"action": "another"})), -32602),
        ("SendMessage", message("m2", json!({"action": "deploy", "argumnets": {}})), -32602),
        ("SendMessage", message("", json!({"action": "deploy"})), -32602),
        ("SendMessage", elsewhere, -32602),
        ("SendMessage", with("", "tenant", "another".into()), -32602),
        ("SendMessage", with("/message", "parts", json!([{"text": "may I deploy?"}])), -32005),
        ("SendMessage", with("/message", "taskId", "none".into()), -32001),
        ("SendMessage", with("/configuration", "taskPushNotificationConfig", json!({})), -32003),
    ];
    for (method, params, code) in cases {
        assert_eq!(
            rpc(&bot, method, params.clone()).await.expect(200)["error"]["code"],
            code,
            "{method} {params}"
        );
    }
    assert_eq!(send(&bot, with("/message", "aFieldOfALaterVersion", true.into())).await, task);

    admin.put("/tenants/default", json!({"quotas": {"pending": 1}})).await.expect(200);
    let refused = rpc(&bot, "SendMessage", message("m2", json!({"action": "deploy"}))).await;
    assert!(refused.headers.contains_key("retry-after"));
    assert_eq!(error(refused), json!([429, -32603, "quota_exceeded"]));
    assert_eq!(admin.get("/approvals").await.expect(200)["matched"], 1);
}
