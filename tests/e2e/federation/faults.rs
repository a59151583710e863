//! Crashes, lost answers and wrong settings: both sides converge, or the status says why not.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use super::*;

/// The way from one node to another, which can lose what comes back.
struct Way {
    address: String,
    deaf_until: Arc<Mutex<Instant>>,
    _carrying: JoinSet<()>,
}

impl Way {
    async fn between(from: &Node, to: &Node) -> Self {
        let [from, to]: [SocketAddr; 2] = [from, to].map(|node| node.port.address().parse().unwrap());
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let (deaf_until, mut carrying) = (Arc::new(Mutex::new(Instant::now())), JoinSet::new());
        let until = deaf_until.clone();
        carrying.spawn(async move {
            let mut packet = vec![0; 1 << 16];
            while let Ok((length, sender)) = socket.recv_from(&mut packet).await {
                if sender == from || *until.lock().unwrap() <= Instant::now() {
                    socket.send_to(&packet[..length], if sender == from { to } else { from }).await.ok();
                }
            }
        });
        Self { address, deaf_until, _carrying: carrying }
    }

    fn deafen(&self, time: Duration) {
        *self.deaf_until.lock().unwrap() = Instant::now() + time;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// The receiver is down when the note is queued, and the sender crashes before it is back.
    BothDown,
    /// The note takes effect but its answer is lost, and both crash: so it is sent again.
    AnswerLost,
}

/// Does `step`, which makes `from` send a note, and waits for its `effect` at `to`.
async fn cross<T>(
    fault: Fault,
    (from, way, to): (&mut Node, &Way, &mut Node),
    step: impl Future<Output = T>,
    effect: impl AsyncFn(&T),
) -> T {
    eventually("the link is up", async || (drained(&from.admin()).await["connected"] == true).then_some(()))
        .await;
    match fault {
        Fault::BothDown => to.kill(),
        // It ends by itself, as a link that timed out on a slow machine could not be made again.
        Fault::AnswerLost => way.deafen(Duration::from_secs(10)),
    }
    let done = step.await;
    if fault == Fault::AnswerLost {
        effect(&done).await;
    }
    from.kill();
    to.kill();
    way.deafen(Duration::ZERO);
    tokio::join!(from.resume(), to.resume());
    drained(&from.admin()).await;
    effect(&done).await;
    done
}

async fn converges_with(fault: Fault) {
    let (mut home, mut away) = tokio::join!(node(), node());
    let (out, back) = (Way::between(&home, &away).await, Way::between(&away, &home).await);
    let addresses = ([back.address.clone()], [out.address.clone()]);
    let Parties { vendor, bot, approver, customer, signers } =
        Parties::link((home.admin(), &addresses.0), (away.admin(), &addresses.1)).await;
    // Streams end with their nodes, so they are read afterwards, from here up to another such mark.
    let mut streams = [vendor.stream().await, customer.stream().await];
    bot.submit(call()).await;
    let mut marks = Vec::new();
    for stream in &mut streams {
        marks.push(stream.expect("approval_requested").await.id);
    }

    let mirrored = async |request: &Value| drop(mirror_of(&customer, request).await);
    let request = cross(fault, (&mut home, &out, &mut away), bot.submit(call()), mirrored).await;
    let mirror = mirror_of(&customer, &request).await;
    signers[0].approve(&mirror).await.expect(200);

    let sign = async { signers[1].approve(&mirror).await.expect(200) };
    let counted = async |_: &Value| drop(reaches(&bot, &request, "/quorum/received", 1).await);
    cross(fault, (&mut away, &back, &mut home), sign, counted).await;

    let sign = async { approver.approve(&request).await.expect(200) };
    let told = async |_: &Value| drop(reaches(&customer, &mirror, "/origin/status", "approved").await);
    cross(fault, (&mut home, &out, &mut away), sign, told).await;

    let consume = async { bot.consume(&request, "once").await.expect(200) };
    let told = async |_: &Value| drop(reaches(&customer, &mirror, "/status", "consumed").await);
    cross(fault, (&mut home, &out, &mut away), consume, told).await;

    let last = bot.submit(call()).await;
    let lasts = [last.clone(), mirror_of(&customer, &last).await];
    for (side, (admin, request)) in [(&vendor, &request), (&customer, &mirror)].into_iter().enumerate() {
        let mut stream = admin.header("last-event-id", &marks[side]).stream().await;
        assert_eq!(frames(&mut stream, request, 4).await, LIFE);
        assert_eq!(frames(&mut stream, &lasts[side], 1).await, ["requested pending"]);
        assert_eq!(admin.show(request).await["votes"].as_array().unwrap().len(), 2);
        assert_eq!(drained(admin).await["last_error"], Value::Null);
    }
}

#[tokio::test]
async fn every_note_outlives_a_crash_of_both_sides() {
    converges_with(Fault::BothDown).await;
}

#[tokio::test]
async fn every_note_takes_effect_once_when_its_answer_is_lost() {
    converges_with(Fault::AnswerLost).await;
}

#[tokio::test]
async fn a_backlog_arrives_whole_and_in_order_under_a_quota_on_rate() {
    let (Parties { vendor, bot, customer, .. }, _home, mut away) = Parties::apart().await;
    customer.put("/tenants/default", json!({"quotas": {"submits_per_second": 30}})).await.expect(200);
    away.kill();
    let mut sent = Vec::new();
    for _ in 0..100 {
        sent.push(bot.submit(call()).await["id"].clone());
    }
    let down = link(&vendor).await;
    assert_eq!(
        json!([down["connected"], down["backlog"], down["last_error"]]),
        json!([false, 100, "it does not answer"])
    );
    away.resume().await;
    assert_eq!(drained(&vendor).await["last_error"], Value::Null);
    assert_eq!(
        requests(&customer).await.iter().map(|it| it["origin"]["id"].clone()).collect::<Vec<_>>(),
        sent
    );
}

#[tokio::test]
async fn a_refused_note_is_named_and_does_not_block_the_rest() {
    let (Parties { vendor, bot, customer, .. }, home, _away) = Parties::apart().await;
    let mut narrower = pin(&vendor, &[home.port.address()], &["agent"]).await;
    narrower["namespaces"] = json!(["prod/db"]);
    customer.put("/peers/vendor", narrower).await.expect(200);
    let refused = bot.submit(json!({"action": "deploy", "namespace": "prod/web"})).await;
    drained(&vendor).await;
    let large = json!({"action": "import", "namespace": "prod/db", "arguments": "\"".repeat(500_000)});
    let large = bot.submit(large).await;
    assert_eq!(mirror_of(&customer, &large).await["arguments"], large["arguments"]);

    let link = drained(&vendor).await;
    let error = text(&link["last_error"]);
    assert!(error.contains(&text(&refused["id"])) && error.contains("prod/web"), "{error}");
    assert_eq!((&link["connected"], requests(&customer).await.len()), (&json!(true), 1));
}

#[tokio::test]
async fn the_status_says_why_a_link_is_down() {
    let (home, away) = tokio::join!(node(), node());
    let (vendor, customer) = (home.admin(), away.admin());
    let sound = pin(&customer, &[away.port.address()], &["approver"]).await;
    let why = async |admin: &Caller, change: Value| {
        let mut spec = sound.clone();
        spec.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        assert!(matches!(admin.put("/peers/customer", spec).await.status, 200 | 201));
        let link = link(admin).await;
        assert_eq!(link["connected"], false, "{link}");
        text(&link["last_error"])
    };
    let says = |error: String, cause: &str| assert!(error.contains(cause), "{error}");

    says(why(&vendor, json!({"tenant": "absent"})).await, "no such tenant");
    let other = customer.tenant("other", json!({})).await.get("/identity").await.expect(200);
    says(why(&vendor, json!({"public_key": other["public_key"]})).await, "not the one that is pinned");
    says(why(&vendor, json!({})).await, "this key is no peer of the tenant");
    says(why(&Node::start().await.admin(), json!({})).await, "no [quic] listen");
    let mut guarded = Node::new();
    guarded.configure(&format!("{}quic.listen = \"{}\"", credential_config(), guarded.port.address()));
    guarded.resume().await;
    says(why(&guarded.admin(), json!({})).await, "allow_networks");

    customer.put("/peers/vendor", pin(&vendor, &[home.port.address()], &["agent"]).await).await.expect(201);
    let up = link(&vendor).await;
    assert_eq!(json!([up["connected"], up["last_error"]]), json!([true, null]));
    customer.delete("/peers/vendor").await.expect(204);
    says(why(&vendor, json!({})).await, "this key is no peer of the tenant");
}
