//! Admission control: bounds what each tenant's API calls hold, and with that every mailbox and queue.
//!
//! Everything that an API call can hold is taken from a [`Budget`] of its tenant:
//!
//! | Budget | One for each | Guaranteed | At most | Held |
//! |---|---|---|---|---|
//! | Calls | [`Lane`] | 128 | 128 | While the call works |
//! | Bytes | [`Lane`] | 4 MiB | 32 MiB | While a large body or reply is in memory |
//! | Waits | Tenant | 64 | 10,000 | By a long poll |
//! | Streams | Tenant | 64 | The quota `subscribers` | By a stream |
//!
//! Beyond what is guaranteed, a budget borrows from a [`Pool`] that the node's tenants share.
//!
//! Invariants:
//!
//! - What is guaranteed depends on no other tenant, so an empty pool slows a tenant but never stops it.
//! - Nothing is refused after a command has committed. The reply then exceeds the budget if it must, and
//!   the lane's next large call is refused instead.
//! - Waiting is bounded, both in time and in the number of waiters.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use countersign_core::model::{Caller, Role};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, Notify};
use tokio::time::timeout;

/// The maximum size of an API call's body, in bytes.
pub const BODY_LIMIT: usize = 1 << 20;
/// A body or a reply of up to this size needs no bytes from a budget, since its connection buffers as much.
pub const SMALL_BYTES: usize = 16 << 10;

const CALLS_PER_LANE: usize = 128;
const GUARANTEED_BYTES: usize = 4 << 20;
const BYTES_PER_LANE: usize = 32 << 20;
pub(crate) const BYTES_PER_NODE: usize = 256 << 20;
/// How many long polls, and how many streams, a tenant can have whatever the other tenants do.
pub(crate) const GUARANTEED_CONNECTIONS: usize = 64;

/// How many API calls may wait on one budget. Any further ones are refused immediately.
const MAX_WAITERS: usize = 1024;
/// How long an API call may wait on one budget.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// What the budgets of all tenants may borrow in total.
pub(crate) struct Pool {
    capacity: usize,
    lent: AtomicUsize,
}

impl Pool {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, lent: AtomicUsize::new(0) })
    }
}

pub(crate) struct Budget {
    guaranteed: usize,
    pool: Arc<Pool>,
    held: Mutex<usize>,
    waiters: AtomicUsize,
    /// Held by the first waiter. The others queue for it in order.
    front_of_line: AsyncMutex<()>,
    released: Notify,
}

impl Budget {
    pub fn new(guaranteed: usize, pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            guaranteed,
            pool,
            held: Mutex::new(0),
            waiters: AtomicUsize::new(0),
            front_of_line: AsyncMutex::new(()),
            released: Notify::new(),
        })
    }

    /// A budget that borrows nothing.
    pub fn fixed(limit: usize) -> Arc<Self> {
        Self::new(limit, Pool::new(0))
    }

    pub fn held(&self) -> usize {
        *self.held.lock()
    }

    /// Takes `amount` at once, unless the budget would then hold more than `limit` or cannot borrow enough.
    /// An empty budget never needs to borrow, so that one large reply is always possible.
    pub fn try_acquire(self: &Arc<Self>, amount: usize, limit: usize) -> Option<Permit> {
        let mut held = self.held.lock();
        let borrowed = self.borrowed_at(*held + amount) - self.borrowed_at(*held);
        let pool_has_room = self.pool.lent.load(Ordering::Relaxed) + borrowed <= self.pool.capacity;
        if *held + amount > limit || !(borrowed == 0 || pool_has_room || *held == 0) {
            return None;
        }
        self.pool.lent.fetch_add(borrowed, Ordering::Relaxed);
        *held += amount;
        Some(Permit { budget: self.clone(), amount })
    }

    /// Like [`Budget::try_acquire`], but waits in line for a moment.
    async fn acquire(self: &Arc<Self>, amount: usize, limit: usize) -> Option<Permit> {
        if self.waiters.load(Ordering::Relaxed) == 0
            && let Some(permit) = self.try_acquire(amount, limit)
        {
            return Some(permit);
        }

        let _waiter = Waiter::join(&self.waiters)?;
        let wait_in_line = async {
            let _front = self.front_of_line.lock().await;
            loop {
                match self.try_acquire(amount, limit) {
                    Some(permit) => return permit,
                    None => self.released.notified().await,
                }
            }
        };
        // Boxed so that waiting does not enlarge the future of every API call.
        Box::pin(timeout(MAX_WAIT, wait_in_line)).await.ok()
    }

    fn borrowed_at(&self, held: usize) -> usize {
        held.saturating_sub(self.guaranteed)
    }

    /// Replaces a share of `old` with one of `new`, whatever the limits.
    fn replace(&self, old: usize, new: usize) {
        let mut held = self.held.lock();
        let after = *held - old + new;
        if self.borrowed_at(after) != self.borrowed_at(*held) {
            self.pool.lent.fetch_add(self.borrowed_at(after), Ordering::Relaxed);
            self.pool.lent.fetch_sub(self.borrowed_at(*held), Ordering::Relaxed);
        }
        *held = after;
        self.released.notify_one();
    }
}

