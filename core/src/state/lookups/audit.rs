//! Looking up audit entries, and the statistics of a run of them.

use std::ops::Range;

use crate::model::{Entry, StoredLeaf, SummaryBlock};
use crate::state::{View, table};
use crate::{Error, Result};

impl View<'_> {
    pub(crate) fn audit_entry(self, index: u64) -> Result<Entry> {
        match self.require(table::AUDIT, &index)? {
            StoredLeaf::Entry(entry) => Ok(*entry),
            StoredLeaf::Json(json) => serde_json::from_slice(&json)
                .map_err(|error| Error::integrity(format!("audit entry {index} cannot be read: {error}"))),
        }
    }

    pub(crate) fn summarize_entries(self, indexes: Range<u64>) -> Result<SummaryBlock> {
        let mut block = SummaryBlock::default();
        for index in indexes {
            block.add(self.audit_entry(index)?);
        }
        Ok(block)
    }
}
