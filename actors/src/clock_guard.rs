//! Keeps a wall clock that jumps forward from deleting data early.
//!
//! Sweeps delete rows by their age. The guard compares the wall clock with the monotonic clock, and
//! trusts a forward jump only after it has lasted for an hour. Until then, sweeps use the time that the
//! wall clock would show if it had not jumped.

use std::time::Duration;

use countersign_core::Timestamp;
use countersign_core::commands::sweep::Sweep;
use tokio::time::Instant;

/// How far the wall clock may gain on the monotonic clock between two readings without a jump.
const MAX_DRIFT_SECONDS: u64 = 5;
/// How long after a jump, or after the node starts, the wall clock is trusted to delete requests.
const PROBATION: Duration = Duration::from_secs(3600);

pub(crate) struct ClockGuard {
    /// The last reading of the wall clock that was trusted.
    trusted_time: Timestamp,
    /// When that reading was taken.
    trusted_at: Instant,
    /// When the current jump was first seen, if the clock has jumped.
    jumped_at: Option<Instant>,
    started_at: Instant,
}

impl ClockGuard {
    pub fn new(wall_time: Timestamp, now: Instant) -> Self {
        Self { trusted_time: wall_time, trusted_at: now, jumped_at: None, started_at: now }
    }

    /// Takes a reading of both clocks, and returns a sweep that relies only on trusted time.
    pub fn sweep_command(&mut self, wall_time: Timestamp, now: Instant) -> Sweep {
        let elapsed_millis = (now - self.trusted_at).as_millis() as u64;
        let expected_time = Timestamp::from_millis(self.trusted_time.millis() + elapsed_millis);

        if wall_time > expected_time.plus_seconds(MAX_DRIFT_SECONDS) {
            let jumped_at = *self.jumped_at.get_or_insert(now);
            if now - jumped_at < PROBATION {
                return Sweep { trusted_now: expected_time, may_delete_requests: false, may_prune: true };
            }
        }

        self.trusted_time = wall_time;
        self.trusted_at = now;
        self.jumped_at = None;
        Sweep {
            trusted_now: wall_time,
            may_delete_requests: now - self.started_at >= PROBATION,
            may_prune: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_is_trusted_only_after_it_has_lasted_for_an_hour() {
        let start_time = Timestamp::from_seconds(1_000_000);
        let start = Instant::now();
        let mut guard = ClockGuard::new(start_time, start);

        // Returns the trusted seconds since the start, and whether requests may be deleted.
        let mut read_clocks = |elapsed: u64, jump: u64| {
            let now = start + Duration::from_secs(elapsed);
            let sweep = guard.sweep_command(start_time.plus_seconds(elapsed + jump), now);
            (sweep.trusted_now.millis_since(start_time) / 1000, sweep.may_delete_requests)
        };

        assert_eq!(read_clocks(10, 0), (10, false));
        assert_eq!(read_clocks(4000, 0), (4000, true));

        // A jump that is corrected.
        assert_eq!(read_clocks(4010, 900_000), (4010, false));
        assert_eq!(read_clocks(4020, 0), (4020, true));

        // A jump that lasts.
        assert_eq!(read_clocks(5000, 900_000), (5000, false));
        assert_eq!(read_clocks(8600, 900_000), (908_600, true));
    }
}
