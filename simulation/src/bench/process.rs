//! Child processes, and the ports and directories that they need.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

/// A child process that is killed when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        child.map(Self).with_context(|| format!("cannot run {:?}", command.get_program()))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// The time that it has spent on a CPU, in the kernel or not.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        // These are the fields `utime` and `stime`, which count hundredths of a second.
        let (_, after_name) = stat.rsplit_once(')').context("no process name")?;
        let ticks: Result<u64, _> =
            after_name.split_whitespace().skip(11).take(2).map(str::parse::<u64>).sum();
        Ok(Duration::from_millis(10 * ticks?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}

/// Runs a command to completion, and returns its standard output.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output =
        command.output().with_context(|| format!("cannot run {program:?}: see docs/performance.md"))?;
    ensure!(output.status.success(), "{program:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Raises the soft limit to the hard limit. Child processes inherit it.
pub fn raise_open_file_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// Finds a free port below the ephemeral range, where no outgoing connection can take it in the meantime.
pub fn free_address() -> Result<SocketAddr> {
    for _ in 0..100 {
        if let Ok(listener) = TcpListener::bind(("127.0.0.1", rand::random_range(10_000..20_000))) {
            return Ok(listener.local_addr()?);
        }
    }
    bail!("no port is free")
}

/// Creates a directory on the build's disk. The system's temporary directory may be in memory, where fsync
/// costs nothing.
pub fn temp_dir() -> Result<TempDir> {
    let binary = countersign_binary()?;
    Ok(TempDir::with_prefix_in("bench-", binary.parent().context("no folder")?)?)
}

/// The free space on the disk that holds each [`temp_dir`].
pub fn free_disk_mib() -> Result<u64> {
    let disk = rustix::fs::statvfs(countersign_binary()?)?;
    Ok((disk.f_bavail * disk.f_frsize) >> 20)
}

pub fn countersign_binary() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("countersign"))
}

/// Retries `probe` until it succeeds or [`STARTUP_TIMEOUT`] passes.
pub async fn wait_for_startup<T>(mut probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        let result = probe().await;
        if result.is_ok() || started.elapsed() >= STARTUP_TIMEOUT {
            return result;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
