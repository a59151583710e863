//! The transcript of a run: API calls, faults and the nodes' log lines, in the order in which they happened.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write as _;

use countersign_core::Digest;

#[derive(Default)]
pub struct Transcript {
    /// A hash of every line so far. Two runs with the same hash did the same thing.
    pub hash: Digest,
    /// How often each named event has happened.
    pub counts: BTreeMap<String, u64>,
    /// Panics and log lines of the nodes that are violations in themselves.
    pub alarms: Vec<String>,
    verbose: bool,
}

impl Transcript {
    pub(super) fn new(verbose: bool) -> Self {
        Self { verbose, ..Self::default() }
    }

    pub(super) fn add_line(&mut self, elapsed_ms: u64, line: impl Display) {
        let line = format!("{:3}.{:03} {line}", elapsed_ms / 1000, elapsed_ms % 1000);
        self.hash = Digest::of(&[&self.hash.0, line.as_bytes()].concat());

        // If stdout is a closed pipe, `println!` would panic, and that would be reported as a node's panic.
        if self.verbose && writeln!(std::io::stdout(), "{line}").is_err() {
            std::process::exit(1);
        }
    }
}
