//! A redb backend that fsyncs its file in small steps while the file is being written.
//!
//! An fsync of the journal waits for everything that was sent to the disk before it. If a flush of the
//! store wrote many megabytes with one fsync, every tenant's next commit would have to wait for all that.

use std::ops::Bound;
use std::sync::atomic::{AtomicUsize, Ordering};

use redb::{BackendError, StorageBackend};

/// A write that finds this many unsynced bytes fsyncs them first.
const SYNC_STEP_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct IncrementalSync<B> {
    inner: B,
    unsynced_bytes: AtomicUsize,
}

impl<B> IncrementalSync<B> {
    pub fn new(inner: B) -> Self {
        Self { inner, unsynced_bytes: AtomicUsize::new(0) }
    }
}

/// Implements methods of [`StorageBackend`] by calling the inner backend.
macro_rules! delegate {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        fn $name(&self $(, $argument: $type)*) -> Result<$result, BackendError> {
            self.inner.$name($($argument),*)
        }
    )+};
}

impl<B: StorageBackend> StorageBackend for IncrementalSync<B> {
    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        if self.unsynced_bytes.load(Ordering::Relaxed) >= SYNC_STEP_BYTES {
            self.sync_data()?;
        }
        self.unsynced_bytes.fetch_add(data.len(), Ordering::Relaxed);
        self.inner.write(offset, data)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.unsynced_bytes.store(0, Ordering::Relaxed);
        self.inner.sync_data()
    }

    delegate! {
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
    fn at_most_one_step_of_pages_is_unsynced() {
        let file_size = 3 * SYNC_STEP_BYTES;
        let page = [7; 4096];
        let backend = IncrementalSync::new(InMemoryBackend::new());
        backend.set_len(file_size as u64).unwrap();

        let mut most_unsynced = 0;
        for offset in (0..file_size).step_by(page.len()) {
            backend.write(offset as u64, &page).unwrap();
            most_unsynced = most_unsynced.max(backend.unsynced_bytes.load(Ordering::Relaxed));
        }
        assert_eq!(most_unsynced, SYNC_STEP_BYTES);
    }
}
