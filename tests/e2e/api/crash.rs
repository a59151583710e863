//! `kill -9` and a full disk, under load.

use std::cell::Cell;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::*;
use crate::harness::eventually;

const APPROVE: &str = r#"{"decision":"approve"}"#;

/// What a client was told of one request before the node stopped answering.
struct Told {
    request: Value,
    signature: (u64, String),
    approved: bool,
    receipt: Option<Value>,
}

impl Told {
    async fn vote(&self, approver: &Caller) -> Answer {
        Answer::of(approver.carrying(Method::POST, &path_of(&self.request, ""), APPROVE, &self.signature))
            .await
    }

    /// What was acknowledged stands, and what was not happened either wholly or not at all.
    async fn check(&self, bot: &Caller, approver: &Caller) {
        let now = bot.show(&self.request).await;
        assert_eq!(
            [&now["digest"], &now["arguments"]],
            [&self.request["digest"], &self.request["arguments"]]
        );
        if now["status"] == "pending" && !self.approved {
            self.vote(approver).await.expect(200);
        }
        self.vote(approver).await.refused(401, "signature_replay");
        if now["status"] != "consumed" {
            assert_eq!(self.receipt, None);
            bot.consume(&self.request, "first").await.expect(200);
        }
        bot.consume(&self.request, "second").await.refused(409, "already_consumed");
        let again = bot.consume(&self.request, "first").await.expect(200);
        assert!(self.receipt.iter().all(|receipt| *receipt == again["receipt"]));
    }
}

/// Submits, approves and consumes until a call fails, and gives that call's answer too.
async fn cycle_until_failure(
    bot: &Caller,
    approver: &Caller,
    padding: usize,
    done: &Cell<u32>,
) -> (Vec<Told>, Answer) {
    let mut told = Vec::new();
    let unless = |answer: Answer, status| {
        if answer.status == status { Ok(answer.json) } else { Err(Box::new(answer)) }
    };
    let mut cycle = async || {
        let call = json!({"action": "deploy", "arguments": [done.get(), "x".repeat(padding)]});
        let request = unless(bot.post("/approvals", call).await, 201)?;
        let signature = approver.sign("POST", &text(&request["id"]), APPROVE);
        let this = told.push_mut(Told { request, signature, approved: false, receipt: None });
        this.approved = unless(this.vote(approver).await, 200)?["approved"] == true;
        this.receipt = Some(unless(bot.consume(&this.request, "first").await, 200)?["receipt"].take());
        Ok::<_, Box<Answer>>(())
    };
    let failure = loop {
        match cycle().await {
            Ok(()) => done.set(done.get() + 1),
            Err(failure) => break *failure,
        }
    };
    (told, failure)
}

#[tokio::test]
async fn after_a_kill_under_load_all_that_was_acknowledged_is_there_and_nothing_works_twice() {
    let Cast { mut node, admin, bot, approver } = Cast::start().await;
    let mut all = Vec::new();
    for round in 0..3 {
        let (done, mut stream) = (Cell::new(0), admin.stream().await);
        let load = join_all((0..8).map(|_| cycle_until_failure(&bot, &approver, 0, &done)));
        let kill = async {
            eventually("there is load", async || (done.get() >= 16).then_some(())).await;
            node.kill();
        };
        let (workers, ()) = tokio::join!(load, kill);
        node.resume().await;

        // A frame is an acknowledgement too, so the node must tell the same story again.
        let first = stream.next().await.unwrap();
        let mut retold = admin.header("last-event-id", &first.id).stream().await;
        while let Some(frame) = stream.next().await {
            assert_eq!(retold.next().await, Some(frame));
        }
        for (told, failure) in workers {
            assert_eq!(failure.status, 0, "{}", failure.text);
            join_all(told.iter().map(|told| told.check(&bot, &approver))).await;
            all.extend(told);
        }
        // A clean stop flushes, so the later kills find some in the state file and some in the journal.
        if round == 0 {
            node.stop().await;
            node.resume().await;
        }
    }
    let counts = bot.get("/approvals?limit=1").await.expect(200)["counts"].take();
    assert_has(&counts, json!({"consumed": all.len(), "approved": 0}));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_named_loses_nothing_and_is_got_over() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let Cast { mut node, bot, approver, .. } = Cast::start().await;
    let limit = |current| {
        let limit = Rlimit { current, ..getrlimit(Resource::Fsize) };
        prlimit(Pid::from_raw(node.pid() as i32), Resource::Fsize, limit).unwrap();
    };
    let mut all = Vec::new();
    // First the files cannot grow, and then next to nothing can be written at all.
    for room in [512 << 10, 4 << 10] {
        limit(Some(room));
        let done = Cell::new(0);
        let workers = join_all((0..4).map(|_| cycle_until_failure(&bot, &approver, 4_000, &done))).await;
        for (told, failure) in workers {
            assert_refused(failure, 503, "unavailable", "File too large");
            all.extend(told);
        }
        assert_eq!(bot.open("/healthz").await.status, 200);
        if room == 4 << 10 {
            assert_refused(bot.post("/approvals", deploy()).await, 503, "unavailable", "File too large");
            assert_eq!(bot.open("/readyz").await.status, 503);
        }
        limit(getrlimit(Resource::Fsize).current);
        // A flush that began while there was no room may still close the files once more.
        eventually("it has recovered", async || {
            let state = node.path("data/shard-0.state");
            let modified = || state.metadata().unwrap().modified().unwrap();
            let (before, taken) = (modified(), bot.post("/approvals", deploy()).await.status == 201);
            if taken {
                eventually("it has flushed", async || (modified() > before).then_some(())).await;
            }
            (taken && bot.open("/readyz").await.status == 200).then_some(())
        })
        .await;
    }
    assert!(all.iter().any(|told| told.receipt.is_some()));
    assert_says(&node.log(), "File too large");
    node.kill();
    node.resume().await;
    for told in &all {
        told.check(&bot, &approver).await;
    }
}
