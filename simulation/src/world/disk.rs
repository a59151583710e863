//! A simulated data directory, which holds in-memory files and injects disk faults.
//!
//! Creating, renaming and removing a file are durable immediately, because the real implementation fsyncs
//! the directory after each.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use countersign_actors::DiskSpace;
use countersign_actors::disk::{self, Disk};
use parking_lot::{Mutex, MutexGuard};

use super::file::File;
use super::{Machine, Process};

pub(super) type Files = BTreeMap<String, Arc<Mutex<File>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    /// The machine loses power after this many more writes and fsyncs.
    PowerCutAfter(u32),
    /// Each fsync fails, and loses a random part of the unsynced writes.
    SyncsFail,
    /// Each write fails.
    Full,
}

/// How long each blocking job of a node takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskSpeed {
    /// One millisecond.
    #[default]
    Normal,
    /// Up to 300 ms.
    Slow,
    /// No job completes until the speed is changed.
    Stalled,
}

impl Process {
    fn powered_machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        self.machine().ok_or_else(no_power)
    }
}

fn no_power() -> io::Error {
    io::Error::other("the machine has no power")
}

impl Disk for Process {
    fn open(&self, name: &str) -> io::Result<Box<dyn disk::File>> {
        let file = self.powered_machine()?.files.entry(name.into()).or_default().clone();
        Ok(Box::new(OpenFile { process: self.clone(), file }))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.powered_machine()?.files.keys().cloned().collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.powered_machine()?;
        let file = machine.files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        machine.files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.powered_machine()?.files.remove(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(())
    }

    /// A full disk is a fault that strikes without warning.
    fn space(&self) -> io::Result<DiskSpace> {
        Ok(DiskSpace { total: u64::MAX, available: u64::MAX })
    }
}

struct OpenFile {
    process: Process,
    file: Arc<Mutex<File>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Write,
    Sync,
}

impl OpenFile {
    /// Fails if the process has ended, or if the disk's current fault affects this kind of access.
    fn inject_fault(&self, access: Access) -> io::Result<()> {
        let world = &self.process.world;
        let node_id = self.process.node_id;
        let fault = self.process.powered_machine()?.disk_fault;

        match fault {
            Some(DiskFault::PowerCutAfter(0)) => {
                world.cut_power(node_id, "power cut in the middle of a commit");
                Err(no_power())
            }
            Some(DiskFault::PowerCutAfter(remaining)) => {
                world.machine(node_id).disk_fault = Some(DiskFault::PowerCutAfter(remaining - 1));
                Ok(())
            }
            Some(DiskFault::SyncsFail) if access == Access::Sync => {
                world.record_event(node_id, "sync failed");
                self.file.lock().tear_unsynced_writes();
                Err(io::Error::other("input/output error"))
            }
            Some(DiskFault::Full) if access == Access::Write => {
                world.record_event(node_id, "write to a full disk");
                Err(io::ErrorKind::StorageFull.into())
            }
            _ => Ok(()),
        }
    }
}

impl disk::File for OpenFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.lock().len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        if !self.process.is_running() {
            return Err(no_power());
        }
        self.file.lock().read(offset, buffer)
    }

    fn resize(&self, length: u64) -> io::Result<()> {
        self.inject_fault(Access::Write)?;
        self.file.lock().set_len(length);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.inject_fault(Access::Sync)?;
        self.file.lock().sync();
        self.process.powered_machine()?.io.syncs += 1;
        Ok(())
    }

    fn write(&self, offset: u64, buffer: &[u8]) -> io::Result<()> {
        self.inject_fault(Access::Write)?;
        self.file.lock().write(offset, buffer);
        Ok(())
    }
}
