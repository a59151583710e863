//! The program's exit statuses, and how a command's error becomes a message and a status.

use std::process::ExitCode;

use countersign::client;

use super::output::{eprint_line, print_json};

/// Any failure that has no status of its own.
pub const FAILURE: u8 = 1;
/// No node answered. This is `EX_UNAVAILABLE` in `sysexits.h`.
pub const UNAVAILABLE: u8 = 69;
/// A write may or may not have taken effect. This is `EX_TEMPFAIL`.
pub const INDETERMINATE: u8 = 75;
/// `exec` did not get approval for its command. This is `EX_NOPERM`.
pub const NOT_APPROVED: u8 = 77;
/// Standard output was closed. A shell reports the same status for a command that `SIGPIPE` killed.
pub const BROKEN_PIPE: u8 = 141;

/// An error that ends the program with this status, which may be 0, and prints nothing more.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct SilentExit(pub u8);

/// Prints the error in `result`, if there is one, and returns the program's exit code.
pub fn report_result(result: anyhow::Result<()>, json: bool) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_error(&error, json).into(),
    }
}

/// Prints `error` and returns its exit status. With `json`, a node's error also goes to standard output.
pub fn report_error(error: &anyhow::Error, json: bool) -> u8 {
    if let Some(SilentExit(status)) = error.downcast_ref() {
        return *status;
    }

    eprint_line(format_args!("countersign: {error:#}"));
    match error.downcast_ref() {
        Some(client::Error::Unavailable(_)) => UNAVAILABLE,
        Some(client::Error::Indeterminate(_)) => INDETERMINATE,
        Some(client::Error::Refused(refusal)) if json => {
            if let Ok(text) = serde_json::to_string(refusal) {
                // If this cannot be printed, the exit status still reports a failure.
                let _ = print_json(&text);
            }
            FAILURE
        }
        _ => FAILURE,
    }
}
