//! Whether a tenant's rows are as the node left them.
//!
//! A tenant's live set is summed before its first use after a start, and all its rows again and
//! again in the background. A tenant that fails stays failed until the store is next opened.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_core::state::{KeyRange, table};
use countersign_core::vault::Weight;
use countersign_core::{Code, Refusal, Result, TenantId};
use futures_util::future::OptionFuture;
use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify, watch};

use super::file::broken_seal;
use super::{Flushed, Store};
use crate::Host;

/// How many rows the background pass reads at once, and how long it then rests.
const SCRUB_CHUNK: usize = 1024;
const SCRUB_REST: Duration = Duration::from_millis(20);
const SCRUB_INTERVAL: Duration = Duration::from_secs(6 * 3600);

/// A history of up to this many rows is summed with the live set, and not left for later.
const SHORT_HISTORY: usize = 20_000;

pub(crate) struct Health {
    /// Each with the turn to sum it, so that its first callers do not all do so.
    unchecked: RwLock<BTreeMap<TenantId, Arc<Mutex<()>>>>,
    failed: watch::Sender<BTreeMap<TenantId, Refusal>>,
    /// Starts the background pass early.
    pub(super) suspicion: Notify,
}

impl Health {
    pub(super) fn new(unchecked: impl Iterator<Item = TenantId>) -> Self {
        Self {
            unchecked: RwLock::new(unchecked.map(|tenant| (tenant, Arc::default())).collect()),
            failed: watch::Sender::default(),
            suspicion: Notify::new(),
        }
    }

    /// `None` once the tenant has been summed.
    pub fn turn_to_check(&self, tenant: TenantId) -> Option<Arc<Mutex<()>>> {
        self.unchecked.read().get(&tenant).cloned()
    }

    /// Forgets the failure of a tenant that has no rows left.
    pub(super) fn clear(&self, tenant: TenantId) {
        self.failed.send_if_modified(|failed| failed.remove(&tenant).is_some());
    }

    pub fn of(&self, tenant: TenantId) -> Result<()> {
        self.failed.borrow().get(&tenant).map_or(Ok(()), |cause| Err(cause.clone()))
    }

    pub(super) fn fail(&self, tenant: TenantId, cause: Refusal) -> Refusal {
        let refusal = Code::IntegrityFailed.because(format!(
            "this tenant's records were changed behind the node's back ({cause}): its operator must see the runbook"
        ));
        if self.failed.send_if_modified(|failed| failed.insert(tenant, refusal.clone()).is_none()) {
            tracing::error!(%tenant, "integrity failure: {cause}");
        }
        refusal
    }

    pub(super) async fn damaged(&self) -> Refusal {
        let mut failed = self.failed.subscribe();
        loop {
            if let Some(cause) = failed.borrow_and_update().values().next() {
                return cause.clone();
            }
            failed.changed().await.ok();
        }
    }
}

/// The summing of one of a tenant's two sets, which can be done a part at a time.
struct Sum {
    flushed: Arc<Flushed>,
    left: KeyRange,
    /// What the rows that are left should weigh.
    weight: Weight,
    live: bool,
}

impl Sum {
    fn both(flushed: &Arc<Flushed>, tenant: TenantId) -> [Self; 2] {
        let (all, sums) =
            (KeyRange::under(&tenant.0), flushed.sums().get(&tenant).copied().unwrap_or_default());
        let history = KeyRange::under(&[&tenant.0[..], &[table::HISTORY]].concat()).start;
        let live = KeyRange { start: all.start, end: history.clone() };
        [(live, 0), (KeyRange { start: history, end: all.end }, 1)].map(|(left, set)| Self {
            flushed: flushed.clone(),
            left,
            weight: sums[set],
            live: set == 0,
        })
    }

    /// Reads up to `limit` rows. Says whether it has come to the end, and found all in order.
    fn advance(&mut self, tenant: TenantId, limit: usize) -> Result<bool> {
        let (flushed, left) = (self.flushed.clone(), self.left.clone());
        for (row, count) in flushed.range(&left)?.zip(1..) {
            let (key, value) = row?;
            self.weight = self.weight.wrapping_sub(value.ok_or_else(|| broken_seal(&key))?.1);
            // Arguments are written once and so are history, but an open request's can still be released.
            if let Some(arguments) = table::OPEN.parts(&key).map(|id| table::ARGUMENTS.key(tenant, &id)) {
                flushed
                    .get(&arguments)?
                    .and_then(|(_, value)| value)
                    .ok_or_else(|| broken_seal(&arguments))?;
            }
            if count >= limit {
                self.left.start_after(&key);
                return Ok(false);
            }
        }
        if self.weight != 0 {
            let set = if self.live { "a live record" } else { "a record of its history" };
            return Code::IntegrityFailed.refuse(format!("{set} was added, removed or rolled back"));
        }
        Ok(true)
    }
}

impl Store {
    fn judge<T>(&self, tenant: TenantId, finding: Result<T>) -> Result<T> {
        finding.map_err(|fault| {
            if fault.code == Code::IntegrityFailed { self.health.fail(tenant, fault) } else { fault }
        })
    }

    /// Sums a tenant's live set, and up to `limit` rows of its history. This blocks.
    pub(crate) fn examine(&self, tenant: TenantId, limit: usize) -> Result<()> {
        let [mut live, mut history] = Sum::both(&self.read().flushed, tenant);
        let finding =
            self.judge(tenant, live.advance(tenant, usize::MAX).and_then(|_| history.advance(tenant, limit)));
        if !finding.as_ref().is_err_and(|fault| fault.code == Code::Storage) {
            self.health.unchecked.write().remove(&tenant);
        }
        finding.map(drop)
    }

    /// Says whether a tenant can be trusted, looking first if nobody has. This may block.
    pub(crate) fn vouch_for(&self, tenant: TenantId) -> Result<()> {
        if self.health.turn_to_check(tenant).is_some() {
            self.examine(tenant, SHORT_HISTORY)?;
        }
        self.health.of(tenant)
    }

    /// The background pass. It ends only if the file cannot be read.
    pub(crate) async fn scrub(self: &Arc<Self>, host: &dyn Host) -> Refusal {
        loop {
            for tenant in self.read().tenants() {
                match self.scrub_tenant(host, tenant).await {
                    Err(fault) if fault.code != Code::IntegrityFailed => return fault,
                    _ => {}
                }
            }
            tokio::time::timeout(SCRUB_INTERVAL, self.health.suspicion.notified()).await.ok();
        }
    }

    async fn scrub_tenant(self: &Arc<Self>, host: &dyn Host, tenant: TenantId) -> Result<()> {
        let (store, turn) = (
            self.clone(),
            OptionFuture::from(self.health.turn_to_check(tenant).map(Mutex::lock_owned)).await,
        );
        host.offload(move || (store.vouch_for(tenant), turn).0).await?;
        for mut sum in Sum::both(&self.read().flushed, tenant) {
            loop {
                let step = host.offload(move || Ok((sum.advance(tenant, SCRUB_CHUNK)?, sum))).await;
                let (false, rest) = self.judge(tenant, step)? else { break };
                sum = rest;
                tokio::time::sleep(SCRUB_REST).await;
            }
        }
        Ok(())
    }
}
