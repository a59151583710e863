//! The requests that are open at a point in the log, in 64 bytes each until they have votes.
//!
//! Closed requests are forgotten. Ids must rise, so one that is closed can never be opened again,
//! and that is how a second release is seen without keeping the first.

use std::collections::HashSet;
use std::rc::Rc;

use super::quorum::Approval;
use super::{Checked, ensure};
use crate::approval::Mode;
use crate::policy::RESERVED_ACTIONS;
use crate::{Digest, Id, Label};

/// How many distinct asks are kept for later requests to share.
const SHARED_LIMIT: usize = 4096;

/// What a request asked for, as far as the log tells.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Ask {
    pub by: Label,
    pub agent_id: Label,
    pub action: Label,
    pub namespace: Label,
    pub mode: Mode,
}

impl Ask {
    pub fn is_proposal(&self) -> bool {
        self.action.starts_with(RESERVED_ACTIONS)
    }

    pub fn is_mirror(&self) -> bool {
        self.by.starts_with("peer:")
    }
}

/// What has happened to a request, beyond being made.
#[derive(Default)]
pub(super) struct Course {
    pub approvals: Vec<Approval>,
    pub denied_by: Option<Label>,
    /// The grant that it was counted against.
    pub grant: Option<Id>,
}

pub(super) struct Open {
    pub digest: Digest,
    pub ask: Rc<Ask>,
    pub course: Option<Box<Course>>,
}

impl Open {
    pub fn approvals(&self) -> &[Approval] {
        self.course.as_ref().map_or(&[], |course| &course.approvals)
    }
}

#[derive(Default)]
pub(super) struct OpenRequests {
    /// In the order of their ids. Closed ones are swept out when they come to half.
    slots: Vec<(Id, Option<Open>)>,
    closed: usize,
    newest: Option<Id>,
    shared: HashSet<Rc<Ask>>,
}

impl OpenRequests {
    pub fn add(&mut self, id: Id, digest: Digest, ask: Ask) -> Checked {
        ensure(self.newest < Some(id), || {
            format!("the id {id} is not new, so the request could be used twice")
        })?;
        self.newest = Some(id);
        if self.shared.len() == SHARED_LIMIT {
            self.shared.clear();
        }
        let ask = self.shared.get(&ask).cloned().unwrap_or_else(|| Rc::new(ask));
        self.shared.insert(ask.clone());
        self.slots.push((id, Some(Open { digest, ask, course: None })));
        Ok(())
    }

    fn place(&self, id: Id) -> Option<usize> {
        self.slots.binary_search_by_key(&id, |(id, _)| *id).ok()
    }

    fn not_open(id: Id) -> String {
        format!("the request {id} is not open: it was released or closed before, or never made")
    }

    pub fn find(&self, id: Id) -> Checked<&Open> {
        self.place(id).and_then(|at| self.slots[at].1.as_ref()).ok_or_else(|| Self::not_open(id))
    }

    pub fn course(&mut self, id: Id) -> Checked<&mut Course> {
        let open = self.place(id).and_then(|at| self.slots[at].1.as_mut());
        Ok(open.ok_or_else(|| Self::not_open(id))?.course.get_or_insert_default())
    }

    pub fn close(&mut self, id: Id) -> Checked<Open> {
        let open = self.place(id).and_then(|at| self.slots[at].1.take()).ok_or_else(|| Self::not_open(id))?;
        self.closed += 1;
        if self.closed * 2 > self.slots.len() {
            self.slots.retain(|(_, open)| open.is_some());
            self.closed = 0;
        }
        Ok(open)
    }
}
