//! An in-memory file that keeps only what was fsynced.
//!
//! After a power cut or a failed fsync, each sector that was written since the last fsync holds either its
//! old or its new content, independently of the others. The same goes for the file's length.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::random::pick;

const PAGE_SIZE: usize = 4096;
const SECTOR_SIZE: usize = 512;

#[derive(Default)]
pub(super) struct File {
    /// What reads return: the durable contents plus the unsynced writes.
    cached: Contents,
    durable: Contents,
    dirty_pages: BTreeSet<u64>,
}

impl File {
    pub fn len(&self) -> u64 {
        self.cached.length
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        if offset + buffer.len() as u64 > self.cached.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        for part in split_by_page(offset, buffer.len()) {
            match self.cached.pages.get(&part.page) {
                Some(page) => buffer[part.in_buffer].copy_from_slice(&page[part.in_page]),
                None => buffer[part.in_buffer].fill(0),
            }
        }
        Ok(())
    }

    pub fn write(&mut self, offset: u64, buffer: &[u8]) {
        for part in split_by_page(offset, buffer.len()) {
            self.cached.page_mut(part.page)[part.in_page].copy_from_slice(&buffer[part.in_buffer]);
            self.dirty_pages.insert(part.page);
        }
        self.cached.length = self.cached.length.max(offset + buffer.len() as u64);
    }

    pub fn set_len(&mut self, length: u64) {
        let truncated = self.cached.pages.range(page_count(length)..);
        self.dirty_pages.extend(truncated.map(|(&number, _)| number));
        self.cached.set_len(length);
    }

    pub fn sync(&mut self) {
        for number in std::mem::take(&mut self.dirty_pages) {
            match self.cached.pages.get(&number) {
                Some(page) => self.durable.pages.insert(number, page.clone()),
                None => self.durable.pages.remove(&number),
            };
        }
        self.durable.set_len(self.cached.length);
    }

    /// Makes a random part of the unsynced writes durable, and discards the rest. Returns whether there
    /// were any.
    pub fn tear_unsynced_writes(&mut self) -> bool {
        let dirty_pages = std::mem::take(&mut self.dirty_pages);
        let survival_rate = pick(&[0.0, 0.5, 0.9, 1.0]);

        for &number in &dirty_pages {
            let Some(new_page) = self.cached.pages.get(&number) else { continue };
            let old_page = self.durable.page_mut(number);
            for (old, new) in old_page.chunks_mut(SECTOR_SIZE).zip(new_page.chunks(SECTOR_SIZE)) {
                if rand::random_bool(survival_rate) {
                    old.copy_from_slice(new);
                }
            }
        }

        let length = if rand::random_bool(survival_rate) { self.cached.length } else { self.durable.length };
        self.durable.set_len(length);
        self.cached = self.durable.clone();
        !dirty_pages.is_empty()
    }
}

/// One version of a file. Pages are shared between versions until they are written.
#[derive(Clone, Default)]
struct Contents {
    length: u64,
    /// A page that is missing holds zeroes.
    pages: BTreeMap<u64, Arc<[u8; PAGE_SIZE]>>,
}

impl Contents {
    fn page_mut(&mut self, number: u64) -> &mut [u8; PAGE_SIZE] {
        Arc::make_mut(self.pages.entry(number).or_insert_with(|| Arc::new([0; PAGE_SIZE])))
    }

    fn set_len(&mut self, length: u64) {
        self.length = length;
        self.pages.split_off(&page_count(length));
    }
}

fn page_count(length: u64) -> u64 {
    length.div_ceil(PAGE_SIZE as u64)
}

/// The part of a read or write that falls within one page.
struct PagePart {
    page: u64,
    in_page: Range<usize>,
    in_buffer: Range<usize>,
}

fn split_by_page(offset: u64, length: usize) -> impl Iterator<Item = PagePart> {
    let start = offset as usize;
    let end = start + length;

    (start / PAGE_SIZE..end.div_ceil(PAGE_SIZE)).map(move |page| {
        let page_start = page * PAGE_SIZE;
        let from = start.max(page_start);
        let to = end.min(page_start + PAGE_SIZE);
        PagePart {
            page: page as u64,
            in_page: from - page_start..to - page_start,
            in_buffer: from - start..to - start,
        }
    })
}
