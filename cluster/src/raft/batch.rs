//! [`EntryBatch`]: the commands in one entry of the Raft log.

use std::fmt;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use countersign_actors::{Batch, EncodedCommand};
use countersign_core::base::encoding::{decode, encode_list};
use countersign_core::machine::{BASE_VERSION, Command};
use countersign_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

/// The commands are encoded once, and the log and the network treat them as bytes. So a replica can
/// store an entry from a newer release, and finds out from its version that it must not apply it.
#[derive(Clone, Serialize, Deserialize)]
pub struct EntryBatch {
    /// The highest [`Command::version`] of the commands.
    pub version: u32,
    at: Timestamp,
    /// A CBOR array of commands.
    commands: Bytes,
    /// Saves the leader from decoding the commands, for as long as their proposer waits.
    #[serde(skip)]
    decoded: Weak<Batch>,
}

impl EntryBatch {
    /// Also returns the decoded batch. Hold that until the entry has been applied.
    pub fn new(at: Timestamp, commands: Vec<EncodedCommand>) -> (Self, Arc<Batch>) {
        let version = commands.iter().map(|encoded| encoded.command.version()).max().unwrap_or(BASE_VERSION);
        let list = encode_list(commands.iter().map(|encoded| &encoded.bytes));
        let batch =
            Arc::new(Batch { at, commands: commands.into_iter().map(|encoded| encoded.command).collect() });
        (Self { version, at, commands: list, decoded: Arc::downgrade(&batch) }, batch)
    }

    pub fn size(&self) -> usize {
        self.commands.len()
    }

    /// Check [`EntryBatch::version`] first, because decoding ignores the fields that it does not know.
    pub fn decode(self) -> Result<Arc<Batch>> {
        if let Some(batch) = self.decoded.upgrade() {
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