/// Counts one waiter for as long as it exists.
struct Waiter<'a>(&'a AtomicUsize);

impl<'a> Waiter<'a> {
    fn join(count: &'a AtomicUsize) -> Option<Self> {
        let earlier = count.fetch_add(1, Ordering::Relaxed);
        // Created even over the limit, because dropping it undoes the increment.
        Some(Self(count)).filter(|_| earlier < MAX_WAITERS)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A share of a [`Budget`], which is released on drop.
pub struct Permit {
    budget: Arc<Budget>,
    amount: usize,
}

impl Permit {
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    /// Changes the size of the share. It may then exceed the budget.
    pub(crate) fn resize(&mut self, amount: usize) {
        self.budget.replace(self.amount, amount);
        self.amount = amount;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.replace(self.amount, 0);
    }
}

/// The budgets of one kind of caller in one tenant. The kinds are separate so that a flood from agents or
/// readers cannot hold up a vote, and unread lists cannot hold up a consume.
pub(crate) struct Lane {
    calls: Arc<Budget>,
    bytes: Arc<Budget>,
    // Each is held by the lane's one running job of that kind.
    pub compute_lock: Arc<AsyncMutex<()>>,
    pub signed_lock: Arc<AsyncMutex<()>>,
    pub inbox_lock: Arc<AsyncMutex<()>>,
}

impl Lane {
    pub async fn acquire_call(&self) -> Option<Permit> {
        self.calls.acquire(1, CALLS_PER_LANE).await
    }

    pub async fn acquire_bytes(&self, bytes: usize) -> Option<Permit> {
        self.bytes.acquire(bytes.min(BYTES_PER_LANE), BYTES_PER_LANE).await
    }

    /// For bytes that are in memory already, so that waiting for them would bound nothing.
    pub fn try_acquire_bytes(&self, bytes: usize) -> Option<Permit> {
        self.bytes.try_acquire(bytes.min(BYTES_PER_LANE), BYTES_PER_LANE)
    }

    pub fn force_bytes(&self, bytes: usize) -> Permit {
        let mut permit = Permit { budget: self.bytes.clone(), amount: 0 };
        permit.resize(bytes);
        permit
    }
}

/// The lanes of one tenant.
pub(crate) struct Lanes {
    approvers: Lane,
    agents: Lane,
    readers: Lane,
}

impl Lanes {
    pub fn new(byte_pool: &Arc<Pool>) -> Self {
        let lane = || Lane {
            calls: Budget::fixed(CALLS_PER_LANE),
            bytes: Budget::new(GUARANTEED_BYTES, byte_pool.clone()),
            compute_lock: Arc::default(),
            signed_lock: Arc::default(),
            inbox_lock: Arc::default(),
        };
        Self { approvers: lane(), agents: lane(), readers: lane() }
    }

    pub fn of(&self, caller: &Caller) -> &Lane {
        if caller.is_signing_approver() {
            &self.approvers
        } else if caller.principal.has_role(Role::Agent) {
            &self.agents
        } else {
            &self.readers
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;

    use super::*;

    #[test]
    fn an_empty_pool_leaves_each_budget_what_is_guaranteed() {
        let pool = Pool::new(10);
        let [greedy, other] = [(); 2].map(|()| Budget::new(4, pool.clone()));

        let taken: Vec<_> = std::iter::from_fn(|| greedy.try_acquire(1, 100)).collect();
        assert_eq!(taken.len(), 4 + 10);
        let guaranteed: Vec<_> = std::iter::from_fn(|| other.try_acquire(1, 100)).collect();
        assert_eq!(guaranteed.len(), 4);

        drop(guaranteed);
        assert!(other.try_acquire(9, 100).is_some(), "one share is always possible");
        drop(taken);
        assert_eq!(pool.lent.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn a_share_that_was_forced_over_the_limit_keeps_out_the_next() {
        let lanes = Lanes::new(&Pool::new(BYTES_PER_NODE));
        let mut forced = lanes.agents.force_bytes(BYTES_PER_LANE + 1);
        assert!(lanes.agents.try_acquire_bytes(1).is_none());
        assert!(lanes.approvers.try_acquire_bytes(1).is_some());

        forced.resize(20);
        assert!(lanes.agents.try_acquire_bytes(BYTES_PER_LANE - 20).is_some());
    }

    #[tokio::test]
    async fn waiters_are_served_in_order() {
        let budget = Budget::fixed(2);
        let held = budget.acquire(1, 2).await;
        let mut large = Box::pin(budget.acquire(2, 2));
        let mut small = Box::pin(budget.acquire(1, 2));
        assert!((&mut large).now_or_never().is_none());
        assert!((&mut small).now_or_never().is_none());

        drop(held);
        drop(large.await.unwrap());
        assert!(small.await.is_some());
    }
}
