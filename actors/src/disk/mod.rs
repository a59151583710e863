//! The [`Disk`] trait, through which a node reaches its redb files, and its real implementation.

mod incremental_sync;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use redb::backends::FileBackend;
use redb::{Builder, Database, DatabaseError, ReadableDatabase as _, TableHandle as _};

use self::incremental_sync::IncrementalSync;

/// A flat set of named redb files.
pub trait Disk: Send + Sync + 'static {
    /// Opens the file `name`, and creates it if it does not exist.
    fn open(&self, name: &str, builder: &Builder) -> Result<Database, DatabaseError>;

    fn list(&self) -> io::Result<Vec<String>>;

    /// Renames a file, and replaces `to` if that exists.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, name: &str) -> io::Result<()>;
}

/// A directory in the local file system.
pub struct LocalDisk(pub PathBuf);

impl LocalDisk {
    /// Fsyncs the directory, which makes the creation, renaming or removal of a file durable.
    pub fn sync(&self) -> io::Result<()> {
        if cfg!(unix) { File::open(&self.0)?.sync_all() } else { Ok(()) }
    }
}

impl Disk for LocalDisk {
    fn open(&self, name: &str, builder: &Builder) -> Result<Database, DatabaseError> {
        let path = self.0.join(name);
        // redb modifies a file as soon as it opens it for writing, so this check must come first.
        if has_foreign_tables(&path, builder)? {
            return Err(io::Error::other("it is another program's database").into());
        }

        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.read(true).write(true).create(true).truncate(false).open(path)?;
        self.sync()?;

        builder.create_with_backend(IncrementalSync::new(FileBackend::new(file)))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        Ok(names)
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

/// Whether `path` is a readable redb file with a table that countersign did not create.
fn has_foreign_tables(path: &Path, builder: &Builder) -> Result<bool, DatabaseError> {
    let Ok(database) = builder.open_read_only(path) else { return Ok(false) };
    let Ok(transaction) = database.begin_read() else { return Ok(false) };
    let mut tables = transaction.list_tables()?;
    Ok(tables.any(|table| !table.name().starts_with("countersign.")))
}
