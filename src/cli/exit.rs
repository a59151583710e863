//! How a command's end becomes a message and an exit status.

use std::process::ExitCode;

use super::output::{self, note};
use crate::client;

pub const FAILED: u8 = 1;
/// `EX_UNAVAILABLE`
pub const NO_NODE: u8 = 69;
/// `EX_TEMPFAIL`: a write may or may not have happened.
pub const UNKNOWN: u8 = 75;
/// `EX_NOPERM`
pub const NOT_APPROVED: u8 = 77;
/// What a shell reports for a command that `SIGPIPE` ended.
pub const CLOSED_PIPE: u8 = 141;

/// Ends the program with this status. All that there is to say has been said.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct Exit(pub u8);

pub fn conclude(result: anyhow::Result<()>, json: bool) -> ExitCode {
    result.map_or_else(|error| explain(&error, json).into(), |()| ExitCode::SUCCESS)
}

/// Says what went wrong, and gives the status for it.
pub fn explain(error: &anyhow::Error, json: bool) -> u8 {
    if let Some(Exit(status)) = error.downcast_ref() {
        return *status;
    }
    note(format_args!("countersign: {error:#}"));
    match error.downcast_ref() {
        Some(client::Error::Unavailable(_)) => NO_NODE,
        Some(client::Error::Unknown(_)) => UNKNOWN,
        Some(client::Error::Refused(refusal)) if json => {
            // The status already tells of a failure.
            let _ = serde_json::to_string(refusal).map(|text| output::json(&text));
            FAILED
        }
        _ => FAILED,
    }
}
