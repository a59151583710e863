//! The task that wakes a shard's tenants: after the writer has changed their rows, and when their
//! deadlines pass. It also stops the actors of idle tenants.
//!
//! The dispatcher keeps one timer for each tenant that has work ahead. That is all the memory that an
//! idle tenant needs, and its deadlines still fire after its actors have stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use countersign_core::model::TenantCounters;
use countersign_core::{Result, TenantId, Timestamp};
use tokio::time::{Instant, MissedTickBehavior};

use crate::store::Snapshot;
use crate::{NodeContext, Shard};

/// How often the timers are checked. This is short enough to record a deadline within a second.
const TICK: Duration = Duration::from_millis(250);
/// How often idle tenants are evicted. A tenant's actors stop after one to two intervals without use.
const EVICTION_INTERVAL: Duration = Duration::from_secs(30);

/// When each tenant next has work for the shard's leader. The two fields index the same entries.
#[derive(Default)]
struct Timers {
    by_tenant: BTreeMap<TenantId, Timestamp>,
    by_time: BTreeSet<(Timestamp, TenantId)>,
}

impl Timers {
    /// Replaces the tenant's timer, or removes it if `due` is `None`.
    fn set(&mut self, tenant: TenantId, due: Option<Timestamp>) {
        let previous = match due {
            Some(due) => self.by_tenant.insert(tenant, due),
            None => self.by_tenant.remove(&tenant),
        };
        if previous == due {
            return;
        }

        if let Some(previous) = previous {
            self.by_time.remove(&(previous, tenant));
        }
        if let Some(due) = due {
            self.by_time.insert((due, tenant));
        }
    }

    fn due_tenants(&self, now: Timestamp) -> BTreeSet<TenantId> {
        self.by_time.iter().take_while(|(due, _)| *due <= now).map(|(_, tenant)| *tenant).collect()
    }
}

pub(crate) async fn run(shard: &Shard) -> ! {
    let context = &shard.context;
    let mut timers = Timers::default();
    let mut last_eviction = Instant::now();
    let mut last_tick = context.node.host.now();
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let mut tenants_to_wake = context.store.snapshot().tenants();
    loop {
        let is_leader = context.journal.leads();
        wake_tenants(shard, &mut timers, tenants_to_wake, is_leader);

        tenants_to_wake = tokio::select! {
            biased;
            _ = ticks.tick() => {
                on_tick(shard, is_leader, &mut last_eviction);
                let now = context.node.host.now();
                if std::mem::replace(&mut last_tick, now).is_ahead_of(now) {
                    // The clock has been set back, so any tenant may have deadlines that are too far away.
                    context.store.snapshot().tenants()
                } else if context.journal.leads() {
                    timers.due_tenants(now)
                } else {
                    BTreeSet::new()
                }
            }
            () = context.store.tenants_changed.notified() => context.store.take_changed_tenants(),
        };
    }
}

/// Updates the timers of `tenants`, starts any work that is due, and notifies their running actors.
fn wake_tenants(shard: &Shard, timers: &mut Timers, tenants: BTreeSet<TenantId>, is_leader: bool) {
    let snapshot = shard.context.store.snapshot();
    let now = shard.context.node.host.now();
    for tenant in tenants {
        // A tenant that is damaged or is not served here has no work.
        let counters = counters_if_served(shard, &snapshot, tenant).ok();
        let due = counters.as_ref().and_then(|counters| next_work_time(&shard.context.node, counters, now));
        timers.set(tenant, due);

        if counters.is_some_and(|counters| counters.unpublished_key.is_some()) {
            shard.unpublished_keys.lock().insert(tenant);
        } else {
            shard.unpublished_keys.lock().remove(&tenant);
        }

        if is_leader
            && due.is_some_and(|due| due <= now)
            && let Ok(epoch) = snapshot.view(tenant).serving_epoch()
        {
            shard.tenant_actors(tenant, epoch).notify_work_due();
        }
        if let Some(actors) = shard.active_tenants.read().get(&tenant) {
            actors.notify_state_changed();
        }
    }
}

fn counters_if_served(shard: &Shard, snapshot: &Snapshot, tenant: TenantId) -> Result<TenantCounters> {
    let view = snapshot.view(tenant);
    shard.context.store.integrity.check(tenant)?;
    view.serving_epoch()?;
    view.counters()
}

fn next_work_time(node: &NodeContext, counters: &TenantCounters, now: Timestamp) -> Option<Timestamp> {
    if counters.has_deliveries() {
        // Deliveries have no deadline, so they are due immediately.
        return Some(Timestamp::default());
    }
    node.next_maintenance(counters, now)
}

fn on_tick(shard: &Shard, is_leader: bool, last_eviction: &mut Instant) {
    shard.writer.tick();
    shard.context.record_leadership(is_leader);

    // Streams and long polls must also notice what no write announces, such as a credential that has
    // expired or a lost connection to the majority.
    for actors in shard.active_tenants.read().values() {
        actors.notify_state_changed();
    }

    if last_eviction.elapsed() >= EVICTION_INTERVAL {
        shard.active_tenants.write().retain(|_, actors| actors.survives_eviction());
        *last_eviction = Instant::now();
    }
}
