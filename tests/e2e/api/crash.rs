//! A node under load is killed, or runs out of disk space.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

/// What the node acknowledged about one request before it failed.
struct Acknowledged {
    request: Value,
    vote_signature: Signature,
    approved: bool,
    receipt: Option<Value>,
}

impl Acknowledged {
    async fn send_vote(&self, approver: &ApiClient) -> Reply {
        approver.send_vote(&self.request, APPROVE, &self.vote_signature).await
    }

    /// Asserts that every acknowledged step survived, and that any other step happened entirely or not at
    /// all. The request ends up consumed.
    async fn assert_durable(&self, bot: &ApiClient, approver: &ApiClient) {
        let stored = bot.show(&self.request).await;
        assert_eq!(stored["digest"], self.request["digest"]);
        assert_eq!(stored["arguments"], self.request["arguments"]);

        if stored["status"] == "pending" && !self.approved {
            self.send_vote(approver).await.expect(200);
        }
        self.send_vote(approver).await.expect_error(401, "signature_replay");

        if stored["status"] != "consumed" {
            assert_eq!(self.receipt, None);
            bot.consume(&self.request, "first").await.expect(200);
        }
        bot.consume(&self.request, "second").await.expect_error(409, "already_consumed");

        let retried = bot.consume(&self.request, "first").await.expect(200);
        if let Some(receipt) = &self.receipt {
            assert_eq!(retried["receipt"], *receipt);
        }
    }
}

/// Workers that submit, approve and consume requests until an API call fails.
struct Load<'a> {
    bot: &'a ApiClient,
    approver: &'a ApiClient,
    argument_bytes: usize,
    released: Cell<u32>,
}

struct WorkerResult {
    acknowledged: Vec<Acknowledged>,
    failure: Reply,
}

impl Load<'_> {
    async fn run(&self, workers: usize) -> Vec<WorkerResult> {
        join_all((0..workers).map(|_| self.run_worker())).await
    }

    async fn run_worker(&self) -> WorkerResult {
        let mut acknowledged = Vec::new();
        let failure = loop {
            let arguments = json!([self.released.get(), "x".repeat(self.argument_bytes)]);
            let submit =
                self.bot.post("/approvals", json!({"action": "deploy", "arguments": arguments})).await;
            if submit.status != 201 {
                break submit;
            }
            let request = submit.json;
            let vote_signature = self.approver.sign_vote(&request, APPROVE);
            let current = acknowledged.push_mut(Acknowledged {
                request,
                vote_signature,
                approved: false,
                receipt: None,
            });

            let vote = current.send_vote(self.approver).await;
            if vote.status != 200 {
                break vote;
            }
            current.approved = vote.json["approved"] == true;

            let consume = self.bot.consume(&current.request, "first").await;
            if consume.status != 200 {
                break consume;
            }
            current.receipt = Some(consume.json["receipt"].clone());
            self.released.set(self.released.get() + 1);
        };
        WorkerResult { acknowledged, failure }
    }
}

#[tokio::test]
async fn everything_that_was_acknowledged_survives_a_kill_under_load() {
    let Fixture { mut node, admin, bot, approver } = Fixture::start().await;
    let mut request_count = 0;

    for round in 0..3 {
        let mut stream = admin.subscribe().await;
        let load = Load { bot: &bot, approver: &approver, argument_bytes: 0, released: Cell::new(0) };
        let kill = async {
            wait_until("the load is running", async || load.released.get() >= 16).await;
            node.kill();
        };
        let (workers, ()) = tokio::join!(load.run(8), kill);
        node.spawn_and_wait().await;

        // A frame is also an acknowledgement, so the restarted node must replay the same frames.
        let first_frame = stream.next().await.unwrap();
        let mut replayed = admin.subscribe_after(&first_frame.id).await;
        while let Some(frame) = stream.next().await {
            assert_eq!(replayed.next().await, Some(frame));
        }

        for WorkerResult { acknowledged, failure } in workers {
            failure.expect(NO_REPLY);
            join_all(acknowledged.iter().map(|request| request.assert_durable(&bot, &approver))).await;
            request_count += acknowledged.len();
        }

        // A clean stop flushes the journal into the state file, so later rounds recover from both files.
        if round == 0 {
            node.restart().await;
        }
    }

    let list = bot.get("/approvals?limit=1").await.expect(200);
    assert_fields(&list["counts"], json!({"consumed": request_count, "approved": 0}));
}

/// A limit on the size of the node's files stands in for a full disk.
#[cfg(target_os = "linux")]
mod full_disk {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    use super::*;

    /// Under this limit the files cannot grow, but their existing space can still be written.
    const NO_GROWTH: u64 = 512 << 10;
    /// Under this limit almost no write succeeds.
    const NO_WRITES: u64 = 4 << 10;

    fn limit_file_size(node: &Node, bytes: Option<u64>) {
        let limit = Rlimit { current: bytes, ..getrlimit(Resource::Fsize) };
        prlimit(Some(node.pid()), Resource::Fsize, limit).unwrap();
    }

    /// A flush that began while the disk was full can still fail later and close the files again. So the
    /// node has only recovered once a new write has been flushed.
    async fn wait_until_recovered(node: &Node, bot: &ApiClient) {
        let last_flush = || node.path("data/shard-0.store").metadata().unwrap().modified().unwrap();
        wait_until("the node has recovered", async || {
            let before = last_flush();
            if bot.post("/approvals", deploy()).await.status != 201 {
                return false;
            }
            wait_until("the node has flushed", async || last_flush() > before).await;
            bot.get_public("/readyz").await.status == 200
        })
        .await;
    }

    #[tokio::test]
    async fn a_node_reports_a_full_disk_and_recovers_without_losing_anything() {
        let Fixture { mut node, bot, approver, .. } = Fixture::start().await;
        let mut acknowledged = Vec::new();

        for limit in [NO_GROWTH, NO_WRITES] {
            limit_file_size(&node, Some(limit));
            let load = Load { bot: &bot, approver: &approver, argument_bytes: 4_000, released: Cell::new(0) };
            for worker in load.run(4).await {
                worker.failure.expect_error_containing(503, "unavailable", "File too large");
                acknowledged.extend(worker.acknowledged);
            }

            bot.get_public("/healthz").await.expect(200);
            if limit == NO_WRITES {
                let submit = bot.post("/approvals", deploy()).await;
                submit.expect_error_containing(503, "unavailable", "File too large");
                bot.get_public("/readyz").await.expect(503);
            }

            limit_file_size(&node, getrlimit(Resource::Fsize).current);
            wait_until_recovered(&node, &bot).await;
        }
        assert!(acknowledged.iter().any(|request| request.receipt.is_some()));
        assert_contains(&node.log(), "File too large");

        node.crash_and_restart().await;
        for request in &acknowledged {
            request.assert_durable(&bot, &approver).await;
        }
    }
}
