//! The [admission](crate::admission) permits of one API call.
//!
//! An API call takes bytes for a large body before it reads that, and a place among its lane's calls once it
//! has read it. A slow upload therefore holds up no small call. The bytes then serve for the reply.

use std::sync::Arc;

use countersign_core::{Error, Result};

use super::CallContext;
use crate::admission::Lane;
use crate::{Permit, SMALL_BYTES};

#[derive(Default)]
pub(super) struct HeldPermits {
    call: Option<Arc<Permit>>,
    bytes: Option<Permit>,
}

fn out_of_bytes() -> Error {
    Error::overloaded(
        "too many large bodies or unread replies of this tenant's callers are in memory: try again shortly",
    )
}

impl CallContext {
    pub(super) fn lane(&self) -> &Lane {
        self.tenant_context().lanes.of(&self.caller)
    }

    /// Makes sure that the API call holds `size` bytes for its body or its reply, if that is large.
    pub async fn reserve_bytes(&self, size: usize) -> Result<()> {
        let held = self.permits.lock().bytes.as_ref().map_or(0, Permit::amount);
        if size <= held + SMALL_BYTES {
            return Ok(());
        }
        let mut permit = if self.has_committed() {
            self.lane().force_bytes(size)
        } else {
            self.lane().acquire_bytes(size - held).await.ok_or_else(out_of_bytes)?
        };
        permit.resize(size);
        self.permits.lock().bytes = Some(permit);
        Ok(())
    }

    /// Admits an API call whose body has been read. A body of unknown length gives back its spare bytes.
    pub async fn admit(&self, body_size: usize) -> Result<()> {
        if let Some(bytes) = &mut self.permits.lock().bytes {
            bytes.resize(body_size);
        }
        let Some(permit) = self.lane().acquire_call().await else {
            return Err(Error::overloaded("this tenant has too many calls under way: try again shortly"));
        };
        self.permits.lock().call = Some(Arc::new(permit));
        Ok(())
    }

    /// Shares the API call's permit with a queued message, so that the message still counts against the
    /// budget if the client disconnects.
    pub(super) fn call_permit(&self) -> Option<Arc<Permit>> {
        self.permits.lock().call.clone()
    }

    pub(super) fn take_permits(&self) -> HeldPermits {
        std::mem::take(&mut self.permits.lock())
    }

    /// Ends the API call with a reply of `reply_size` bytes. For a large reply, this returns a permit to
    /// hold until the reply has been sent. Only the reply to a read can be refused.
    pub fn finish(&self, reply_size: usize) -> Result<Option<Permit>> {
        let HeldPermits { bytes, .. } = self.take_permits();
        if reply_size <= SMALL_BYTES {
            return Ok(None);
        }
        let held = bytes.as_ref().map_or(0, Permit::amount);
        if (held > 0 && reply_size <= held + SMALL_BYTES) || self.has_committed() {
            return Ok(Some(self.lane().force_bytes(reply_size)));
        }
        let mut permit = self.lane().try_acquire_bytes(reply_size - held).ok_or_else(out_of_bytes)?;
        permit.resize(reply_size);
        Ok(Some(permit))
    }
}
