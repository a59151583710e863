//! [`EntryBatch`]: the commands in one entry of the Raft log.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use countersign_actors::Batch;
use countersign_core::base::encoding::{decode, encode_shared};
use countersign_core::machine::{BASE_VERSION, Command};
use countersign_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

/// The leader encodes the commands once, and the log and the network treat them as bytes. So a replica can
/// store an entry from a newer release, and finds out from its version that it must not apply it.
#[derive(Clone, Serialize, Deserialize)]
pub struct EntryBatch {
    /// The highest [`Command::version`] of the commands.
    pub version: u32,
    at: Timestamp,
    /// A CBOR array of commands.
    commands: Bytes,
    /// Saves the leader from decoding what it has just encoded.
    #[serde(skip)]
    decoded: Option<Arc<Batch>>,
}

impl EntryBatch {
    pub fn new(batch: Batch) -> Self {
        let commands: Vec<&Command> = batch.commands.iter().map(Arc::as_ref).collect();
        let version = commands.iter().map(|command| command.version()).max().unwrap_or(BASE_VERSION);
        Self { version, at: batch.at, commands: encode_shared(&commands), decoded: Some(Arc::new(batch)) }
    }

    pub fn size(&self) -> usize {
        self.commands.len()
    }

    /// Check [`EntryBatch::version`] first, because decoding ignores the fields that it does not know.
    pub fn decode(self) -> Result<Arc<Batch>> {
        if let Some(batch) = self.decoded {
            return Ok(batch);
        }
        let commands: Vec<Command> = decode(&self.commands)?;
        Ok(Arc::new(Batch { at: self.at, commands: commands.into_iter().map(Arc::new).collect() }))
    }
}

/// openraft may log an entry, so this shows nothing that a tenant wrote.
impl fmt::Display for EntryBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of commands", self.size())
    }
}

impl fmt::Debug for EntryBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
