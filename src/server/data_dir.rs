//! The data folder, and the master key.
//!
//! A folder carries a stamp with its format and a check of its key. One that is foreign, newer,
//! in use or opened with another key is refused before anything in it is touched.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use countersign_actors::store::FORMAT;
use countersign_core::Vault;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::Config;
use crate::files::save;

const STAMP: &str = "countersign.json";
const KEY: &str = "master.key";

/// The largest master key file, in bytes.
const KEY_LIMIT: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Stamp {
    format: u32,
    /// Any JSON, so that a newer stamp can always be read as far as its format.
    #[serde(default)]
    key_check: Value,
}

/// The folder is this process's alone until this is dropped.
pub struct DataDir {
    pub vault: Arc<Vault>,
    _lock: File,
}

impl Config {
    pub fn key_path(&self) -> PathBuf {
        self.key_file.clone().unwrap_or_else(|| self.data_dir.join(KEY))
    }

    pub fn read_key(&self) -> Result<Vault> {
        let path = self.key_path();
        let read = || {
            let mut text = Vec::new();
            std::io::copy(&mut std::io::Read::take(File::open(&path)?, KEY_LIMIT + 1), &mut text)?;
            ensure!(text.len() as u64 <= KEY_LIMIT, "it is larger than {KEY_LIMIT} bytes");
            Ok(Vault::new(&text)?)
        };
        read().with_context(|| format!("the master key {}", path.display()))
    }
}

impl DataDir {
    pub fn open(config: &Config) -> Result<Self> {
        Self::claim(config).with_context(|| format!("the data folder {}", config.data_dir.display()))
    }

    fn claim(config: &Config) -> Result<Self> {
        let folder = &config.data_dir;
        let lock = lock(folder)?;
        let stamp = match fs::read(folder.join(STAMP)) {
            Err(error) if error.kind() == ErrorKind::NotFound => found(config)?,
            read => serde_json::from_slice(&read?)
                .map_err(|_| anyhow!("{STAMP} is not a countersign stamp, so this is a foreign folder"))?,
        };
        ensure!(
            stamp.format <= FORMAT,
            "it has format {}, which takes a newer countersign than this one",
            stamp.format
        );
        let vault = config.read_key()?;
        ensure!(
            stamp.key_check == key_check(&vault),
            "it was written under another master key than {}: use the one that it was made with",
            config.key_path().display()
        );
        Ok(Self { vault: Arc::new(vault), _lock: lock })
    }
}

fn key_check(vault: &Vault) -> Value {
    vault.hash("stamp", b"").to_string().into()
}

fn lock(folder: &Path) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = File::open(folder)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("it is locked by another countersign process: stop that, or use another data_dir")
        }
        locked => locked?,
    }
    Ok(lock)
}

fn check_unused(config: &Config) -> Result<()> {
    let (folder, key_path) = (&config.data_dir, config.key_path());
    let ours: Vec<_> =
        config.path.iter().chain([&key_path]).filter_map(|path| path.canonicalize().ok()).collect();
    for entry in fs::read_dir(folder)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let harmless = name == "lost+found"
            || name.as_encoded_bytes().starts_with(b".")
            || path.canonicalize().is_ok_and(|it| ours.contains(&it));
        ensure!(harmless, "it holds {name:?} and no {STAMP}, so it is a foreign folder: use an empty one");
    }
    Ok(fs::set_permissions(folder, Permissions::from_mode(0o700))?)
}

/// Makes an unused folder ours.
fn found(config: &Config) -> Result<Stamp> {
    check_unused(config)?;
    let key_path = config.key_path();
    if config.key_file.is_none() && !key_path.exists() {
        ensure!(
            config.topology.nodes.len() < 2,
            "every node of a cluster needs the same master key: set key_file"
        );
        save(&key_path, format!("{}\n", hex::encode(rand::random::<[u8; 32]>())).as_bytes())?;
    }
    stamp(config)
}

/// An unused folder that is being filled. No node will take it until it has been stamped.
pub struct Unstamped {
    _lock: File,
}

impl Unstamped {
    pub fn claim(config: &Config) -> Result<Self> {
        let claim = || {
            let lock = lock(&config.data_dir)?;
            let owner = lock.metadata()?.uid();
            ensure!(
                owner == rustix::process::geteuid().as_raw(),
                "it belongs to user {owner}, who could not read what this user restores: run this as that user"
            );
            ensure!(!config.data_dir.join(STAMP).exists(), "it holds a node's data: use an empty one");
            check_unused(config).map(|()| Self { _lock: lock })
        };
        claim().with_context(|| format!("the data folder {}", config.data_dir.display()))
    }

    pub fn stamp(self, config: &Config) -> Result<()> {
        stamp(config).map(drop)
    }
}

fn stamp(config: &Config) -> Result<Stamp> {
    let stamp = Stamp { format: FORMAT, key_check: key_check(&config.read_key()?) };
    save(&config.data_dir.join(STAMP), &serde_json::to_vec(&stamp)?)?;
    Ok(stamp)
}
