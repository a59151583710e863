//! Lets redb open a file without changing it.
//!
//! redb has to recover a file that a crash left, and refuses to open such a file read-only. Recovery writes
//! only the header and the allocator's state, so those writes fit in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

const PAGE_BYTES: u64 = 4096;

#[derive(Debug)]
pub struct CopyOnWriteFile(Mutex<Contents>);

#[derive(Debug)]
struct Contents {
    file: File,
    length: u64,
    /// The shortest that `length` has been. The file's bytes beyond it read as zeros.
    visible_length: u64,
    /// The pages that were written, by number.
    written: BTreeMap<u64, Vec<u8>>,
}

impl CopyOnWriteFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(Self(Mutex::new(Contents { file, length, visible_length: length, written: BTreeMap::new() })))
    }
}

impl Contents {
    fn read_page(&self, number: u64) -> io::Result<Vec<u8>> {
        if let Some(page) = self.written.get(&number) {
            return Ok(page.clone());
        }
        let offset = number * PAGE_BYTES;
        let stored_bytes = self.visible_length.saturating_sub(offset).min(PAGE_BYTES);
        let mut page = vec![0; PAGE_BYTES as usize];
        self.file.read_exact_at(&mut page[..stored_bytes as usize], offset)?;
        Ok(page)
    }
}

impl StorageBackend for CopyOnWriteFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().length)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut contents = self.0.lock();
        contents.length = length;
        contents.visible_length = contents.visible_length.min(length);
        contents.written.retain(|number, _| number * PAGE_BYTES < length);
        if let Some(last_page) = contents.written.get_mut(&(length / PAGE_BYTES)) {
            last_page[(length % PAGE_BYTES) as usize..].fill(0);
        }
        Ok(())
    }

    fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<(), BackendError> {
        let contents = self.0.lock();
        if offset.saturating_add(buffer.len() as u64) > contents.length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }

        while !buffer.is_empty() {
            let page = contents.read_page(offset / PAGE_BYTES)?;
            let source = &page[(offset % PAGE_BYTES) as usize..];
            let count = source.len().min(buffer.len());
            buffer[..count].copy_from_slice(&source[..count]);
            buffer = &mut buffer[count..];
            offset += count as u64;
        }
        Ok(())
    }

    fn write(&self, mut offset: u64, mut bytes: &[u8]) -> Result<(), BackendError> {
        let mut contents = self.0.lock();
        while !bytes.is_empty() {
            let number = offset / PAGE_BYTES;
            let mut page = contents.read_page(number)?;
            let target = &mut page[(offset % PAGE_BYTES) as usize..];
            let count = target.len().min(bytes.len());
            target[..count].copy_from_slice(&bytes[..count]);
            contents.written.insert(number, page);
            bytes = &bytes[count..];
            offset += count as u64;
        }
        contents.length = contents.length.max(offset);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }
}
