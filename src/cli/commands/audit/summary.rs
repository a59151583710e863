//! Formats the result of `countersign audit summary` for people.

use anyhow::Result;
use countersign_core::api::{Summary, TimeToDecide};

use crate::cli::duration::format_seconds;
use crate::cli::output::print_line;
use crate::cli::table::{FieldList, Table};

/// How many of the releases that have no outcome are listed by id.
const MAX_IDS_SHOWN: usize = 10;

pub fn print_summary(summary: &Summary) -> Result<()> {
    let releases =
        format!("{}, of which {} have no outcome", summary.releases, summary.releases_without_outcome);
    FieldList::default()
        .optional("since", summary.since)
        .field("requests", summary.requests)
        .optional("time to decide", summary.time_to_decide.as_ref().map(describe_time_to_decide))
        .field("expired", format_args!("{:.1}%", 100.0 * summary.expiry_rate))
        .field("replays", format_args!("{:.1} per 100 requests", 100.0 * summary.replay_rate))
        .field("releases", releases)
        .repeated("no outcome", summary.without_outcome.iter().take(MAX_IDS_SHOWN))
        .print()?;
    print_line("")?;

    let voter_rows = summary
        .voters
        .iter()
        .map(|voter| [voter.name.to_string(), voter.approvals.to_string(), voter.denials.to_string()]);
    Table::new(["VOTER", "APPROVALS", "DENIALS"], voter_rows).print("votes")?;
    print_line("")?;

    let event_rows = summary.events.iter().map(|(event, count)| [event.to_string(), count.to_string()]);
    Table::new(["EVENT", "ENTRIES"], event_rows).print("entries")
}

fn describe_time_to_decide(time: &TimeToDecide) -> String {
    format!(
        "median {}, 90% within {}, longest {}",
        format_millis(time.median_ms),
        format_millis(time.p90_ms),
        format_millis(time.max_ms)
    )
}

fn format_millis(millis: u64) -> String {
    if millis < 1000 { format!("{millis}ms") } else { format_seconds(millis / 1000) }
}
