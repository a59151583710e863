//! The [`Host`] trait, which supplies the wall clock, randomness and threads, and its real implementation.
//!
//! Monotonic time is not part of the trait. It comes from tokio, whose clock the simulation controls.

use std::io;

use countersign_core::{Error, Id, Result, Timestamp};
use rand::Rng as _;
use tokio::runtime;
use tokio::sync::oneshot;

pub trait Host: Send + Sync + 'static {
    fn now(&self) -> Timestamp;

    /// Fills `bytes` from a cryptographically secure generator.
    fn fill_random(&self, bytes: &mut [u8]);

    /// Runs a blocking or long job off the async threads.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>);

    /// Starts a dedicated thread on which actors can run.
    fn new_executor(&self, name: &str) -> io::Result<Executor>;

    /// Terminates the node. The supervisor calls this when an essential actor keeps failing.
    fn abort(&self, cause: &str);
}

impl dyn Host {
    pub fn random<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill_random(&mut bytes);
        bytes
    }

    pub fn new_id(&self) -> Id {
        Id::new_v7(self.now(), self.random())
    }

    /// Runs `job` on a blocking thread, and returns a future for its result. The job starts immediately,
    /// and runs to completion even if the future is dropped.
    pub fn offload<T, F>(&self, job: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.spawn_blocking(Box::new(move || {
            let _ = sender.send(job());
        }));

        async {
            match receiver.await {
                Ok(result) => result,
                Err(_) => Err(Error::unavailable("the node failed at this work: see its log")),
            }
        }
    }
}

/// A runtime on which actors can be started. If it has a dedicated thread, dropping it ends the thread.
pub struct Executor {
    pub(crate) runtime: runtime::Handle,
    _stop_on_drop: Option<oneshot::Sender<()>>,
}

impl Executor {
    /// The runtime that the caller is running on.
    pub fn current() -> Self {
        Self { runtime: runtime::Handle::current(), _stop_on_drop: None }
    }
}

/// The operating system's clock, randomness and threads.
pub struct SystemHost;

impl Host for SystemHost {
    fn now(&self) -> Timestamp {
        let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        Timestamp::from_millis(since_epoch.as_millis() as u64)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        rand::rng().fill_bytes(bytes);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(job);
    }

    fn new_executor(&self, name: &str) -> io::Result<Executor> {
        let runtime = runtime::Builder::new_current_thread().enable_time().thread_name(name).build()?;
        let handle = runtime.handle().clone();

        let (stop, stopped) = oneshot::channel::<()>();
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Executor { runtime: handle, _stop_on_drop: Some(stop) })
    }

    fn abort(&self, cause: &str) {
        tracing::error!("stopping: {cause}");
        std::process::exit(70);
    }
}
