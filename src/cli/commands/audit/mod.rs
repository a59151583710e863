//! `countersign audit`: exports, verifies and summarises a tenant's audit log.

mod bundle;
mod csv;
mod export;
mod summary;
mod verify;

use std::path::PathBuf;

use anyhow::Result;
use countersign_core::Timestamp;
use countersign_core::api::{ExportHeader, Step, SummaryQuery};
use countersign_core::base::PublicKey;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::GlobalOptions;
use crate::cli::duration::parse_time_or_ago;
use crate::cli::output::{print_json, print_line, print_lines};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the tenant's public key, which `verify` needs
    Key,
    /// Print the signed size and root of the log, to keep somewhere else
    Checkpoint,
    /// Write the log to standard output
    Export(export::ExportArgs),
    /// Check an export offline
    Verify {
        /// The export, or - for standard input
        file: PathBuf,
        /// The tenant's key, as `audit key` prints it now or printed it before a rotation
        #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
        public_key: PublicKey,
        /// An earlier checkpoint or export, to check that the log has only grown since
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Write the evidence for one request to standard output
    Bundle {
        /// The request's id, or any part that is unique
        id: String,
    },
    /// Check a bundle offline, and say who approved what and when
    VerifyBundle {
        /// The bundle, or - for standard input
        file: PathBuf,
        /// The tenant's key, as `audit key` prints it
        #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
        public_key: PublicKey,
    },
    /// Show how the gate is being used
    Summary {
        /// A time, or a duration such as 7d [default: the whole log]
        #[arg(long, value_parser = parse_time_or_ago)]
        since: Option<Timestamp>,
        /// hour or day, for the series that --json gives
        #[arg(long)]
        step: Option<Step>,
    },
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::Key => {
                let response = options.user_client()?.get_tenant_identity().await?;
                options.print(&response, |identity| print_line(identity.public_key))
            }
            Self::Checkpoint => {
                let checkpoint = options.user_client()?.get_checkpoint().await?.text;
                if options.json { print_checkpoint_json(checkpoint) } else { print_lines(checkpoint.lines()) }
            }
            Self::Export(args) => args.run(&options.user_client()?).await,
            Self::Bundle { id } => bundle::write(&options.user_client()?, &id).await,
            Self::VerifyBundle { file, public_key } => bundle::verify(options, &file, public_key),
            Self::Verify { file, public_key, checkpoint } => {
                verify::run(options, &file, public_key, checkpoint.as_deref())
            }
            Self::Summary { since, step } => {
                let response =
                    options.user_client()?.get_audit_summary(&SummaryQuery { since, step }).await?;
                options.print(&response, summary::print_summary)
            }
        }
    }
}

/// Prints a checkpoint in the form that it has on the first line of an export.
fn print_checkpoint_json(checkpoint: String) -> Result<()> {
    print_json(&serde_json::to_string(&ExportHeader { checkpoint })?)
}

/// Creates a progress bar, which is drawn on standard error if that is a terminal.
fn progress_bar(total_entries: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} entries, {eta} left")?;
    Ok(ProgressBar::new(total_entries).with_style(style).with_finish(ProgressFinish::AndClear))
}
