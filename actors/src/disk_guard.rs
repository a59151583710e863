//! Keeps a reserve of free disk, so that a tenant who fills the disk cannot stop the node.
//!
//! The *headroom* is the free space above the reserve. Once that is less than the reserve itself, a tenant may
//! store more only while it has recently written less than the headroom. So the tenants that write the most
//! are refused first, and the others go on. What a tenant has written is forgotten over time, but not while
//! space is short, or a flood would resume and take the rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_core::{Error, RefusalCode, Result, TenantId};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Disk;

/// The reserve, unless the config sets one or it would be over a third of the disk. A shard needs up to three
/// times `flush_bytes` to write out what it has already acknowledged.
const DEFAULT_RESERVE: u64 = 128 << 20;
const MEASURE_INTERVAL: Duration = Duration::from_millis(100);
/// What each tenant has written is halved this often.
const HALF_LIFE: Duration = Duration::from_secs(600);

pub(crate) struct DiskGuard {
    disk: Arc<dyn Disk>,
    configured_reserve: Option<u64>,
    state: Mutex<State>,
}

struct State {
    recent_bytes: BTreeMap<TenantId, u64>,
    halved_at: Instant,
    /// The headroom if space is short.
    short_headroom: Option<u64>,
    measured_at: Option<Instant>,
}

impl DiskGuard {
    pub fn new(disk: Arc<dyn Disk>, configured_reserve: Option<u64>) -> Self {
        let state = State {
            recent_bytes: BTreeMap::new(),
            halved_at: Instant::now(),
            short_headroom: None,
            measured_at: None,
        };
        Self { disk, configured_reserve, state: Mutex::new(state) }
    }

    pub fn record_write(&self, tenant: TenantId, bytes: usize) {
        *self.state.lock().recent_bytes.entry(tenant).or_default() += bytes as u64;
    }

    /// Refuses a tenant that may not store anything more.
    pub fn check_growth(&self, tenant: TenantId) -> Result<()> {
        let mut state = self.state.lock();
        if state.measured_at.is_none_or(|at| at.elapsed() >= MEASURE_INTERVAL) {
            self.measure(&mut state);
        }
        let written = state.recent_bytes.get(&tenant).copied().unwrap_or(0);
        if state.short_headroom.is_none_or(|headroom| written < headroom) {
            return Ok(());
        }
        Err(Error::refused(
            RefusalCode::QuotaExceeded,
            "the node's disk is nearly full, so this tenant can store nothing new: ask the operator to free space",
        ))
    }

    fn measure(&self, state: &mut State) {
        state.measured_at = Some(Instant::now());
        // A disk that cannot be measured fails its writes too, with a better error.
        let Ok(space) = self.disk.space() else { return };
        let reserve = self.configured_reserve.unwrap_or(DEFAULT_RESERVE.min(space.total / 3));
        let headroom = space.available.saturating_sub(reserve);

        let was_short = state.short_headroom.is_some();
        state.short_headroom = (headroom < reserve).then_some(headroom);
        if state.short_headroom.is_some() {
            if !was_short {
                let available_mib = space.available >> 20;
                tracing::warn!(
                    available_mib,
                    "the disk is nearly full: the tenants that write most are refused"
                );
            }
            state.halved_at = Instant::now();
            return;
        }

        let half_lives = state.halved_at.elapsed().as_secs() / HALF_LIFE.as_secs();
        if half_lives > 0 {
            state.halved_at = Instant::now();
            state.recent_bytes.retain(|_, bytes| {
                *bytes >>= half_lives.min(63);
                *bytes > 0
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;
    use crate::DiskSpace;
    use crate::disk::File;

    const MIB: usize = 1 << 20;
    const NOISY: TenantId = TenantId([1; 8]);
    const QUIET: TenantId = TenantId([2; 8]);

    /// A disk of 300 MiB that has no files, and only reports its space.
    struct SmallDisk {
        used: AtomicU64,
    }

    impl Disk for SmallDisk {
        fn open(&self, _: &str) -> io::Result<Box<dyn File>> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn list(&self) -> io::Result<Vec<String>> {
            Ok(Vec::new())
        }

        fn rename(&self, _: &str, _: &str) -> io::Result<()> {
            Err(io::ErrorKind::NotFound.into())
        }

        fn remove(&self, _: &str) -> io::Result<()> {
            Err(io::ErrorKind::NotFound.into())
        }

        fn space(&self) -> io::Result<DiskSpace> {
            let total = 300 * MIB as u64;
            Ok(DiskSpace { total, available: total - self.used.load(Ordering::Relaxed) })
        }
    }

    #[test]
    fn the_tenant_that_fills_the_disk_is_refused_until_space_is_freed_and_the_others_go_on() {
        let disk = Arc::new(SmallDisk { used: AtomicU64::new(0) });
        let guard = DiskGuard::new(disk.clone(), None);
        // Writes a MiB at a time for as long as that is allowed, and returns how many it wrote.
        let fill = |tenant| {
            let mut count = 0;
            loop {
                guard.state.lock().measured_at = None;
                if guard.check_growth(tenant).is_err() {
                    return count;
                }
                guard.record_write(tenant, MIB);
                disk.used.fetch_add(MIB as u64, Ordering::Relaxed);
                count += 1;
            }
        };

        assert_eq!(fill(NOISY), 101);
        assert_eq!(fill(QUIET), 50);
        assert_eq!(fill(NOISY), 0);

        disk.used.store(0, Ordering::Relaxed);
        assert_eq!(fill(NOISY), 101);
    }
}
