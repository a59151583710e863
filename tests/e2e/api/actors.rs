//! Killing any actor at any moment can delay a reply, but cannot change one.
//!
//! The node runs inside the test's process, so that the test can reach its actors.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use countersign::server::Server;
use countersign::server::config::Config;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

/// The first word of an actor's name is its kind.
const ACTOR_KINDS: [&str; 6] = ["collector", "fan-out", "nonce", "outbox", "verifier", "writer"];

/// This exceeds the number of actor failures after which a sender gives up, because a kill must not be
/// counted as a failure.
const KILLS_PER_ACTOR: usize = 6;

const WORKERS: usize = 4;
const WEBHOOK_EVENTS: [&str; 2] = ["APPROVAL_REQUEST_CREATED", "APPROVAL_CONSUMED"];

/// The events of each request in order, by the request's id.
type Histories = BTreeMap<String, Vec<String>>;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn killing_actors_under_load_changes_no_reply_frame_or_webhook() {
    let home = Node::new();
    home.configure(&(admin_config() + ALLOW_LOOPBACK));
    let config = Config::load(Some(&home.path("config.toml")), []).unwrap();
    let server = Server::start(config).await.unwrap();
    server.bootstrap().await.unwrap();
    let Fixture { admin, bot, approver, node: _home } = Fixture::on(home).await;

    // Some actors run only when they are needed: the fan-out for a subscriber, and an outbox for a delivery.
    let receiver = WebhookReceiver::start().await;
    receiver.hold_responses();
    admin.put("/webhooks/chat", json!({"url": receiver.url(), "events": WEBHOOK_EVENTS})).await.expect(201);
    let mut stream = approver.subscribe().await;
    let long_polled = bot.submit(deploy()).await;
    let first_frame = stream.expect_requested(&long_polled).await;
    wait_until("a delivery is in flight", async || !receiver.posts().is_empty()).await;

    let actors: Vec<String> = server.node.context.actors().into_iter().map(|(name, _)| name).collect();
    let kinds: BTreeSet<&str> = actors.iter().map(|name| name.split(' ').next().unwrap()).collect();
    assert_eq!(kinds, BTreeSet::from(ACTOR_KINDS));
    receiver.respond_with(204);

    let started = Cell::new(0);
    let latest_finished = Cell::new(0);
    let stopping = Cell::new(false);
    let worker = async |_| {
        let mut ids = Vec::new();
        while !stopping.get() {
            let number = started.get() + 1;
            started.set(number);
            ids.push(release_one(&bot, &approver).await);
            latest_finished.set(latest_finished.get().max(number));
        }
        ids
    };
    let killer = async {
        for _ in 0..KILLS_PER_ACTOR {
            for name in &actors {
                kill_and_wait_for_restart(&server, name).await;
                let started_earlier = started.get();
                let condition = format!("a request that was submitted after killing {name} is released");
                wait_until(&condition, async || latest_finished.get() > started_earlier).await;
            }
        }
        stopping.set(true);
        approver.approve(&long_polled).await.expect(200);
    };
    let workers = join_all((0..WORKERS).map(worker));
    let (released, (), ()) = tokio::join!(workers, killer, long_poll_until_approved(&bot, &long_polled));
    bot.consume(&long_polled, "one").await.expect(200);

    let mut ids = released.concat();
    ids.push(id_of(&long_polled));
    let frames = stream_histories(first_frame, &mut stream, 3 * ids.len()).await;
    assert_eq!(frames, same_history(&ids, &["pending", "approved", "consumed"]));
    let webhooks = webhook_histories(&receiver, WEBHOOK_EVENTS.len() * ids.len()).await;
    assert_eq!(webhooks, same_history(&ids, &WEBHOOK_EVENTS));
    let list = admin.get("/approvals?limit=1").await.expect(200);
    assert_fields(&list, json!({"matched": ids.len(), "counts": {"consumed": ids.len()}}));

    server.stop().await;
}

async fn kill_and_wait_for_restart(server: &Server, name: &str) {
    let find = || BTreeMap::from_iter(server.node.context.actors()).remove(name);
    let actor = wait_for(&format!("{name} is running"), async || find()).await;

    actor.kill_and_wait(None).await.unwrap();
    let is_replaced = async || find().is_some_and(|running| running.get_id() != actor.get_id());
    wait_until(&format!("{name} has been restarted"), is_replaced).await;
}

/// Takes one request from submission to release, by API calls that each have only one correct reply.
/// Returns the request's id.
async fn release_one(bot: &ApiClient, approver: &ApiClient) -> String {
    let request = bot.submit(deploy()).await;
    let signature = approver.sign_vote(&request, APPROVE);
    let send_vote = || approver.send_vote(&request, APPROVE, &signature);

    let (decided, vote) = tokio::join!(bot.wait_for_decision(&request), send_vote());
    assert_eq!(vote.expect(200)["status"], "approved");
    assert_eq!(decided["status"], "approved");

    let consumes = Race::run([bot.consume(&request, "one"), bot.consume(&request, "two")]);
    let (replay, mut consumes) = tokio::join!(send_vote(), consumes);
    replay.expect_error(401, "signature_replay");
    consumes.winner.expect(200);
    consumes.losers.remove(0).expect_error(409, "already_consumed");
    id_of(&request)
}

/// A long-poll may report `pending` only after its full wait, however often its actor is killed.
async fn long_poll_until_approved(bot: &ApiClient, request: &Value) {
    loop {
        let started = Instant::now();
        let polled = bot.get(&request_path(request, "?wait=60")).await.expect(200);
        if polled["status"] == "approved" {
            return;
        }
        assert_eq!(polled["status"], "pending");
        assert!(started.elapsed() >= LONG_POLL, "the long-poll returned early");
    }
}

fn same_history(ids: &[String], events: &[&str]) -> Histories {
    let events: Vec<String> = events.iter().map(|event| event.to_string()).collect();
    ids.iter().map(|id| (id.clone(), events.clone())).collect()
}

/// Reads `count` frames, including `first`, and groups their statuses by request.
async fn stream_histories(first: Frame, stream: &mut EventStream, count: usize) -> Histories {
    let mut frames = vec![first];
    while frames.len() < count {
        frames.push(stream.next().await.expect("the stream ended"));
    }

    let mut histories = Histories::new();
    for Frame { data, .. } in frames {
        histories.entry(string(&data["pending_id"])).or_default().push(string(&data["status"]));
    }
    histories
}

/// Waits for `count` messages, and groups their types by request. A message may be delivered more than once.
async fn webhook_histories(receiver: &WebhookReceiver, count: usize) -> Histories {
    let posts = wait_for("every webhook has arrived", async || {
        let mut seen = BTreeSet::new();
        let mut posts = receiver.posts();
        posts.retain(|post| seen.insert(post.id()));
        (posts.len() >= count).then_some(posts)
    })
    .await;

    let mut histories = Histories::new();
    for post in posts {
        let body = post.json();
        histories.entry(id_of(&body["data"])).or_default().push(string(&body["type"]));
    }
    histories
}
