//! The requests that are open at one point in the audit log. An open request without votes takes 72 bytes
//! of the verifier's memory.
//!
//! A closed request is forgotten. Ids must increase, so a closed request can never be opened again. That
//! is how a second release is detected without remembering the first.

use std::collections::HashSet;
use std::rc::Rc;

use super::quorum::LoggedApproval;
use crate::model::{Mode, RESERVED_ACTION_PREFIX};
use crate::verify::Checked;
use crate::{Digest, Id, Label, Timestamp};

/// How many distinct calls are interned, for later requests to share.
const MAX_INTERNED_CALLS: usize = 4096;

/// What the log says about a request's call. The log has no arguments.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct LoggedCall {
    pub requested_by: Label,
    pub agent_id: Label,
    pub action: Label,
    pub namespace: Label,
    pub mode: Mode,
}

impl LoggedCall {
    pub fn is_proposal(&self) -> bool {
        self.action.starts_with(RESERVED_ACTION_PREFIX)
    }

    pub fn is_mirror(&self) -> bool {
        self.requested_by.starts_with("peer:")
    }
}

/// What has happened to a request since it was created.
#[derive(Default)]
pub(super) struct Progress {
    pub approvals: Vec<LoggedApproval>,
    pub denied_by: Option<Label>,
    /// The grant that it was charged to.
    pub grant: Option<Id>,
    pub escalated_at: Option<Timestamp>,
}

pub(super) struct OpenRequest {
    pub digest: Digest,
    pub call: Rc<LoggedCall>,
    pub created_at: Timestamp,
    /// This is allocated when something first happens to the request.
    pub progress: Option<Box<Progress>>,
}

impl OpenRequest {
    pub fn approvals(&self) -> &[LoggedApproval] {
        self.progress.as_ref().map_or(&[], |progress| &progress.approvals)
    }

    pub fn check_digest(&self, digest: Digest) -> Checked {
        if self.digest != digest {
            return Err("its digest is not the one that the request was made with".into());
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct OpenRequests {
    /// Sorted by id. A closed request leaves an empty slot, and those are removed once they are the majority.
    slots: Vec<(Id, Option<OpenRequest>)>,
    empty_slots: usize,
    newest_id: Option<Id>,
    interned_calls: HashSet<Rc<LoggedCall>>,
}

fn not_open(id: Id) -> String {
    format!("the request {id} is not open: it was released or closed before, or never made")
}

impl OpenRequests {
    pub fn insert(&mut self, id: Id, digest: Digest, call: LoggedCall, created_at: Timestamp) -> Checked {
        if self.newest_id.is_some_and(|newest| id <= newest) {
            return Err(format!("the id {id} is not new, so the request could be used twice"));
        }
        self.newest_id = Some(id);
        let call = self.intern(call);
        self.slots.push((id, Some(OpenRequest { digest, call, created_at, progress: None })));
        Ok(())
    }

    fn intern(&mut self, call: LoggedCall) -> Rc<LoggedCall> {
        if let Some(interned) = self.interned_calls.get(&call) {
            return interned.clone();
        }
        if self.interned_calls.len() == MAX_INTERNED_CALLS {
            self.interned_calls.clear();
        }
        let call = Rc::new(call);
        self.interned_calls.insert(call.clone());
        call
    }

    fn position(&self, id: Id) -> Checked<usize> {
        self.slots.binary_search_by_key(&id, |(id, _)| *id).map_err(|_| not_open(id))
    }

    pub fn get(&self, id: Id) -> Checked<&OpenRequest> {
        self.slots[self.position(id)?].1.as_ref().ok_or_else(|| not_open(id))
    }

    pub fn progress_mut(&mut self, id: Id) -> Checked<&mut Progress> {
        let position = self.position(id)?;
        let request = self.slots[position].1.as_mut().ok_or_else(|| not_open(id))?;
        Ok(request.progress.get_or_insert_default())
    }

    pub fn remove(&mut self, id: Id) -> Checked<OpenRequest> {
        let position = self.position(id)?;
        let request = self.slots[position].1.take().ok_or_else(|| not_open(id))?;
        self.empty_slots += 1;
        if self.empty_slots * 2 > self.slots.len() {
            self.slots.retain(|(_, request)| request.is_some());
            self.empty_slots = 0;
        }
        Ok(request)
    }
}
