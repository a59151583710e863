//! Admission: what bounds every mailbox and queue behind it.
//!
//! A call is weighed by its bytes against its tenant's budget, and then the node's. A tenant's
//! budget is a small part of the node's, so one tenant's flood only ever queues behind itself.
//! Large replies have budgets of their own, so that those which nobody reads hold up only their kind.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use countersign_core::{Code, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The most bytes in a call's body.
pub const BODY_LIMIT: usize = 1 << 20;

const TENANT_BYTES: usize = 8 << 20;
const NODE_BYTES: usize = 128 << 20;
/// What a call weighs beside its body. To the node that is its memory. A tenant has room for only 128
/// small ones, since whatever is under way is ahead of its neighbours at the threads that they share.
const TENANT_CALL: usize = 64 << 10;
const NODE_CALL: usize = 8 << 10;

const TENANT_REPLY_BYTES: usize = 32 << 20;
const NODE_REPLY_BYTES: usize = 256 << 20;

/// How many calls may wait for room, and for how long. The rest are refused at once.
const WAITING_LIMIT: u64 = 1024;
pub(crate) const WAIT_LIMIT: Duration = Duration::from_secs(1);

/// A count of things in use, each of which gives its place back when it is dropped.
#[derive(Default)]
pub(crate) struct Seats(Arc<AtomicU64>);

pub(crate) struct Seat(Arc<AtomicU64>);

impl Seats {
    pub fn take(&self, limit: u64) -> Option<Seat> {
        let (before, seat) = (self.0.fetch_add(1, Ordering::SeqCst), Seat(self.0.clone()));
        (before < limit).then_some(seat)
    }

    pub fn taken(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

pub(crate) struct Budget {
    bytes: Arc<Semaphore>,
    call: usize,
    waiting: Seats,
    whose: &'static str,
}

impl Budget {
    fn new(bytes: usize, call: usize, whose: &'static str) -> Self {
        Self { bytes: Arc::new(Semaphore::new(bytes)), call, waiting: Seats::default(), whose }
    }

    async fn take(&self, body: usize, wait: Duration) -> Result<OwnedSemaphorePermit> {
        let weight = (self.call + body) as u32;
        if let Ok(room) = self.bytes.clone().try_acquire_many_owned(weight) {
            return Ok(room);
        }
        if let Some(_waiting) = self.waiting.take(WAITING_LIMIT)
            && let Ok(Ok(room)) =
                tokio::time::timeout(wait, self.bytes.clone().acquire_many_owned(weight)).await
        {
            return Ok(room);
        }
        Code::Overloaded
            .refuse(format!("this {} has too many calls under way: try again shortly", self.whose))
    }
}

pub(crate) struct Budgets {
    pub calls: Budget,
    pub replies: Budget,
}

impl Budgets {
    pub fn of_tenant() -> Self {
        Self {
            calls: Budget::new(TENANT_BYTES, TENANT_CALL, "tenant"),
            replies: Budget::new(TENANT_REPLY_BYTES, 0, "tenant"),
        }
    }

    pub fn of_node() -> Self {
        Self {
            calls: Budget::new(NODE_BYTES, NODE_CALL, "node"),
            replies: Budget::new(NODE_REPLY_BYTES, 0, "node"),
        }
    }
}

/// Room for one call or reply, until this is dropped.
pub struct Permit {
    room: [OwnedSemaphorePermit; 2],
    body: usize,
}

impl Permit {
    pub(crate) async fn take([tenant, node]: [&Budget; 2], body: usize, wait: Duration) -> Result<Self> {
        Ok(Self { room: [tenant.take(body, wait).await?, node.take(body, wait).await?], body })
    }

    /// Gives back what a body that has now been read did not need. One of unknown length is
    /// admitted as the largest.
    pub fn shrink_to(&mut self, body: usize) {
        let spare = self.body.saturating_sub(body);
        self.room.iter_mut().for_each(|room| drop(room.split(spare)));
        self.body -= spare;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_holds_only_the_room_that_its_body_took() {
        let (tenant, node) = (Budgets::of_tenant().calls, Budgets::of_node().calls);
        let held =
            || [TENANT_BYTES - tenant.bytes.available_permits(), NODE_BYTES - node.bytes.available_permits()];
        let mut pass = Permit::take([&tenant, &node], BODY_LIMIT, WAIT_LIMIT).await.unwrap();
        pass.shrink_to(20);
        assert_eq!(held(), [TENANT_CALL + 20, NODE_CALL + 20]);
        drop(pass);
        assert_eq!(held(), [0; 2]);
    }
}
