//! The data directory and the master key.
//!
//! An initialised directory has a *manifest*, `countersign.json`, which records the storage format and a
//! hash that identifies the master key. A process holds an exclusive lock on the directory while it uses
//! it. Before anything in a directory is changed, it is rejected if it:
//!
//! - is locked by another process,
//! - has other files but no manifest,
//! - has a newer format, or
//! - was written under a master key that the node has not been given.
//!
//! A directory of an older format is migrated when it is opened.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Read as _};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use countersign_actors::disk::FORMAT;
use countersign_actors::{Keyring, LocalDisk, Storage, SystemHost};
use countersign_cluster::format1;
use countersign_core::MasterKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::Config;
use crate::atomic_file;

const MANIFEST_FILE: &str = "countersign.json";

/// A restore creates this file first and removes it last.
const RESTORE_MARKER_FILE: &str = "restore.incomplete";
const INTERRUPTED_RESTORE: &str =
    "a restore into it was interrupted: run `countersign restore` again, which starts from the beginning";

const MAX_KEY_FILE_BYTES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// This may be any JSON, so that the format of a newer manifest can always be read.
    #[serde(default)]
    key_check: Value,
    /// Whether a migration is complete, but has yet to remove the files of the old format.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_old_files: bool,
}

/// An initialised data directory, which stays locked until this value is dropped.
pub struct DataDir {
    pub keyring: Arc<Keyring>,
    _lock: File,
}

impl DataDir {
    /// Locks and checks the directory. A directory that is missing or empty is initialised.
    pub fn open(config: &Config) -> Result<Self> {
        Self::lock_and_check(config).with_context(|| describe_dir(config))
    }

    fn lock_and_check(config: &Config) -> Result<Self> {
        let lock = create_and_lock(&config.data_dir)?;
        let manifest = match read_manifest(&config.data_dir)? {
            Some(manifest) => manifest,
            None if config.data_dir.join(RESTORE_MARKER_FILE).exists() => bail!(INTERRUPTED_RESTORE),
            None => initialize(config)?,
        };
        ensure!(
            manifest.format <= FORMAT,
            "it has format {}, which takes a newer countersign than this one",
            manifest.format
        );

        let keyring = Arc::new(load_keyring(config)?);
        let Some(master_key) = keyring.all().iter().find(|key| manifest.key_check == key_check(key)) else {
            bail!(
                "it was written under another master key than {}: use the one that it was made with, as \
                 key_file or in old_key_files",
                config.master_key_path().display()
            )
        };

        let disk = Arc::new(LocalDisk(config.data_dir.clone()));
        let storage = Storage { disk, keyring: keyring.clone(), host: Arc::new(SystemHost) };
        let is_old_format = manifest.format < FORMAT;
        if is_old_format {
            format1::migrate(&config.data_dir, &storage, master_key, &config.topology)
                .context("it could not be migrated to format 2, and is still in format 1")?;
            // Until this write, the previous release can still open the directory.
            write_manifest(config, keyring.current(), true)?;
            tracing::info!("migrated to format {FORMAT}");
        }

        let has_old_files = is_old_format || manifest.has_old_files;
        if has_old_files {
            storage.remove_files(format1::is_old_file)?;
        }
        if has_old_files || manifest.key_check != key_check(keyring.current()) {
            write_manifest(config, keyring.current(), false)?;
        }
        if !config.old_key_files.is_empty() {
            tracing::info!(
                "old_key_files is set: files may be under an old master key until `countersign compact` has run"
            );
        }
        Ok(Self { keyring, _lock: lock })
    }
}

/// A locked directory that a restore is filling. It gets its manifest last, so no node can open a
/// directory that was only partly restored.
pub struct RestoreTarget {
    _lock: File,
}

impl RestoreTarget {
    /// Locks the directory, which must be unused and belong to the current user.
    pub fn open(config: &Config) -> Result<Self> {
        Self::lock_and_check(config).with_context(|| describe_dir(config))
    }

    /// Writes the manifest and releases the lock.
    pub fn finish(self, config: &Config) -> Result<()> {
        write_manifest(config, load_keyring(config)?.current(), false)?;
        Ok(fs::remove_file(config.data_dir.join(RESTORE_MARKER_FILE))?)
    }

    fn lock_and_check(config: &Config) -> Result<Self> {
        let lock = create_and_lock(&config.data_dir)?;
        let owner = lock.metadata()?.uid();
        ensure!(
            owner == rustix::process::geteuid().as_raw(),
            "it belongs to user {owner}, who could not read what this user restores: run this as that user"
        );
        ensure!(!config.data_dir.join(MANIFEST_FILE).exists(), "it holds a node's data: use an empty one");

        let marker = config.data_dir.join(RESTORE_MARKER_FILE);
        if marker.exists() {
            remove_shard_files(&config.data_dir)?;
            fs::remove_file(&marker)?;
        }
        claim_unused_dir(config)?;
        atomic_file::write(
            &marker,
            format!("Unless a restore is running, {INTERRUPTED_RESTORE}.\n").as_bytes(),
        )?;
        Ok(Self { _lock: lock })
    }
}

