//! The threshold collector: looks after a tenant's open requests.
//!
//! It gathers the tenant's votes and other commands into the journal, wakes those who wait on a
//! request, proposes expiry and reviews, and keeps an outbox for each channel with something to
//! send. Tallies and deadlines are read from the store, so a new collector needs nothing from the old.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_core::approval::{ReviewStep, Status};
use countersign_core::machine::{Answer, Chore, Command, Reply as Outcome};
use countersign_core::state::table;
use countersign_core::{Id, Result};
use ractor::{Actor, ActorRef};
use tokio::task::JoinSet;

use crate::notify::Outboxes;
use crate::supervisor::{self, Reply};
use crate::tenant::{Long, Tenancy};

/// Past this many new events, it is cheaper for every waiting caller to look for itself.
const EVENT_LIMIT: usize = 1024;
/// How long chores rest after a round that may not have helped, as when clocks differ.
const REST: Duration = Duration::from_millis(20);

pub(crate) enum Collect {
    Propose(Arc<Command>, Reply<Answer>, Option<Arc<crate::Permit>>),
    /// Answers once the request may have stopped being pending.
    Wait(Id, Reply<()>),
    /// Answers once every deadline that has passed is recorded, and no review is under way.
    CatchUp(Reply<Result<()>>),
    Changed,
    Work,
    ChoresDone(Result<()>),
}

#[derive(Clone)]
pub(crate) struct Collector(pub Arc<Tenancy>);

#[derive(Default)]
pub(crate) struct Collection {
    waiting: BTreeMap<Id, Vec<Reply<()>>>,
    /// The last event of the feed that those who wait have been woken for.
    seen: u64,
    chores: JoinSet<()>,
    /// Who waits for the round of chores that is under way, if one is, and who came too late for it.
    round: Option<Vec<Reply<Result<()>>>>,
    next_round: Vec<Reply<Result<()>>>,
    outboxes: Outboxes,
}

impl Actor for Collector {
    type Msg = Collect;
    type State = Collection;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Collect>, (): ()) -> supervisor::Outcome<Collection> {
        Ok(Collection::default())
    }

    async fn handle(
        &self,
        me: ActorRef<Collect>,
        message: Collect,
        state: &mut Collection,
    ) -> supervisor::Outcome {
        match message {
            Collect::Propose(command, reply, pass) => self.0.ground.queue.push(command, reply, pass),
            Collect::Wait(id, reply) => self.wait(state, id, reply),
            Collect::Changed => self.wake(state),
            Collect::CatchUp(reply) => {
                state.next_round.push(reply);
                self.start_chores(me, state);
            }
            Collect::Work => {
                let now = self.0.ground.station.host.now();
                let Ok(ledger) = self.0.read(|view| view.ledger()) else { return Ok(()) };
                if ledger.review.is_some() || ledger.next_sweep().is_some_and(|at| at <= now) {
                    self.start_chores(me, state);
                }
                if self.0.ground.station.settings.deliveries_enabled {
                    state.outboxes.tend(&self.0);
                }
            }
            Collect::ChoresDone(result) => {
                state.round.take().into_iter().flatten().for_each(|reply| drop(reply.send(result.clone())));
                if !state.next_round.is_empty() {
                    self.start_chores(me, state);
                }
            }
        }
        Ok(())
    }
}

impl Collector {
    fn wait(&self, state: &mut Collection, id: Id, reply: Reply<()>) {
        let found = self.0.read(|view| Ok((view.get(table::OPEN, &id)?, view.ledger()?.feed)));
        let (Some(feed), true) = (
            found.as_ref().map(|(_, feed)| *feed).ok(),
            matches!(&found, Ok((Some(it), _)) if it.status == Status::Pending) && self.0.is_current(),
        ) else {
            return reply.send(()).unwrap_or_default();
        };
        if state.waiting.is_empty() {
            state.seen = feed;
        }
        let waiting = state.waiting.entry(id).or_default();
        waiting.retain(|other| !other.is_closed());
        waiting.push(reply);
    }

    fn wake(&self, state: &mut Collection) {
        if state.waiting.is_empty() {
            return;
        }
        let events = self.0.read(|view| view.rows(table::FEED).after(Some(&state.seen)).up_to(EVENT_LIMIT));
        let woken: Vec<_> = match events {
            Ok(events) if events.len() < EVENT_LIMIT && self.0.is_current() => {
                state.seen = events.last().map_or(state.seen, |(number, _)| *number);
                events.iter().filter_map(|(_, event)| state.waiting.remove(&event.request)).collect()
            }
            _ => std::mem::take(&mut state.waiting).into_values().collect(),
        };
        woken.into_iter().flatten().for_each(|reply| reply.send(()).unwrap_or_default());
    }

    fn start_chores(&self, me: ActorRef<Collect>, state: &mut Collection) {
        if state.round.is_some() {
            return;
        }
        state.round = Some(std::mem::take(&mut state.next_round));
        while state.chores.try_join_next().is_some() {}
        let (tenancy, asked) = (self.0.clone(), state.round.as_ref().is_some_and(|round| !round.is_empty()));
        state.chores.spawn(async move {
            let result = chores(&tenancy, asked).await;
            if result.is_err() && !asked {
                tokio::time::sleep(REST).await;
            }
            me.send_message(Collect::ChoresDone(result)).ok();
        });
    }
}

/// Records the deadlines that have passed, and finishes the review that is under way.
async fn chores(tenancy: &Arc<Tenancy>, asked: bool) -> Result<()> {
    let station = &tenancy.ground.station;
    let ledger = tenancy.read(|view| view.ledger())?;
    if ledger.next_sweep().is_some_and(|at| at <= station.host.now()) {
        while tenancy.chore(Chore::Sweep(tenancy.ground.sweep())).await? == Outcome::More {}
        if !asked && tenancy.read(|view| view.ledger())?.next_sweep() == ledger.next_sweep() {
            tokio::time::sleep(REST).await;
        }
    }
    while let Some(version) =
        tenancy.read(|view| view.ledger()?.review.map(|_| Ok(view.tenant()?.policy_version)).transpose())?
    {
        let policy = tenancy.policy(version).await?;
        if let Some(step) = tenancy
            .at_length(Long::Job, move |tenancy| tenancy.read(|view| ReviewStep::prepare(view, &policy)))
            .await?
        {
            match tenancy.chore(Chore::Review(step)).await {
                Err(fault) if fault.code != countersign_core::Code::Outdated => return Err(fault),
                _ => {}
            }
        }
    }
    Ok(())
}
