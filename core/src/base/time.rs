//! Instants and durations. Durations are whole seconds unless a name says otherwise.

use std::fmt;
use std::str::FromStr;

use super::Refusal;
use super::text::quote;
use crate::{cbor_as, named_schema, serde_as_string};

pub const MINUTE: u64 = 60;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;

/// Milliseconds since the Unix epoch, written as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// Late in the year 9999, which is the last year that RFC 3339 can write. Arithmetic saturates here.
    pub const MAX: Self = Self(253_402_000_000_000);

    pub fn from_millis(millis: u64) -> Self {
        Self(millis.min(Self::MAX.0))
    }

    pub fn from_seconds(seconds: u64) -> Self {
        Self::from_millis(seconds.saturating_mul(1000))
    }

    pub fn millis(self) -> u64 {
        self.0
    }

    pub fn seconds(self) -> u64 {
        self.0 / 1000
    }

    pub fn plus_seconds(self, seconds: u64) -> Self {
        Self::from_millis(self.0.saturating_add(seconds.saturating_mul(1000)))
    }

    pub fn minus_seconds(self, seconds: u64) -> Self {
        Self(self.0.saturating_sub(seconds.saturating_mul(1000)))
    }

    /// Zero if `earlier` is in fact later.
    pub fn millis_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// Whether this time, which a clock once showed, is so far past `now` that the clock has been set back
    /// since. The clocks of two nodes may differ by less.
    pub fn is_ahead_of(self, now: Self) -> bool {
        self > now.plus_seconds(MINUTE)
    }

    /// The earlier of two deadlines, where `None` means no deadline.
    pub fn earliest(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        first.into_iter().chain(second).min()
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instant = jiff::Timestamp::from_millisecond(self.0 as i64).map_err(|_| fmt::Error)?;
        write!(f, "{instant:.3}")
    }
}

impl FromStr for Timestamp {
    type Err = Refusal;

    /// Parses RFC 3339 or epoch milliseconds.
    fn from_str(text: &str) -> Result<Self, Refusal> {
        if let Ok(millis) = text.parse() {
            return Ok(Self::from_millis(millis));
        }
        match text.parse::<jiff::Timestamp>() {
            Ok(instant) => Ok(Self::from_millis(instant.as_millisecond().max(0).unsigned_abs())),
            Err(_) => Err(Refusal::invalid(format!(
                "{} is not a time: write it like 2030-01-31T09:00:00Z, or in epoch milliseconds",
                quote(text)
            ))),
        }
    }
}

serde_as_string!(Timestamp, binary: u64, |time| time.0, |millis| Some(Self::from_millis(millis)));
cbor_as!(Timestamp, u64, |time| time.0, |millis| Some(Self::from_millis(millis)));
named_schema!(Timestamp, { "type": "string", "format": "date-time" });

/// Parses a duration such as `90s`, `30m`, `12h` or `7d` into seconds.
pub fn parse_duration(text: &str) -> Result<u64, Refusal> {
    let normalized = text.trim().to_ascii_lowercase();
    let parse_with_unit = |(suffix, unit): (char, u64)| {
        let count: u64 = normalized.strip_suffix(suffix)?.trim_end().parse().ok()?;
        count.checked_mul(unit)
    };
    let units = [('s', 1), ('m', MINUTE), ('h', HOUR), ('d', DAY)];
    units.into_iter().find_map(parse_with_unit).ok_or_else(|| {
        Refusal::invalid(format!(
            "{} is not a duration: write a whole number with s, m, h or d, like 30m",
            quote(text)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_utc_with_milliseconds() {
        let time: Timestamp = "2030-01-31T10:00:00+01:00".parse().unwrap();
        assert_eq!(time.to_string(), "2030-01-31T09:00:00.000Z");
        assert_eq!(time.millis().to_string().parse(), Ok(time));
        assert!(time.plus_seconds(u64::MAX).to_string().starts_with("9999-"));
    }

    #[test]
    fn a_duration_needs_a_whole_number_and_a_unit() {
        assert_eq!(parse_duration("30M"), Ok(1800));
        for text in ["30", "1.5h", "-1s", "h", "99999999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