fn remove_shard_files(dir: &Path) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b"shard-") {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Reads the current master key and the old ones.
pub fn load_keyring(config: &Config) -> Result<Keyring> {
    let path = config.master_key_path();
    let current = read_key_file(&path).with_context(|| format!("the master key {}", path.display()))?;
    let read_old = |path: &PathBuf| {
        read_key_file(path).with_context(|| format!("the key {} in old_key_files", path.display()))
    };
    Ok(Keyring::new(current, config.old_key_files.iter().map(read_old).collect::<Result<_>>()?))
}

/// Fails if the node that uses `config` has not been restarted since the binary was upgraded.
pub fn check_migrated(config: &Config) -> Result<()> {
    if let Ok(Some(Manifest { format, .. })) = read_manifest(&config.data_dir) {
        ensure!(
            format >= FORMAT,
            "{} has format {format}: run this with the release that the node runs, or restart the node first",
            describe_dir(config)
        );
    }
    Ok(())
}

/// Generates 256 random bits in hex, for use as a master key or another secret.
pub fn random_secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

fn read_key_file(path: &Path) -> Result<MasterKey> {
    let mut master_key = Vec::new();
    File::open(path)?.take(MAX_KEY_FILE_BYTES + 1).read_to_end(&mut master_key)?;
    ensure!(master_key.len() as u64 <= MAX_KEY_FILE_BYTES, "it is larger than {MAX_KEY_FILE_BYTES} bytes");
    Ok(MasterKey::parse(&master_key)?)
}

fn describe_dir(config: &Config) -> String {
    format!("the data folder {}", config.data_dir.display())
}

fn create_and_lock(dir: &Path) -> Result<File> {
    atomic_file::create_private_dir(dir)?;
    let lock = File::open(dir)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("it is locked by another countersign process: stop that, or use another data_dir")
        }
        Err(error) => Err(error.into()),
    }
}

/// Prepares an unused directory for a new node. This generates a master key unless one is provided.
fn initialize(config: &Config) -> Result<Manifest> {
    claim_unused_dir(config)?;

    let key_path = config.master_key_path();
    if config.key_file.is_none() && !key_path.exists() {
        ensure!(
            config.topology.nodes.len() < 2,
            "every node of a cluster needs the same master key: set key_file"
        );
        atomic_file::write(&key_path, format!("{}\n", random_secret()).as_bytes())?;
    }
    write_manifest(config, load_keyring(config)?.current(), false)
}

/// Checks that the directory holds nothing of another program's, and then makes it private. It may hold
/// hidden files, `lost+found`, and this node's config file and master keys.
fn claim_unused_dir(config: &Config) -> Result<()> {
    let key_path = config.master_key_path();
    let own_files: Vec<_> = config
        .source_file
        .iter()
        .chain([&key_path])
        .chain(&config.old_key_files)
        .filter_map(|path| path.canonicalize().ok())
        .collect();

    for entry in fs::read_dir(&config.data_dir)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_allowed = name == "lost+found"
            || name.as_encoded_bytes().starts_with(b".")
            || entry.path().canonicalize().is_ok_and(|path| own_files.contains(&path));
        ensure!(
            is_allowed || !name.as_encoded_bytes().starts_with(b"shard-"),
            "it holds {name:?} and no {MANIFEST_FILE}: if it is a node's, put that file back, and if it is a \
             foreign folder, use an empty one"
        );
        ensure!(
            is_allowed,
            "it holds {name:?} and no {MANIFEST_FILE}, so it is a foreign folder: use an empty one"
        );
    }

    fs::set_permissions(&config.data_dir, Permissions::from_mode(0o700))?;
    Ok(())
}

/// Returns `None` if the directory has no manifest.
fn read_manifest(dir: &Path) -> Result<Option<Manifest>> {
    let bytes = match fs::read(dir.join(MANIFEST_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    let manifest = serde_json::from_slice(&bytes)
        .map_err(|_| anyhow!("{MANIFEST_FILE} is not a countersign stamp, so this is a foreign folder"))?;
    Ok(Some(manifest))
}

fn write_manifest(config: &Config, master_key: &MasterKey, has_old_files: bool) -> Result<Manifest> {
    let manifest = Manifest { format: FORMAT, key_check: key_check(master_key), has_old_files };
    atomic_file::write(&config.data_dir.join(MANIFEST_FILE), &serde_json::to_vec(&manifest)?)?;
    Ok(manifest)
}

fn key_check(master_key: &MasterKey) -> Value {
    master_key.fingerprint().to_string().into()
}
