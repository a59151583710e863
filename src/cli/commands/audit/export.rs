//! `countersign audit export`: writes a checkpoint and then the audit entries that it covers.
//!
//! The checkpoint is fetched first and fixes the export's size, so the log may keep growing meanwhile.
//! Only one page of entries is in memory at a time. An export of a period, or as CSV, has no checkpoint, because
//! only the whole log can be verified.

use std::io::{IsTerminal as _, stdout};

use anyhow::{Context as _, Result, ensure};
use countersign::client::Client;
use countersign_core::Timestamp;
use countersign_core::api::{AuditList, AuditQuery, Checkpoint, PageSize};
use indicatif::ProgressBar;

use super::{csv, print_checkpoint_json, progress_bar};
use crate::cli::duration::parse_time_or_ago;
use crate::cli::output::print_raw;

#[derive(clap::Args)]
pub struct ExportArgs {
    /// Only the entries from this time on, or from this long ago, such as 7d
    #[arg(long, value_parser = parse_time_or_ago)]
    since: Option<Timestamp>,
    /// Only the entries before this time
    #[arg(long, value_parser = parse_time_or_ago)]
    until: Option<Timestamp>,
    /// `verify` takes only the whole log, as jsonl
    #[arg(long, default_value = "jsonl", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Jsonl,
    Csv,
}

impl ExportArgs {
    pub async fn run(self, client: &Client) -> Result<()> {
        let Self { since, until, format } = self;
        ensure!(until.is_none() || since < until, "--since must be earlier than --until");
        let is_verifiable = format == Format::Jsonl && since.is_none() && until.is_none();

        let checkpoint = client.get_checkpoint().await?.text;
        let size = Checkpoint::parse_unverified(&checkpoint).context("the node's reply")?.size;
        if is_verifiable {
            print_checkpoint_json(checkpoint)?;
        } else if format == Format::Csv {
            print_raw(csv::header()?)?;
        }

        // On a terminal, the bar would be mixed in with the entries.
        let progress = if stdout().is_terminal() { ProgressBar::hidden() } else { progress_bar(size)? };
        let limit = Some(PageSize::STANDARD.max);
        let mut query =
            AuditQuery { limit, size: is_verifiable.then_some(size), since, until, ..AuditQuery::default() };
        let mut position = 0;
        while position < size {
            query.from = Some(position);
            let incomplete = || format!("the export is incomplete, with {position} of {size} entries");
            let AuditList { entries, next } =
                client.list_audit_entries(&query).await.with_context(incomplete)?.value;
            let is_short = is_verifiable && position + entries.len() as u64 != next.unwrap_or(size);
            ensure!(
                !is_short && next.is_none_or(|next| next > position),
                "{}: the node has no more",
                incomplete()
            );

            match format {
                // The entries are not escaped, because the checkpoint covers their exact bytes.
                Format::Jsonl => {
                    print_raw(entries.iter().flat_map(|entry| [entry.as_str(), "\n"]).collect::<String>())?
                }
                Format::Csv => print_raw(csv::rows(&entries)?)?,
            }
            position = next.unwrap_or(size);
            progress.set_position(position);
        }
        Ok(())
    }
}
