//! Restarts actors, and hands out handles that follow a restart.
//!
//! An actor runs for as long as its [`Handle`] is kept. One that is killed starts again at once,
//! and one that fails does so with backoff, until it has failed too often in a row.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use countersign_core::{Code, Result};
use parking_lot::{Mutex, RwLock};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, ActorRuntime, Message, SupervisionEvent};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::{Executor, Host};

/// After this many failures in a row, restarting has not helped.
const FAILURE_LIMIT: u32 = 10;
/// An actor that has run this long has recovered.
const RECOVERED_AFTER: Duration = Duration::from_secs(5);
/// How often an actor fails over one message before its sender gives up, in case the message does it.
/// Being killed is no failure, so a long wait outlasts any number of those.
const LOSS_LIMIT: u64 = 5;

pub(crate) type Reply<T> = oneshot::Sender<T>;
pub(crate) type Outcome<T = ()> = Result<T, ActorProcessingErr>;

/// Where an actor runs, and what fails with it.
pub(crate) enum Scope {
    /// Its calls are refused until the tenant's actors next start.
    Tenant,
    /// The process ends.
    Node(Arc<Executor>),
}

struct Slot<M: Message> {
    current: RwLock<Option<ActorRef<M>>>,
    abandoned: AtomicBool,
    failures: AtomicU64,
}

impl<M: Message> Drop for Slot<M> {
    fn drop(&mut self) {
        self.current.get_mut().iter().for_each(|actor| actor.kill());
    }
}

pub(crate) struct Handle<M: Message>(Arc<Slot<M>>);

impl<M: Message> Handle<M> {
    /// Says whether the actor was there to take it. It may still be lost.
    pub fn tell(&self, message: M) -> bool {
        self.0.current.read().as_ref().is_some_and(|actor| actor.send_message(message).is_ok())
    }

    /// Sends a message until it is answered, so it must be one that is safe to repeat.
    pub async fn ask<T>(&self, message: impl Fn(Reply<T>) -> M) -> Result<T> {
        let failures = || self.0.failures.load(Ordering::Relaxed);
        let limit = failures() + LOSS_LIMIT;
        while failures() < limit && !self.is_abandoned() {
            let (reply, answer) = oneshot::channel();
            if self.tell(message(reply))
                && let Ok(answer) = answer.await
            {
                return Ok(answer);
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Code::Unavailable
            .refuse("part of the node keeps failing, so this may or may not have been done: see its log")
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.abandoned.load(Ordering::Relaxed)
    }
}

/// How to start one actor, whatever its type.
trait Recipe: Send + Sync {
    /// Starts the actor unless its handle is gone, and has `supervisor` told when it ends.
    fn start(&self, supervisor: &ActorRef<Order>, lane: &Executor, children: &mut dyn FnMut(ActorCell));
    fn count_failure(&self);
    fn abandon(&self);
}

impl<A: Actor<Arguments = ()> + Clone> Recipe for (A, Weak<Slot<A::Msg>>) {
    fn start(&self, supervisor: &ActorRef<Order>, lane: &Executor, started: &mut dyn FnMut(ActorCell)) {
        let Some(slot) = self.1.upgrade() else { return };
        let _entered = lane.runtime.enter();
        let Ok((actor, starting)) =
            ActorRuntime::spawn_linked_instant(None, self.0.clone(), (), supervisor.get_cell())
        else {
            return self.abandon();
        };
        let (supervisor, pid) = (supervisor.clone(), actor.get_id().pid());
        started(actor.get_cell());
        *slot.current.write() = Some(actor);
        // Until it has started it is not linked, so its end would go unheard.
        tokio::spawn(async move {
            if !matches!(starting.await, Ok(Ok(_))) {
                supervisor.send_message(Order::NeverStarted(pid)).ok();
            }
        });
    }

    fn count_failure(&self) {
        self.1.upgrade().iter().for_each(|slot| _ = slot.failures.fetch_add(1, Ordering::Relaxed));
    }

    fn abandon(&self) {
        self.1.upgrade().iter().for_each(|slot| slot.abandoned.store(true, Ordering::Relaxed));
    }
}

struct Child {
    name: String,
    recipe: Box<dyn Recipe>,
    lane: Arc<Executor>,
    vital: bool,
    failures: u32,
    started: Instant,
}

enum Order {
    NeverStarted(u64),
    Start(Child),
}

#[derive(Clone)]
struct Children {
    running: Arc<Mutex<BTreeMap<u64, (ActorCell, Child)>>>,
    host: Arc<dyn Host>,
}

impl Children {
    fn start(&self, supervisor: &ActorRef<Order>, child: Child) {
        // Held throughout, so that the child's end cannot be heard before its start is noted.
        let (mut running, mut started) = (self.running.lock(), None);
        child.recipe.start(supervisor, &child.lane, &mut |cell| started = Some(cell));
        if let Some(cell) = started {
            running.insert(cell.get_id().pid(), (cell, Child { started: Instant::now(), ..child }));
        }
    }

    fn ended(&self, supervisor: &ActorRef<Order>, pid: u64, failure: Option<ActorProcessingErr>) {
        let Some((_, mut child)) = self.running.lock().remove(&pid) else { return };
        let Some(cause) = failure else { return self.start(supervisor, child) };
        child.recipe.count_failure();
        child.failures = if child.started.elapsed() > RECOVERED_AFTER { 1 } else { child.failures + 1 };
        tracing::error!(actor = child.name, failures = child.failures, "an actor failed: {cause}");
        if child.failures < FAILURE_LIMIT {
            let supervisor = supervisor.clone();
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(1 << child.failures)).await;
                supervisor.send_message(Order::Start(child)).ok();
            });
            return;
        }
        child.recipe.abandon();
        if child.vital {
            self.host.abort(&format!("the {} keeps failing: {cause}", child.name));
        }
    }
}

