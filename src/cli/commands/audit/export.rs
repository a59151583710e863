//! `countersign audit export`: writes a checkpoint and then the audit entries that it covers.
//!
//! The checkpoint is fetched first and fixes the export's size, so the log may keep growing meanwhile.
//! Only one page of entries is in memory at a time.

use std::io::{IsTerminal as _, stdout};

use anyhow::{Context as _, Result, ensure};
use countersign::client::Client;
use countersign_core::api::{AuditQuery, Checkpoint, PageSize};
use indicatif::ProgressBar;

use super::{print_checkpoint_json, progress_bar};
use crate::cli::output::print_raw;

pub async fn run(client: &Client) -> Result<()> {
    let checkpoint = client.get_checkpoint().await?.text;
    let size = Checkpoint::parse_unverified(&checkpoint).context("the node's reply")?.size;
    print_checkpoint_json(checkpoint)?;

    // On a terminal, the bar would be mixed in with the entries.
    let progress = if stdout().is_terminal() { ProgressBar::hidden() } else { progress_bar(size)? };
    let mut written = 0;
    while written < size {
        let query = AuditQuery {
            from: Some(written),
            limit: Some(PageSize::STANDARD.max),
            size: Some(size),
            request: None,
        };
        let incomplete = || format!("the export is incomplete, with {written} of {size} entries");
        let entries = client.list_audit_entries(&query).await.with_context(incomplete)?.value.entries;
        ensure!(!entries.is_empty(), "{}: the node has no more", incomplete());

        // The entries are not escaped, because the checkpoint covers their exact bytes.
        let lines: String = entries.iter().flat_map(|entry| [entry.as_str(), "\n"]).collect();
        print_raw(lines)?;
        written += entries.len() as u64;
        progress.set_position(written);
    }
    Ok(())
}
