//! The seam for the disk: a set of redb files, by name.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use redb::backends::FileBackend;
use redb::{Builder, Database, DatabaseError, ReadableDatabase as _, TableHandle as _};

use crate::paced::Paced;

pub trait Disk: Send + Sync + 'static {
    /// Opens the file `name`, making it if there is none.
    fn open(&self, name: &str, builder: &Builder) -> Result<Database, DatabaseError>;

    fn list(&self) -> io::Result<Vec<String>>;

    /// Replaces `to`, if that exists.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, name: &str) -> io::Result<()>;
}

/// A real folder.
pub struct LocalDisk(pub PathBuf);

impl LocalDisk {
    /// Makes a change to the list of files durable.
    pub fn sync(&self) -> io::Result<()> {
        if cfg!(unix) { File::open(&self.0)?.sync_all() } else { Ok(()) }
    }
}

impl Disk for LocalDisk {
    fn open(&self, name: &str, builder: &Builder) -> Result<Database, DatabaseError> {
        let path = self.0.join(name);
        // Opening for writing marks a file, which must not happen to another program's.
        if let Ok(found) = builder.open_read_only(&path)
            && let Ok(reading) = found.begin_read()
            && reading.list_tables()?.any(|table| !table.name().starts_with("countersign."))
        {
            return Err(io::Error::other("it is another program's database").into());
        }
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.read(true).write(true).create(true).truncate(false).open(path)?;
        self.sync()?;
        builder.create_with_backend(Paced::new(FileBackend::new(file)))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))?;
        self.sync()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))?;
        self.sync()
    }
}
