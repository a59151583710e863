//! The proxy's connections to the server. Each session has its own.

mod event_stream;
mod http;
mod process;

use std::process::ExitStatus;

use anyhow::{Result, anyhow};
use argon2::Argon2;
use countersign_core::Digest;
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use rustix::process::Signal;
use tokio::sync::mpsc;

pub use self::http::HttpServer;
pub use self::process::ProcessServer;
use super::QUEUE_CAPACITY;

pub enum Server {
    Process(ProcessServer),
    Http(HttpServer),
}

/// What a call's context says about the server.
#[derive(Clone)]
pub(super) struct ServerIdentity {
    /// The program's name, or the URL's origin.
    pub name: String,
    pub hash: Digest,
}

impl ServerIdentity {
    /// `parts` tell the server, and the account on it, from any other. They can hold a password and agents can read
    /// the hash, so it is one that is slow to guess.
    fn new(name: String, parts: &[&[u8]]) -> Result<Self> {
        let mut hash = Digest([0; 32]);
        Argon2::default()
            .hash_password_into(&Digest::of_parts(parts).0, b"countersign mcp server", &mut hash.0)
            .map_err(|error| anyhow!("{error}"))?;
        Ok(Self { name, hash })
    }
}

pub(super) struct Outgoing {
    pub bytes: Vec<u8>,
    /// The arguments that a tool's schema wants repeated in headers.
    pub headers: Vec<(String, String)>,
}

impl Outgoing {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, headers: Vec::new() }
    }
}

/// The relay's ends of a connection. Dropping `input` asks the server to end, and dropping `output` ends it.
pub(super) struct Channels {
    pub input: mpsc::Sender<Outgoing>,
    pub output: mpsc::Receiver<Vec<u8>>,
}

/// The transport's ends of a connection.
struct TransportChannels {
    input: mpsc::Receiver<Outgoing>,
    output: mpsc::Sender<Vec<u8>>,
    signals: mpsc::UnboundedReceiver<Signal>,
}

/// Drives a connection until it ends.
pub(super) type Connection = BoxFuture<'static, Result<ExitStatus>>;

impl Server {
    pub(super) fn identity(&self) -> &ServerIdentity {
        match self {
            Self::Process(server) => &server.identity,
            Self::Http(server) => &server.identity,
        }
    }

    /// The most sessions of one kind that one caller of a gateway may have. A process costs far more than a connection.
    pub(super) fn max_sessions_per_caller(&self) -> usize {
        match self {
            Self::Process(_) => 20,
            Self::Http(_) => 100,
        }
    }

    /// A process is sent the `signals`. A connection to a URL ends at the first.
    pub(super) fn connect(&self, signals: mpsc::UnboundedReceiver<Signal>) -> Result<(Channels, Connection)> {
        let (input_sender, input) = mpsc::channel(QUEUE_CAPACITY);
        let (output, output_receiver) = mpsc::channel(QUEUE_CAPACITY);
        let channels = TransportChannels { input, output, signals };
        let connection = match self {
            Self::Process(server) => server.start(channels)?,
            Self::Http(server) => server.clone().run_session(channels).boxed(),
        };
        Ok((Channels { input: input_sender, output: output_receiver }, connection))
    }
}