/// Forgets the children when the supervisor ends, as their recipes hold on to all that they use.
struct Duty(Children);

impl Drop for Duty {
    fn drop(&mut self) {
        let forgotten = std::mem::take(&mut *self.0.running.lock());
        drop(forgotten);
    }
}

impl Actor for Children {
    type Msg = Order;
    type State = Duty;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Order>, (): ()) -> Outcome<Duty> {
        Ok(Duty(self.clone()))
    }

    async fn handle(&self, me: ActorRef<Order>, order: Order, _: &mut Duty) -> Outcome {
        match order {
            Order::NeverStarted(pid) => self.ended(&me, pid, None),
            Order::Start(child) => self.start(&me, child),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        me: ActorRef<Order>,
        event: SupervisionEvent,
        _: &mut Duty,
    ) -> Outcome {
        match event {
            SupervisionEvent::ActorTerminated(cell, ..) => self.ended(&me, cell.get_id().pid(), None),
            SupervisionEvent::ActorFailed(cell, cause) => self.ended(&me, cell.get_id().pid(), Some(cause)),
            _ => {}
        }
        Ok(())
    }
}

pub(crate) struct Supervisor {
    actor: ActorRef<Order>,
    children: Children,
    pub lane: Arc<Executor>,
}

impl Supervisor {
    pub async fn start(host: Arc<dyn Host>) -> std::io::Result<Self> {
        let children = Children { running: Arc::default(), host };
        let (actor, _) = Actor::spawn(None, children.clone(), ()).await.map_err(std::io::Error::other)?;
        Ok(Self { actor, children, lane: Arc::new(Executor::current()) })
    }

    /// Starts `actor`, and a fresh copy of it whenever it ends.
    pub fn supervise<A: Actor<Arguments = ()> + Clone>(
        &self,
        name: String,
        scope: Scope,
        actor: A,
    ) -> Handle<A::Msg> {
        let slot = Arc::new(Slot { current: RwLock::new(None), abandoned: false.into(), failures: 0.into() });
        let (lane, vital) = match scope {
            Scope::Tenant => (self.lane.clone(), false),
            Scope::Node(lane) => (lane, true),
        };
        let recipe = Box::new((actor, Arc::downgrade(&slot)));
        self.children
            .start(&self.actor, Child { name, recipe, lane, vital, failures: 0, started: Instant::now() });
        Handle(slot)
    }

    pub fn actors(&self) -> Vec<(String, ActorCell)> {
        self.children
            .running
            .lock()
            .values()
            .map(|(cell, child)| (child.name.clone(), cell.clone()))
            .collect()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.actor.kill();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers with its own process id, or fails.
    #[derive(Clone)]
    struct Echo;

    impl Actor for Echo {
        type Msg = (bool, Reply<u64>);
        type State = ();
        type Arguments = ();

        async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Outcome {
            Ok(())
        }

        async fn handle(&self, me: ActorRef<Self::Msg>, (fails, reply): Self::Msg, (): &mut ()) -> Outcome {
            assert!(!fails, "as asked");
            reply.send(me.get_id().pid()).ok();
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_handle_follows_restarts_until_they_do_not_help() {
        let supervisor = Supervisor::start(Arc::new(crate::SystemHost)).await.unwrap();
        let echo = supervisor.supervise("echo".into(), Scope::Tenant, Echo);
        supervisor.actors()[0].1.kill();
        let first = echo.ask(|reply| (false, reply)).await.unwrap();
        assert!(echo.ask(|reply| (true, reply)).await.is_err());
        assert_ne!(echo.ask(|reply| (false, reply)).await.unwrap(), first);
        while !echo.is_abandoned() {
            assert!(echo.ask(|reply| (true, reply)).await.is_err());
        }
        assert_eq!(echo.ask(|reply| (false, reply)).await.unwrap_err().code, Code::Unavailable);
    }
}
