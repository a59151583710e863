//! Parses the durations and times that flags take, and formats durations for display.

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign::client::now;
use countersign_core::Timestamp;
use countersign_core::base::time::{DAY, HOUR, MINUTE, parse_duration};

/// Parses a duration of at least one second, such as `10m`, into seconds.
pub fn parse_nonzero_seconds(text: &str) -> Result<NonZeroU64> {
    NonZeroU64::new(parse_duration(text)?).context("use at least 1s")
}

/// Parses `--wait`, which is how long a host is kept waiting for an approval.
pub fn parse_wait(text: &str) -> Result<Duration> {
    let seconds = parse_nonzero_seconds(text)?.get();
    ensure!(seconds <= DAY, "use at most 1d");
    Ok(Duration::from_secs(seconds))
}

/// Parses an absolute time, or a duration that counts forward from now.
pub fn parse_time_or_from_now(text: &str) -> Result<Timestamp> {
    match parse_duration(text) {
        Ok(seconds) => Ok(now().plus_seconds(seconds)),
        Err(_) => parse_absolute_time(text),
    }
}

/// Parses an absolute time, or a duration that counts back from now.
pub fn parse_time_or_ago(text: &str) -> Result<Timestamp> {
    match parse_duration(text) {
        Ok(seconds) => Ok(now().minus_seconds(seconds)),
        Err(_) => parse_absolute_time(text),
    }
}

fn parse_absolute_time(text: &str) -> Result<Timestamp> {
    let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
    time.ok().context("write a duration such as 8h, a day in UTC such as 2030-01-31, or a time such as 2030-01-31T09:00:00Z")
}

/// Formats a duration in its largest unit, rounded down: 150 seconds is `2m`.
pub fn format_seconds(seconds: u64) -> String {
    for (unit_seconds, suffix) in [(DAY, 'd'), (HOUR, 'h'), (MINUTE, 'm')] {
        if seconds >= unit_seconds {
            return format!("{}{suffix}", seconds / unit_seconds);
        }
    }
    format!("{seconds}s")
}
