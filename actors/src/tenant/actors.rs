//! [`TenantActors`]: owns one tenant's running actors.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use countersign_core::TenantId;

use super::TenantContext;
use crate::approval::{Collector, CollectorMessage, FanOut, FanOutMessage};
use crate::shard::ShardContext;
use crate::supervisor::{ActorHandle, Scope};

/// The handles of a tenant's actors. The actors stop when this is dropped.
pub(crate) struct TenantActors {
    pub context: Arc<TenantContext>,
    pub collector: ActorHandle<CollectorMessage>,
    fan_out: OnceLock<ActorHandle<FanOutMessage>>,
    /// Whether the tenant has been used since the last round of eviction.
    recently_used: AtomicBool,
}

impl TenantActors {
    pub fn start(shard: Arc<ShardContext>, id: TenantId, epoch: u64) -> Arc<Self> {
        let context = Arc::new(TenantContext::new(shard, id, epoch));
        let prototype = Collector { tenant: context.clone() };
        let collector =
            context.node().supervisor.supervise(format!("collector {id}"), Scope::Tenant, prototype);
        Arc::new(Self { context, collector, fan_out: OnceLock::new(), recently_used: AtomicBool::new(true) })
    }

    /// Returns the fan-out, which is started on first use.
    pub fn fan_out(&self) -> &ActorHandle<FanOutMessage> {
        self.fan_out.get_or_init(|| {
            let id = self.context.id;
            let prototype = FanOut { tenant: self.context.clone() };
            self.context.node().supervisor.supervise(format!("fan-out {id}"), Scope::Tenant, prototype)
        })
    }

    pub fn mark_used(&self) {
        self.recently_used.store(true, Ordering::Relaxed);
    }

    /// Decides one round of eviction. A tenant survives if an API call or a stream holds it, or if it has
    /// been used since the previous round.
    ///
    /// A tenant with an abandoned actor is shut down and evicted, so that its next API call starts new
    /// actors.
    pub fn survives_eviction(self: &Arc<Self>) -> bool {
        if self.collector.is_abandoned() || self.fan_out.get().is_some_and(ActorHandle::is_abandoned) {
            self.begin_shutdown();
            return false;
        }

        let was_used = self.recently_used.swap(false, Ordering::Relaxed);
        was_used || Arc::strong_count(self) > 1
    }

    /// Makes the tenant's streams and long polls check the state again.
    pub fn notify_state_changed(&self) {
        if self.context.subscribers.held() > 0 {
            self.fan_out().tell(FanOutMessage::StateChanged);
        }
        if self.context.long_polls.held() > 0 {
            self.collector.tell(CollectorMessage::StateChanged);
        }
    }

    /// Starts the maintenance and the deliveries that are due.
    pub fn notify_work_due(&self) {
        self.collector.tell(CollectorMessage::WorkDue);
    }

    /// Ends the tenant's streams and long polls. Other API calls can still finish.
    pub fn begin_shutdown(&self) {
        self.context.is_shutting_down.store(true, Ordering::SeqCst);
        self.notify_state_changed();
    }
}
