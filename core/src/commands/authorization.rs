//! Who authorized an administrative change.

use crate::Id;
use crate::model::{AuditEvent, Caller, Entry, Vote};

pub(crate) struct Authorization<'a> {
    pub author: &'a Caller,
    /// The votes on the proposal, or else the author's own signature as one vote.
    pub votes: &'a [Vote],
    pub proposal: Option<Id>,
}

impl Authorization<'_> {
    /// An audit entry that names the author, and either the proposal or the author's signature.
    pub fn entry(&self, event: AuditEvent) -> Entry {
        let evidence = match self.proposal {
            Some(_) => None,
            None => self.votes.first().map(|vote| vote.evidence.clone()),
        };
        Entry {
            by: Some(self.author.principal.name.to_label()),
            credential: Some(self.author.credential.id),
            proposal: self.proposal,
            evidence,
            ..Entry::new(event)
        }
    }
}
