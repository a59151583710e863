//! The seam for the clock, randomness and threads. Monotonic time is tokio's.

use std::future::Future;
use std::net::{SocketAddr, ToSocketAddrs as _};

use countersign_core::{Code, Id, Result, Timestamp};
use rand::Rng as _;
use tokio::runtime;
use tokio::sync::{Semaphore, oneshot};

pub trait Host: Send + Sync + 'static {
    fn now(&self) -> Timestamp;

    /// Fills `bytes` so that they can serve as a secret.
    fn fill_random(&self, bytes: &mut [u8]);

    /// Runs a job that blocks or takes long, where it holds up nothing else.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>);

    /// A thread of its own for some actors.
    fn new_executor(&self, name: &str) -> std::io::Result<Executor>;

    /// Ends the node, because restarting one of its actors has not helped.
    fn abort(&self, cause: &str);
}

impl dyn Host {
    pub fn random<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill_random(&mut bytes);
        bytes
    }

    pub fn new_id(&self) -> Id {
        Id::at(self.now(), self.random())
    }

    /// Starts `job` at once. It runs to its end even if nobody waits for it.
    pub fn offload<T, F>(&self, job: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let (reply, result) = oneshot::channel();
        self.spawn_blocking(Box::new(move || drop(reply.send(job()))));
        async {
            result
                .await
                .unwrap_or_else(|_| Code::Unavailable.refuse("the node failed at this work: see its log"))
        }
    }
}

/// A runtime that actors can be started on. Its thread ends when this is dropped.
pub struct Executor {
    pub(crate) runtime: runtime::Handle,
    _stop: Option<oneshot::Sender<()>>,
}

impl Executor {
    /// The caller's own runtime.
    pub fn current() -> Self {
        Self { runtime: runtime::Handle::current(), _stop: None }
    }
}

/// The real machine.
pub struct SystemHost;

impl Host for SystemHost {
    fn now(&self) -> Timestamp {
        Timestamp::from_millis(std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64))
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        rand::rng().fill_bytes(bytes);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(job);
    }

    fn new_executor(&self, name: &str) -> std::io::Result<Executor> {
        let own = runtime::Builder::new_current_thread().enable_time().thread_name(name).build()?;
        let (runtime, (stop, stopped)) = (own.handle().clone(), oneshot::channel::<()>());
        std::thread::Builder::new().name(name.into()).spawn(move || own.block_on(stopped))?;
        Ok(Executor { runtime, _stop: Some(stop) })
    }

    fn abort(&self, cause: &str) {
        tracing::error!("stopping: {cause}");
        std::process::exit(70);
    }
}

/// The addresses of `host:port`, from the system's resolver.
///
/// Tenants choose these names, and a look-up that hangs cannot be called off. So only a few of the
/// threads that also sync the journal are ever lent to them.
pub async fn resolve(address: String) -> std::io::Result<Vec<SocketAddr>> {
    static LOOK_UPS: Semaphore = Semaphore::const_new(128);
    if let Ok(literal) = address.parse() {
        return Ok(vec![literal]);
    }
    let turn = LOOK_UPS.acquire().await;
    tokio::task::spawn_blocking(move || (address.to_socket_addrs().map(Iterator::collect), turn).0).await?
}
