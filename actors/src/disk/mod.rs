//! The [`Disk`] trait, through which a node reaches its files, and what all those files have in common.

mod data_file;
mod local;

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use countersign_core::Error;

pub use self::data_file::{DataFile, FORMAT, TemporaryName};
pub use self::local::LocalDisk;
use crate::{Host, Keyring};

/// A flat set of named files. Creating, renaming and removing one are durable when they return.
pub trait Disk: Send + Sync + 'static {
    /// Opens the file `name`, and creates it if it does not exist.
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;

    fn list(&self) -> io::Result<Vec<String>>;

    /// Renames a file, and replaces `to` if that exists.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, name: &str) -> io::Result<()>;

    fn space(&self) -> io::Result<DiskSpace>;
}

/// The size of a disk in bytes, and how many more can be written.
pub struct DiskSpace {
    pub total: u64,
    pub available: u64,
}

/// An open file. Nothing that is written is durable before [`File::sync`].
pub trait File: Send + Sync + 'static {
    fn size(&self) -> io::Result<u64>;

    /// Truncates the file, or extends it with zeroes.
    fn resize(&self, size: u64) -> io::Result<()>;

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}

/// A node's data directory, with what it takes to create and open the encrypted files in it.
#[derive(Clone)]
pub struct Storage {
    pub disk: Arc<dyn Disk>,
    pub keyring: Arc<Keyring>,
    /// Supplies the randomness for keys and nonces.
    pub host: Arc<dyn Host>,
}

impl Storage {
    /// Removes the files whose names `is_unwanted` selects.
    pub fn remove_files(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<(), Error> {
        for name in self.disk.list().map_err(disk_fault)? {
            if is_unwanted(&name) {
                self.disk.remove(&name).map_err(disk_fault)?;
            }
        }
        Ok(())
    }
}

/// Converts an I/O or redb error to the error that the node reports.
pub fn disk_fault(cause: impl Display) -> Error {
    Error::storage(format!("the node's disk failed, or is full: {cause}"))
}

#[cfg(test)]
impl Storage {
    pub(crate) fn for_test(directory: &tempfile::TempDir) -> Self {
        let master_key = countersign_core::MasterKey::parse(&[b'k'; 32]).unwrap();
        Self {
            disk: Arc::new(LocalDisk(directory.path().into())),
            keyring: Arc::new(Keyring::new(master_key, Vec::new())),
            host: Arc::new(crate::SystemHost),
        }
    }
}
