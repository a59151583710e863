//! The [`Host`] trait, which supplies the wall clock, randomness and threads, and its real implementation.
//!
//! Monotonic time is not part of the trait. It comes from tokio, whose clock the simulation controls.

use std::io;
use std::sync::LazyLock;

use countersign_core::{Error, Id, Result, Timestamp};
use futures_util::future::BoxFuture;
use rand::Rng as _;
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

pub trait Host: Send + Sync + 'static {
    fn now(&self) -> Timestamp;

    /// Fills `bytes` from a cryptographically secure generator.
    fn fill_random(&self, bytes: &mut [u8]);

    /// Runs a blocking or long job off the async threads.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>);

    /// Like [`Host::spawn_blocking`], on a thread that gives way to the node's other threads. The job must not
    /// hold a lock that those need for long.
    fn spawn_at_low_priority(&self, job: Box<dyn FnOnce() + Send>) {
        self.spawn_blocking(job);
    }

    /// Runs a blocking job on the caller's thread, which saves two changes of thread. The simulation delays
    /// the job instead, as it does any other.
    fn run_in_place(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }

    /// Starts a dedicated thread on which actors can run.
    fn new_executor(&self, name: &str) -> io::Result<Executor>;

    /// Terminates the node. The supervisor calls this when an essential actor keeps failing.
    fn abort(&self, cause: &str);
}

type Spawn = fn(&(dyn Host + 'static), Box<dyn FnOnce() + Send>);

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
        self.offload_with(Host::spawn_blocking, job)
    }

    /// Like `offload`, with one of the [`Host`]'s other ways to run a job.
    pub fn offload_with<T, F>(&self, spawn: Spawn, job: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        let send_result = move || {
            let _ = sender.send(job());
        };
        spawn(self, Box::new(send_result));

        async {
            match receiver.await {
                Ok(result) => result,
                Err(_) => Err(failed_job()),
            }
        }
    }
}

fn failed_job() -> Error {
    Error::unavailable("the node failed at this work: see its log")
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

    pub fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(future);
    }

    /// Runs `future` as a task of this executor, so that the tasks which it spawns stay there too.
    pub async fn run<T: Send + 'static>(&self, future: BoxFuture<'static, Result<T>>) -> Result<T> {
        // Dropping the set aborts the task.
        let mut task = JoinSet::new();
        task.spawn_on(future, &self.runtime);
        match task.join_next().await {
            Some(Ok(result)) => result,
            _ => Err(failed_job()),
        }
    }
}

/// On Linux, a thread with this niceness gets a tenth of a core that another thread wants too.
const LOW_PRIORITY_NICENESS: i32 = 10;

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

    fn spawn_at_low_priority(&self, job: Box<dyn FnOnce() + Send>) {
        // A thread cannot get its priority back, so these threads have a pool of their own.
        static POOL: LazyLock<runtime::Runtime> = LazyLock::new(|| {
            let lower_priority = || {
                let _ = rustix::process::nice(LOW_PRIORITY_NICENESS);
            };
            let mut builder = runtime::Builder::new_current_thread();
            builder.thread_name("low priority").on_thread_start(lower_priority);
            builder.build().expect("a runtime without drivers needs no resources")
        });
        POOL.spawn_blocking(job);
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
