//! Tells time that has passed from a wall clock that has leapt ahead.

use std::time::Duration;

use countersign_core::Timestamp;
use countersign_core::sweep::Sweep;
use tokio::time::Instant;

/// How far the wall clock may gain on the monotonic one between two looks, in seconds.
const DRIFT: u64 = 5;
/// How long a wall clock must stand before anything is deleted by it.
const PROBATION: Duration = Duration::from_secs(3600);

pub(crate) struct ClockGuard {
    /// The last wall time that was believed, and when.
    anchor: (Timestamp, Instant),
    leapt: Option<Instant>,
    started: Instant,
}

impl ClockGuard {
    pub fn new(wall: Timestamp, now: Instant) -> Self {
        Self { anchor: (wall, now), leapt: None, started: now }
    }

    /// What a sweep may rely on.
    pub fn sweep(&mut self, wall: Timestamp, now: Instant) -> Sweep {
        let expected =
            Timestamp::from_millis(self.anchor.0.millis() + (now - self.anchor.1).as_millis() as u64);
        if wall > expected.plus(DRIFT) && now - *self.leapt.get_or_insert(now) < PROBATION {
            return Sweep { trusted: expected, retire: false, prune: true };
        }
        (self.anchor, self.leapt) = ((wall, now), None);
        Sweep { trusted: wall, retire: now - self.started >= PROBATION, prune: true }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leap_is_believed_only_once_it_has_stood() {
        let (wall, start) = (Timestamp::from_seconds(1_000_000), Instant::now());
        let mut guard = ClockGuard::new(wall, start);
        let mut look = |passed: u64, leap: u64| {
            let sweep = guard.sweep(wall.plus(passed + leap), start + Duration::from_secs(passed));
            (sweep.trusted.since(wall) / 1000, sweep.retire)
        };
        assert_eq!(look(10, 0), (10, false));
        assert_eq!(look(4000, 0), (4000, true));
        assert_eq!(look(4010, 900_000), (4010, false));
        assert_eq!(look(4020, 0), (4020, true));
        assert_eq!(look(5000, 900_000), (5000, false));
        assert_eq!(look(8600, 900_000), (908_600, true));
    }
}
