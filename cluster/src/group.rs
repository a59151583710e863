//! This node's part in one shard's Raft group: the journal that the actors write to and read by.
//!
//! Any replica serves calls. It passes writes to the leader and asks it what a read must see, and
//! answers only once it has itself applied that far. A leader asks its majority each time, so one
//! that was deposed while it slept serves nothing.

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::store::Store;
use countersign_actors::{Batch, COMMIT_TIMEOUT, Host, Journal};
use countersign_core::cluster::{MemberId, NodeId};
use countersign_core::machine::{Answer, Command};
use countersign_core::{Code, Refusal, Result};
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use openraft::LinearizerOption;
use openraft::async_runtime::WatchReceiver as _;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::nodes::{Ask, Nodes};
use crate::raft::{Faults, Log, Position, Proposed, Raft};

/// How long to wait before asking again of a leader that did not answer.
const RETRY: Duration = Duration::from_millis(25);
/// How often a replica with no calls makes sure of its majority, and after how long it doubts it.
const PULSE: Duration = Duration::from_secs(1);
const CUT_OFF_AFTER: Duration = Duration::from_millis(3500);
/// A leader keeps at least this many full flushes' worth of journal for a member that lags, and
/// about twice that at most. Past that the member gets a snapshot.
const KEPT_FLUSHES: usize = 4;

/// The group as one replica sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub leader: Option<(MemberId, NodeId)>,
    pub term: u64,
    pub voters: Vec<(MemberId, NodeId)>,
    /// The learners too.
    pub members: Vec<MemberId>,
}

#[derive(Default)]
struct Readers {
    waiting: Vec<oneshot::Sender<Result<u64>>>,
    /// When this replica last knew that it was up to date.
    confirmed: Option<Instant>,
}

pub(crate) struct Group {
    pub member: MemberId,
    pub raft: Raft,
    pub store: Arc<Store>,
    pub standing: watch::Sender<Standing>,
    applied: watch::Sender<u64>,
    readers: Mutex<Readers>,
    reader_came: Notify,
    nodes: Arc<Nodes>,
    host: Arc<dyn Host>,
    faults: Faults,
}

impl Group {
    pub fn new(
        raft: Raft,
        store: Arc<Store>,
        applied: watch::Sender<u64>,
        nodes: Arc<Nodes>,
        host: Arc<dyn Host>,
        faults: Faults,
    ) -> Self {
        let (member, standing, readers, reader_came) =
            (*raft.node_id(), Default::default(), Default::default(), Notify::new());
        Self { member, raft, store, standing, applied, readers, reader_came, nodes, host, faults }
    }

    pub fn is_voter(&self) -> bool {
        self.standing.borrow().voters.iter().any(|(voter, _)| *voter == self.member)
    }

    /// Whether there is no other member, so that nothing can be acknowledged anywhere else.
    pub fn is_alone(&self) -> bool {
        self.standing.borrow().members == [self.member]
    }

    /// Does the group's own work. It ends only with the fault that stopped Raft.
    pub async fn run(&self, log: &Log, flush_bytes: usize) -> Refusal {
        tokio::select! {
            biased;
            fault = self.observe() => fault,
            never = self.serve_readers() => never,
            never = self.pulse() => never,
            never = self.trim(log, flush_bytes) => never,
        }
    }

    pub fn look(&self) -> Standing {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let members = metrics.membership_config.membership();
        let with_node = |member| Some((member, *members.get_node(&member)?));
        Standing {
            leader: metrics.current_leader.and_then(with_node),
            term: metrics.vote.leader_id.term,
            voters: members.voter_ids().filter_map(with_node).collect(),
            members: members.nodes().map(|(member, _)| *member).collect(),
        }
    }

