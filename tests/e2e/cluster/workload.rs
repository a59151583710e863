//! Keeps a tenant busy while a test disrupts its cluster, and then checks that nothing was lost or repeated.
//!
//! Workers submit and approve requests, and consume each with two racing attempts. A subscriber follows the
//! stream throughout, and resumes it whenever it breaks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::harness::*;

const WORKERS: usize = 2;

/// The pause between a worker's requests, which leaves the CPU to other tests.
const PAUSE: Duration = Duration::from_millis(100);

const FRAMES_OF_A_RELEASE: [&str; 3] = ["approval_requested", "approval_decided", "approval_closed"];

pub struct Workload {
    shared: Arc<Shared>,
    workers: JoinSet<()>,
    subscriber: JoinSet<()>,
}

struct Shared {
    admin: RetryingClient,
    bot: RetryingClient,
    /// The id of the last event before the workload began.
    start_event_id: String,
    releases: Mutex<Vec<Release>>,
    frames: Mutex<Vec<Frame>>,
    stopping: AtomicBool,
}

#[derive(Clone)]
struct Release {
    request: Value,
    attempt: &'static str,
    receipt: Value,
}

/// Submits a request only to learn an event id from which a stream can be resumed.
pub async fn new_event_id(admin: &RetryingClient, bot: &RetryingClient) -> String {
    wait_for("a stream lasts until its first frame", async || {
        let mut stream = admin.subscribe_after("").await;
        bot.submit(json!({"action": "mark"})).await;
        Some(stream.next().await?.id)
    })
    .await
}

/// Reads the `count` frames that follow an event, resuming the stream whenever it breaks.
pub async fn read_frames(client: &RetryingClient, after_event_id: &str, count: usize) -> Vec<Frame> {
    let mut frames = Vec::<Frame>::new();
    while frames.len() < count {
        let last_id = frames.last().map_or(after_event_id, |frame| &frame.id);
        let mut stream = client.subscribe_after(last_id).await;
        while frames.len() < count
            && let Some(frame) = stream.next().await
        {
            frames.push(frame);
        }
    }
    frames
}

async fn run_worker(shared: Arc<Shared>) {
    let bot = &shared.bot;
    while !shared.stopping.load(Ordering::Relaxed) {
        let request = bot.submit(json!({"action": "workload.pay", "arguments": {"amount": 1}})).await;
        shared.admin.approve(&request).await;

        let (a, b) = tokio::join!(bot.consume(&request, "a"), bot.consume(&request, "b"));
        let (attempt, winner, loser) = if a.status == 200 { ("a", a, b) } else { ("b", b, a) };
        loser.expect_error(409, "already_consumed");
        let receipt = winner.expect(200)["receipt"].take();

        shared.releases.lock().push(Release { request, attempt, receipt });
        tokio::time::sleep(PAUSE).await;
    }
}

async fn run_subscriber(shared: Arc<Shared>) {
    let mut last_id = shared.start_event_id.clone();
    loop {
        let mut stream = shared.bot.subscribe_after(&last_id).await;
        while let Some(frame) = stream.next().await {
            last_id = frame.id.clone();
            shared.frames.lock().push(frame);
        }
    }
}

impl Workload {
    /// Starts the workload in the tenant of `admin`, and waits until it is releasing requests.
    pub async fn start(admin: &RetryingClient) -> Self {
        let bot = admin.create_agent("workload-bot").await;
        let shared = Arc::new(Shared {
            start_event_id: new_event_id(admin, &bot).await,
            admin: admin.clone(),
            bot,
            releases: Mutex::default(),
            frames: Mutex::default(),
            stopping: AtomicBool::new(false),
        });

        let mut workload = Self { shared, workers: JoinSet::new(), subscriber: JoinSet::new() };
        workload.subscriber.spawn(run_subscriber(workload.shared.clone()));
        for _ in 0..WORKERS {
            workload.workers.spawn(run_worker(workload.shared.clone()));
        }
        workload.wait_for_progress().await;
        workload
    }

    /// Waits until a request that is submitted from now on has been released.
    pub async fn wait_for_progress(&mut self) {
        // Each worker may first finish a request that it had already begun.
        let target = self.shared.releases.lock().len() + 2 * WORKERS;
        wait_until("the workload makes progress", async || {
            assert!(self.workers.try_join_next().is_none(), "a worker failed");
            self.shared.releases.lock().len() >= target
        })
        .await;
    }

    /// Stops the workload, and checks it against the stream, every node and the audit log.
    pub async fn stop_and_verify(mut self, cluster: &Cluster) {
        self.wait_for_progress().await;
        self.shared.stopping.store(true, Ordering::Relaxed);
        std::mem::take(&mut self.workers).join_all().await;
        let releases = self.shared.releases.lock().clone();

        let frames = self.verify_stream(&releases).await;
        for id in cluster.ids() {
            let bot = cluster.via(&[id], &self.shared.bot);
            assert_eq!(
                read_frames(&bot, &self.shared.start_event_id, frames.len()).await,
                frames,
                "node {id}"
            );
            assert_eq!(
                bot.get("/approvals?limit=1").await["counts"]["consumed"],
                releases.len(),
                "node {id}"
            );
        }
        for release in &releases {
            let retried = self.shared.bot.consume(&release.request, release.attempt).await;
            assert_eq!(retried.expect(200)["receipt"], release.receipt);
        }
        self.verify_audit_log(&cluster[cluster.ids()[0]]).await;
    }

    /// Asserts that the subscriber got the frames of each release once and in order, and returns them.
    async fn verify_stream(&mut self, releases: &[Release]) -> Vec<Frame> {
        wait_until("the subscriber has every frame", async || {
            assert!(self.subscriber.try_join_next().is_none(), "the subscriber failed");
            self.shared.frames.lock().len() >= FRAMES_OF_A_RELEASE.len() * releases.len()
        })
        .await;
        let frames = self.shared.frames.lock().clone();

        let mut events_by_request = BTreeMap::<_, Vec<_>>::new();
        for frame in &frames {
            events_by_request
                .entry(string(&frame.data["pending_id"]))
                .or_default()
                .push(frame.event.as_str());
        }
        let expected = releases.iter().map(|release| (id_of(&release.request), FRAMES_OF_A_RELEASE.to_vec()));
        assert_eq!(events_by_request, expected.collect());
        frames
    }

    async fn verify_audit_log(&self, home: &Node) {
        let admin = &self.shared.admin;
        home.write("export.jsonl", admin.run(home, "audit export").await);
        let key = string(&admin.get("/identity").await["public_key"]);
        admin.run(home, &format!("audit verify export.jsonl --public-key {key}")).await;
    }
}
