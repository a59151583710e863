//! Admission: what bounds every mailbox and queue behind it.
//!
//! A call is weighed by its bytes against its tenant's budget, and then the node's. A tenant's
//! budget is a small part of the node's, so one tenant's flood only ever queues behind itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use countersign_core::{Code, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The most bytes in a call's body.
pub const BODY_LIMIT: usize = 1 << 20;

/// What a call weighs beside its body. A tenant has room for 1,024 small ones.
const CALL_WEIGHT: usize = 8 << 10;
const TENANT_BYTES: usize = 8 << 20;
const NODE_BYTES: usize = 128 << 20;

/// How many calls may wait for room, and for how long. The rest are refused at once.
const WAITING_LIMIT: u64 = 1024;
const WAIT_LIMIT: Duration = Duration::from_secs(1);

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
    waiting: Seats,
    whose: &'static str,
}

impl Budget {
    pub fn of_tenant() -> Self {
        Self { bytes: Arc::new(Semaphore::new(TENANT_BYTES)), waiting: Seats::default(), whose: "tenant" }
    }

    pub fn of_node() -> Self {
        Self { bytes: Arc::new(Semaphore::new(NODE_BYTES)), waiting: Seats::default(), whose: "node" }
    }

    async fn take(&self, weight: u32) -> Result<OwnedSemaphorePermit> {
        if let Ok(room) = self.bytes.clone().try_acquire_many_owned(weight) {
            return Ok(room);
        }
        if let Some(_waiting) = self.waiting.take(WAITING_LIMIT)
            && let Ok(Ok(room)) =
                tokio::time::timeout(WAIT_LIMIT, self.bytes.clone().acquire_many_owned(weight)).await
        {
            return Ok(room);
        }
        Code::Overloaded
            .refuse(format!("this {} has too many calls under way: try again shortly", self.whose))
    }
}

/// Room for one call, until this is dropped.
pub struct Pass {
    room: [OwnedSemaphorePermit; 2],
}

impl Pass {
    pub(crate) async fn take(tenant: &Budget, node: &Budget, body: usize) -> Result<Self> {
        let weight = (CALL_WEIGHT + body.min(BODY_LIMIT)) as u32;
        Ok(Self { room: [tenant.take(weight).await?, node.take(weight).await?] })
    }

    /// Gives back what a body that has now been read did not need. One of unknown length is
    /// admitted as the largest.
    pub fn shrink_to(&mut self, body: usize) {
        for room in &mut self.room {
            drop(room.split(room.num_permits().saturating_sub(CALL_WEIGHT + body)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_holds_only_the_room_that_its_body_took() {
        let (tenant, node) = (Budget::of_tenant(), Budget::of_node());
        let held =
            || [TENANT_BYTES - tenant.bytes.available_permits(), NODE_BYTES - node.bytes.available_permits()];
        let mut pass = Pass::take(&tenant, &node, BODY_LIMIT).await.unwrap();
        pass.shrink_to(20);
        assert_eq!(held(), [CALL_WEIGHT + 20; 2]);
        drop(pass);
        assert_eq!(held(), [0; 2]);
    }
}