    async fn observe(&self) -> Refusal {
        let mut metrics = self.raft.server_metrics();
        loop {
            let now = self.look();
            if now.leader != self.standing.borrow().leader && now.members.len() > 1 {
                tracing::info!(
                    shard = self.store.shard,
                    term = now.term,
                    leader = now.leader.map(|(_, node)| node),
                    "the leader changed"
                );
            }
            self.standing.send_if_modified(|before| std::mem::replace(before, now) != *before);
            if metrics.changed().await.is_err() {
                let stopped = self.raft.metrics().borrow_watched().running_state.clone();
                return self
                    .faults
                    .or(stopped.map_or_else(|fatal| fatal.to_string(), |()| "Raft ended".into()));
            }
        }
    }

    /// Does `here` if this is the leader and otherwise asks it, until one of them answers.
    async fn at_leader<T, F>(
        &self,
        here: impl Fn() -> F,
        ask: impl Fn() -> Ask,
        cause: &Mutex<Option<Refusal>>,
    ) -> T
    where
        T: DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        let mut standing = self.standing.subscribe();
        loop {
            let leader = standing.borrow_and_update().leader;
            let attempt = async {
                let answer = match leader {
                    Some((member, _)) if member == self.member => here().await,
                    Some((_, node)) => self.nodes.call(node, ask()).await,
                    None => std::future::pending().await,
                };
                if let Err(fault) = &answer {
                    *cause.lock() = Some(fault.clone());
                    sleep(RETRY).await;
                }
                answer
            };
            tokio::select! {
                biased;
                answer = attempt => if let Ok(answer) = answer { return answer },
                _ = standing.wait_for(|now| now.leader != leader).map(drop) => {}
            }
        }
    }

    async fn reach(&self, end: u64) {
        self.applied.subscribe().wait_for(|applied| *applied >= end).await.ok();
    }

    fn no_majority(&self, cause: Option<Refusal>) -> Refusal {
        let cause = cause.map_or(String::new(), |cause| format!(" ({cause})"));
        Code::Unavailable.because(match self.is_alone() {
            true => format!("this node or its disk cannot keep up{cause}: try again"),
            false => format!(
                "this node cannot reach a majority of shard {}{cause}: try again, or try another node",
                self.store.shard
            ),
        })
    }

    /// As the leader, stamps the time and commits. Gives the end of the entry, and the answers.
    pub async fn write(&self, commands: Vec<Arc<Command>>) -> Result<(u64, Vec<Answer>)> {
        // A sound learner would apply what a damaged leader cannot, so that stays out of the journal.
        let checks: Vec<_> = commands.iter().map(|command| self.store.would_apply(command)).collect();
        let commands = commands
            .into_iter()
            .zip(&checks)
            .filter(|(_, check)| check.is_ok())
            .map(|(command, _)| command)
            .collect();
        let written =
            self.raft.client_write(Proposed(Arc::new(Batch { at: self.host.now(), commands }))).await;
        let written = written.map_err(|error| self.refusal(error))?;
        let mut answers = written.data.into_iter();
        let answers = checks
            .into_iter()
            .filter_map(|check| check.map_or_else(|fault| Some(Err(fault)), |()| answers.next()));
        Ok((written.log_id.index + 1, answers.collect()))
    }

    fn refusal<E: std::error::Error>(
        &self,
        error: openraft::errors::RaftError<crate::raft::Types, E>,
    ) -> Refusal {
        match error.fatal() {
            Some(fatal) => self.faults.or(fatal),
            None => Code::Unavailable.because("the node that was taken for the leader is not"),
        }
    }

    /// The end of what a read that begins now must see, once this replica has applied that far.
    pub async fn read_index(&self) -> Result<u64> {
        let (reply, index) = oneshot::channel();
        self.readers.lock().waiting.push(reply);
        self.reader_came.notify_one();
        timeout(COMMIT_TIMEOUT, index)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_else(|| Err(self.no_majority(None)))
    }

    /// Confirms one round for all the readers who came during the last.
    async fn serve_readers(&self) -> ! {
        let confirm = async || {
            let confirmed =
                self.raft.ensure_linearizable(LinearizerOption::new(Some(Duration::ZERO), true)).await;
            confirmed.map(|read| read.index() + 1).map_err(|error| self.refusal(error))
        };
        loop {
            self.reader_came.notified().await;
            let (round, cause) = (std::mem::take(&mut self.readers.lock().waiting), Mutex::new(None));
            if round.is_empty() {
                continue;
            }
            let caught_up = async {
                let end =
                    self.at_leader(confirm, || Ask::ReadIndex { shard: self.store.shard }, &cause).await;
                self.reach(end).await;
                self.readers.lock().confirmed = Some(Instant::now());
                end
            };
            let end = timeout(COMMIT_TIMEOUT - RETRY, caught_up)
                .await
                .map_err(|_| self.no_majority(cause.lock().take()));
            round.into_iter().for_each(|reply| drop(reply.send(end.clone())));
        }
    }

    async fn pulse(&self) -> ! {
        loop {
            if self.readers.lock().confirmed.is_none_or(|at| at.elapsed() >= PULSE / 2) {
                self.barrier().await.ok();
            }
            sleep(PULSE / 2).await;
        }
    }

    /// Tells Raft of each flush, and purges the journal as far as is safe and kind to those who lag.
    async fn trim(&self, log: &Log, flush_bytes: usize) -> ! {
        let (mut flushes, trigger) = ([None; 2], self.raft.trigger());
        // Two flushes that lie the kept bytes apart, and how much had been appended at the later.
        let (mut marks, mut appended) = ([None; 2], 0);
        loop {
            sleep(PULSE / 4).await;
            let metrics = self.raft.metrics().borrow_watched().clone();
            if Position::read(self.store.read().flushed.mark())
                .is_ok_and(|flushed| flushed.applied > metrics.snapshot)
            {
                trigger.snapshot().await.ok();
            }
            let Some(latest) = metrics.snapshot.map(|id| id.index) else { continue };
            if flushes[1] != Some(latest) {
                flushes = [flushes[1], Some(latest)];
            }
            if log.appended() - appended >= (KEPT_FLUSHES * flush_bytes) as u64 {
                (marks, appended) = ([marks[1], Some(latest)], log.appended());
            }
            let through = match &metrics.replication {
                Some(matched) => {
                    matched.values().map(|id| id.map(|id| id.index)).min().flatten().max(marks[0])
                }
                // A follower may be the next leader, so it keeps a little for the others.
                None => flushes[0],
            };
            if let Some(through) =
                through.min(Some(latest)).filter(|&through| Some(through) > metrics.purged.map(|id| id.index))
            {
                trigger.purge_log(through).await.ok();
            }
        }
    }
}

