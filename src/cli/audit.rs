//! `audit`. An export is written, and verified, without ever being held whole.

use std::fs::File;
use std::io::{BufRead as _, BufReader, IsTerminal as _, Read, stdin, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use countersign_core::Timestamp;
use countersign_core::audit::Checkpoint;
use countersign_core::audit::verify::{self, LINE_LIMIT, Releases, Report, Signatures, Verifier};
use countersign_core::audit::wire::{AuditQuery, ExportHead, Step, Summary, SummaryQuery, TimeToDecide};
use countersign_core::identity::PublicKey;
use countersign_core::page::USUAL;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::exit::{Exit, FAILED};
use super::output::{self, note, say};
use super::table::{Fields, Table};
use super::{Context, duration};
use crate::client::Client;

/// How many bytes of a file are read to find its checkpoint. A note with many witnesses fits.
const NOTE_LIMIT: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the tenant's public key, which `verify` needs
    Key,
    /// Print the signed size and root of the log, to keep somewhere else
    Checkpoint,
    /// Write the log to standard output, as JSON Lines
    Export,
    /// Check an export offline
    Verify {
        /// The export, or - for standard input
        file: PathBuf,
        /// The tenant's key, as `audit key` prints it
        #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
        public_key: PublicKey,
        /// An earlier checkpoint or export, to check that the log has only grown since
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Show how the gate is being used
    Summary {
        /// A time, or a duration such as 7d [default: the whole log]
        #[arg(long, value_parser = duration::since)]
        since: Option<Timestamp>,
        /// hour or day, for the series that --json gives
        #[arg(long)]
        step: Option<Step>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Key => context.print(&context.reader()?.identity().await?, |it| say(it.public_key)),
            Self::Checkpoint => {
                let checkpoint = context.reader()?.checkpoint().await?.text;
                match context.json {
                    true => output::json(&serde_json::to_string(&ExportHead { checkpoint })?),
                    false => checkpoint.lines().try_for_each(say),
                }
            }
            Self::Export => export(&context.reader()?).await,
            Self::Verify { file, public_key, checkpoint } => {
                let earlier = checkpoint.map(|path| earlier_checkpoint(&path, public_key)).transpose()?;
                let report =
                    verify(&file, public_key, earlier).with_context(|| file.display().to_string())?;
                if context.json {
                    output::json(&serde_json::to_string(&report)?)?
                } else {
                    show_report(&report)?
                }
                if report.ok { Ok(()) } else { Err(Exit(FAILED).into()) }
            }
            Self::Summary { since, step } => {
                context.print(&context.reader()?.summary(&SummaryQuery { since, step }).await?, show_summary)
            }
        }
    }
}

