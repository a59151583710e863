//! A cache of decoded records, for the rows that nearly every API call reads and few change.

use std::any::Any;
use std::collections::HashMap;
use std::sync::RwLock;

use super::Key;

const MAX_RECORDS: usize = 16_384;
const MAX_ENCODED_BYTES: usize = 1024;

/// Nothing is ever removed or replaced. Whoever changes a [read-mostly](super::table::is_read_mostly) row
/// must start a new cache, and leave this one to the readers of the earlier state.
#[derive(Default)]
pub struct RecordCache(RwLock<HashMap<Key, Box<dyn Any + Send + Sync>>>);

impl RecordCache {
    pub(super) fn get<V: Any + Clone>(&self, key: &Key) -> Option<V> {
        self.0.read().ok()?.get(key)?.downcast_ref().cloned()
    }

    pub(super) fn insert<V: Any + Clone + Send + Sync>(&self, key: Key, record: &V, encoded_size: usize) {
        let has_room = || self.0.read().is_ok_and(|records| records.len() < MAX_RECORDS);
        if encoded_size <= MAX_ENCODED_BYTES
            && has_room()
            && let Ok(mut records) = self.0.write()
        {
            records.insert(key, Box::new(record.clone()));
        }
    }
}
