//! A tenant at work while things happen to its cluster, and the books that show nothing went wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::harness::cluster::{Cluster, Roamer};
use crate::harness::{Frame, Stream, eventually, text};

const WORKERS: usize = 2;
/// Between a worker's requests, so that the load leaves the machine to other tests.
const PACE: Duration = Duration::from_millis(100);
const ACTION: &str = "traffic.pay";

/// A request, the attempt that it was released to, and the receipt.
type Release = (Value, &'static str, Value);

/// Requests are submitted, approved, and consumed by two rivals, while a subscriber follows.
pub struct Traffic {
    admin: Roamer,
    bot: Roamer,
    releases: watch::Sender<Vec<Release>>,
    frames: watch::Sender<Vec<Frame>>,
    /// The id of the event before the first of `frames`.
    origin: String,
    stopping: watch::Sender<bool>,
    workers: JoinSet<()>,
    subscriber: JoinSet<()>,
}

pub async fn subscribe(roamer: &Roamer, last_event_id: &str) -> Stream {
    Stream::of(open_stream(roamer, last_event_id).await)
}

/// Opens the stream at the first node that will have it.
pub async fn open_stream(roamer: &Roamer, last_event_id: &str) -> reqwest::Response {
    loop {
        let request =
            roamer.next().request(Method::GET, "/approvals/stream").header("last-event-id", last_event_id);
        match request.send().await {
            Ok(response) if response.status() == 200 => return response,
            refused => assert!(refused.as_ref().map_or(true, |it| it.status() == 503), "{refused:?}"),
        }
        tokio::time::sleep(PACE).await;
    }
}

/// Makes one event, and gives its id.
pub async fn mark(admin: &Roamer, bot: &Roamer) -> String {
    eventually("a stream lasts until its first frame", async || {
        let mut stream = subscribe(admin, "").await;
        bot.submit(json!({"action": "mark"})).await;
        Some(stream.next().await?.id)
    })
    .await
}

/// The next `count` frames after an event, resuming as often as it takes.
pub async fn replay(roamer: &Roamer, origin: &str, count: usize) -> Vec<Frame> {
    let mut frames = Vec::<Frame>::new();
    while frames.len() < count {
        let mut stream = subscribe(roamer, frames.last().map_or(origin, |frame| &frame.id)).await;
        while frames.len() < count
            && let Some(frame) = stream.next().await
        {
            frames.push(frame);
        }
    }
    frames
}

/// Races two attempts at a request that is approved. Exactly one must get it.
async fn release(bot: &Roamer, request: Value) -> Release {
    let (a, b) = tokio::join!(bot.consume(&request, "a"), bot.consume(&request, "b"));
    let (attempt, won, lost) = if a.status == 200 { ("a", a, b) } else { ("b", b, a) };
    lost.refused(409, "already_consumed");
    (request, attempt, won.expect(200)["receipt"].clone())
}

impl Traffic {
    pub async fn start(admin: &Roamer) -> Self {
        let (admin, bot) = (admin.clone(), admin.agent("traffic-bot").await);
        let origin = mark(&admin, &bot).await;
        let (releases, frames) = (watch::Sender::new(Vec::new()), watch::Sender::new(Vec::new()));
        let (stopping, mut workers, mut subscriber) =
            (watch::Sender::new(false), JoinSet::new(), JoinSet::new());
        for _ in 0..WORKERS {
            let (admin, bot, releases, stopping) =
                (admin.clone(), bot.clone(), releases.clone(), stopping.clone());
            workers.spawn(async move {
                while !*stopping.borrow() {
                    let request = bot.submit(json!({"action": ACTION, "arguments": {"amount": 1}})).await;
                    admin.approve(&request).await;
                    let released = release(&bot, request).await;
                    releases.send_modify(|releases| releases.push(released));
                    tokio::time::sleep(PACE).await;
                }
            });
        }
        let (reader, seen, mut last) = (bot.clone(), frames.clone(), origin.clone());
        subscriber.spawn(async move {
            loop {
                let mut stream = subscribe(&reader, &last).await;
                while let Some(frame) = stream.next().await {
                    last = frame.id.clone();
                    seen.send_modify(|seen| seen.push(frame));
                }
            }
        });
        Self { admin, bot, releases, frames, origin, stopping, workers, subscriber }
    }

    /// Waits until requests that began after this call have been released.
    pub async fn flows(&mut self) {
        let goal = self.releases.borrow().len() + 2 * WORKERS;
        eventually("requests are released", async || {
            assert!(self.workers.try_join_next().is_none(), "a client failed");
            (self.releases.borrow().len() >= goal).then_some(())
        })
        .await;
    }

    /// Stops, and checks at each of the cluster's nodes that nothing was lost or doubled.
    pub async fn audit(mut self, cluster: &Cluster) {
        self.flows().await;
        self.stopping.send_replace(true);
        self.workers.join_all().await;
        let releases = self.releases.borrow().clone();

        let frames = eventually("the subscriber has seen it all", async || {
            assert!(self.subscriber.try_join_next().is_none(), "the subscriber failed");
            Some(self.frames.borrow().clone()).filter(|frames| frames.len() >= 3 * releases.len())
        });
        let (frames, mut stories) = (frames.await, BTreeMap::<_, Vec<_>>::new());
        for frame in &frames {
            stories.entry(text(&frame.data["pending_id"])).or_default().push(frame.event.as_str());
        }
        let story = vec!["approval_requested", "approval_decided", "approval_closed"];
        assert_eq!(
            stories,
            releases.iter().map(|(request, ..)| (text(&request["id"]), story.clone())).collect()
        );

        for id in cluster.ids() {
            let bot = cluster.at(&[id], &self.bot);
            assert_eq!(replay(&bot, &self.origin, frames.len()).await, frames, "at node {id}");
            let counts = &bot.get("/approvals?limit=1").await["counts"];
            assert_eq!(counts["consumed"], releases.len(), "at node {id}");
        }
        for (request, attempt, receipt) in &releases {
            assert_eq!(self.bot.consume(request, attempt).await.expect(200)["receipt"], *receipt);
        }

        let home = cluster.nodes.values().next().unwrap();
        std::fs::write(home.path("export"), self.admin.run(home, &["audit", "export"]).await).unwrap();
        let key = text(&self.admin.get("/identity").await["public_key"]);
        self.admin.run(home, &["audit", "verify", "export", "--public-key", &key]).await;
    }
}
