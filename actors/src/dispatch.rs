//! Wakes a tenant's actors: when the writer has published its changes, and when its time has come.
//!
//! A tenant with nothing running costs one entry here, so its deadlines fire though its actors
//! have stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use countersign_core::identity::Placement;
use countersign_core::{Result, TenantId, Timestamp};
use tokio::time::{Instant, MissedTickBehavior};

use crate::Shard;
use crate::store::Snapshot;

/// How often deadlines are looked at. One is recorded within a second.
const TICK: Duration = Duration::from_millis(250);
/// A tenant's actors stop once they have had nothing to do for between one and two of these.
const IDLE: Duration = Duration::from_secs(30);

/// When each tenant next has work for the shard's leader.
#[derive(Default)]
struct Alarms {
    by_tenant: BTreeMap<TenantId, Timestamp>,
    by_time: BTreeSet<(Timestamp, TenantId)>,
}

impl Alarms {
    fn set(&mut self, tenant: TenantId, at: Option<Timestamp>) {
        let before = match at {
            Some(at) => self.by_tenant.insert(tenant, at),
            None => self.by_tenant.remove(&tenant),
        };
        if before != at {
            before.inspect(|&at| _ = self.by_time.remove(&(at, tenant)));
            self.by_time.extend(at.map(|at| (at, tenant)));
        }
    }

    fn due(&self, now: Timestamp) -> impl Iterator<Item = TenantId> {
        self.by_time.iter().take_while(move |(at, _)| *at <= now).map(|(_, tenant)| *tenant)
    }
}

/// Work that waits for nothing is due since the beginning of time.
fn next_work(shard: &Shard, state: &Snapshot, tenant: TenantId) -> Result<Option<Timestamp>> {
    let view = state.view(tenant);
    shard.ground.store.health.of(tenant)?;
    Placement::serving(view)?;
    let ledger = view.ledger()?;
    Ok(if ledger.review.is_some() || ledger.backlog > 0 {
        Some(Timestamp::default())
    } else {
        ledger.next_sweep()
    })
}

pub(crate) async fn run(shard: &Shard) -> ! {
    let (ground, mut alarms, mut evicted) = (&shard.ground, Alarms::default(), Instant::now());
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut touched = ground.store.read().tenants();
    loop {
        let (state, now, leads) = (ground.store.read(), ground.station.host.now(), ground.journal.leads());
        for tenant in touched {
            let next = next_work(shard, &state, tenant).unwrap_or(None);
            alarms.set(tenant, next);
            if leads && next.is_some_and(|at| at <= now) {
                shard.resident(tenant).work();
            }
            shard.residents.read().get(&tenant).inspect(|resident| resident.changed());
        }
        drop(state);
        touched = tokio::select! {
            biased;
            _ = ticks.tick() => {
                shard.writer.tick();
                ground.leading_since.lock().take_if(|_| !leads);
                if leads {
                    ground.leading_since.lock().get_or_insert_with(Instant::now);
                }
                shard.residents.read().values().for_each(|resident| resident.changed());
                if evicted.elapsed() >= IDLE {
                    shard.residents.write().retain(|_, resident| resident.stays());
                    evicted = Instant::now();
                }
                alarms.due(ground.station.host.now()).filter(|_| ground.journal.leads()).collect()
            }
            () = ground.store.published.notified() => ground.store.take_touched(),
        };
    }
}
