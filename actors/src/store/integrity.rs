//! Tracks which tenants still need their initial integrity check, and which have failed a check.
//!
//! A tenant that fails stays failed until the store is reopened or the tenant is purged. The checks
//! themselves are in [`scrub`](super::scrub).

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_core::{Error, Result, TenantId};
use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify, watch};

pub(crate) struct IntegrityStatus {
    /// The tenants that have not been checked since the store was opened. Each has a lock, so that its
    /// first API calls do not all run the check at once.
    unchecked: RwLock<BTreeMap<TenantId, Arc<Mutex<()>>>>,
    failures: watch::Sender<BTreeMap<TenantId, Error>>,
    /// Makes the scrubber start its next pass early.
    pub(super) scrub_requested: Notify,
}

impl IntegrityStatus {
    pub(super) fn new(unchecked: impl Iterator<Item = TenantId>) -> Self {
        Self {
            unchecked: RwLock::new(unchecked.map(|tenant| (tenant, Arc::default())).collect()),
            failures: watch::Sender::default(),
            scrub_requested: Notify::new(),
        }
    }

    /// Returns an error if the tenant is known to be damaged. This reads no rows.
    pub fn check(&self, tenant: TenantId) -> Result<()> {
        match self.failures.borrow().get(&tenant) {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Returns the lock to hold during the tenant's initial check, or `None` if that check is done.
    pub fn initial_check_lock(&self, tenant: TenantId) -> Option<Arc<Mutex<()>>> {
        self.unchecked.read().get(&tenant).cloned()
    }

    pub(super) fn mark_checked(&self, tenant: TenantId) {
        self.unchecked.write().remove(&tenant);
    }

    /// Marks the tenant as damaged, and returns the error that its API calls get from now on.
    pub(super) fn record_failure(&self, tenant: TenantId, cause: Error) -> Error {
        let error = Error::integrity(format!(
            "this tenant's records were changed behind the node's back ({cause}): its operator must see the runbook"
        ));

        let is_first_failure =
            self.failures.send_if_modified(|failures| failures.insert(tenant, error.clone()).is_none());
        if is_first_failure {
            tracing::error!(%tenant, "integrity failure: {cause}");
        }
        error
    }

    /// Forgets the failure of a tenant that has been purged.
    pub(super) fn clear_failure(&self, tenant: TenantId) {
        self.failures.send_if_modified(|failures| failures.remove(&tenant).is_some());
    }

    pub(super) async fn wait_for_failure(&self) -> Error {
        let mut failures = self.failures.subscribe();
        loop {
            if let Some(error) = failures.borrow_and_update().values().next() {
                return error.clone();
            }
            let _ = failures.changed().await;
        }
    }
}