/// Drawn on standard error, if that is a terminal.
fn progress(entries: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} entries, {eta} left")?;
    Ok(ProgressBar::new(entries).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Takes the checkpoint first, and then only what it covers, so the log may grow meanwhile.
async fn export(client: &Client) -> Result<()> {
    let checkpoint = client.checkpoint().await?.text;
    let size = Checkpoint::claimed(&checkpoint).context("the node's reply")?.size;
    output::json(&serde_json::to_string(&ExportHead { checkpoint })?)?;
    let bar = if stdout().is_terminal() { ProgressBar::hidden() } else { progress(size)? };
    let mut written = 0;
    while written < size {
        let query =
            AuditQuery { from: Some(written), limit: Some(USUAL.most), size: Some(size), request: None };
        let incomplete = || format!("the export is incomplete, with {written} of {size} entries");
        let entries = client.audit(&query).await.with_context(incomplete)?.value.entries;
        ensure!(!entries.is_empty(), "{}: the node has no more", incomplete());
        output::write(entries.iter().flat_map(|entry| [entry.as_str(), "\n"]).collect::<String>())?;
        written += entries.len() as u64;
        bar.set_position(written);
    }
    Ok(())
}

fn earlier_checkpoint(path: &Path, key: PublicKey) -> Result<Checkpoint> {
    let read = || -> Result<Checkpoint> {
        let mut text = Vec::new();
        File::open(path)?.take(NOTE_LIMIT).read_to_end(&mut text)?;
        Ok(Checkpoint::open(&verify::note_in(&text)?, key)?)
    };
    read().with_context(|| format!("the earlier checkpoint {}", path.display()))
}

fn verify(path: &Path, key: PublicKey, earlier: Option<Checkpoint>) -> Result<Report> {
    let input: Box<dyn Read> = if path == "-" { Box::new(stdin()) } else { Box::new(File::open(path)?) };
    let (mut input, mut line) = (BufReader::new(input), Vec::new());
    input.by_ref().take(NOTE_LIMIT).read_until(b'\n', &mut line)?;
    let checkpoint = Checkpoint::open(&verify::note_in(&line)?, key).context("its checkpoint")?;
    let bar = progress(checkpoint.size)?;
    let mut verifier = Verifier::new(checkpoint, earlier, key);
    loop {
        line.clear();
        if input.by_ref().take(LINE_LIMIT as u64 + 1).read_until(b'\n', &mut line)? == 0
            || !verifier.read(&line)
        {
            return Ok(verifier.finish());
        }
        bar.set_position(verifier.entries());
    }
}

fn signatures(Signatures { verified, hmac, withheld }: &Signatures) -> String {
    format!("{verified} verified; not checkable offline: {hmac} by HMAC, {withheld} of a withheld body")
}

fn show_report(report: &Report) -> Result<()> {
    let Report { checkpoint: Checkpoint { origin, size, root }, entries, .. } = report;
    if !report.ok {
        report.faults.iter().try_for_each(say)?;
        if report.more_faults > 0 {
            say(format_args!("and {} more", report.more_faults))?;
        }
        note(format_args!(
            "countersign: the export does not verify ({entries} of {size} entries match its checkpoint)"
        ));
        return Ok(());
    }
    let Releases { by_votes, by_grant, by_policy, on_unchecked_votes } = report.releases;
    let unchecked = format!("{on_unchecked_votes} of them rest on votes that cannot be checked offline");
    say(format_args!("Verified {entries} entries."))?;
    Fields::default()
        .with("log", origin)
        .with("root", root)
        .maybe("grew from", report.grew_from.map(|size| format!("the earlier checkpoint's {size} entries")))
        .with("votes", signatures(&report.votes))
        .with("changes", signatures(&report.changes))
        .with("releases", format_args!("{by_votes} by votes, {by_grant} by grants, {by_policy} by rules"))
        .maybe("", (on_unchecked_votes > 0).then_some(unchecked))
        .print()?;
    let keys = report.keys.iter().map(|key| {
        [
            key.principal.to_string(),
            key.public_key.to_string(),
            key.issued_by.to_string(),
            key.votes.to_string(),
        ]
    });
    say("")?;
    Table::new(["VOTER", "KEY", "ISSUED BY", "VOTES"], keys).print("votes under Ed25519 keys")
}

fn show_summary(summary: &Summary) -> Result<()> {
    let span =
        |millis: u64| if millis < 1000 { format!("{millis}ms") } else { duration::span(millis / 1000) };
    let waits = summary.time_to_decide.as_ref().map(|TimeToDecide { median_ms, p90_ms, max_ms, .. }| {
        format!("median {}, 90% within {}, longest {}", span(*median_ms), span(*p90_ms), span(*max_ms))
    });
    Fields::default()
        .maybe("since", summary.since)
        .with("requests", summary.requests)
        .maybe("time to decide", waits)
        .with("expired", format_args!("{:.1}%", 100.0 * summary.expiry_rate))
        .with("replays", format_args!("{:.1} per 100 requests", 100.0 * summary.replay_rate))
        .with(
            "releases",
            format_args!(
                "{}, of which {} have no outcome",
                summary.releases, summary.releases_without_outcome
            ),
        )
        .each("no outcome", summary.without_outcome.iter().take(10))
        .print()?;
    say("")?;
    let voters = summary
        .voters
        .iter()
        .map(|it| [it.name.to_string(), it.approvals.to_string(), it.denials.to_string()]);
    Table::new(["VOTER", "APPROVALS", "DENIALS"], voters).print("votes")?;
    say("")?;
    let events = summary.events.iter().map(|(event, count)| [event.to_string(), count.to_string()]);
    Table::new(["EVENT", "ENTRIES"], events).print("entries")
}
