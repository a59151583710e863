//! A disk that keeps only what was synced.
//!
//! When the power goes or a sync fails, each sector written since the last sync keeps its old or its
//! new content, in any combination, and so does the file's length. Making, renaming and removing a
//! file are durable at once, as the real folder syncs itself after each.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use countersign_actors::Disk;
use parking_lot::Mutex;
use redb::{BackendError, Builder, Database, DatabaseError, StorageBackend};

use super::Life;

const PAGE: usize = 4096;
const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trouble {
    #[default]
    None,
    /// The power goes after this many more writes and syncs.
    CutAfter(u32),
    SyncsFail,
    Full,
}

/// Pages that are absent hold zeroes.
#[derive(Clone, Default)]
struct Image {
    length: u64,
    pages: BTreeMap<u64, Arc<[u8; PAGE]>>,
}

#[derive(Default)]
pub(super) struct File {
    cached: Image,
    durable: Image,
    dirty: BTreeSet<u64>,
}

pub(super) type Files = BTreeMap<String, Arc<Mutex<File>>>;

/// Splits a span of a file into pages: each page's number, its part of the page and of the span.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let (start, end) = (offset as usize, offset as usize + length);
    (start / PAGE..end.div_ceil(PAGE)).map(move |page| {
        let (from, to) = (start.max(page * PAGE), end.min((page + 1) * PAGE));
        (page as u64, from - page * PAGE..to - page * PAGE, from - start..to - start)
    })
}

impl Image {
    fn page(&mut self, number: u64) -> &mut [u8; PAGE] {
        Arc::make_mut(self.pages.entry(number).or_insert_with(|| Arc::new([0; PAGE])))
    }

    fn resize(&mut self, length: u64) {
        self.length = length;
        self.pages.split_off(&length.div_ceil(PAGE as u64));
    }
}

impl File {
    fn sync(&mut self) {
        for number in std::mem::take(&mut self.dirty) {
            match self.cached.pages.get(&number) {
                Some(page) => self.durable.pages.insert(number, page.clone()),
                None => self.durable.pages.remove(&number),
            };
        }
        self.durable.resize(self.cached.length);
    }

    /// Lets some of what is unsynced reach the disk, and forgets the rest. Says whether there was any.
    pub(super) fn tear(&mut self) -> bool {
        let (dirty, share) =
            (std::mem::take(&mut self.dirty), [0.0, 0.5, 0.9, 1.0][rand::random_range(0..4)]);
        for (&number, page) in self.cached.pages.iter().filter(|(number, _)| dirty.contains(number)) {
            let sectors = self.durable.page(number).chunks_mut(SECTOR).zip(page.chunks(SECTOR));
            sectors.filter(|_| rand::random_bool(share)).for_each(|(old, new)| old.copy_from_slice(new));
        }
        self.durable.resize(if rand::random_bool(share) { self.cached.length } else { self.durable.length });
        self.cached = self.durable.clone();
        !dirty.is_empty()
    }
}

fn no_power() -> io::Error {
    io::Error::other("the machine has no power")
}

impl Life {
    fn with_files<T>(&self, change: impl FnOnce(&mut Files) -> Option<T>) -> io::Result<T> {
        change(&mut self.machine().ok_or_else(no_power)?.files).ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Disk for Life {
    fn open(&self, name: &str, builder: &Builder) -> Result<Database, DatabaseError> {
        let file = self.with_files(|files| Some(files.entry(name.into()).or_default().clone()))?;
        builder.create_with_backend(Opened { life: self.clone(), file })
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.with_files(|files| Some(files.keys().cloned().collect()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.with_files(|files| files.remove(from).map(|file| drop(files.insert(to.into(), file))))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.with_files(|files| files.remove(name).map(drop))
    }
}

struct Opened {
    life: Life,
    file: Arc<Mutex<File>>,
}

impl std::fmt::Debug for Opened {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a file in {:?}", self.life)
    }
}

impl Opened {
    /// Lets the disk's trouble have its way with a write, or with a sync.
    fn brave(&self, syncing: bool) -> io::Result<()> {
        let Life { world, id, .. } = &self.life;
        let trouble = self.life.machine().ok_or_else(no_power)?.trouble;
        match trouble {
            Trouble::CutAfter(0) => {
                world.cut_power(*id, "power cut in the middle of a commit");
                return Err(no_power());
            }
            Trouble::CutAfter(left) => world.machine(*id).trouble = Trouble::CutAfter(left - 1),
            Trouble::SyncsFail if syncing => {
                world.count(*id, "sync failed");
                self.file.lock().tear();
                return Err(io::Error::other("input/output error"));
            }
            Trouble::Full if !syncing => {
                world.count(*id, "write to a full disk");
                return Err(io::ErrorKind::StorageFull.into());
            }
            _ => {}
        }
        Ok(())
    }
}

impl StorageBackend for Opened {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.lock().cached.length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.life.machine().ok_or_else(no_power).map(drop)?;
        let image = &self.file.lock().cached;
        if offset + out.len() as u64 > image.length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        for (number, in_page, in_span) in pieces(offset, out.len()) {
            out[in_span].copy_from_slice(&image.pages.get(&number).map_or(&[0; PAGE], |page| page)[in_page]);
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.brave(false)?;
        let File { cached, dirty, .. } = &mut *self.file.lock();
        dirty.extend(cached.pages.range(length.div_ceil(PAGE as u64)..).map(|(number, _)| *number));
        cached.resize(length);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.brave(true)?;
        self.file.lock().sync();
        self.life.world.machine(self.life.id).traffic.syncs += 1;
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.brave(false)?;
        let File { cached, dirty, .. } = &mut *self.file.lock();
        for (number, in_page, in_span) in pieces(offset, data.len()) {
            cached.page(number)[in_page].copy_from_slice(&data[in_span]);
            dirty.insert(number);
        }
        cached.length = cached.length.max(offset + data.len() as u64);
        Ok(())
    }
}
