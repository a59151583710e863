//! The backup file: a first line, a header, and frames that are each a length and one part.
//!
//! A part is encrypted under the master key together with its backup's id and its own number, so
//! none can be changed, dropped, reordered or taken from another backup.

use std::fs::File;
use std::io::{BufRead as _, BufReader, Read as _, Write};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_actors::store::FORMAT;
use countersign_cluster::BackupPart;
use countersign_core::state::{decode, encode};
use countersign_core::{Id, TenantId, Vault};
use serde::{Deserialize, Serialize};

/// The first line is this, and then the format.
const MAGIC: &str = "countersign backup ";
/// The most bytes in a frame: several of the largest rows.
const FRAME_LIMIT: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub id: Id,
    /// The text of the master key's file, unless the config keeps that elsewhere.
    pub master_key: Option<Vec<u8>>,
}

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn frame(vault: &Vault, backup: Id, number: u64, part: &BackupPart) -> Vec<u8> {
    framed(&encode(&vault.conceal(TenantId::DEFAULT, &(backup, number, part))))
}

impl Header {
    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        writeln!(out, "{MAGIC}{FORMAT}")?;
        Ok(out.write_all(&framed(&encode(self)))?)
    }
}

pub struct Archive {
    pub header: Header,
    input: BufReader<File>,
}

fn read_frame(input: &mut BufReader<File>) -> Result<Vec<u8>> {
    let (mut length, mut frame) = ([0; 4], Vec::new());
    input.read_exact(&mut length).context("it is cut short")?;
    let length = u64::from(u32::from_be_bytes(length));
    ensure!(length <= FRAME_LIMIT, "it is damaged");
    ensure!(input.take(length).read_to_end(&mut frame)? as u64 == length, "it is cut short");
    Ok(frame)
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let (mut input, mut line) = (BufReader::new(File::open(path)?), Vec::new());
        input.by_ref().take(64).read_until(b'\n', &mut line)?;
        let format = str::from_utf8(&line)
            .ok()
            .and_then(|line| line.strip_prefix(MAGIC)?.trim_end().parse::<u32>().ok());
        let format = format.context("it is not a countersign backup")?;
        ensure!(format <= FORMAT, "it has format {format}, which takes a newer countersign than this one");
        Ok(Self { header: decode(&read_frame(&mut input)?).ok().context("it is damaged")?, input })
    }

    /// Every part before the end. The last is an `Err` unless the backup is whole.
    pub fn parts(mut self, vault: &Vault) -> impl Iterator<Item = Result<BackupPart>> {
        let mut read = move |number: u64| {
            let opened = decode(&read_frame(&mut self.input)?)
                .and_then(|concealed| vault.reveal(TenantId::DEFAULT, &concealed));
            match opened.ok().filter(|(backup, its_number, _): &(Id, u64, BackupPart)| {
                (*backup, *its_number) == (self.header.id, number)
            }) {
                Some((.., BackupPart::End)) => Ok(None),
                Some((.., BackupPart::Failed(cause))) => bail!("the node could not finish it: {cause}"),
                Some((.., part)) => Ok(Some(part)),
                None if number == 0 => bail!("it was made under another master key, or is damaged"),
                None => bail!("it is damaged"),
            }
        };
        (0..).map_while(move |number| read(number).transpose())
    }
}

/// What a whole backup holds.
#[derive(Default)]
pub struct Contents {
    pub shards: usize,
    pub tenants: usize,
    /// The tenants that were left out, each with why.
    pub damaged: Vec<String>,
}

impl Contents {
    /// Reads a backup to its end.
    pub fn of(path: &Path, vault: &Vault) -> Result<Self> {
        let mut contents = Self::default();
        for part in Archive::open(path)?.parts(vault) {
            match part? {
                BackupPart::Begin { shards, .. } => contents.shards = shards,
                BackupPart::Tenant(_) => contents.tenants += 1,
                BackupPart::Damaged(name, why) => contents.damaged.push(format!("{name}: {why}")),
                _ => {}
            }
        }
        Ok(contents)
    }
}
