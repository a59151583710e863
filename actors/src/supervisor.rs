//! The supervisor: restarts a node's actors, and provides handles that stay valid across restarts.
//!
//! [`Supervisor::supervise`] keeps a prototype of the actor, and starts a clone of it with fresh state
//! whenever the previous instance ends. The [`ActorHandle`] points to a shared slot that holds the
//! current instance. Dropping the handle stops the actor for good.
//!
//! | How an instance ends | What the supervisor does |
//! |---|---|
//! | It is killed or stopped | Restarts it immediately |
//! | It *fails*, by an error or a panic | Restarts it after an exponential backoff |
//! | It fails [`MAX_CONSECUTIVE_FAILURES`] times in a row | *Abandons* it, with the effect that its [`Scope`] gives |
//!
//! A restart loses the actor's state and its mailbox. Every actor must therefore keep these invariants:
//!
//! - Its state is only a cache of the store, or can be rebuilt by those who send it messages.
//! - Its messages are idempotent, because [`ActorHandle::ask`] resends a message that got no reply, even
//!   though the previous instance may have acted on it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use countersign_core::{Error, Result};
use parking_lot::{Mutex, RwLock};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, ActorRuntime, Message, SupervisionEvent};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::{Executor, Host};

const MAX_CONSECUTIVE_FAILURES: u32 = 10;
/// An instance that has run for this long resets the count of consecutive failures.
const RECOVERY_TIME: Duration = Duration::from_secs(5);
/// How many times an actor may fail during one `ask` before the sender gives up, since the message
/// itself may be the cause. A kill is not a failure, so a long poll survives any number of kills.
const MAX_FAILURES_PER_ASK: u64 = 5;
const RESEND_DELAY: Duration = Duration::from_millis(2);

pub(crate) type ReplySender<T> = oneshot::Sender<T>;
pub(crate) type ActorResult<T = ()> = Result<T, ActorProcessingErr>;

/// What depends on an actor. This determines where it runs, and what happens if it is abandoned.
pub(crate) enum Scope {
    /// The actor runs on the shared executor. If it is abandoned, the tenant's API calls that need it
    /// fail until the tenant's actors are started again.
    Tenant,
    /// The actor runs on the given executor. If it is abandoned, the process exits.
    Node(Arc<Executor>),
}

pub(crate) struct Supervisor {
    actor: ActorRef<SupervisorMessage>,
    children: Children,
    /// The runtime that the supervisor was started on, for actors that need no dedicated thread.
    pub shared_executor: Arc<Executor>,
}

impl Supervisor {
    pub async fn start(host: Arc<dyn Host>) -> std::io::Result<Self> {
        let children = Children { running: Arc::default(), host };
        let (actor, _) = Actor::spawn(None, children.clone(), ()).await.map_err(std::io::Error::other)?;
        Ok(Self { actor, children, shared_executor: Arc::new(Executor::current()) })
    }

    /// Starts a clone of `prototype`, and another one whenever it ends, until the handle is dropped.
    pub fn supervise<A: Actor<Arguments = ()> + Clone>(
        &self,
        name: String,
        scope: Scope,
        prototype: A,
    ) -> ActorHandle<A::Msg> {
        let slot = Arc::new(Slot {
            current: RwLock::new(None),
            is_abandoned: AtomicBool::new(false),
            total_failures: AtomicU64::new(0),
        });
        let is_essential = matches!(scope, Scope::Node(_));
        let executor = match scope {
            Scope::Tenant => self.shared_executor.clone(),
            Scope::Node(executor) => executor,
        };

        let spawner = Box::new(TypedSpawner { prototype, slot: Arc::downgrade(&slot) });
        let child = Child { name, spawner, executor, is_essential, consecutive_failures: 0 };
        self.children.start(&self.actor, child);
        ActorHandle { slot }
    }

    /// Lists the running actors with their names.
    pub fn actors(&self) -> Vec<(String, ActorCell)> {
        let running = self.children.running.lock();
        running.values().map(|instance| (instance.child.name.clone(), instance.cell.clone())).collect()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.actor.kill();
    }
}

/// The address of a supervised actor, which follows its restarts.
pub(crate) struct ActorHandle<M: Message> {
    slot: Arc<Slot<M>>,
}

impl<M: Message> ActorHandle<M> {
    /// Sends a message once, and returns whether it reached a mailbox. A restart can still lose it.
    pub fn tell(&self, message: M) -> bool {
        self.slot.current.read().as_ref().is_some_and(|actor| actor.send_message(message).is_ok())
    }

