//! The room that a call takes: for its body while it works, and for a large reply until that is sent.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::{Code, Result};

use super::{CallContext, SMALL};
use crate::admission::{Budgets, WAIT_LIMIT};
use crate::{BODY_LIMIT, Permit};

/// No reply counts for more, so that any fits its budget.
const HEAVIEST_REPLY: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Room {
    call: Option<Arc<Permit>>,
    reply: Option<Permit>,
}

impl CallContext {
    fn budgets(&self) -> &Budgets {
        let tenancy = self.tenancy();
        if self.caller.may_decide() { &tenancy.reserve } else { &tenancy.budgets }
    }

    /// Makes room for a call whose body has this many bytes, or refuses it.
    pub async fn admit(&self, body: usize) -> Result<Permit> {
        let budgets = [&self.budgets().calls, &self.node_context().budgets.calls];
        Permit::take(budgets, body.min(BODY_LIMIT), WAIT_LIMIT).await
    }

    /// Keeps the call's room until it ends, or begins a long wait.
    pub fn hold_permit(&self, pass: Permit) {
        self.room.lock().call = Some(Arc::new(pass));
    }

    /// For a queue that the call's work waits in, so that its room stays taken if the caller hangs up.
    pub(super) fn pass(&self) -> Option<Arc<Permit>> {
        self.room.lock().call.clone()
    }

    pub(super) fn vacate(&self) -> Room {
        std::mem::take(&mut self.room.lock())
    }

    /// Makes room for a reply of about this many bytes, unless it is small or has its room.
    pub(super) async fn expect_reply(&self, bytes: usize, wait: Duration) -> Result<()> {
        if bytes <= SMALL || self.room.lock().reply.is_some() {
            return Ok(());
        }
        let budgets = [&self.budgets().replies, &self.node_context().budgets.replies];
        let pass = Box::pin(Permit::take(budgets, bytes.min(HEAVIEST_REPLY), wait)).await.map_err(|_| {
            Code::Unavailable.because(
                "too many large replies are still unread, so a write may or may not have happened: try again",
            )
        })?;
        self.room.lock().reply = Some(pass);
        Ok(())
    }

    /// Ends the call with a reply of this many bytes. A large one gets room to keep until it is sent.
    pub async fn finish(&self, bytes: usize) -> Result<Option<Permit>> {
        // The reply is made, so waiting for its room would bound nothing.
        self.expect_reply(bytes, Duration::ZERO).await?;
        Ok(self.vacate().reply)
    }
}
