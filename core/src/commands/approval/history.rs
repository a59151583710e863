//! Keeps the [index of closed requests](crate::model::HistoryBlock) up to date.
//!
//! Most requests are indexed in the background, a block at a time. Only a request that was still open when
//! the index passed its id is added by the command that closes it.

use crate::model::{HistoryBlock, IndexedHistory, Request, UNINDEXED_HISTORY_LIMIT};
use crate::state::{Txn, table};
use crate::{Id, Result};

const BLOCK_SIZE: usize = 128;

/// Indexes the next closed requests, if there are enough of them.
pub(crate) fn index_next(txn: &mut Txn<'_>) -> Result<()> {
    if !txn.counters.has_history_to_index() {
        return Ok(());
    }
    let indexed = txn.counters.indexed_history;
    let unindexed = txn.view().rows(table::CLOSED).after(indexed.map(|indexed| indexed.through).as_ref());
    let requests = unindexed.up_to(UNINDEXED_HISTORY_LIMIT)?;

    let mut count = indexed.map_or(0, |indexed| indexed.count);
    for members in requests.chunks(BLOCK_SIZE) {
        let mut block = HistoryBlock::default();
        block.has_lowercase_agents = txn.has_v4_rules.then_some(true);
        let mut through = Id::default();
        for (id, request) in members {
            block.add(txn.tenant_id, request);
            through = *id;
        }
        txn.put(table::HISTORY, &through, &block);
        count += block.count;
        txn.counters.indexed_history = Some(IndexedHistory { through, count });
    }
    Ok(())
}

/// Adds a request that has just been closed, if the index has already passed it.
pub(super) fn add_if_passed(txn: &mut Txn<'_>, request: &Request) -> Result<()> {
    let tenant = txn.tenant_id;
    update_block(txn, request.id, |block| block.add(tenant, request))
}

/// Removes a closed request that is being deleted. Its facets stay until its block is empty.
pub(crate) fn remove(txn: &mut Txn<'_>, request: &Request) -> Result<()> {
    update_block(txn, request.id, |block| block.count -= 1)
}

fn update_block(txn: &mut Txn<'_>, id: Id, update: impl FnOnce(&mut HistoryBlock)) -> Result<()> {
    let Some(mut indexed) = txn.counters.indexed_history.filter(|indexed| id <= indexed.through) else {
        return Ok(());
    };
    // There is no block if `retain` has emptied the last one.
    let found = txn.view().rows(table::HISTORY).starting_at(&id).first()?;
    let (key, mut block) = found.unwrap_or((indexed.through, HistoryBlock::default()));

    indexed.count -= block.count;
    update(&mut block);
    indexed.count += block.count;
    txn.counters.indexed_history = Some(indexed);

    if block.count == 0 {
        txn.remove(table::HISTORY, &key);
    } else {
        txn.put(table::HISTORY, &key, &block);
    }
    Ok(())
}
