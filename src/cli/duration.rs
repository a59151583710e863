//! Durations, as flags take them and tables show them.

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign_core::Timestamp;
use countersign_core::time::{DAY, HOUR, MINUTE, parse_duration};

use crate::client::now;

/// Reads a duration that is not zero, as seconds.
pub fn some_time(text: &str) -> Result<NonZeroU64> {
    NonZeroU64::new(parse_duration(text)?).context("use at least 1s")
}

/// Reads how long a host is kept waiting.
pub fn wait(text: &str) -> Result<Duration> {
    let seconds = some_time(text)?.get();
    ensure!(seconds <= DAY, "use at most 1d");
    Ok(Duration::from_secs(seconds))
}

/// Reads a time, or a duration from now.
pub fn when(text: &str) -> Result<Timestamp> {
    time_or(text, Timestamp::plus)
}

/// Reads a time, or a duration back from now.
pub fn since(text: &str) -> Result<Timestamp> {
    time_or(text, Timestamp::minus)
}

fn time_or(text: &str, shift: fn(Timestamp, u64) -> Timestamp) -> Result<Timestamp> {
    let time = parse_duration(text).map(|seconds| shift(now(), seconds)).or_else(|_| text.parse());
    time.ok().context("write a duration such as 8h, or a time such as 2030-01-31T09:00:00Z")
}

/// A duration in its largest unit, rounded down.
pub fn span(seconds: u64) -> String {
    let units = [(DAY, 'd'), (HOUR, 'h'), (MINUTE, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
