//! The [admission](crate::admission) permits of one API call: one for the body while the API call works,
//! and one for a large reply until that has been sent.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::{Error, Result};

use super::{CallContext, SMALL_BYTES};
use crate::admission::{ADMISSION_TIMEOUT, Budgets};
use crate::{BODY_LIMIT, Permit};

/// The most that one reply is charged, so that even the largest reply fits in a tenant's budget.
const MAX_REPLY_COST: usize = 16 << 20;

#[derive(Default)]
pub(super) struct HeldPermits {
    call: Option<Arc<Permit>>,
    reply: Option<Permit>,
}

impl CallContext {
    fn tenant_budgets(&self) -> &Budgets {
        let context = self.tenant_context();
        if self.caller.is_signing_approver() { &context.approver_budgets } else { &context.budgets }
    }

    /// Acquires the permit for an API call with a body of `body_size` bytes, or fails with `overloaded`.
    pub async fn admit(&self, body_size: usize) -> Result<Permit> {
        let tenant_budget = &self.tenant_budgets().calls;
        let node_budget = &self.node_context().budgets.calls;
        Permit::acquire(tenant_budget, node_budget, body_size.min(BODY_LIMIT), ADMISSION_TIMEOUT).await
    }

    /// Holds the permit from [`CallContext::admit`] until the API call ends or starts a long poll.
    pub fn hold_permit(&self, permit: Permit) {
        self.permits.lock().call = Some(Arc::new(permit));
    }

    /// Shares the API call's permit with a queued message, so that the message still counts against the
    /// budgets if the client disconnects.
    pub(super) fn call_permit(&self) -> Option<Arc<Permit>> {
        self.permits.lock().call.clone()
    }

    pub(super) fn take_permits(&self) -> HeldPermits {
        std::mem::take(&mut self.permits.lock())
    }

    /// Acquires the permit for a reply of about `size` bytes, unless the reply is small or has a permit.
    pub(super) async fn reserve_reply(&self, size: usize, max_wait: Duration) -> Result<()> {
        if size <= SMALL_BYTES || self.permits.lock().reply.is_some() {
            return Ok(());
        }

        let tenant_budget = &self.tenant_budgets().replies;
        let node_budget = &self.node_context().budgets.replies;
        let acquire = Permit::acquire(tenant_budget, node_budget, size.min(MAX_REPLY_COST), max_wait);
        // The error is not `overloaded`, because that would tell the client that nothing was written.
        let Ok(permit) = Box::pin(acquire).await else {
            return Err(Error::unavailable(
                "too many large replies are still unread, so a write may or may not have happened: try again",
            ));
        };

        self.permits.lock().reply = Some(permit);
        Ok(())
    }

    /// Ends the API call with a reply of `reply_size` bytes. For a large reply, this returns a permit to
    /// hold until the reply has been sent.
    pub async fn finish(&self, reply_size: usize) -> Result<Option<Permit>> {
        // The reply is already in memory, so waiting for a permit would not limit memory use.
        self.reserve_reply(reply_size, Duration::ZERO).await?;
        Ok(self.take_permits().reply)
    }
}
