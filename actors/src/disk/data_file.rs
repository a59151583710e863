//! [`DataFile`]: a file that has its own random *data key*, wrapped under a master key in its header.
//!
//! ```text
//! "countersign data 2\n"   the master key's fingerprint   the wrapped data key   zeroes up to 4096 bytes
//! ```
//!
//! The wrapping also authenticates the file's name, so a file cannot be renamed to take another's place. It
//! does not tell apart two files that had the same name, such as an earlier version or another node's copy.
//!
//! The header never changes. A file gets a new key, or a new master key, only by being written again.

use std::io;
use std::sync::Arc;

use countersign_core::base::root_key::RootKey;
use countersign_core::{Digest, Error, Result, TenantId};

use super::{Disk, File, Storage, disk_fault};

/// The format version of everything that is stored: state files, journals and backups.
pub const FORMAT: u32 = 2;

const MAGIC: &[u8] = b"countersign data 2\n";
/// A whole page, so that the pages after the header stay aligned.
const HEADER_BYTES: u64 = 4096;
/// A 32-byte key and its authentication tag.
const WRAPPED_KEY_BYTES: usize = 48;

/// Offsets and sizes leave out the header. The owner encrypts what it writes, with keys from `key`.
pub struct DataFile {
    pub key: RootKey,
    file: Box<dyn File>,
}

impl DataFile {
    /// Creates a file with a new data key. It has a temporary name until [`TemporaryName::persist`].
    pub fn create(storage: &Storage, name: &str) -> Result<(Self, TemporaryName)> {
        let master_key = storage.keyring.current();
        let data_key: [u8; 32] = storage.host.random();
        let wrapped_key = master_key.encrypt(&wrapping_purpose(name), TenantId::DEFAULT, data_key.into());
        let mut header = [MAGIC, &master_key.fingerprint().0, &wrapped_key].concat();
        header.resize(HEADER_BYTES as usize, 0);

        let temporary = format!("{name}.{:08x}.new", u32::from_be_bytes(storage.host.random()));
        let file = storage.disk.open(&temporary).map_err(disk_fault)?;
        let temporary_name =
            TemporaryName { disk: storage.disk.clone(), temporary: Some(temporary), permanent: name.into() };
        file.write(0, &header).map_err(disk_fault)?;
        Ok((Self { key: RootKey::new(&data_key), file }, temporary_name))
    }

    /// Opens an existing file, and unwraps its data key.
    pub fn open(storage: &Storage, name: &str) -> Result<Self> {
        let tampered = || Error::integrity(format!("{name} was changed behind the node's back"));
        let file = storage.disk.open(name).map_err(|cause| disk_fault(format!("{name}: {cause}")))?;
        if file.size().map_err(disk_fault)? < HEADER_BYTES {
            return Err(tampered());
        }
        let mut header = vec![0; HEADER_BYTES as usize];
        file.read(0, &mut header).map_err(disk_fault)?;

        let fields = header.strip_prefix(MAGIC).ok_or_else(tampered)?;
        let (fingerprint, rest) = fields.split_first_chunk().ok_or_else(tampered)?;
        let Some(master_key) = storage.keyring.find(Digest(*fingerprint)) else {
            return Err(Error::conflict(format!(
                "{name} is under another master key: list that key in old_key_files, and drop it only after \
                 `countersign compact`"
            )));
        };
        let wrapped_key = rest[..WRAPPED_KEY_BYTES].to_vec();
        let data_key = master_key.decrypt(&wrapping_purpose(name), TenantId::DEFAULT, wrapped_key);
        Ok(Self { key: RootKey::new(&data_key.ok_or_else(tampered)?), file })
    }
}

fn wrapping_purpose(name: &str) -> String {
    format!("data key of {name}")
}

impl File for DataFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.size()?.saturating_sub(HEADER_BYTES))
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.resize(HEADER_BYTES + size)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read(HEADER_BYTES + offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write(HEADER_BYTES + offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}

/// The name of a file that is not complete yet. Dropping this removes the file.
pub struct TemporaryName {
    disk: Arc<dyn Disk>,
    /// `None` once the file has its permanent name.
    temporary: Option<String>,
    permanent: String,
}

impl TemporaryName {
    /// Whether `name` is that of an incomplete file, such as a crash leaves behind.
    pub fn matches(name: &str) -> bool {
        name.ends_with(".new")
    }

    /// Gives the file its permanent name, in place of any file that has it. Sync the file first.
    pub fn persist(mut self) -> Result<()> {
        if let Some(temporary) = &self.temporary {
            self.disk.rename(temporary, &self.permanent).map_err(disk_fault)?;
        }
        self.temporary = None;
        Ok(())
    }
}

impl Drop for TemporaryName {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            // A file that cannot be removed now is removed when its replica is next opened.
            let _ = self.disk.remove(temporary);
        }
    }
}