    /// Sends the message that `make_message` builds, and resends it until the actor replies.
    pub async fn ask<T>(&self, make_message: impl Fn(ReplySender<T>) -> M) -> Result<T> {
        let total_failures = || self.slot.total_failures.load(Ordering::Relaxed);
        let failure_limit = total_failures() + MAX_FAILURES_PER_ASK;

        while total_failures() < failure_limit && !self.is_abandoned() {
            let (sender, receiver) = oneshot::channel();
            if self.tell(make_message(sender))
                && let Ok(reply) = receiver.await
            {
                return Ok(reply);
            }
            tokio::time::sleep(RESEND_DELAY).await;
        }

        Err(Error::unavailable(
            "part of the node keeps failing, so this may or may not have been done: see its log",
        ))
    }

    /// Whether the supervisor has stopped restarting the actor.
    pub fn is_abandoned(&self) -> bool {
        self.slot.is_abandoned.load(Ordering::Relaxed)
    }
}

/// The state that a handle shares with the supervisor. The supervisor's reference is weak, so dropping
/// the handle drops the slot, which kills the actor and prevents a restart.
struct Slot<M: Message> {
    current: RwLock<Option<ActorRef<M>>>,
    is_abandoned: AtomicBool,
    total_failures: AtomicU64,
}

impl<M: Message> Drop for Slot<M> {
    fn drop(&mut self) {
        if let Some(actor) = self.current.get_mut() {
            actor.kill();
        }
    }
}

/// Erases an actor's type, so that the supervisor can keep all its children in one map.
trait Spawner: Send + Sync {
    /// Starts an instance that is linked to `supervisor`, unless the actor's handle has been dropped.
    fn spawn(&self, supervisor: &ActorRef<SupervisorMessage>, executor: &Executor) -> Option<ActorCell>;

    fn record_failure(&self);

    fn abandon(&self);
}

struct TypedSpawner<A: Actor> {
    prototype: A,
    slot: Weak<Slot<A::Msg>>,
}

impl<A: Actor<Arguments = ()> + Clone> Spawner for TypedSpawner<A> {
    fn spawn(&self, supervisor: &ActorRef<SupervisorMessage>, executor: &Executor) -> Option<ActorCell> {
        let slot = self.slot.upgrade()?;
        let _runtime_guard = executor.runtime.enter();
        let spawned =
            ActorRuntime::spawn_linked_instant(None, self.prototype.clone(), (), supervisor.get_cell());
        let Ok((actor, startup)) = spawned else {
            self.abandon();
            return None;
        };

        let cell = actor.get_cell();
        let pid = actor.get_id().pid();
        *slot.current.write() = Some(actor);

        // ractor links an actor only after it has started, so it sends no event if startup fails.
        let supervisor = supervisor.clone();
        tokio::spawn(async move {
            if !matches!(startup.await, Ok(Ok(_))) {
                let _ = supervisor.send_message(SupervisorMessage::StartupFailed { pid });
            }
        });
        Some(cell)
    }