impl Journal for Group {
    fn commit(&self, commands: Vec<Arc<Command>>, deadline: Instant) -> BoxFuture<'_, Result<Vec<Answer>>> {
        Box::pin(async move {
            let cause = Mutex::new(None);
            let committed = async {
                let ask = || Ask::Commit { shard: self.store.shard, commands: commands.clone() };
                let (end, answers) = self.at_leader(|| self.write(commands.clone()), ask, &cause).await;
                self.reach(end).await;
                answers
            };
            timeout_at(deadline, committed).await.map_err(|_| {
                let why = self.no_majority(cause.lock().take());
                why.code.because(format!("a write may or may not have happened, as {why}"))
            })
        })
    }

    fn barrier(&self) -> BoxFuture<'_, Result<()>> {
        if self.is_alone() && self.readers.lock().confirmed.is_some() {
            return Box::pin(std::future::ready(Ok(())));
        }
        Box::pin(async { self.read_index().await.map(drop) })
    }

    fn leads(&self) -> bool {
        self.standing.borrow().leader.is_some_and(|(leader, _)| leader == self.member) && self.is_connected()
    }

    fn is_connected(&self) -> bool {
        let confirmed = self.readers.lock().confirmed;
        confirmed.is_some_and(|at| self.is_alone() || at.elapsed() < CUT_OFF_AFTER)
    }
}
