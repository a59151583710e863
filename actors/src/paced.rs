//! A file that is synced as it is written, a little at a time.
//!
//! A journal's sync waits for all that the disk was given before it. A flush that wrote its many
//! megabytes in one sync would hold up every tenant's next commit for as long as that took.

use std::ops::Bound;
use std::sync::atomic::{AtomicUsize, Ordering};

use redb::{BackendError, StorageBackend};

/// A write that finds this many bytes unsynced syncs them first.
const STEP_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct Paced<B> {
    file: B,
    unsynced: AtomicUsize,
}

impl<B> Paced<B> {
    pub fn new(file: B) -> Self {
        Self { file, unsynced: AtomicUsize::new(0) }
    }
}

macro_rules! unchanged {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        fn $name(&self $(, $argument: $type)*) -> Result<$result, BackendError> {
            self.file.$name($($argument),*)
        }
    )+};
}

impl<B: StorageBackend> StorageBackend for Paced<B> {
    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        if self.unsynced.load(Ordering::Relaxed) >= STEP_BYTES {
            self.sync_data()?;
        }
        self.unsynced.fetch_add(data.len(), Ordering::Relaxed);
        self.file.write(offset, data)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.unsynced.store(0, Ordering::Relaxed);
        self.file.sync_data()
    }

    unchanged! {
        len() -> u64;
        read(offset: u64, out: &mut [u8]) -> ();
        set_len(len: u64) -> ();
        close() -> ();
        try_lock_range(start: Bound<u64>, end: Bound<u64>) -> bool;
        try_lock_shared_range(start: Bound<u64>, end: Bound<u64>) -> bool;
        lock_range(start: Bound<u64>, end: Bound<u64>) -> ();
        lock_shared_range(start: Bound<u64>, end: Bound<u64>) -> ();
        unlock_range(start: Bound<u64>, end: Bound<u64>) -> ();
        query_lock_range(start: Bound<u64>, end: Bound<u64>) -> bool;
    }
}

#[cfg(test)]
mod tests {
    use redb::backends::InMemoryBackend;

    use super::*;

    #[test]
    fn pages_are_synced_a_step_at_a_time() {
        let (paced, page) = (Paced::new(InMemoryBackend::new()), [7; 4096]);
        paced.set_len(3 * STEP_BYTES as u64).unwrap();
        let write = |offset| {
            paced.write(offset as u64, &page).unwrap();
            paced.unsynced.load(Ordering::Relaxed)
        };
        assert_eq!((0..3 * STEP_BYTES).step_by(page.len()).map(write).max(), Some(STEP_BYTES));
    }
}
