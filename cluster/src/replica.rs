//! One shard's files on this node, and keeping them open.
//!
//! After a fault of the disk nothing in memory is trusted: the replica closes, says why to every
//! call, and opens again. One that finds itself damaged steps out, to be rebuilt from the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_actors::store::{Store, Writer, disk_fault};
use countersign_actors::{NodeContext, Shard};
use countersign_core::{Code, Refusal, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::group::{Group, Standing};
use crate::nodes::{Ask, Nodes, another_history};
use crate::raft::{self, Callers, Faults, Identity, Log, Machine, Position, Raft};

/// The first and the longest wait before a replica opens again.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long a replica that is stopping waits for its last flush.
const LAST_FLUSH: Duration = Duration::from_secs(20);

/// A replica whose files are open.
pub(crate) struct Running {
    pub group: Arc<Group>,
    pub shard: Arc<Shard>,
    /// Held while a snapshot arrives.
    pub receiving: tokio::sync::Mutex<()>,
    writer: Arc<Writer>,
    log: Log,
}

#[derive(Clone)]
enum Life {
    Running(Arc<Running>),
    Down(Refusal),
    /// It has stopped for good, or has no files any more.
    Over,
}

pub(crate) struct Replica {
    shard: u32,
    life: watch::Sender<Life>,
    stopping: watch::Sender<bool>,
    unwanted: AtomicBool,
    station: Arc<NodeContext>,
    nodes: Arc<Nodes>,
}

fn file_names(shard: u32) -> [String; 2] {
    [Store::file_name(shard), Log::file_name(shard)]
}

impl Replica {
    /// Opens the shard's files. If they were never written it starts them as `new`, or gives `None`.
    pub async fn start(
        station: Arc<NodeContext>,
        nodes: Arc<Nodes>,
        shard: u32,
        new: Option<Identity>,
    ) -> Result<Option<Arc<Self>>> {
        let replica = Arc::new(Self {
            shard,
            life: watch::Sender::new(Life::Over),
            stopping: watch::Sender::new(false),
            unwanted: AtomicBool::new(false),
            station,
            nodes,
        });
        let opened = match replica.open(new).await {
            Ok(None) => return Ok(None),
            Ok(Some(running)) => Ok(running),
            Err(fault) if fault.code == Code::IntegrityFailed && !replica.nodes.others().is_empty() => {
                Err(fault)
            }
            Err(fault) => return Err(fault),
        };
        replica.life.send_replace(opened.clone().map_or_else(Life::Down, Life::Running));
        tokio::spawn(replica.clone().live(opened));
        Ok(Some(replica))
    }

    pub fn running(&self) -> Result<Arc<Running>> {
        match &*self.life.borrow() {
            Life::Running(running) => Ok(running.clone()),
            Life::Down(cause) => Err(unavailable(cause)),
            Life::Over => {
                Code::Unavailable.refuse(format!("this node no longer serves shard {}", self.shard))
            }
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(*self.life.borrow(), Life::Over)
    }

    /// Flushes and closes the files.
    pub async fn stop(&self) {
        self.stopping.send_replace(true);
        self.life.subscribe().wait_for(|life| matches!(life, Life::Over)).await.ok();
    }

    /// Stops it and removes its files, whether or not this is waited for.
    pub async fn discard(&self) {
        self.unwanted.store(true, Ordering::SeqCst);
        self.stop().await;
    }

    async fn open(&self, new: Option<Identity>) -> Result<Option<Arc<Running>>> {
        let (station, shard) = (self.station.clone(), self.shard);
        let store = self.station.host.offload(move || Store::open(&station, shard)).await?;
        let opened = self.open_over(store.clone(), new).await;
        if !matches!(opened, Ok(Some(_))) {
            store.close(&self.station).await;
        }
        opened
    }

    async fn open_over(&self, store: Arc<Store>, new: Option<Identity>) -> Result<Option<Arc<Running>>> {
        let Self { station, nodes, shard, .. } = self;
        let (faults, applied) = (Faults::default(), Position::read(&store.read().mark)?.applied);
        let [state_file, journal_file] = file_names(*shard);
        let Some(log) =
            Log::open(station.clone(), *shard, new.filter(|_| applied.is_none()), faults.clone()).await?
        else {
            return applied.map_or(Ok(None), |_| {
                Code::IntegrityFailed.refuse(format!("{journal_file} is missing, or was emptied"))
            });
        };
        let started = async {
            let Identity { history, member } = log.identity();
            if log.purged() > applied {
                return Code::IntegrityFailed
                    .refuse(format!("{state_file} is missing, or is older than {journal_file}"));
            }
            if *nodes.history.get_or_init(|| history) != history {
                return Code::Conflict.refuse(format!("{journal_file}: {}", another_history()));
            }
            let writer = Writer::start(station, store.clone())?;
            let machine = Machine::new(writer.clone(), station.host.clone(), member, faults.clone())?;
            let (applied, callers) = (
                machine.applied.clone(),
                Callers { store: store.clone(), nodes: nodes.clone(), host: station.host.clone() },
            );
            let raft = Raft::new(member, raft::config(), callers, log.clone(), machine)
                .await
                .map_err(|error| faults.or(error))?;
            if raft
                .with_raft_state(move |state| state.membership_state.effective().voter_ids().eq([member]))
                .await
                == Ok(true)
            {
                // There is nobody to wait for.
                raft.trigger().elect(false).await.ok();
            }
            let group = Arc::new(Group::new(
                raft,
                store,
                applied,
                nodes.clone(),
                station.host.clone(),
                faults.clone(),
            ));
            group.standing.send_replace(group.look());
            let shard = Shard::new(station.clone(), writer.clone(), group.clone());
            Ok(Some(Arc::new(Running {
                group,
                shard,
                receiving: Default::default(),
                writer,
                log: log.clone(),
            })))
        };
        let started = started.await;
        if started.is_err() {
            log.close().await;
        }
        started
    }

    async fn live(self: Arc<Self>, mut opened: Result<Arc<Running>>) {
        let (mut pause, mut stopping) = (FIRST_PAUSE, self.stopping.subscribe());
        loop {
            let since = Instant::now();
            let fault = match opened {
                Ok(running) => self.run(running).await,
                Err(fault) => fault,
            };
            if *stopping.borrow() {
                break;
            }
            self.life.send_replace(Life::Down(fault.clone()));
            tracing::error!(shard = self.shard, "the replica is closed, and will open again: {fault}");
            pause = if since.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
            let rest = async {
                let stepped_out = fault.code == Code::IntegrityFailed && self.step_out().await;
                sleep(if stepped_out { Duration::ZERO } else { pause }).await;
                stepped_out
            };
            tokio::select! {
                biased;
                () = async { drop(stopping.wait_for(|stopping| *stopping).await) } => break,
                stepped_out = rest => if stepped_out { break },
            }
            opened = self
                .open(None)
                .await
                .and_then(|running| running.ok_or_else(|| disk_fault("its files are gone")));
            opened.iter().for_each(|_| tracing::info!(shard = self.shard, "the replica is open again"));
        }
        if self.unwanted.load(Ordering::SeqCst) {
            match file_names(self.shard).iter().try_for_each(|name| self.station.disk.remove(name)) {
                Ok(()) => tracing::info!(shard = self.shard, "this node no longer holds the shard"),
                Err(error) => tracing::warn!(shard = self.shard, "its files cannot be removed: {error}"),
            }
        }
        self.life.send_replace(Life::Over);
    }

    /// Runs until the replica fails or is stopped, and closes it.
    async fn run(&self, running: Arc<Running>) -> Refusal {
        self.life.send_replace(Life::Running(running.clone()));
        let Running { group, shard, writer, log, .. } = &*running;
        let (mut stopping, mut standing) = (self.stopping.subscribe(), group.standing.subscribe());
        let damaged = async {
            let cause = group.store.damaged().await;
            // With no other voter there is nothing to be rebuilt from, and only the tenant fails.
            standing.wait_for(|now| now.voters.iter().any(|(voter, _)| *voter != group.member)).await.ok();
            cause
        };
        let fault = tokio::select! {
            biased;
            fault = group.run(log, self.station.settings.flush_bytes) => fault,
            fault = shard.run() => fault,
            fault = damaged => fault,
            () = async { drop(stopping.wait_for(|stopping| *stopping).await) } => Code::Unavailable.because("the node is stopping"),
        };
        self.life.send_replace(Life::Down(fault.clone()));
        shard.stop(unavailable(&fault));
        group.raft.shutdown().await.ok();
        if *self.stopping.borrow() {
            timeout(LAST_FLUSH, writer.flush()).await.ok();
        }
        log.clone().close().await;
        group.store.clone().close(&self.station).await;
        fault
    }

    /// Sets the files aside, once the others have shown that they can do without them.
    async fn step_out(&self) -> bool {
        let asked = self.nodes.others().into_iter().map(|node| {
            self.nodes.call::<Standing>(node, Ask::Standing { shard: self.shard, confirmed: true })
        });
        if !futures_util::future::join_all(asked).await.iter().any(Result::is_ok) {
            return false;
        }
        tracing::warn!(
            shard = self.shard,
            "the replica steps out, to be rebuilt; its files are kept as *.damaged"
        );
        file_names(self.shard)
            .iter()
            .all(|name| self.station.disk.rename(name, &format!("{name}.damaged")).is_ok())
    }
}

fn unavailable(cause: &Refusal) -> Refusal {
    Code::Unavailable.because(format!("{cause}; a write may or may not have happened"))
}
