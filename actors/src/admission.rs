//! Admission control: limits the API calls in progress, and with them every mailbox and queue.
//!
//! Actors' mailboxes have no capacity of their own. Instead, an API call must hold a [`Permit`] while
//! it works, and each message that it puts in a queue shares that permit. A permit is a number of
//! bytes taken from two budgets, first the tenant's and then the node's:
//!
//! | Budget | For each tenant | For the node | One permit costs |
//! |---|---|---|---|
//! | API calls | 8 MiB | 128 MiB | The body, plus a fixed overhead |
//! | Large replies | 32 MiB | 256 MiB | The reply |
//!
//! Each tenant has a second pair of budgets for approvers who can sign, so that its agents cannot starve
//! votes or revocations.
//!
//! Invariants:
//!
//! - A tenant's budget is a small part of the node's, and is acquired first. A tenant that floods the
//!   node therefore waits on its own budget, and cannot use up the node's.
//! - Replies have separate budgets, so clients that do not read their large replies can delay only
//!   other large replies.
//! - Waiting is bounded too, both in time and in the number of waiters. An API call that exceeds
//!   either bound fails with `overloaded`, or with `unavailable` if it was waiting to send a reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use countersign_core::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// The maximum size of an API call's body, in bytes.
pub const BODY_LIMIT: usize = 1 << 20;

const TENANT_CALL_BUDGET: usize = 8 << 20;
const NODE_CALL_BUDGET: usize = 128 << 20;
const TENANT_REPLY_BUDGET: usize = 32 << 20;
const NODE_REPLY_BUDGET: usize = 256 << 20;

/// What an API call costs its tenant in addition to its body. This is more than the memory that it
/// uses, so that a tenant can have only 128 API calls in progress. Each of them competes with other
/// tenants for the shared threads.
const TENANT_CALL_OVERHEAD: usize = 64 << 10;
/// What an API call costs the node in addition to its body, which is about the memory that it uses.
const NODE_CALL_OVERHEAD: usize = 8 << 10;

/// How many API calls may wait on one budget. Any further ones are rejected immediately.
const MAX_WAITERS: u64 = 1024;
/// How long an API call may wait on one budget.
pub(crate) const ADMISSION_TIMEOUT: Duration = Duration::from_secs(1);

/// Counts the permits in use. Unlike a semaphore it never waits, and it takes its limit with each
/// acquisition, because a quota can change while permits are held.
#[derive(Default)]
pub(crate) struct PermitCounter {
    in_use: Arc<AtomicU64>,
}

/// One unit of a [`PermitCounter`], which is released on drop.
pub(crate) struct CountedPermit {
    in_use: Arc<AtomicU64>,
}

impl PermitCounter {
    /// Returns `None` if `limit` permits are already in use.
    pub fn try_acquire(&self, limit: u64) -> Option<CountedPermit> {
        let previous = self.in_use.fetch_add(1, Ordering::SeqCst);
        // Created even over the limit, because dropping it undoes the increment.
        let permit = CountedPermit { in_use: self.in_use.clone() };
        (previous < limit).then_some(permit)
    }

    pub fn in_use(&self) -> u64 {
        self.in_use.load(Ordering::SeqCst)
    }
}

impl Drop for CountedPermit {
    fn drop(&mut self) {
        self.in_use.fetch_sub(1, Ordering::SeqCst);
    }
}

/// A pool of bytes from which permits are taken.
pub(crate) struct Budget {
    available: Arc<Semaphore>,
    /// The bytes that each permit costs in addition to its body.
    overhead: usize,
    waiters: PermitCounter,
    /// "tenant" or "node", for the error message.
    owner: &'static str,
}

impl Budget {
    fn new(bytes: usize, overhead: usize, owner: &'static str) -> Self {
        let available = Arc::new(Semaphore::new(bytes));
        Self { available, overhead, waiters: PermitCounter::default(), owner }
    }

    async fn acquire(&self, body_size: usize, max_wait: Duration) -> Result<OwnedSemaphorePermit> {
        let cost = (self.overhead + body_size) as u32;
        if let Ok(permit) = self.available.clone().try_acquire_many_owned(cost) {
            return Ok(permit);
        }

        if let Some(_waiter) = self.waiters.try_acquire(MAX_WAITERS)
            && let Ok(Ok(permit)) = timeout(max_wait, self.available.clone().acquire_many_owned(cost)).await
        {
            return Ok(permit);
        }

        Err(Error::overloaded(format!("this {} has too many calls under way: try again shortly", self.owner)))
    }
}

/// The two budgets of a tenant or of the node.
pub(crate) struct Budgets {
    pub calls: Budget,
    pub replies: Budget,
}

impl Budgets {
    pub fn for_tenant() -> Self {
        Self {
            calls: Budget::new(TENANT_CALL_BUDGET, TENANT_CALL_OVERHEAD, "tenant"),
            replies: Budget::new(TENANT_REPLY_BUDGET, 0, "tenant"),
        }
    }

    pub fn for_node() -> Self {
        Self {
            calls: Budget::new(NODE_CALL_BUDGET, NODE_CALL_OVERHEAD, "node"),
            replies: Budget::new(NODE_REPLY_BUDGET, 0, "node"),
        }
    }
}

/// The share of the tenant's and the node's budgets that one API call or reply holds. It is released
/// on drop.
pub struct Permit {
    tenant_share: OwnedSemaphorePermit,
    node_share: OwnedSemaphorePermit,
    body_size: usize,
}

impl Permit {
    /// Waits up to `max_wait` on each of the two budgets.
    pub(crate) async fn acquire(
        tenant: &Budget,
        node: &Budget,
        body_size: usize,
        max_wait: Duration,
    ) -> Result<Self> {
        let tenant_share = tenant.acquire(body_size, max_wait).await?;
        let node_share = node.acquire(body_size, max_wait).await?;
        Ok(Self { tenant_share, node_share, body_size })
    }

    /// Releases the bytes that the body turned out not to need. A body of unknown length is admitted
    /// at [`BODY_LIMIT`], and its permit shrinks once the body has been read.
    pub fn shrink_to(&mut self, body_size: usize) {
        let unused = self.body_size.saturating_sub(body_size);
        drop(self.tenant_share.split(unused));
        drop(self.node_share.split(unused));
        self.body_size -= unused;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_shrunk_permit_holds_only_the_bytes_of_its_body() {
        let tenant = Budgets::for_tenant().calls;
        let node = Budgets::for_node().calls;
        let held_from_tenant = || TENANT_CALL_BUDGET - tenant.available.available_permits();
        let held_from_node = || NODE_CALL_BUDGET - node.available.available_permits();

        let mut permit = Permit::acquire(&tenant, &node, BODY_LIMIT, ADMISSION_TIMEOUT).await.unwrap();
        permit.shrink_to(20);
        assert_eq!(held_from_tenant(), TENANT_CALL_OVERHEAD + 20);
        assert_eq!(held_from_node(), NODE_CALL_OVERHEAD + 20);

        drop(permit);
        assert_eq!(held_from_tenant(), 0);
        assert_eq!(held_from_node(), 0);
    }
}
