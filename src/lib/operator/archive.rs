//! The format of a backup file.
//!
//! ```text
//! countersign backup <format>\n
//! frame: the header, not encrypted
//! frame: part 0
//! frame: part 1
//! ...
//! frame: the part `End`
//! ```
//!
//! A frame is a 4-byte big-endian length followed by that many bytes. Each part is encrypted under the
//! master key together with the backup's id and the part's index. A part therefore cannot be changed,
//! dropped, reordered or taken from another backup without the reader noticing.

use std::fs::File;
use std::io::{BufRead as _, BufReader, Read as _, Write};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_actors::Keyring;
use countersign_actors::disk::FORMAT;
use countersign_cluster::{BackupPart, format1};
use countersign_core::base::encoding::{decode, encode};
use countersign_core::{Id, MasterKey, TenantId, Timestamp, machine};
use minicbor::{Decode, Encode};

use crate::server::config::Config;
use crate::server::data_dir::load_keyring;

/// The first line of a backup is this text followed by the storage format's number.
const MAGIC: &str = "countersign backup ";

const MAX_FIRST_LINE_BYTES: u64 = 64;

/// A frame of this size holds several of the largest rows.
pub const MAX_FRAME_BYTES: u64 = 128 << 20;

#[derive(Encode, Decode)]
pub struct Header {
    #[n(0)]
    pub backup_id: Id,
    /// The content of the master key's file, unless the config keeps that file elsewhere with `key_file`.
    #[cbor(n(1), with = "minicbor::bytes")]
    pub master_key: Option<Vec<u8>>,
}

impl Header {
    /// The keys to read the backup with: the one that it holds, or else those of the node with `config`.
    pub fn keyring(&self, config: &Config) -> Result<Keyring> {
        match &self.master_key {
            Some(master_key) => Ok(Keyring::new(MasterKey::parse(master_key)?, Vec::new())),
            None => load_keyring(config)
                .context("it does not hold its master key, so pass a --config that names it"),
        }
    }

    /// Writes the first line and the header's frame.
    pub fn write(&self, output: &mut impl Write) -> Result<()> {
        writeln!(output, "{MAGIC}{FORMAT}")?;
        output.write_all(&length_prefixed(&encode(self)))?;
        Ok(())
    }
}

/// Encrypts the part at `index` of a backup, and returns its frame.
pub fn encode_part(master_key: &MasterKey, backup_id: Id, index: u64, part: &BackupPart) -> Vec<u8> {
    length_prefixed(&master_key.encrypt(
        &encryption_purpose(backup_id, index),
        TenantId::DEFAULT,
        encode(part).into(),
    ))
}

/// Decrypts a frame. Returns `None` unless it holds the part at `index` of the backup `backup_id`.
fn decode_part(master_key: &MasterKey, backup_id: Id, index: u64, frame: &[u8]) -> Option<BackupPart> {
    decode(&master_key.decrypt(&encryption_purpose(backup_id, index), TenantId::DEFAULT, frame.to_vec())?)
        .ok()
}

fn encryption_purpose(backup_id: Id, index: u64) -> String {
    format!("part {index} of backup {backup_id}")
}

fn length_prefixed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn read_frame(input: &mut BufReader<File>) -> Result<Vec<u8>> {
    let mut length_bytes = [0; 4];
    input.read_exact(&mut length_bytes).context("it is cut short")?;
    let length = u64::from(u32::from_be_bytes(length_bytes));
    ensure!(length <= MAX_FRAME_BYTES, "it is damaged");

    let mut frame = Vec::new();
    input.take(length).read_to_end(&mut frame)?;
    ensure!(frame.len() as u64 == length, "it is cut short");
    Ok(frame)
}

/// Reads a backup file from start to end.
pub struct ArchiveReader {
    pub header: Header,
    format: u32,
    input: BufReader<File>,
}

impl ArchiveReader {
    /// Opens a backup, and reads its first line and header.
    pub fn open(path: &Path) -> Result<Self> {
        let mut input = BufReader::new(File::open(path)?);

        let mut first_line = Vec::new();
        input.by_ref().take(MAX_FIRST_LINE_BYTES).read_until(b'\n', &mut first_line)?;
        let format = parse_format(&first_line).context("it is not a countersign backup")?;
        ensure!(format <= FORMAT, "it has format {format}, which takes a newer countersign than this one");

        let frame = read_frame(&mut input)?;
        let header = if format == FORMAT {
            decode(&frame).ok()
        } else {
            format1::read_backup_header(&frame)
                .map(|(backup_id, master_key)| Header { backup_id, master_key })
        };
        Ok(Self { header: header.context("it is damaged")?, format, input })
    }

    /// Iterates over the parts before `End`. A backup that is incomplete or damaged yields an error, at
    /// which the caller must stop.
    pub fn parts(mut self, keyring: &Keyring) -> impl Iterator<Item = Result<BackupPart>> {
        (0..).map_while(move |index| self.read_part(keyring, index).transpose())
    }

    /// Returns `None` at the end of a complete backup.
    fn read_part(&mut self, keyring: &Keyring, index: u64) -> Result<Option<BackupPart>> {
        let frame = read_frame(&mut self.input)?;
        let decode_part = if self.format == FORMAT { decode_part } else { format1::read_backup_part };
        match keyring.all().iter().find_map(|key| decode_part(key, self.header.backup_id, index, &frame)) {
            Some(BackupPart::Begin { version, .. }) if version > machine::VERSION => {
                bail!("it takes a newer countersign than this one")
            }
            Some(BackupPart::End) => Ok(None),
            Some(BackupPart::Failed(cause)) => bail!("the node could not finish it: {cause}"),
            Some(part) => Ok(Some(part)),
            None if index == 0 => {
                bail!(
                    "it was made under another master key, or is damaged: pass the --config that has its key, as key_file or in old_key_files"
                )
            }
            None => bail!("it is damaged"),
        }
    }
}

fn parse_format(first_line: &[u8]) -> Option<u32> {
    str::from_utf8(first_line).ok()?.strip_prefix(MAGIC)?.trim_end().parse().ok()
}

/// What a complete backup contains.
#[derive(Default)]
pub struct BackupSummary {
    pub made_at: Timestamp,
    pub holds_master_key: bool,
    pub shards: usize,
    pub tenants: usize,
    /// The tenants that were left out because they are damaged, each as `name: reason`.
    pub damaged: Vec<String>,
}

/// Reads the backup at `path` to its end, which verifies every part.
pub fn verify(path: &Path, keyring: &Keyring) -> Result<BackupSummary> {
    let reader = ArchiveReader::open(path)?;
    let mut summary =
        BackupSummary { holds_master_key: reader.header.master_key.is_some(), ..Default::default() };
    for part in reader.parts(keyring) {
        match part? {
            BackupPart::Begin { at, shards, .. } => {
                summary.made_at = at;
                summary.shards = shards;
            }
            BackupPart::Tenant(_) => summary.tenants += 1,
            BackupPart::Damaged(name, reason) => summary.damaged.push(format!("{name}: {reason}")),
            _ => {}
        }
    }
    Ok(summary)
}
