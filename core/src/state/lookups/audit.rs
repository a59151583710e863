//! Looking up audit entries, and the statistics of a run of them.

use std::ops::Range;

use crate::model::{Entry, SUMMARY_BLOCK_ENTRIES, StoredLeaf, SummaryBlock};
use crate::state::{View, table};
use crate::{Error, Id, Result};

impl View<'_> {
    pub(crate) fn audit_entry(self, index: u64) -> Result<Entry> {
        match self.require(table::AUDIT, &index)? {
            StoredLeaf::Entry(entry) => Ok(*entry),
            StoredLeaf::Json(json) => serde_json::from_slice(&json)
                .map_err(|error| Error::integrity(format!("audit entry {index} cannot be read: {error}"))),
        }
    }

    /// The statistics of the block that has the entry `index`, once they have been stored.
    pub(crate) fn find_summary_around(self, index: u64) -> Result<Option<SummaryBlock>> {
        self.get(table::SUMMARY_BLOCKS, &(index / SUMMARY_BLOCK_ENTRIES))
    }

    /// The indexes of the entries about a request, even if `retain` has removed the request.
    pub(crate) fn audit_trail(self, id: Id) -> Result<Vec<u64>> {
        let trail = match self.find_request(id)? {
            Some(request) => request.trail,
            None => self.get(table::TRAILS, &id)?.unwrap_or_default(),
        };
        Ok(trail.audit)
    }

    pub(crate) fn summarize_entries(self, indexes: Range<u64>) -> Result<SummaryBlock> {
        let mut block = SummaryBlock::default();
        for index in indexes {
            block.add(self.audit_entry(index)?);
        }
        Ok(block)
    }
}
