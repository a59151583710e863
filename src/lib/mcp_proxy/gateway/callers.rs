//! The sessions of each API key.
//!
//! A host of version 2025-11-25 names its session in every request. A later host has none, and its request ids
//! need not be unique. Each of its requests therefore borrows a whole session from a pool that belongs to its key.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_core::Id;
use hyper::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::admission::Admitted;
use super::session::Session;
use super::{MAX_BODY_BYTES, Rejection};
use crate::client::{Client, random_label};
use crate::mcp_proxy::ProxyConfig;
use crate::mcp_proxy::relay::Agent;

/// The most bytes of one key's messages that are being read, or wait for their relay.
const MAX_BUFFERED_BYTES: usize = 2 * MAX_BODY_BYTES;

/// A session ends after it has had no request or stream for this long, and a key is then forgotten.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub struct Callers {
    config: Arc<ProxyConfig>,
    by_credential: Mutex<HashMap<Id, Arc<Caller>>>,
    /// Each session's task holds a receiver, so that a shutdown can wait for them all.
    running: watch::Sender<()>,
}

impl Callers {
    pub fn new(config: ProxyConfig) -> Self {
        Self { config: Arc::new(config), by_credential: Mutex::default(), running: watch::Sender::new(()) }
    }

    pub fn get(&self, Admitted { credential, client }: Admitted) -> Arc<Caller> {
        let mut callers = self.by_credential.lock();
        let caller = callers.entry(credential).or_insert_with(|| {
            Arc::new(Caller {
                config: self.config.clone(),
                sessionless_agent: Agent::new(client.clone()),
                client,
                buffered_bytes: Semaphore::new(MAX_BUFFERED_BYTES),
                named: Mutex::default(),
                pool: Mutex::default(),
                last_seen: Mutex::new(Instant::now()),
                running: self.running.clone(),
            })
        });
        *caller.last_seen.lock() = Instant::now();
        caller.clone()
    }

    pub fn end_idle_sessions(&self) {
        let is_in_use = |session: &Arc<Session>| session.idle_time() < IDLE_TIMEOUT && !session.has_ended();
        self.by_credential.lock().retain(|_, caller| {
            caller.named.lock().retain(|_, session| is_in_use(session));
            caller.pool.lock().retain(is_in_use);
            let has_sessions = !caller.named.lock().is_empty() || !caller.pool.lock().is_empty();
            has_sessions || caller.last_seen.lock().elapsed() < IDLE_TIMEOUT
        });
    }

    pub async fn end_all(&self) {
        let callers = std::mem::take(&mut *self.by_credential.lock());
        for caller in callers.into_values() {
            for session in caller.named.lock().values().chain(caller.pool.lock().iter()) {
                session.close();
            }
        }
        self.running.closed().await;
    }
}

pub struct Caller {
    config: Arc<ProxyConfig>,
    pub client: Client,
    pub buffered_bytes: Semaphore,
    /// The pool's sessions share this, so that a decision which is remembered for the session covers them all.
    sessionless_agent: Arc<Agent>,
    named: Mutex<HashMap<String, Arc<Session>>>,
    /// A session is on loan while anything else holds a reference to it.
    pool: Mutex<Vec<Arc<Session>>>,
    last_seen: Mutex<Instant>,
    running: watch::Sender<()>,
}

impl Caller {
    /// Many hosts never end their sessions, so at the limit the one that has been idle longest makes room.
    pub fn open_session(&self) -> Result<(String, Arc<Session>), Rejection> {
        let mut named = self.named.lock();
        if named.len() >= self.config.server.max_sessions_per_caller() {
            let idle = named.iter().filter(|(_, session)| !session.idle_time().is_zero());
            let (oldest, _) = idle.max_by_key(|(_, session)| session.idle_time()).ok_or_else(too_many)?;
            let oldest = oldest.clone();
            named.remove(&oldest);
        }
        let id = random_label().to_string();
        let session = self.start(Agent::new(self.client.clone()))?;
        named.insert(id.clone(), session.clone());
        Ok((id, session))
    }

    pub fn session(&self, id: &str) -> Result<Arc<Session>, Rejection> {
        self.named.lock().get(id).filter(|session| !session.has_ended()).cloned().ok_or_else(unknown_session)
    }

    pub fn end_session(&self, id: &str) -> Result<(), Rejection> {
        self.named.lock().remove(id).ok_or_else(unknown_session)?.close();
        Ok(())
    }

    pub fn lend_session(&self) -> Result<Arc<Session>, Rejection> {
        let mut pool = self.pool.lock();
        pool.retain(|session| !session.has_ended());
        if let Some(free) = pool.iter().find(|session| Arc::strong_count(session) == 1) {
            return Ok(free.clone());
        }
        if pool.len() >= self.config.server.max_sessions_per_caller() {
            return Err(too_many());
        }
        let session = self.start(self.sessionless_agent.clone())?;
        pool.push(session.clone());
        Ok(session)
    }

    fn start(&self, agent: Arc<Agent>) -> Result<Arc<Session>, Rejection> {
        Session::start(self.config.clone(), agent, self.running.subscribe())
            .map_err(|error| Rejection::new(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))
    }
}

fn too_many() -> Rejection {
    let reason = "this key has too many sessions or requests under way: wait for some to end";
    Rejection::new(StatusCode::TOO_MANY_REQUESTS, reason)
}

pub fn unknown_session() -> Rejection {
    Rejection::new(StatusCode::NOT_FOUND, "this key has no such session: send initialize again")
}
