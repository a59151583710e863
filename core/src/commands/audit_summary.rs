//! Stores the statistics of the audit log's next full block, so that a summary need not read its entries.

use minicbor::{Decode, Encode};

use crate::Result;
use crate::model::{SUMMARY_BLOCK_ENTRIES, SummaryBlock};
use crate::state::{Txn, View, table};

#[derive(Clone, Debug, Encode, Decode)]
pub struct StoreSummaryBlock {
    #[n(0)]
    number: u64,
    #[n(1)]
    block: SummaryBlock,
}

impl StoreSummaryBlock {
    /// Returns `None` if the next block is not full yet.
    pub fn prepare(view: View<'_>) -> Result<Option<Self>> {
        let Some(number) = view.counters()?.next_summary_block() else { return Ok(None) };
        let start = number * SUMMARY_BLOCK_ENTRIES;
        Ok(Some(Self { number, block: view.summarize_entries(start..start + SUMMARY_BLOCK_ENTRIES)? }))
    }

    /// Entries never change, so the block is still right. It may already have been stored.
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) {
        if txn.counters.next_summary_block() == Some(self.number) {
            txn.put(table::SUMMARY_BLOCKS, &self.number, &self.block);
            txn.counters.summary_blocks = Some(self.number + 1);
        }
    }
}