    fn record_failure(&self) {
        if let Some(slot) = self.slot.upgrade() {
            slot.total_failures.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn abandon(&self) {
        if let Some(slot) = self.slot.upgrade() {
            slot.is_abandoned.store(true, Ordering::Relaxed);
        }
    }
}

/// A supervised actor, across all its instances.
struct Child {
    name: String,
    spawner: Box<dyn Spawner>,
    executor: Arc<Executor>,
    /// Whether the process must exit if this actor is abandoned.
    is_essential: bool,
    consecutive_failures: u32,
}

struct Instance {
    child: Child,
    cell: ActorCell,
    started_at: Instant,
}

enum SupervisorMessage {
    /// An instance ended before it was linked to the supervisor.
    StartupFailed { pid: u64 },
    /// A child's backoff has elapsed.
    Restart(Child),
}

/// The registry of running instances. It is also the actor that receives their supervision events.
#[derive(Clone)]
struct Children {
    /// The instances by their ractor process id.
    running: Arc<Mutex<BTreeMap<u64, Instance>>>,
    host: Arc<dyn Host>,
}

impl Children {
    fn start(&self, supervisor: &ActorRef<SupervisorMessage>, child: Child) {
        // The lock is taken first, so that `on_exit` cannot run before the instance is registered.
        let mut running = self.running.lock();
        if let Some(cell) = child.spawner.spawn(supervisor, &child.executor) {
            running.insert(cell.get_id().pid(), Instance { child, cell, started_at: Instant::now() });
        }
    }

    fn on_exit(
        &self,
        supervisor: &ActorRef<SupervisorMessage>,
        pid: u64,
        failure: Option<ActorProcessingErr>,
    ) {
        let Some(Instance { mut child, started_at, .. }) = self.running.lock().remove(&pid) else { return };
        let Some(cause) = failure else {
            self.start(supervisor, child);
            return;
        };

        child.spawner.record_failure();
        if started_at.elapsed() > RECOVERY_TIME {
            child.consecutive_failures = 0;
        }
        child.consecutive_failures += 1;
        tracing::error!(
            actor = child.name,
            failures = child.consecutive_failures,
            "an actor failed: {cause}"
        );

        if child.consecutive_failures >= MAX_CONSECUTIVE_FAILURES {
            child.spawner.abandon();
            if child.is_essential {
                self.host.abort(&format!("the {} keeps failing: {cause}", child.name));
            }
            return;
        }

        let backoff = Duration::from_millis(1 << child.consecutive_failures);
        let supervisor = supervisor.clone();
        tokio::spawn(async move {
            tokio::time::sleep(backoff).await;
            let _ = supervisor.send_message(SupervisorMessage::Restart(child));
        });
    }
}

/// Empties the registry when the supervisor's actor stops. The prototypes in the registry would
/// otherwise keep everything that they refer to alive, such as the store.
struct ClearOnDrop(Children);

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        // Taken out first, so that the prototypes' destructors run without the lock.
        let instances = std::mem::take(&mut *self.0.running.lock());
        drop(instances);
    }
}

impl Actor for Children {
    type Msg = SupervisorMessage;
    type State = ClearOnDrop;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<SupervisorMessage>, (): ()) -> ActorResult<ClearOnDrop> {
        Ok(ClearOnDrop(self.clone()))
    }

    async fn handle(
        &self,
        myself: ActorRef<SupervisorMessage>,
        message: SupervisorMessage,
        _: &mut ClearOnDrop,
    ) -> ActorResult {
        match message {
            SupervisorMessage::StartupFailed { pid } => self.on_exit(&myself, pid, None),
            SupervisorMessage::Restart(child) => self.start(&myself, child),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<SupervisorMessage>,
        event: SupervisionEvent,
        _: &mut ClearOnDrop,
    ) -> ActorResult {
        match event {
            SupervisionEvent::ActorTerminated(cell, ..) => self.on_exit(&myself, cell.get_id().pid(), None),
            SupervisionEvent::ActorFailed(cell, cause) => {
                self.on_exit(&myself, cell.get_id().pid(), Some(cause));
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone)]
    struct TestActor;

    enum TestMessage {
        GetPid(ReplySender<u64>),
        /// Panics instead of replying.
        Panic {
            _reply: ReplySender<u64>,
        },
    }

    impl Actor for TestActor {
        type Msg = TestMessage;
        type State = ();
        type Arguments = ();

        async fn pre_start(&self, _: ActorRef<TestMessage>, (): ()) -> ActorResult {
            Ok(())
        }

        async fn handle(
            &self,
            myself: ActorRef<TestMessage>,
            message: TestMessage,
            (): &mut (),
        ) -> ActorResult {
            let TestMessage::GetPid(reply) = message else { panic!("as asked") };
            let _ = reply.send(myself.get_id().pid());
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_handle_follows_restarts_until_the_actor_is_abandoned() {
        let supervisor = Supervisor::start(Arc::new(crate::SystemHost)).await.unwrap();
        let handle = supervisor.supervise("echo".into(), Scope::Tenant, TestActor);
        let panic = |reply| TestMessage::Panic { _reply: reply };

        let (_, cell) = &supervisor.actors()[0];
        cell.kill();
        let pid_after_kill = handle.ask(TestMessage::GetPid).await.unwrap();

        assert!(handle.ask(panic).await.is_err());
        assert_ne!(handle.ask(TestMessage::GetPid).await.unwrap(), pid_after_kill);

        while !handle.is_abandoned() {
            assert!(handle.ask(panic).await.is_err());
        }
        assert!(handle.ask(TestMessage::GetPid).await.unwrap_err().is_unavailable());
    }
}
