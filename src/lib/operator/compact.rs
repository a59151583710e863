//! Has a running node compact every replica of its cluster, and follows the progress.
//!
//! The response is a stream of lines. Each is a [`CompactionEvent`], encrypted under the master key.

use anyhow::{Context as _, Result, bail};
use countersign_core::model::NodeId;
use countersign_core::{MasterKey, TenantId};
use serde::{Deserialize, Serialize};

use super::OperatorRequest;
use crate::server::config::Config;
use crate::server::data_dir::load_keyring;

/// The label that binds a ciphertext to this use.
const ENCRYPTION_PURPOSE: &str = "compaction";

#[derive(Serialize, Deserialize)]
pub enum CompactionEvent {
    /// Keeps the connection from timing out.
    Working,
    Compacted(NodeId),
    Finished,
    Failed(String),
}

impl CompactionEvent {
    pub fn to_line(&self, master_key: &MasterKey) -> String {
        format!("{}\n", master_key.to_opaque(ENCRYPTION_PURPOSE, TenantId::DEFAULT, self))
    }
}

/// Returns the nodes, all of which have been compacted. `on_compacted` is called as each one finishes.
pub async fn compact(config: &Config, on_compacted: impl Fn(NodeId)) -> Result<Vec<NodeId>> {
    let keyring = load_keyring(config)?;
    let master_key = keyring.current();
    let mut response = OperatorRequest::Compact.send(config, master_key, Vec::new()).await?;

    let mut nodes = Vec::new();
    let mut unread = String::new();
    while let Some(chunk) = response.chunk().await.context("the node was lost")? {
        unread.push_str(&String::from_utf8_lossy(&chunk));
        while let Some((line, rest)) = unread.split_once('\n') {
            let event = master_key.read_opaque(ENCRYPTION_PURPOSE, TenantId::DEFAULT, line);
            match event.context("the answer is not that of a node with this master key")? {
                CompactionEvent::Working => {}
                CompactionEvent::Compacted(node) => {
                    on_compacted(node);
                    nodes.push(node);
                }
                CompactionEvent::Finished => return Ok(nodes),
                CompactionEvent::Failed(cause) => bail!("the compaction is not complete: {cause}"),
            }
            unread = rest.to_owned();
        }
    }
    bail!("the node stopped before the compaction was complete: run it again")
}
