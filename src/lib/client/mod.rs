//! The HTTP API client that the command line, the hook and the MCP commands share.
//!
//! - `routes` gives [`Client`] a method for each route, which builds an `ApiRequest`.
//! - `send` sends that request, with retries and failover between nodes.
//! - [`gate`] takes one tool call from submission, through approval, to its reported outcome.
//! - [`resume`] lets a repeated tool call continue waiting on its earlier approval request.
//! - [`stream`] follows the server-sent events.
//! - [`profile`] and [`stored_key`] keep credentials on disk.

mod error;
pub mod gate;
mod nodes;
pub mod profile;
mod request;
mod response;
pub mod resume;
mod routes;
mod send;
pub mod stored_key;
pub mod stream;
mod tickets;

use std::sync::Arc;
use std::time::SystemTime;

use countersign_core::api::{Approval, review_path};
use countersign_core::base::signature::SigningSecret;
use countersign_core::{Digest, Label, Refusal, RefusalCode, Secret, Timestamp};
use reqwest::header::HeaderValue;
use tokio::time::Instant;

pub(crate) use self::error::root_cause;
pub use self::error::{Error, Result};
use self::nodes::NodeList;
pub(crate) use self::nodes::http_client_for;
pub use self::profile::Profile;
use self::request::header_value;
pub use self::response::{ApiResponse, ChangeResponse};
pub use self::routes::Page;

/// A client of one node or cluster. It is cheap to create and to clone, and clones share connections.
#[derive(Clone)]
pub struct Client {
    nodes: Arc<NodeList>,
    api_key: Option<HeaderValue>,
    signing_secret: Option<SigningSecret>,
    deadline: Option<Instant>,
    /// Whether a request with a deadline also fails at once if no node accepts a connection.
    fails_fast: bool,
}

impl Client {
    /// Creates a client with no credential. `urls` is one URL, or several separated by commas.
    pub fn anonymous(urls: &str) -> Result<Self> {
        let nodes = Arc::new(NodeList::parse(urls)?);
        Ok(Self { nodes, api_key: None, signing_secret: None, deadline: None, fails_fast: false })
    }

    /// Creates a client that authenticates with `api_key`.
    pub fn new(urls: &str, api_key: &Secret) -> Result<Self> {
        Self::anonymous(urls)?.with_api_key(api_key)
    }

    /// Returns a client that shares this one's connections, and authenticates with `api_key`.
    pub fn with_api_key(&self, api_key: &Secret) -> Result<Self> {
        let mut api_key = header_value("the API key", api_key.expose())?;
        api_key.set_sensitive(true);
        Ok(Self { api_key: Some(api_key), ..self.clone() })
    }

    /// Enables the routes that need a signature: votes and administrative changes.
    pub fn with_signing_secret(self, secret: SigningSecret) -> Self {
        Self { signing_secret: Some(secret), ..self }
    }

    /// Returns a client whose requests end by `deadline`, and retry until then even if every node is down.
    pub fn with_deadline(&self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self.clone() }
    }

    /// Returns a client that fails at once if no node accepts a connection, even if it is given a deadline.
    pub fn failing_fast(self) -> Self {
        Self { fails_fast: true, ..self }
    }

    /// The base URL of the node that is tried first, without a trailing slash.
    pub fn url(&self) -> &str {
        &self.nodes.get(self.nodes.preferred_index()).url
    }

    /// Whether the API key would cross a network unencrypted on its way to any of the nodes.
    pub fn sends_key_in_clear(&self) -> bool {
        (0..self.nodes.count()).any(|index| self.nodes.get(index).is_unencrypted)
    }

    /// The URL of the console page on which people review `request`.
    pub fn review_link(&self, request: &Approval) -> String {
        format!("{}{}", self.url(), review_path(&request.tenant, request.id))
    }
}

/// Returns the digest that a voter signs, after recomputing it from the fields of `request`. This check
/// stops a node from showing one call and collecting a signature for another.
pub fn verified_digest(request: &Approval) -> Result<Digest> {
    if request.erased {
        let message = format!("nothing was signed: {} is {} and has been erased", request.id, request.status);
        return Err(Refusal { message, code: RefusalCode::Erased, status: Some(request.status) }.into());
    }
    if request.computed_digest() != Some(request.digest) {
        return Err(Error::InvalidInput(format!(
            "nothing was signed: what the node shows of {} does not match its digest; tell the node's operator",
            request.id
        )));
    }
    Ok(request.digest)
}

/// The time on this machine's wall clock.
pub fn now() -> Timestamp {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Timestamp::from_millis(since_epoch.as_millis() as u64)
}

/// Generates 128 random bits in hex, for an id that must be unique and hard to guess.
pub(crate) fn random_label() -> Label {
    Label::unchecked(hex::encode(rand::random::<[u8; 16]>()))
}
